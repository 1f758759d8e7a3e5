"""Plans, by the layer and the geometry of its tensors. They hold no weights, so all share them."""

from typing import Any

import torch
from torch import Tensor

from convoy import _problem
from convoy._library import CPU, DeclinedError, check, context, created, lib, struct
from convoy.torch._layer import (
    DTYPES,
    Layer,
    Operands,
    empty_output,
    memory_format,
    output_shape,
    with_batch,
)


class Plan:
    def __init__(self, machine: Any, problem: Any, weight_format: int = 0) -> None:
        options = struct("convoy_plan_options", weight_format=weight_format)
        self.handle = created("plan", machine, problem, options)
        details = struct("convoy_plan_details")
        check(lib.convoy_plan_info(self.handle, details))
        self.weight_format: int = details.weight_format
        self.packed_bytes: int = details.packed_bytes
        self.workspace_bytes: int = details.workspace_bytes
        self.seconds: float = details.estimated_seconds


def weight_memory_format(layer: Layer, w: Tensor) -> torch.memory_format:
    """The layout in which the packer reads w: its own, if the library has a name for that."""
    last = {2: torch.channels_last, 3: torch.channels_last_3d}.get(layer.rank)
    is_last = last is not None and not w.is_contiguous() and w.is_contiguous(memory_format=last)
    return last if last is not None and is_last else torch.contiguous_format


def _residual_strides(layer: Layer, residual: Tensor | None) -> list[int] | None:
    """None also where they would all be 0, which the library takes to mean "as y"."""
    if residual is None:
        return None
    batched = with_batch(layer, residual)
    strides = [s if n > 1 else 1 for n, s in zip(batched.shape, batched.stride(), strict=True)]
    return strides if any(strides) else None


def problem_of(layer: Layer, operands: Operands) -> Any:
    """Raises InvalidError for a layer that the library does not take."""
    x, w = with_batch(layer, operands.x), operands.w
    keys = layer._asdict()
    del keys["frozen"]
    keys |= {
        "x": x.shape,
        "dtype": DTYPES[x.dtype],
        "layout": "nchw" if memory_format(layer, x, w) == torch.contiguous_format else "nhwc",
        "alpha": layer.alpha or None,
        "pad_end": None if layer.pad_end == layer.pad else layer.pad_end,
        "scale": operands.scale is not None,
        "bias": operands.bias is not None,
        "residual": operands.residual is not None,
        "residual_strides": _residual_strides(layer, operands.residual),
    }
    if w is None:
        keys |= {"kernel": layer.kernel or x.shape[2:], "math": None}
    else:
        dense = weight_memory_format(layer, w) == torch.contiguous_format
        keys |= {"kernel": None, "w": w.shape, "w_layout": "oihw" if dense else "ohwi"}
    if keys["residual_strides"] == _residual_strides(layer, empty_output(layer, x, w, "meta")):
        keys["residual_strides"] = None
    return _problem.parse(_problem.words(keys))


def fits(layer: Layer, operands: Operands) -> bool:
    """Whether the tensors are such as the library reads. If not, PyTorch computes or complains."""
    x, w, scale, bias, residual, _, _ = operands
    if x.dtype not in DTYPES or x.dim() - layer.rank not in (1, 2) or x.numel() == 0:
        return False
    if any(t is not None and t.device != x.device for t in operands[1:-1]):
        return False
    if w is not None and (w.dim() != layer.rank + 2 or w.numel() == 0):
        return False
    shape = output_shape(layer, with_batch(layer, x).shape, None if w is None else w.shape)
    if any(t is not None and list(t.shape) != shape[1:2] for t in (scale, bias)):
        return False
    return residual is None or (
        residual.dtype == x.dtype and list(residual.shape) == shape[-x.dim() :]
    )


class Call:
    """All that a layer's calls on tensors of one geometry have in common."""

    def __init__(self, layer: Layer, operands: Operands, threads: int) -> None:
        x, w, scale, bias, residual, _, _ = operands
        self.device = x.device
        self.index = x.device.index if x.is_cuda else CPU
        self.problem = problem_of(layer, operands)
        self.machine = context(self.index, threads)
        self.best = Plan(self.machine, self.problem)
        self._plans: dict[int, Plan | None] = {self.best.weight_format: self.best}

        y = empty_output(layer, x, w, "meta")
        self.y_shape, self.y_strides = y.shape, y.stride()
        self.x_format = memory_format(layer, with_batch(layer, x), w)
        self.w_format = torch.contiguous_format if w is None else weight_memory_format(layer, w)
        # What tells apart two layers that share their weights. A string is hashed only once.
        self.filter_key = repr((None if w is None else w.shape, x.dtype, layer[:9], layer.math))
        self.reads_w_as_it_is = (
            w is not None
            and operands.gain is None
            and w.dtype == x.dtype
            and w.is_contiguous(memory_format=self.w_format)
        )
        self.copies_x = not with_batch(layer, x).is_contiguous(memory_format=self.x_format)
        self.copies_residual = residual is not None and not _residual_strides(layer, residual)
        self.copies_terms = any(
            t is not None and not (t.dtype == torch.float32 and t.is_contiguous())
            for t in (scale, bias)
        )

    def plan_for(self, weight_format: int) -> Plan | None:
        """The best plan that reads weights in this format, if there is one."""
        if weight_format not in self._plans:
            try:
                self._plans[weight_format] = Plan(self.machine, self.problem, weight_format)
            except DeclinedError:
                self._plans[weight_format] = None
        return self._plans[weight_format]
