"""A layer's w and per-channel values as the library reads them, and the packed forms of w."""

from typing import Any

import numpy as np

from convoy import _problem
from convoy._arrays import Array, Geometry, Sizes, device_of, framework_of, geometry_of, read
from convoy._library import CPU, InvalidError, ffi, lib

_ABSENT = (ffi.NULL, None)
NAMES = "w", "scale", "bias", "slope"


def per_channel(name: str, values: Array | None) -> Array | None:
    """Scales, biases and slopes are float32 whatever the tensors are."""
    if values is None:
        return None
    values = framework_of(values).native(values)
    if values.ndim == 0:
        raise InvalidError(f"{name} needs a value for each channel")
    if "complex" in str(values.dtype):
        raise InvalidError(f"{name} is {values.dtype}, but must be real")
    return framework_of(values).floats(values)


def sum_bias_of(given: Array | None, w: Array | None, bias: Array | None) -> Array | None:
    """A copy in host memory, where integers are computed."""
    if all("int" in str(getattr(t, "dtype", "")) for t in (w, bias)):
        raise InvalidError("bias is added after the scales: pass ONNX's int32 bias as sum_bias")
    if given is None:
        return None
    values = np.asarray(framework_of(given).on_host(given))
    if values.dtype.kind not in "iu" or not np.array_equal(values, values.astype(np.int32)):
        raise InvalidError(f"sum_bias is {values.dtype}, but must hold integers that fit int32")
    return values.astype(np.int32).ravel()


def require_sum_bias(sum_bias: Array | None, shape: Sizes) -> None:
    if sum_bias is not None and sum_bias.shape != shape[1:2]:
        raise InvalidError(f"sum_bias is {sum_bias.shape}, but must be {shape[1:2]}")


def _long_axes(shape: Sizes) -> Sizes:
    return tuple(size for size in shape if size != 1) or (1,)


def channel_keys(
    y: Geometry, scale: Array | None, bias: Array | None, slope: Array | None
) -> _problem.Keys:
    for name, values in (("scale", scale), ("bias", bias), ("slope", slope)):
        if values is not None:
            given = geometry_of(name, values)
            flat = given._replace(shape=_long_axes(given.shape))
            _problem.require_alike(name, flat, y._replace(dtype="f32"), y.shape[1:2])
    return {"scale": scale is not None, "bias": bias is not None}


def require_slope(problem: Any, slope: Array | None) -> None:
    if (problem.act == lib.CONVOY_ACT_PRELU) != (slope is not None):
        raise InvalidError('act="prelu" and slope go together: give both or neither')


def prologue_keys(x: Geometry, scale: Array | None, bias: Array | None) -> _problem.Keys:
    """Both have C values, or both N x C."""
    named = ("pre_scale", scale), ("pre_bias", bias)
    given = {name: geometry_of(name, values) for name, values in named if values is not None}
    per_image = any(_long_axes(t.shape) != x.shape[1:2] for t in given.values())
    for name, t in given.items():
        if per_image and (t.shape[:2] != x.shape[:2] or set(t.shape[2:]) - {1}):
            raise InvalidError(
                f"{name} is {t.shape}, but the prologue's arrays must all be {x.shape[1:2]} or all "
                f"be {x.shape[:2]}"
            )
        _problem.require_alike(name, t, x._replace(dtype="f32"), t.shape)
    return dict.fromkeys(given, 1) | {"pre_per_image": per_image or None}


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

    def __init__(self, given: tuple[Array | None, ...], own: bool) -> None:
        """`given` has those of NAMES."""
        usable = (
            None if given[0] is None else usable_weights(given[0]),
            *map(per_channel, NAMES[1:], given[1:]),
        )
        self.all = tuple(map(copy_of, usable)) if own else usable
        self.w = self.all[0]
        self.arrays = tuple(t for t in self.all if t is not None)
        readings = [_ABSENT if t is None else read(t) for t in self.all]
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
