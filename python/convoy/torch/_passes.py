"""A layer's three passes on plain tensors. Weights change with every step of training, so each call
packs them anew, and only plans are kept. `keys` is problem text, less what the tensors say."""

import struct
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convoy import _problem
from convoy._arrays import Sizes, dense_strides
from convoy._library import CPU, InvalidError, Settings, check, context, created, ffi, lib
from convoy._library import struct as new_struct
from convoy.torch._layer import DTYPES

_MOST_PLANS = 4096
_ALIGNMENT = 256
# A call has microseconds to spend. So convoy_run_args, up to dbias, is written as 18 words.
_WORDS = struct.Struct("18N")
_ARGS, _VOID = ffi.typeof("convoy_run_args *"), ffi.typeof("void *")

_scratch = threading.local()


def _is_readable(tensor: Tensor) -> bool:
    """A dense tensor, or a slice of one. Anything else, such as the expanded gradient of a sum, is
    quicker to copy first."""
    least = 1
    axes = sorted(
        (step, size) for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1
    )
    for step, size in axes:
        if step < least:
            return False
        least = step * size
    return not axes or axes[0][0] == 1


def _weight_layout(shape: Sizes, strides: Sizes) -> str | None:
    for name, last in (("oihw", False), ("ohwi", True)):
        if _problem.same_places(shape, strides, dense_strides(shape, last)):
            return name
    return None


