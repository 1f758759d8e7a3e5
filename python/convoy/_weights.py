"""A layer's w, scale and bias as the library reads them, and the packed forms of w."""

from typing import Any

from convoy import _problem
from convoy._arrays import Array, Geometry, device_of, framework_of, geometry_of, read
from convoy._library import CPU, InvalidError, ffi

_ABSENT = (ffi.NULL, None)


def per_channel(name: str, values: Array | None) -> Array | None:
    """Scale and bias are float32 whatever the tensors are."""
    if values is None:
        return None
    values = framework_of(values).native(values)
    if values.ndim == 0:
        raise InvalidError(f"{name} needs a value for each output channel")
    if "complex" in str(values.dtype):
        raise InvalidError(f"{name} is {values.dtype}, but must be real")
    return framework_of(values).floats(values)


def channel_keys(y: Geometry, scale: Array | None, bias: Array | None) -> _problem.Keys:
    for name, values in (("scale", scale), ("bias", bias)):
        if values is not None:
            given = geometry_of(name, values)
            flat = given._replace(shape=tuple(size for size in given.shape if size != 1) or (1,))
            _problem.require_alike(name, flat, y._replace(dtype="f32"), y.shape[1:2])
    return {"scale": scale is not None, "bias": bias is not None}


def usable_weights(w: Array) -> Array:
    """The weights themselves, or a copy where their strides have no name."""
    framework = framework_of(w)
    w = framework.native(w)
    if framework.is_contiguous(w):
        return w
    backwards = any(step < 0 for step in getattr(w, "strides", ()))
    if backwards or not _problem.weight_layout(geometry_of("w", w)):
        return framework_of(w).dense(w)
    return w


def copy_of(array: Array | None) -> Array | None:
    return None if array is None else framework_of(array).copy(array)


class Weights:
    """With `own`, they are copies that nobody else can write, move or free."""

    def __init__(self, w: Array | None, scale: Array | None, bias: Array | None, own: bool) -> None:
        usable = (
            None if w is None else usable_weights(w),
            per_channel("scale", scale),
            per_channel("bias", bias),
        )
        self.w, self.scale, self.bias = map(copy_of, usable) if own else usable
        self.arrays = tuple(t for t in (self.w, self.scale, self.bias) if t is not None)
        readings = [_ABSENT if t is None else read(t) for t in (self.w, self.scale, self.bias)]
        self.address, *self.terms = (address for address, _ in readings)
        self.geometries = tuple(geometry for _, geometry in readings)
        self.packed: dict[int, tuple[object, Any]] = {}  # by weight format

    def finish(self) -> bool:
        """Waits for the copies, since a call may come on any stream. False where a CUDA graph has
        only recorded them."""
        streams = {(framework_of(t), device_of(t)) for t in self.arrays if device_of(t) != CPU}
        if any(framework.is_capturing(device) for framework, device in streams):
            return False
        for framework, device in streams:
            framework.finish(device)
        return True
