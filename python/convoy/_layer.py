"""A layer: its weights, packed once, and a plan for each geometry that it has met."""

from typing import Any, NamedTuple

from convoy import _problem
from convoy._arrays import (
    Array,
    Framework,
    Geometry,
    Sizes,
    dense_strides,
    framework_of,
    geometry_of,
    is_channels_last,
    read,
)
from convoy._library import (
    CPU,
    DeclinedError,
    InvalidError,
    Settings,
    check,
    context,
    created,
    ffi,
    lib,
    struct,
    text,
)

_MOST_PLANS = 256
# Weights are packed again where the format in hand is this much slower than the best.
_WORTH_REPACKING = 1.25
_ARGS, _ARGS_SIZE = ffi.typeof("convoy_run_args *"), ffi.sizeof("convoy_run_args")
_VOID = ffi.typeof("void *")
_run, _new = lib.convoy_run, ffi.new  # looked up once: a call has microseconds to spend
_ABSENT = (ffi.NULL, None)
_NONE: tuple[object, Any] = (None, ffi.NULL)


class _Plan(NamedTuple):
    handle: Any
    details: Any


class _Prepared(NamedTuple):
    plan: Any
    packed: tuple[object, Any]
    workspace_bytes: int
    y: Geometry


def _plan(machine: Any, problem: Any, options: Any, weight_format: int) -> _Plan:
    options.weight_format = weight_format
    handle = created("plan", machine, problem, options)
    details = struct("convoy_plan_details")
    check(lib.convoy_plan_info(handle, details))
    return _Plan(handle, details)


def per_channel(name: str, values: Array | None) -> Array | None:
    """Scale and bias are float32 whatever the tensors are."""
    if values is None:
        return None
    framework = framework_of(values)
    if getattr(values, "ndim", 1) == 0:
        raise InvalidError(f"{name} needs a value for each output channel")
    if "complex" in str(getattr(values, "dtype", "")):
        raise InvalidError(f"{name} is {values.dtype}, but must be real")
    return framework.floats(values)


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
    backwards = any(step < 0 for step in getattr(w, "strides", ()))
    return framework.dense(w) if backwards or not _problem.weight_layout(geometry_of("w", w)) else w


