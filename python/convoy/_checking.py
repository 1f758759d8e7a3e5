"""Diagnoses someone's result, and audits someone's function."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convoy import _problem
from convoy._arrays import BYTES, Array, Sizes, dense_strides, framework_of, geometry_of, read
from convoy._library import InvalidError, check, context, ffi, lib, struct, text
from convoy._problem import Axes
from convoy._weights import (
    channel_keys,
    per_channel,
    prologue_keys,
    require_slope,
    require_sum_bias,
    sum_bias_of,
    usable_weights,
)

_RESULTS = "y", "dx", "dw", "statistics", "dbias"


@dataclasses.dataclass(frozen=True)
class Report:
    """The outcome of a check. It is true where the result is right, and prints as its text."""

    ok: bool
    causes: tuple[str, ...]
    error_over_bound: float
    effective_bits: float
    text: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.text


def _take(handle: Any) -> Report:
    report = ffi.gc(handle[0], lib.convoy_report_destroy)
    causes = tuple(text(report.causes[i]) for i in range(report.cause_count))
    return Report(
        bool(report.ok), causes, report.error_over_bound, report.effective_bits, text(report.text)
    )


def _on_host(array: Array | None) -> Array:
    return None if array is None else framework_of(array).on_host(array)


def _dense_on_host(array: Array) -> Array:
    array = _on_host(array)
    array = framework_of(array).native(array)
    return framework_of(array).dense(array)


def diagnose(
    x: Array,
    w: Array | None,
    y: Array,
    bias: Array | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    *,
    scale: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    pre_scale: Array | None = None,
    pre_bias: Array | None = None,
    sum_bias: Array | None = None,
    statistics: Array | None = None,
    padding_mode: str = "zeros",
    **keys: object,
) -> Report:
    """Says whether y is right, and why it differs.

    The arguments are those of conv(), but `statistics` is the array to check. `keys` are further
    keys of the problem text, such as math="tf32", act="relu", op="transposed", or op="maxpool" with
    kernel=3 and None for w.
    """
    _problem.refuse_array_keys(keys)
    keys = _problem.conv_keys(stride, padding, dilation, groups, padding_mode) | keys
    x, y, residual = _on_host(x), _on_host(y), _on_host(residual)
    w = None if w is None else usable_weights(_on_host(w))
    named = {"scale": scale, "bias": bias, "slope": slope, "statistics": statistics}
    named |= {"pre_scale": pre_scale, "pre_bias": pre_bias}
    floats: dict[str, Array] = {
        name: per_channel(name, _on_host(array)) for name, array in named.items()
    }
    if _problem.lacks_batch(x, w, keys):
        x, y = x[None], y[None]
    given, result = geometry_of("x", x), geometry_of("y", y)
    keys |= _problem.input_keys(given, None if w is None else geometry_of("w", w))
    if given.dtype in BYTES or result.dtype in BYTES:
        keys = {"y_dtype": result.dtype} | keys
    shape = _problem.shape_before_epilogue(_problem.words(keys))
    y_dtype = str(keys.get("y_dtype") or given.dtype).lower()
    _problem.require_alike("y", result, given._replace(dtype=y_dtype), shape)
    sum_bias = sum_bias_of(sum_bias, w, bias)
    require_sum_bias(sum_bias, shape)
    keys["sum_bias"] = sum_bias is not None
    keys |= _problem.output_keys(
        given, result, None if residual is None else geometry_of("residual", residual)
    )
    keys |= channel_keys(result, floats["scale"], floats["bias"], floats["slope"])
    keys |= prologue_keys(given, floats["pre_scale"], floats["pre_bias"])
    if statistics is not None:
        keys["statistics"], pairs = 1, (*shape[:2], 2)
        if (found := tuple(floats["statistics"].shape)) not in (pairs, pairs[shape[0] == 1 :]):
            raise InvalidError(f"statistics is {found}, but must be {pairs}")
    problem = _problem.parse(_problem.words(keys))
    require_slope(problem, slope)
    return _diagnose(
        problem, floats | {"x": x, "w": w, "y": y, "residual": residual, "sum_bias": sum_bias}
    )


def _diagnose(problem: Any, arrays: dict[str, Array | None]) -> Report:
    addresses = {name: read(array)[0] for name, array in arrays.items() if array is not None}
    report = ffi.new("convoy_report **")
    check(lib.convoy_diagnose(context(), problem, struct("convoy_tensors", **addresses), report))
    return _take(report)


def diagnose_gradient(
    x: Array,
    w: Array | None,
    dy: Array,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
    *,
    dx: Array | None = None,
    dw: Array | None = None,
    dbias: Array | None = None,
    padding_mode: str = "zeros",
    **keys: object,
) -> Report:
    """Says whether dx is right, or dw with any dbias, and why it differs.

    The other arguments are those of diagnose(), for the forward layer without an epilogue.
    """
    if (dx is None) == (dw is None) or (dw is None and dbias is not None):
        raise InvalidError("give either dx, or dw with any dbias")
    _problem.refuse_array_keys(keys)
    keys = _problem.conv_keys(stride, padding, dilation, groups, padding_mode) | keys
    given = {"x": x, "w": w, "dy": dy, "dx": dx, "dw": dw}
    # Dense copies, since a gradient and its tensor share their strides in a problem.
    arrays = {name: _dense_on_host(array) for name, array in given.items() if array is not None}
    if _problem.lacks_batch(x, w, keys):
        arrays |= {name: arrays[name][None] for name in ("x", "dy", "dx") if name in arrays}
    shapes = {name: geometry_of(name, array) for name, array in arrays.items()}
    keys |= _problem.input_keys(shapes["x"], shapes.get("w"))
    y_shape = _problem.output_shape(_problem.parse(_problem.words(keys)))
    _problem.require_alike("dy", shapes["dy"], shapes["x"], y_shape)
    name = "dx" if dw is None else "dw"
    if name[1] not in shapes:
        raise InvalidError("a pooling has no dw")
    _problem.require_alike(name, shapes[name], shapes["x"], shapes[name[1]].shape)
    if dbias is not None:
        arrays["dbias"] = per_channel("dbias", _on_host(dbias))
        keys |= channel_keys(shapes["dy"], None, arrays["dbias"], None)
    problem = _problem.parse(_problem.words(keys | {"pass": name}))
    if problem.op != lib.CONVOY_OP_MAXPOOL:
        del arrays[name[1]]
    return _diagnose(problem, arrays)


def _array(address: Any, shape: Sizes, strides: Sizes, dtype: Any) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    size = np.dtype(dtype).itemsize
    span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    return np.ndarray(
        shape, dtype, ffi.buffer(address, span * size), strides=[s * size for s in strides]
    )


def _arrays_of(problem: Any, tensors: Any) -> dict[str, Array]:
    """The audit's tensors, shaped N, C, spatial whatever their layout."""
    dims = problem.rank + 2
    types = (np.float32, np.float16, None, np.uint8, np.int8, np.int32)  # as convoy_dtype
    dtype = types[problem.dtype]
    usual_w_dtype = np.int8 if problem.dtype >= lib.CONVOY_U8 else dtype
    w_dtype = types[problem.w_dtype - 1] if problem.w_dtype else usual_w_dtype
    y_dtype = types[problem.y_dtype - 1] if problem.y_dtype else dtype
    residual_dtype = types[problem.residual_dtype - 1] if problem.residual_dtype else y_dtype

    def strides(view: Any, shape: Sizes, layout: int) -> Sizes:
        return (
            tuple(view)[:dims]
            if any(view)
            else dense_strides(shape, layout == lib.CONVOY_LAYOUT_NHWC)
        )

    x, w, y = tuple(problem.x)[:dims], tuple(problem.w)[:dims], _problem.output_shape(problem)
    y_strides = strides(problem.y_strides, y, problem.y_layout)
    w_strides = dense_strides(w, problem.w_layout == lib.CONVOY_W_OHWI)
    if problem.w_layout == lib.CONVOY_W_HWIO:
        w_strides = (1, w[0], *(step * math.prod(w[:2]) for step in dense_strides(w[2:])))
    residual_strides = tuple(problem.residual_strides)[:dims]
    factors = x[:2] if problem.pre_per_image else x[1:2]
    layouts: dict[str, tuple[Sizes, Sizes, Any]] = {
        **dict.fromkeys(("x", "dx"), (x, strides(problem.x_strides, x, problem.layout), dtype)),
        **dict.fromkeys(("w", "dw"), (w, w_strides, w_dtype)),
        **dict.fromkeys(("y", "dy"), (y, y_strides, y_dtype)),
        **dict.fromkeys(("scale", "bias", "slope", "dbias"), (y[1:2], (1,), np.float32)),
        **dict.fromkeys(("pre_scale", "pre_bias"), (factors, dense_strides(factors), np.float32)),
        "residual": (y, residual_strides if any(residual_strides) else y_strides, residual_dtype),
        "sum_bias": (y[1:2], (1,), np.int32),
        "statistics": ((*y[:2], 2), dense_strides((*y[:2], 2)), np.float32),
    }
    return {k: _array(getattr(tensors, k), *v) for k, v in layouts.items() if getattr(tensors, k)}


