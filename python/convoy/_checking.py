"""Diagnoses someone's result, and audits someone's function."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convoy import _problem
from convoy._arrays import Array, Sizes, dense_strides, framework_of, geometry_of, read
from convoy._library import InvalidError, check, context, ffi, lib, struct, text
from convoy._problem import Axes
from convoy._weights import channel_keys, per_channel, usable_weights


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
    padding_mode: str = "zeros",
    **keys: object,
) -> Report:
    """Says whether y is right, and why it differs.

    The arguments are those of conv(). `keys` are further keys of the problem text, such as
    math="tf32", act="relu", op="transposed", or op="maxpool" with kernel=3 and None for w.
    """
    _problem.refuse_array_keys(keys)
    keys = _problem.conv_keys(stride, padding, dilation, groups, padding_mode) | keys
    x, y, residual = _on_host(x), _on_host(y), _on_host(residual)
    w = None if w is None else usable_weights(_on_host(w))
    scale, bias = per_channel("scale", _on_host(scale)), per_channel("bias", _on_host(bias))
    if _problem.lacks_batch(x, w, keys):
        x, y = x[None], y[None]
    given, result = geometry_of("x", x), geometry_of("y", y)
    keys |= _problem.input_keys(given, None if w is None else geometry_of("w", w))
    shape = _problem.output_shape(_problem.parse(_problem.words(keys)))
    _problem.require_alike("y", result, given, shape)
    keys |= _problem.output_keys(
        result, None if residual is None else geometry_of("residual", residual)
    )
    keys |= channel_keys(result, scale, bias)

    arrays = {"x": x, "w": w, "y": y, "scale": scale, "bias": bias, "residual": residual}
    addresses = {k: read(a)[0] for k, a in arrays.items() if a is not None}
    problem, report = _problem.parse(_problem.words(keys)), ffi.new("convoy_report **")
    check(lib.convoy_diagnose(context(), problem, struct("convoy_tensors", **addresses), report))
    return _take(report)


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
    dtype = np.float32 if problem.dtype == lib.CONVOY_F32 else np.float16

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
    layouts = {
        "x": (x, strides(problem.x_strides, x, problem.layout), dtype),
        "w": (w, w_strides, dtype),
        "scale": (y[1:2], (1,), np.float32),
        "bias": (y[1:2], (1,), np.float32),
        "residual": (y, residual_strides if any(residual_strides) else y_strides, dtype),
        "y": (y, y_strides, dtype),
    }
    return {k: _array(getattr(tensors, k), *v) for k, v in layouts.items() if getattr(tensors, k)}


def audit(function: Callable[..., Array], problem: str, *, seed: int = 0) -> Report:
    """Checks any implementation of a problem on normal, positive, integer and NaN data.

    It calls function(x, w), or function(x) for a pooling, with scale=, bias= and residual= where
    the problem has them. They are NumPy arrays shaped N, C, spatial. The function returns y, as
    any array. An exception in it ends the audit and passes on.
    """
    parsed = _problem.parse(problem)
    if parsed.dtype == lib.CONVOY_BF16:
        raise InvalidError("NumPy has no bfloat16: audit dtype=f32 or dtype=f16")
    raised: list[BaseException] = []

    def implementation(_: Any, normal: Any, tensors: Any) -> int:
        arrays = _arrays_of(normal, tensors)
        y = arrays.pop("y")
        copies = {name: array.copy(order="K") for name, array in arrays.items()}
        operands = [copies.pop(name) for name in ("x", "w") if name in copies]
        result = _on_host(function(*operands, **copies))
        result = np.asarray(result.detach() if hasattr(result, "detach") else result)
        if result.shape != y.shape:
            raise InvalidError(f"the function gave a y of {result.shape}, not {y.shape}")
        y[...] = result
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
