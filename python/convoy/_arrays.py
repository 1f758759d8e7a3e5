"""Reads NumPy and DLPack arrays without a copy, and makes new ones in the same framework."""

import collections
import ctypes
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from convoy._library import CPU, InvalidError, ffi

Array = Any
Sizes = tuple[int, ...]

_DTYPES = {
    0x12002: "f32",
    0x11002: "f16",
    0x11004: "bf16",
    0x10801: "u8",
    0x10800: "s8",
    0x12000: "s32",
}
NUMPY_NAMES = {"f32": "float32", "f16": "float16", "u8": "uint8", "s8": "int8", "s32": "int32"}
BYTES = ("u8", "s8")
_DL_CPU, _DL_CUDA, _DL_PINNED, _DL_MANAGED = 1, 2, 3, 13
_DL_READ_ONLY, _DL_COPIED = 1, 2
_NUMPY_ELEMENTS = {np.dtype(NUMPY_NAMES[t]): code for code, t in _DTYPES.items() if t != "bf16"}
_TENSOR, _VERSIONED = ffi.typeof("dl_tensor *"), ffi.typeof("dl_versioned_tensor *")
_VOID = ffi.typeof("void *")
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)

# The address of an array's first element, and the fields of its geometry, still unchecked.
Reading = tuple[Any, tuple[Any, ...]]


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


def _read_tensor(tensor: Any) -> Reading:
    size, strides = 8 * tensor.dims, tensor.strides
    return tensor.data + tensor.byte_offset, (
        ffi.buffer(tensor.shape, size)[:] if size else b"",
        ffi.buffer(strides, size)[:] if strides else None,
        tensor.element,
        tensor.device_type,
        tensor.device_index,
    )


def _read_capsule(capsule: object) -> Reading:
    """For a capsule that only refers to the array, so that the address lasts as long as that."""
    return _read_tensor(ffi.cast(_TENSOR, _capsule_pointer(capsule, b"dltensor")))


