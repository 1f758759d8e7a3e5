"""Reads any DLPack array without a copy, and makes new ones in the caller's own framework."""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convoy._library import CPU, InvalidError, ffi

Array = Any
Sizes = tuple[int, ...]

_DTYPES = {0x12002: "f32", 0x11002: "f16", 0x11004: "bf16"}
_DL_CPU, _DL_CUDA, _DL_PINNED, _DL_MANAGED = 1, 2, 3, 13
_DL_READ_ONLY = 1
_TENSOR, _VERSIONED = ffi.typeof("dl_tensor *"), ffi.typeof("dl_versioned_tensor *")
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Geometry(NamedTuple):
    """All of an array but its address. Strides count elements."""

    shape: Sizes
    strides: Sizes
    dtype: str
    device: int


def dense_strides(shape: Sizes, channels_last: bool = False) -> Sizes:
    order = [1, *range(len(shape) - 1, 1, -1), 0] if channels_last else range(len(shape))[::-1]
    strides, step = [0] * len(shape), 1
    for axis in order:
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def is_channels_last(shape: Sizes, strides: Sizes) -> bool:
    """Where channels or pixels are one, both layouts are the same, and this says no."""
    steps = [step for size, step in zip(shape[2:], strides[2:], strict=True) if size > 1]
    return len(steps) > 0 and shape[1] > 1 and strides[1] < min(steps)


class Framework:
    """NumPy, and the base of the others."""

    versioned = np.lib.NumpyVersion(np.__version__) >= "2.1.0"  # only those export read-only arrays
    _scratch = threading.local()

    def capsule(self, array: Array) -> object:
        return array.__dlpack__(max_version=(1, 0)) if self.versioned else array.__dlpack__()

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        steps = [step * like.itemsize for step in strides]
        return np.ndarray(shape, like.dtype, strides=steps)

    def address(self, array: Array) -> Any:
        return read(array)[0]

    def memory(self, like: Array, size: int) -> tuple[object, Any]:
        """Bytes on the array's device, at a multiple of 64: their owner and their address."""
        owner = np.empty(size + 64, np.uint8)
        return owner, ffi.from_buffer(owner) + -owner.ctypes.data % 64

    def workspace(self, like: Array, size: int, device: int) -> tuple[object, Any]:
        """On a GPU the framework's allocator knows when a stream is done with it."""
        if device != CPU:
            return self.memory(like, size)
        if getattr(self._scratch, "size", -1) < size:
            self._scratch.size, self._scratch.memory = size, _NUMPY.memory(like, size)
        memory: tuple[object, Any] = self._scratch.memory
        return memory

    def stream(self, device: int) -> int:
        return 0

    def threads(self) -> int:
        return 0

    def finish(self, device: int) -> None:
        """Waits for the current stream, unless a CUDA graph is capturing it."""

    def records_gradients(self) -> bool:
        return False

    def mark_written(self, array: Array) -> None:
        """Tells autograd, which may have saved the old values for a backward pass."""

    def on_host(self, array: Array) -> Array:
        return array

    def dense(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def floats(self, array: Array) -> Array:
        return np.ascontiguousarray(array, np.float32)


class _Foreign(Framework):
    """Any other DLPack array in host memory. Its results are NumPy's."""

    versioned = False

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        return super().empty(np.from_dlpack(like), shape, strides)

    def stream(self, device: int) -> int:
        raise InvalidError("arrays on a GPU must be PyTorch's or CuPy's")


class _Torch(Framework):
    versioned = False

    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self.to_dlpack = self.torch.utils.dlpack.to_dlpack
        self.threads = self.torch.get_num_threads  # type: ignore[method-assign]
        self.records_gradients = self.torch.is_grad_enabled  # type: ignore[method-assign]
        self.mark_written = self.torch.autograd.graph.increment_version  # type: ignore[method-assign]

    def capsule(self, array: Array) -> object:
        if array.is_neg():  # as z.conj().imag is: its memory holds the other sign
            raise InvalidError("a tensor is a negated view: pass tensor.resolve_neg()")
        return self.to_dlpack(array)

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        return like.new_empty_strided(shape, strides)

    def address(self, array: Array) -> Any:
        return ffi.cast("void *", array.data_ptr())

    def memory(self, like: Array, size: int) -> tuple[object, Any]:
        owner = like.new_empty(size, dtype=self.torch.uint8)
        return owner, ffi.cast("void *", owner.data_ptr())

    def stream(self, device: int) -> int:
        return int(self.torch._C._cuda_getCurrentRawStream(device))

    def finish(self, device: int) -> None:
        if not self.torch.cuda.is_current_stream_capturing():
            self.torch.cuda.current_stream(device).synchronize()

    def on_host(self, array: Array) -> Array:
        return array.cpu()

    def dense(self, array: Array) -> Array:
        return array.contiguous()

    def floats(self, array: Array) -> Array:
        return array.float().contiguous()


class _CuPy(Framework):
    versioned = False

    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]

    def capsule(self, array: Array) -> object:
        return array.__dlpack__(stream=-1)  # the run is queued on the array's own stream

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        with like.device:
            steps = [step * like.itemsize for step in strides]
            return self.cupy.ndarray(
                shape, like.dtype, self.cupy.empty(shape, like.dtype).data, steps
            )

    def memory(self, like: Array, size: int) -> tuple[object, Any]:
        with like.device:
            owner = self.cupy.cuda.alloc(size)
        return owner, ffi.cast("void *", owner.ptr)

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def finish(self, device: int) -> None:
        stream = self.cupy.cuda.get_current_stream(device)
        if not stream.is_capturing():
            stream.synchronize()

    def on_host(self, array: Array) -> Array:
        return array.get(order="A")

    def dense(self, array: Array) -> Array:
        return self.cupy.ascontiguousarray(array)

    def floats(self, array: Array) -> Array:
        return self.cupy.ascontiguousarray(array, np.float32)