class _Pass:
    """One pass for tensors of one geometry. It writes a dense result, channels last or first."""

    def __init__(
        self, keys: str, like: Tensor, size: Sizes, last: bool, given: dict[str, Tensor | None]
    ) -> None:
        """`given` has the tensors that the pass reads, by the names of the forward layer's."""
        self.index = like.device.index if like.is_cuda else CPU
        self.size, self.strides = size, dense_strides(size, last)
        self.copies = {
            name
            for name, t in given.items()
            if t is not None
            and not (_weight_layout(t.shape, t.stride()) if name == "w" else _is_readable(t))
        }
        (result,) = {"x", "w", "y"} - given.keys()
        geometry = {result: (size, self.strides)} | {
            name: (t.shape, dense_strides(t.shape) if name in self.copies else t.stride())
            for name, t in given.items()
            if t is not None
        }
        named: dict[str, Any] = {"x": geometry["x"][0], "dtype": DTYPES[like.dtype]}
        for name, (shape, strides) in geometry.items():
            if name == "w":
                named |= {"w": shape, "w_layout": _weight_layout(shape, strides)}
                continue
            is_last = _problem.same_places(shape, strides, dense_strides(shape, True))
            is_first = _problem.same_places(shape, strides, dense_strides(shape))
            if name != "residual":
                named["layout" if name == "x" else "y_layout"] = (
                    "nhwc" if is_last and (last or not is_first) else "nchw"
                )
            if name == "residual" or not (is_last or is_first):
                named[f"{name}_strides"] = [max(step, 1) for step in strides]
        problem = _problem.parse(f"{keys} {_problem.words(named)}")
        if (expected := _problem.output_shape(problem)) != tuple(geometry["y"][0]):
            raise InvalidError(f"y is {tuple(geometry['y'][0])}, but must be {expected}")
        options = new_struct("convoy_plan_options", runs_per_packing=1)
        self.plan = created("plan", context(self.index, torch.get_num_threads()), problem, options)
        details = new_struct("convoy_plan_details")
        check(lib.convoy_plan_info(self.plan, details))
        self.packed_bytes = -(-details.packed_bytes // _ALIGNMENT) * _ALIGNMENT
        self.workspace_bytes: int = details.workspace_bytes

    def usable(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.contiguous() if name in self.copies else tensor

    def run(
        self,
        like: Tensor,
        w: Tensor | None,
        forward: tuple[int, int, int, int],
        backward: tuple[int, int, int, int],
    ) -> None:
        """The addresses of x, bias, the residual and y; and of dy, dx, dw and dbias."""
        memory = stream = packed = 0
        size = self.packed_bytes + self.workspace_bytes
        if self.index != CPU:
            stream = torch._C._cuda_getCurrentRawStream(self.index)
            if size:  # the allocator knows when the stream is done with it
                owner = like.new_empty(size, dtype=torch.uint8)
                memory = owner.data_ptr()
        elif size:
            if getattr(_scratch, "size", 0) < size:
                _scratch.memory, _scratch.size = like.new_empty(size, dtype=torch.uint8), size
            memory = _scratch.memory.data_ptr()
        if w is not None:
            w, packed = self.usable("w", w), memory
            addresses = ffi.cast(_VOID, w.data_ptr()), ffi.cast(_VOID, packed)
            check(lib.convoy_pack(self.plan, *addresses, ffi.cast(_VOID, stream)))
        x, bias, residual, y = forward
        workspace = memory + self.packed_bytes if self.workspace_bytes else 0
        args = _WORDS.pack(
            *(_WORDS.size, x, packed, 0, bias, residual, y),
            *(workspace, self.workspace_bytes, stream, 0, 0, 0, 0, *backward),
        )
        check(lib.convoy_run(self.plan, ffi.from_buffer(_ARGS, args)))


_passes: dict[object, _Pass] = {}
_NOTHING = 0, 0, 0, 0


def _pass_for(
    keys: str, like: Tensor, size: Sequence[int], last: bool, **given: Tensor | None
) -> _Pass:
    size = tuple(size)
    key = (
        *(keys, size, last, like.dtype, like.device, Settings.generation),
        like.is_cuda or torch.get_num_threads(),
        *[t if t is None else (t.shape, t.stride()) for t in given.values()],
    )
    found = _passes.get(key)
    if found is None:
        if len(_passes) >= _MOST_PLANS:
            _passes.clear()
        found = _passes[key] = _Pass(keys, like, size, last, given)
    return found


def forward(
    x: Tensor,
    w: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    size: Sequence[int],
    last: bool,
    keys: str,
) -> Tensor:
    """y, of this size. The bias is float32, and the other tensors have x's type and device."""
    keys += " bias=1" * (bias is not None) + " residual=1" * (residual is not None)
    if 0 in size:
        return x.new_empty_strided(size, dense_strides(tuple(size), last))
    p = _pass_for(keys, x, size, last, x=x, w=w, residual=residual)
    x, y = p.usable("x", x), x.new_empty_strided(p.size, p.strides)
    bias = bias if bias is None else bias.contiguous()
    residual = residual if residual is None else p.usable("residual", residual)
    terms = 0 if bias is None else bias.data_ptr(), 0 if residual is None else residual.data_ptr()
    p.run(x, w, (x.data_ptr(), *terms, y.data_ptr()), _NOTHING)
    return y


def data_gradient(
    dy: Tensor, w: Tensor | None, x: Tensor | None, size: Sequence[int], last: bool, keys: str
) -> Tensor:
    """dx. Only a max pooling needs x."""
    if 0 in size:
        return dy.new_empty_strided(size, dense_strides(tuple(size), last))
    p = _pass_for(keys + " pass=dx", dy, size, last, y=dy, w=w)
    dy, dx = p.usable("y", dy), dy.new_empty_strided(p.size, p.strides)
    if x is not None and not _problem.same_places(p.size, x.stride(), p.strides):
        x = torch.empty_like(dx).copy_(x)  # the library has one set of strides for both
    inputs = 0 if x is None else x.data_ptr(), 0, 0, 0
    p.run(dy, w, inputs, (dy.data_ptr(), dx.data_ptr(), 0, 0))
    return dx


def weight_gradient(
    dy: Tensor, x: Tensor, size: Sequence[int], last: bool, bias: bool, keys: str
) -> tuple[Tensor, Tensor]:
    """dw, and dbias in float32, which is empty unless it is asked for."""
    dw = dy.new_empty_strided(size, dense_strides(tuple(size), last))
    dbias = dy.new_empty(dy.shape[1] * bias, dtype=torch.float32)
    if dy.numel() == 0:
        return dw.zero_(), dbias.zero_()
    p = _pass_for(keys + (" pass=dw bias=1" if bias else " pass=dw"), dy, size, last, y=dy, x=x)
    dy, x = p.usable("y", dy), p.usable("x", x)
    results = dw.data_ptr(), dbias.data_ptr() if bias else 0
    p.run(dy, None, (x.data_ptr(), 0, 0, 0), (dy.data_ptr(), 0, *results))
    return dw, dbias