class Framework:
    """NumPy, and the base of the others."""

    _scratch = threading.local()

    def read(self, array: Array, written: bool) -> Reading:
        """Not through DLPack, by which NumPy before 2.1 gives no read-only array."""
        flags, size = array.flags, array.itemsize
        if written and not flags.writeable:
            raise InvalidError("out is read-only")
        if not flags.aligned:
            raise InvalidError("an array's elements are not aligned in memory: pass a copy")
        strides = tuple([step // size for step in array.strides]) if size else None
        key = (array.shape, strides, _NUMPY_ELEMENTS.get(array.dtype), _DL_CPU, 0)
        return ffi.cast(_VOID, array.ctypes.data), key

    def native(self, array: Array) -> Array:
        """The array as one that the methods below can copy and convert."""
        return array

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        steps = [step * like.itemsize for step in strides]
        return np.ndarray(shape, like.dtype, strides=steps)

    def empty_floats(self, like: Array, shape: Sizes) -> Array:
        return np.empty(shape, np.float32)

    def of_type(self, dtype: str) -> Array:
        """An array in host memory, for empty() to be like."""
        return np.empty(0, NUMPY_NAMES[dtype])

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
        """Waits for the current stream."""

    def is_capturing(self, device: int) -> bool:
        """Whether a CUDA graph is recording the current stream's work, which then does not run."""
        return False

    def keep_until_done(self, device: int, owners: object) -> None:
        """Holds `owners` until the current stream has done the work queued so far."""

    def reserve_for_stream(self, device: int, owners: Iterable[object]) -> bool:
        """Has the allocator wait for the current stream before it reuses their memory, once and for
        all calls. False where it cannot."""
        return False

    def graph_memory(self, workspace: object) -> object:
        """What must be held so that a graph keeps a workspace that was taken during capture."""
        return workspace

    def needs_derivative(self, arrays: Iterable[Array | None]) -> bool:
        return False

    def has_tangent(self, array: Array) -> bool:
        """In forward-mode differentiation."""
        return False

    def mark_written(self, array: Array) -> None:
        """Tells autograd, which may have saved the old values for a backward pass."""

    def on_host(self, array: Array) -> Array:
        return array

    def copy(self, array: Array) -> Array:
        """It keeps the order of a dense array's axes in memory."""
        return array.copy(order="K")

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def dense(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def floats(self, array: Array) -> Array:
        return np.require(array, np.float32, ["C", "A", "E"])


class _Foreign(Framework):
    """Any other DLPack array in host memory. Its results are NumPy's."""

    def read(self, array: Array, written: bool) -> Reading:
        """The capsule may be the memory's only owner, so the address that this gives holds it."""
        try:
            capsule = array.__dlpack__(max_version=(1, 0))
        except TypeError:  # how a producer says that it is older than DLPack 1
            capsule = array.__dlpack__()
        if _capsule_name(capsule) == b"dltensor":
            address, key = _read_capsule(capsule)
        else:
            managed = ffi.cast(_VERSIONED, _capsule_pointer(capsule, b"dltensor_versioned"))
            if written and managed.flags & (_DL_READ_ONLY | _DL_COPIED):
                raise InvalidError("out is read-only")
            address, key = _read_tensor(managed.tensor)
        if key[3] in (_DL_CUDA, _DL_MANAGED):
            raise InvalidError("arrays on a GPU must be PyTorch's or CuPy's")
        return ffi.gc(address, lambda _: capsule), key

    def native(self, array: Array) -> Array:
        self.read(array, False)  # for its errors, which are clearer than NumPy's
        return np.from_dlpack(array)

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        return super().empty(np.from_dlpack(like), shape, strides)


class _Streamed(Framework):
    """A framework whose GPU work runs after the call that queued it has returned."""

    _queued: collections.deque[tuple[Callable[[], bool], object]] = collections.deque()  # noqa: RUF012
    _lock = threading.Lock()

    def mark(self, device: int) -> Callable[[], bool]:
        """Gives a test of whether the current stream has got as far as it is queued now."""
        raise NotImplementedError

    def keep_until_done(self, device: int, owners: object) -> None:
        with self._lock:
            while self._queued and self._queued[0][0]():
                self._queued.popleft()
            self._queued.append((self.mark(device), owners))


class _Torch(_Streamed):
    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self.to_dlpack = self.torch.utils.dlpack.to_dlpack
        self.threads = self.torch.get_num_threads  # type: ignore[method-assign]
        self.forward_ad = self.torch.autograd.forward_ad
        self.mark_written = self.torch.autograd.graph.increment_version  # type: ignore[method-assign]

    def read(self, array: Array, written: bool) -> Reading:
        if array.is_neg():  # as z.conj().imag is: its memory holds the other sign
            raise InvalidError("a tensor is a negated view: pass tensor.resolve_neg()")
        try:
            return _read_capsule(self.to_dlpack(array))
        except (RuntimeError, BufferError):
            if not self.torch._C._functorch.is_functorch_wrapped_tensor(array):
                raise
        raise InvalidError("under torch.func, call PyTorch's functions after convoy.torch.enable()")

    def needs_derivative(self, arrays: Iterable[Any]) -> bool:
        if self.torch.is_grad_enabled():
            for array in arrays:
                if array is not None and getattr(array, "requires_grad", False):
                    return True
        return self.forward_ad._current_level >= 0 and any(map(self.has_tangent, arrays))

    def has_tangent(self, array: Array) -> bool:
        may = self.forward_ad._current_level >= 0 and isinstance(array, self.torch.Tensor)
        return may and self.forward_ad.unpack_dual(array).tangent is not None

    def native(self, array: Array) -> Array:
        return array.detach()

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        return like.new_empty_strided(shape, strides)

    def empty_floats(self, like: Array, shape: Sizes) -> Array:
        return like.new_empty(shape, dtype=self.torch.float32)

    def of_type(self, dtype: str) -> Array:
        return self.torch.empty(0, dtype=getattr(self.torch, NUMPY_NAMES[dtype]), device="cpu")

    def address(self, array: Array) -> Any:
        return ffi.cast("void *", array.data_ptr())

    def memory(self, like: Array, size: int) -> tuple[object, Any]:
        if like.is_cpu:  # NumPy asks for huge pages, which are far quicker to touch first
            return super().memory(like, size)
        owner = like.new_empty(size, dtype=self.torch.uint8)
        return owner, ffi.cast("void *", owner.data_ptr())

    def stream(self, device: int) -> int:
        return int(self.torch._C._cuda_getCurrentRawStream(device))

    def finish(self, device: int) -> None:
        self.torch.cuda.current_stream(device).synchronize()

    def is_capturing(self, device: int) -> bool:
        return bool(self.torch.cuda.is_current_stream_capturing())

    def mark(self, device: int) -> Callable[[], bool]:
        is_done: Callable[[], bool] = self.torch.cuda.current_stream(device).record_event().query
        return is_done

    def reserve_for_stream(self, device: int, owners: Iterable[Any]) -> bool:
        for owner in owners:
            if not isinstance(owner, self.torch.Tensor):
                return False
            owner.record_stream(self.torch.cuda.current_stream(device))
        return True

    def graph_memory(self, workspace: object) -> object:
        return None  # it came from the graph's own pool, where later nodes may reuse it

    def on_host(self, array: Array) -> Array:
        return array.cpu()

    def copy(self, array: Array) -> Array:
        return array.clone()

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.is_contiguous())

    def dense(self, array: Array) -> Array:
        return array.contiguous()

    def floats(self, array: Array) -> Array:
        return array.float().contiguous()


class _CuPy(_Streamed):
    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]

    def read(self, array: Array, written: bool) -> Reading:
        return _read_capsule(array.__dlpack__(stream=-1))  # the run is queued on the same stream

    def empty(self, like: Array, shape: Sizes, strides: Sizes) -> Array:
        with like.device:
            steps = [step * like.itemsize for step in strides]
            return self.cupy.ndarray(
                shape, like.dtype, self.cupy.empty(shape, like.dtype).data, steps
            )

    def empty_floats(self, like: Array, shape: Sizes) -> Array:
        with like.device:
            return self.cupy.empty(shape, np.float32)

    def memory(self, like: Array, size: int) -> tuple[object, Any]:
        with like.device:
            owner = self.cupy.cuda.alloc(size)
        return owner, ffi.cast("void *", owner.ptr)

    def stream(self, device: int) -> int:
        return int(self.cupy.cuda.get_current_stream(device).ptr)

    def finish(self, device: int) -> None:
        self.cupy.cuda.get_current_stream(device).synchronize()

    def is_capturing(self, device: int) -> bool:
        return bool(self.cupy.cuda.get_current_stream(device).is_capturing())

    def mark(self, device: int) -> Callable[[], bool]:
        with self.cupy.cuda.Device(device):
            event = self.cupy.cuda.Event(disable_timing=True)
            event.record()
        return lambda: bool(event.done)

    def on_host(self, array: Array) -> Array:
        return array.get(order="A")

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy(order="K")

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


def read(array: Array, written: bool = False) -> Reading:
    """Keep both the array and the address until the library is done with the memory."""
    return (_known.get(type(array)) or framework_of(array)).read(array, written)


def _sizes(packed: bytes | Sizes) -> Sizes:
    return packed if isinstance(packed, tuple) else tuple(memoryview(packed).cast("q"))


def device_of(array: Array) -> int:
    device_type, index = read(array)[1][3:]
    return int(index) if device_type in (_DL_CUDA, _DL_MANAGED) else CPU


def _stand_in(array: Array) -> Array:
    """A NumPy array over the same addresses, which may be a GPU's: it must not be read."""
    address, (sizes, steps, element, *_) = read(array)
    shape, size = _sizes(sizes), element >> 11 & 31
    strides = dense_strides(shape) if steps is None else _sizes(steps)
    interface = {
        "version": 3,
        "data": (int(ffi.cast("uintptr_t", address)), True),
        "typestr": f"|V{size}",
        "shape": shape,
        "strides": tuple(step * size for step in strides),
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, address=address))


