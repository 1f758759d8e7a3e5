"""Turns PyTorch's arguments and arrays' geometry into problem text, which the library judges."""

from collections.abc import Iterable, Sequence
from typing import Any

from convoy._arrays import (
    BYTES,
    Array,
    Geometry,
    Sizes,
    dense_strides,
    framework_of,
    is_channels_last,
)
from convoy._library import InvalidError, check, ffi, lib, struct, text

Axes = int | Sequence[int]
Keys = dict[str, Any]

_AXIS_KEYS = ("kernel", "stride", "dilation", "pad", "pad_end")
_ARRAY_KEYS = (
    *("x", "w", "dtype", "residual", "pass", "pre_scale", "pre_bias", "pre_per_image"),
    *("w_dtype", "residual_dtype"),
    *("layout", "w_layout", "y_layout", "x_strides", "y_strides", "residual_strides"),
)
_FUNCTION_NAMES = {
    "padding": "pad",
    "padding_mode": "pad_mode",
    "kernel_size": "kernel",
    "count_include_pad": "count_pad",
}


def _spell(value: Any) -> str:
    if type(value) is int or (type(value) is str and value.isalnum()):
        return str(value)
    if hasattr(value, "tolist"):  # an array or a scalar of any framework
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "x".join(map(_spell, value))
    spelt = str(int(value) if isinstance(value, bool) else value)
    if len(spelt.split()) != 1 or "#" in spelt or "\0" in spelt:
        raise InvalidError(f"{value!r} is not a single word or number")
    return spelt


def words(keys: Keys) -> str:
    """Problem text. A key whose value is None is left out."""
    return " ".join(f"{key}={_spell(value)}" for key, value in keys.items() if value is not None)


def refuse_array_keys(keys: Keys) -> None:
    for key in _ARRAY_KEYS:
        if keys.get(key) is not None:
            raise InvalidError(
                f"{key} is read from the arrays, which are shaped N, C, spatial in every layout: "
                f"leave out {key}={keys[key]!r}"
            )


def own_names(keys: Keys) -> Keys:
    """Renames the functions' arguments to problem keys. kernel_size brings the defaults that it has
    in the functions: the window as the stride, and an average that counts its padding."""
    renamed = {key: value for key, value in keys.items() if value is not None}
    for name, key in _FUNCTION_NAMES.items():
        if name in renamed and key in renamed:
            raise InvalidError(f"{name} and {key} are the same argument: give one")
        if name in renamed:
            renamed[key] = renamed.pop(name)
    if isinstance(renamed.get("pad"), str) and renamed["pad"] == "valid":
        renamed["pad"] = 0
    if keys.get("kernel_size") is not None and renamed.get("op") in ("maxpool", "avgpool"):
        renamed.setdefault("stride", renamed["kernel"])
        renamed.setdefault("count_pad", renamed["op"] == "avgpool")
    return renamed


def lacks_batch(x: Array, w: Array | None, keys: Keys) -> bool:
    """Whether x is C, spatial. The rank is w's, or else that of the longest per-axis value."""
    if w is None:
        values = (_spell(keys.get(key)).replace(",", "x") for key in _AXIS_KEYS)
        rank = max(len(value.split("x")) for value in values)
    else:
        rank = framework_of(w).native(w).ndim - 2
    return bool(getattr(x, "ndim", None) == rank + 1)


def parse(line: str) -> Any:
    problem = struct("convoy_problem")
    check(lib.convoy_problem_parse(line.encode(), problem))
    return problem


def canonical(problem: Any) -> str:
    line = ffi.new("char[]", lib.CONVOY_PROBLEM_TEXT_SIZE)
    check(lib.convoy_problem_format(problem, line, len(line)))
    return text(line)


def output_shape(problem: Any) -> Sizes:
    shape = ffi.new("int64_t[]", lib.CONVOY_MAX_DIMS)
    check(lib.convoy_problem_output_shape(problem, shape))
    return tuple(shape)[: problem.rank + 2]


def shape_before_epilogue(line: str) -> Sizes:
    """y's, from a line that lacks the residual to go with any keys for it."""
    return output_shape(parse(" ".join(w for w in line.split() if not w.startswith("residual_"))))