_NUMPY = Framework()
_FRAMEWORKS: dict[str, Callable[[], Framework]] = {
    "numpy": Framework,
    "torch": _Torch,
    "cupy": _CuPy,
}


_known: dict[type, Framework] = {}


def framework_of(array: Array) -> Framework:
    kind = type(array)
    return _known.get(kind) or _known.setdefault(kind, _framework_for(kind))


def _framework_for(kind: type) -> Framework:
    if not hasattr(kind, "__dlpack__"):
        raise TypeError(f"expected a NumPy, PyTorch or CuPy array, not {kind.__name__}")
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_FRAMEWORKS[name] for name in packages if name in _FRAMEWORKS), _Foreign)()


def read(array: Array, written: bool = False) -> tuple[Any, tuple[Any, ...]]:
    """The address of the first element, and the fields of a geometry, still unchecked."""
    framework = _known.get(type(array)) or framework_of(array)
    capsule = framework.capsule(array)
    if framework.versioned:
        managed = ffi.cast(_VERSIONED, _capsule_pointer(capsule, b"dltensor_versioned"))
        if written and managed.flags & _DL_READ_ONLY:
            raise InvalidError("out is read-only")
        tensor = managed.tensor
    else:
        tensor = ffi.cast(_TENSOR, _capsule_pointer(capsule, b"dltensor"))
    size, strides = 8 * tensor.dims, tensor.strides
    return tensor.data + tensor.byte_offset, (
        ffi.buffer(tensor.shape, size)[:] if size else b"",
        ffi.buffer(strides, size)[:] if strides else None,
        tensor.element,
        tensor.device_type,
        tensor.device_index,
    )


def geometry_of(name: str, array: Array) -> Geometry:
    sizes, steps, element, device_type, device_index = read(array)[1]
    if element not in _DTYPES:
        raise InvalidError(f"{name} is {array.dtype}, not float32, float16 or bfloat16")
    if device_type not in (_DL_CPU, _DL_PINNED, _DL_CUDA, _DL_MANAGED):
        raise InvalidError(f"{name} is neither in host memory nor on a CUDA device")
    shape = tuple(memoryview(sizes).cast("q"))
    strides = dense_strides(shape) if steps is None else tuple(memoryview(steps).cast("q"))
    if any(step < 0 and size > 1 for size, step in zip(shape, strides, strict=True)):
        raise InvalidError(f"{name} has negative strides, {strides}: pass a copy")
    on_gpu = device_type in (_DL_CUDA, _DL_MANAGED)
    return Geometry(
        shape, tuple(map(abs, strides)), _DTYPES[element], device_index if on_gpu else CPU
    )