def share_memory(a: Array, b: Array) -> bool:
    """Whether two arrays of any frameworks have an element in common."""
    if device_of(a) != device_of(b) or any(0 in _sizes(read(t)[1][0]) for t in (a, b)):
        return False
    a, b = (t if isinstance(t, np.ndarray) else _stand_in(t) for t in (a, b))
    return bool(np.shares_memory(a, b))


def geometry_of(name: str, array: Array) -> Geometry:
    sizes, steps, element, device_type, device_index = read(array)[1]
    if element not in _DTYPES:
        given = getattr(array, "dtype", "of another type")
        raise InvalidError(f"{name} is {given}, not float32, float16, bfloat16, uint8 or int8")
    if device_type not in (_DL_CPU, _DL_PINNED, _DL_CUDA, _DL_MANAGED):
        raise InvalidError(f"{name} is neither in host memory nor on a CUDA device")
    shape = _sizes(sizes)
    strides = dense_strides(shape) if steps is None else _sizes(steps)
    if any(step < 0 and size > 1 for size, step in zip(shape, strides, strict=True)):
        raise InvalidError(f"{name} has negative strides, {strides}: pass a copy")
    on_gpu = device_type in (_DL_CUDA, _DL_MANAGED)
    return Geometry(
        shape, tuple(map(abs, strides)), _DTYPES[element], device_index if on_gpu else CPU
    )