def conv_keys(
    stride: Axes, padding: Axes | str, dilation: Axes, groups: int, padding_mode: str = "zeros"
) -> Keys:
    pad = 0 if isinstance(padding, str) and padding == "valid" else padding
    return {
        "stride": stride,
        "pad": pad,
        "dilation": dilation,
        "groups": groups,
        "pad_mode": padding_mode,
    }


def transposed_keys(
    stride: Axes, padding: Axes, output_padding: Axes, groups: int, dilation: Axes
) -> Keys:
    keys = conv_keys(stride, padding, dilation, groups)
    return keys | {"op": "transposed", "output_padding": output_padding}


def pool_keys(
    op: str, kernel_size: Axes, stride: Axes | None, padding: Axes, ceil_mode: bool
) -> Keys:
    """As in PyTorch, the stride is the window unless it is given."""
    step = (
        kernel_size if stride is None or (isinstance(stride, Sequence) and not stride) else stride
    )
    return {"op": op, "kernel": kernel_size, "stride": step, "pad": padding, "ceil_mode": ceil_mode}


def same_places(shape: Sizes, strides: Sizes, others: Sizes) -> bool:
    return all(size <= 1 or a == b for size, a, b in zip(shape, strides, others, strict=True))


def weight_layout(w: Geometry) -> str | None:
    """None for strides that the library has no name for."""
    if same_places(w.shape, w.strides, dense_strides(w.shape)):
        return "oihw"
    if len(w.shape) > 2 and same_places(w.shape, w.strides, dense_strides(w.shape, True)):
        return "ohwi"
    return None


def input_keys(x: Geometry, w: Geometry | None) -> Keys:
    quantized = w and w.dtype in BYTES and x.dtype in BYTES
    if w:
        require_alike("w", w, x._replace(dtype=w.dtype) if quantized else x, w.shape)
    return {
        "x": x.shape or 0,
        "x_strides": _view("x", x),
        "layout": layout_of(x),
        "dtype": x.dtype,
        "w": w and (w.shape or 0),
        "w_layout": w and weight_layout(w),
        "w_dtype": w.dtype if w and quantized else None,
    }


def output_keys(x: Geometry, y: Geometry, residual: Geometry | None) -> Keys:
    """A residual of fewer elements is broadcast, through strides of 0."""
    keys: Keys = {"y_layout": layout_of(y), "y_strides": _view("out", y)}
    if residual is None:
        return keys
    missing = len(y.shape) - len(residual.shape)
    shape, strides = (1,) * missing + residual.shape, (0,) * missing + residual.strides
    if missing < 0 or any(size not in (1, full) for size, full in zip(shape, y.shape, strict=True)):
        raise InvalidError(f"residual is {residual.shape}, which does not broadcast to {y.shape}")
    if x.dtype in BYTES or y.dtype in BYTES:
        keys["residual_dtype"], y = residual.dtype, y._replace(dtype=residual.dtype)
    require_alike("residual", residual, y, residual.shape)
    strides = tuple(step * (size > 1) for size, step in zip(shape, strides, strict=True))
    broadcast = y._replace(strides=strides)
    return keys | {"residual": 1, "residual_strides": _view("residual", broadcast)}


def require_alike(name: str, array: Geometry, x: Geometry, shape: Sizes) -> None:
    if array.shape != shape:
        raise InvalidError(f"{name} is {array.shape}, but must be {shape}")
    if array.dtype != x.dtype:
        raise InvalidError(f"{name} is {array.dtype}, but must be {x.dtype}")
    if array.device != x.device:
        raise InvalidError(f"{name} is on another device than x")


def layout_of(array: Geometry) -> str:
    return "nhwc" if is_channels_last(array.shape, array.strides) else "nchw"


def _view(name: str, array: Geometry) -> Sizes | None:
    """To the library, strides that are all 0 mean a dense tensor. Any step on an axis of one
    element tells the two apart."""
    if 0 in array.shape or len(array.shape) < 3:
        return None
    strides = tuple(s if n > 1 else 1 for n, s in zip(array.shape, array.strides, strict=True))
    if not any(strides):
        raise InvalidError(f"{name} repeats one element on every axis: pass a copy")
    return strides
