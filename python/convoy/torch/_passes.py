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

_pack, _run, _cast, _from_buffer = lib.convoy_pack, lib.convoy_run, ffi.cast, ffi.from_buffer
_C: Any = torch._C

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


class Pass:
    """One pass for tensors of one geometry. It writes a dense result, channels last or first."""

    def __init__(
        self, keys: str, like: Tensor, size: Sizes, last: bool, given: dict[str, Tensor | None]
    ) -> None:
        """`given` has the tensors that the pass reads, by the names of the forward layer's."""
        self.keys, self.dtype = keys, like.dtype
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

    def _run(
        self, w: Tensor | None, inputs: tuple[int, int, int], dy: int, dbias: int, place: int
    ) -> Tensor:
        """`inputs` are the addresses of x, the bias and the residual. The result is y, dx or dw for
        a `place` of 0, 1 or 2."""
        size, index = self.packed_bytes + self.workspace_bytes, self.index
        w = w if w is None else self._usable("w", w)
        if index == CPU:
            if getattr(_scratch, "size", -1) < size:
                _scratch.memory = torch.empty(size, dtype=torch.uint8, device="cpu")
                _scratch.size = size
            result = torch.empty_strided(self.size, self.strides, dtype=self.dtype, device="cpu")
            memory, stream = _scratch.memory.data_ptr(), 0
        else:
            # As in Inductor's code, since the public ways to allocate take as long as the launches.
            # The allocator knows when the stream is done with the scratch.
            allocate, stream = (
                _C._dynamo.guards._empty_strided_cuda,
                _C._cuda_getCurrentRawStream(index),
            )
            before = _C._cuda_exchangeDevice(index)
            try:
                result = allocate(self.size, self.strides, self.dtype)
                scratch = allocate((size,), (1,), torch.uint8)
            finally:
                _C._cuda_maybeExchangeDevice(before)
            memory = scratch.data_ptr()
        packed = 0 if w is None else memory
        if w is not None:
            source = _cast(_VOID, w.data_ptr())
            check(_pack(self.plan, source, _cast(_VOID, packed), _cast(_VOID, stream)))
        results = [0, 0, 0]
        results[place] = result.data_ptr()
        (x, bias, residual), (y, dx, dw) = inputs, results
        workspace = memory + self.packed_bytes if self.workspace_bytes else 0
        args = _WORDS.pack(
            *(_WORDS.size, x, packed, 0, bias, residual, y, workspace, self.workspace_bytes),
            *(stream, 0, 0, 0, 0, dy, dx, dw, dbias),
        )
        check(_run(self.plan, _from_buffer(_ARGS, args)))
        return result

    def _usable(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.contiguous() if name in self.copies else tensor

    def forward(
        self, x: Tensor, w: Tensor | None, bias: Tensor | None, residual: Tensor | None
    ) -> Tensor:
        """The bias is float32, and the other tensors have x's type and device."""
        x = self._usable("x", x)
        bias = bias if bias is None else bias.contiguous()
        residual = residual if residual is None else self._usable("residual", residual)
        inputs = (
            x.data_ptr(),
            0 if bias is None else bias.data_ptr(),
            0 if residual is None else residual.data_ptr(),
        )
        return self._run(w, inputs, 0, 0, 0)

    def data_gradient(self, dy: Tensor, w: Tensor | None, x: Tensor | None) -> Tensor:
        """Only a max pooling needs x, which must lie as dx does."""
        dy = self._usable("y", dy)
        if x is not None and not _problem.same_places(self.size, x.stride(), self.strides):
            x = x.new_empty_strided(self.size, self.strides).copy_(x)
        return self._run(w, (0 if x is None else x.data_ptr(), 0, 0), dy.data_ptr(), 0, 1)

    def weight_gradient(self, dy: Tensor, x: Tensor, dbias: Tensor | None) -> Tensor:
        """It also fills dbias, which is float32."""
        dy, x = self._usable("y", dy), self._usable("x", x)
        sums = 0 if dbias is None else dbias.data_ptr()
        return self._run(None, (x.data_ptr(), 0, 0), dy.data_ptr(), sums, 2)


def settings(like: Tensor) -> object:
    """All that a plan depends on, beside its problem."""
    threads = like.is_cuda or torch.get_num_threads()
    return like.dtype, like.get_device(), threads, Settings.generation


_passes: dict[object, Pass] = {}


def _pass_for(
    keys: str, size: Sequence[int], last: bool, names: tuple[str, ...], like: Tensor, *others: Any
) -> Pass:
    size = tuple(size)
    geometry = [t if t is None else (t.shape, t.stride()) for t in others]
    key = keys, size, last, settings(like), like.shape, like.stride(), *geometry
    found = _passes.get(key)
    if found is None:
        if len(_passes) >= _MOST_PLANS:
            _passes.clear()
        given = dict(zip(names, (like, *others), strict=True))
        found = _passes[key] = Pass(keys, like, size, last, given)
    return found


def plan_forward(
    x: Tensor,
    w: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    size: Sequence[int],
    last: bool,
    keys: str,
) -> Pass:
    keys += " bias=1" * (bias is not None) + " residual=1" * (residual is not None)
    return _pass_for(keys, size, last, ("x", "w", "residual"), x, w, residual)


def plan_data_gradient(
    dy: Tensor, w: Tensor | None, size: Sequence[int], last: bool, keys: str
) -> Pass:
    return _pass_for(keys + " pass=dx", size, last, ("y", "w"), dy, w)


def plan_weight_gradient(
    dy: Tensor, x: Tensor, size: Sequence[int], last: bool, bias: bool, keys: str
) -> Pass:
    return _pass_for(keys + " pass=dw" + " bias=1" * bias, size, last, ("y", "x"), dy, x)


def empty(like: Tensor, size: Sequence[int], last: bool) -> Tensor:
    return like.new_empty_strided(size, dense_strides(tuple(size), last))


def forward(
    x: Tensor,
    w: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    size: Sequence[int],
    last: bool,
    keys: str,
) -> Tensor:
    """Each of these three plans a pass and runs it, for a result of that size and layout."""
    if 0 in size:
        return empty(x, size, last)
    return plan_forward(x, w, bias, residual, size, last, keys).forward(x, w, bias, residual)


def data_gradient(
    dy: Tensor, w: Tensor | None, x: Tensor | None, size: Sequence[int], last: bool, keys: str
) -> Tensor:
    if 0 in size:
        return empty(dy, size, last)
    return plan_data_gradient(dy, w, size, last, keys).data_gradient(dy, w, x)


def weight_gradient(
    dy: Tensor, x: Tensor, size: Sequence[int], last: bool, dbias: bool, keys: str
) -> list[Tensor]:
    """dw, and dbias if it is asked for."""
    sums = [dy.new_empty(dy.shape[1], dtype=torch.float32)] if dbias else []
    if dy.numel() == 0:
        return [t.zero_() for t in (empty(dy, size, last), *sums)]
    planned = plan_weight_gradient(dy, x, size, last, dbias, keys)
    return [planned.weight_gradient(dy, x, sums[0] if dbias else None), *sums]