def audit(function: Callable[..., Array], problem: str, *, seed: int = 0) -> Report:
    """Checks any implementation of a problem on normal, positive, integer and NaN data.

    It calls function(x, w), or function(x) for a pooling, with scale=, bias=, residual=, slope=,
    pre_scale=, pre_bias= and sum_bias= where the problem has them, as NumPy arrays shaped N, C,
    spatial. The function returns y, or y and its statistics, as any arrays. For pass=dx it is
    function(dy, w), function(dy, x) for a max pooling and function(dy) for an average. For pass=dw
    it is function(dy, x), which with bias=1 returns dw and dbias. An exception in it ends the audit
    and passes on.
    """
    parsed = _problem.parse(problem)
    if parsed.dtype == lib.CONVOY_BF16:
        raise InvalidError("NumPy has no bfloat16: audit dtype=f32 or dtype=f16")
    raised: list[BaseException] = []

    def implementation(_: Any, normal: Any, tensors: Any) -> int:
        arrays = _arrays_of(normal, tensors)
        results = {name: arrays.pop(name) for name in _RESULTS if name in arrays}
        copies = {name: array.copy(order="K") for name, array in arrays.items()}
        operands = [copies.pop(name) for name in ("dy", "x", "w") if name in copies]
        returned = function(*operands, **copies)
        if len(results) > 1 and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InvalidError(f"the function must give {' and '.join(results)}")
        for name, given in zip(results, returned if len(results) > 1 else [returned], strict=True):
            result = _on_host(given)
            result = np.asarray(result.detach() if hasattr(result, "detach") else result)
            if result.shape != (shape := results[name].shape):
                raise InvalidError(f"the function gave a {name} of {result.shape}, not {shape}")
            results[name][...] = result
            if results[name].dtype.kind != "f" and not np.array_equal(results[name], result):
                raise InvalidError(f"the function gave a {name} that is not {results[name].dtype}")
        return 0

    callback = ffi.callback(
        "convoy_implementation",
        implementation,
        error=1,
        onerror=lambda _, error, __: raised.append(error),
    )
    options, report = struct("convoy_audit_options", seed=seed), ffi.new("convoy_report **")
    status = lib.convoy_audit(context(), parsed, options, callback, ffi.NULL, report)
    if raised:
        raise raised[0]
    check(status)
    return _take(report)