class Layer:
    """y = act(scale * op(x, w) + bias + residual), for inputs of any size and layout.

    `keys` are those of the problem text, such as op="transposed", stride=2, pad=(1, 0) or
    act="relu", less those that are read from the arrays. The weights are packed when first
    needed: after changing w, scale or bias, make a new layer. Threads may share a layer.
    """

    def __init__(
        self,
        w: Array | None = None,
        bias: Array | None = None,
        *,
        scale: Array | None = None,
        y_layout: str | None = None,
        solver: str = "",
        allow_vendors: bool = False,
        batch_invariant: bool = False,
        workspace_cap: int = 0,
        **keys: object,
    ) -> None:
        _problem.refuse_array_keys(keys)
        if y_layout not in (None, "nchw", "nhwc"):
            raise InvalidError(f"y_layout={y_layout} is not one of nchw, nhwc")
        self._y_layout = y_layout
        # The caller's own tensors, since a copy made under no_grad() forgets requires_grad.
        self._parameters = tuple(t for t in (w, scale, bias) if hasattr(t, "requires_grad"))
        self._w = None if w is None else usable_weights(w)
        self._scale, self._bias = per_channel("scale", scale), per_channel("bias", bias)
        self._keys = _problem.words(keys)
        self._solver = solver.encode()
        self._options = {
            "allow_vendors": allow_vendors,
            "batch_invariant": batch_invariant,
            "workspace_cap": workspace_cap,
        }
        self._start()

    def _start(self) -> None:
        self._terms = [
            ffi.NULL if t is None else ffi.cast("float *", read(t)[0])
            for t in (self._scale, self._bias)
        ]
        self._prepared: dict[object, _Prepared] = {}
        self._packed: dict[int, tuple[object, Any]] = {}

    def __getstate__(self) -> dict[str, object]:
        """Packed weights suit one machine, so a copy packs its own."""
        return {k: v for k, v in vars(self).items() if k not in ("_terms", "_prepared", "_packed")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._w = None if self._w is None else usable_weights(self._w)
        self._start()

    def __call__(self, x: Array, residual: Array | None = None, out: Array | None = None) -> Array:
        """Gives y, in `out` or in a new array of x's kind and layout. `out` may be the residual."""
        framework = framework_of(x)
        if framework.records_gradients():
            for array in (x, residual, out, *self._parameters):
                if array is not None and getattr(array, "requires_grad", False):
                    raise InvalidError(
                        "Convoy computes no gradients: use torch.no_grad(), or detach() every "
                        "tensor that requires one"
                    )
        x_data, x_key = read(x)
        residual_data, residual_key = _ABSENT if residual is None else read(residual)
        y_data, y_key = _ABSENT if out is None else read(out, written=True)
        key = (x_key, residual_key, y_key, framework.threads(), Settings.generation)
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) >= _MOST_PLANS:
                self._prepared.clear()
            prepared = self._prepared[key] = self._prepare(framework, x, residual, out)
        plan, packed, workspace_bytes, (shape, strides, _, device) = prepared
        if out is None:
            out = framework.empty(x, shape, strides)
            y_data = framework.address(out)
        workspace = framework.workspace(x, workspace_bytes, device) if workspace_bytes else _NONE
        stream = ffi.NULL if device == CPU else ffi.cast(_VOID, framework.stream(device))
        scale, bias = self._terms
        args = (
            _ARGS_SIZE,
            x_data,
            packed[1],
            scale,
            bias,
            residual_data,
            y_data,
            workspace[1],
            workspace_bytes,
            stream,
        )
        check(_run(plan, _new(_ARGS, args)))
        if y_key is not None:
            framework_of(out).mark_written(out)
        return out

    def problem(self, x: Array, residual: Array | None = None) -> str:
        """The problem line of such a call, for the convoy program."""
        return _problem.canonical(self._describe(x, residual, None)[0])

    def explain(self, x: Array, residual: Array | None = None) -> str:
        """The solver for such a call, and why the others lost."""
        plan = self._prepare(framework_of(x), x, residual, None).plan
        needed = ffi.new("size_t *")
        check(lib.convoy_plan_explain(plan, ffi.NULL, 0, needed))
        explanation = ffi.new("char[]", needed[0])
        check(lib.convoy_plan_explain(plan, explanation, len(explanation), needed))
        return text(explanation)

    def _describe(
        self, x: Array, residual: Array | None, out: Array | None
    ) -> tuple[Any, Geometry]:
        given = geometry_of("x", x)
        w = None if self._w is None else geometry_of("w", self._w)
        line = f"{self._keys} {_problem.words(_problem.input_keys(given, w))}"
        shape: Sizes = _problem.output_shape(_problem.parse(line))
        layout = self._y_layout or _problem.layout_of(given)
        strides = dense_strides(shape, layout == "nhwc")
        y = given._replace(shape=shape, strides=strides) if out is None else geometry_of("out", out)
        _problem.require_alike("out", y, given, shape)
        if self._y_layout and is_channels_last(shape, y.strides) != is_channels_last(
            shape, strides
        ):
            raise InvalidError(f"out is {_problem.layout_of(y)}, but y_layout={layout}")
        keys = _problem.output_keys(
            y, None if residual is None else geometry_of("residual", residual)
        )
        keys |= channel_keys(y, self._scale, self._bias)
        return _problem.parse(f"{line} {_problem.words(keys)}"), y

    def _choose(self, machine: Any, problem: Any) -> _Plan:
        """The best plan, unless one that reads weights already packed is nearly as good."""
        solver = ffi.new("char[]", self._solver)
        options = struct("convoy_plan_options", solver=solver, **self._options)
        best = _plan(machine, problem, options, 0)
        if best.details.weight_format in self._packed or self._options["batch_invariant"]:
            return best
        for weight_format in list(self._packed):
            try:
                held = _plan(machine, problem, options, weight_format)
            except DeclinedError:
                continue
            if held.details.estimated_seconds < _WORTH_REPACKING * best.details.estimated_seconds:
                return held
        return best

    def _prepare(
        self, framework: Framework, x: Array, residual: Array | None, out: Array | None
    ) -> _Prepared:
        problem, y = self._describe(x, residual, out)
        plan, details = self._choose(context(y.device, framework.threads()), problem)
        packed = self._packed.get(details.weight_format, _NONE)
        if details.packed_bytes and packed is _NONE:
            packed = framework.memory(x, details.packed_bytes)
            stream = 0 if y.device == CPU else framework.stream(y.device)
            check(lib.convoy_pack(plan, read(self._w)[0], packed[1], ffi.cast(_VOID, stream)))
            if y.device != CPU:
                framework.finish(y.device)  # a later call may come on another stream
            self._packed[details.weight_format] = packed
        return _Prepared(plan, packed, details.workspace_bytes, y)
