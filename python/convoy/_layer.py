"""A layer: its weights, packed once, and a plan for each geometry that it has met."""

import importlib
import sys
from typing import Any, ClassVar, NamedTuple

from convoy import _graphs, _problem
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
from convoy._weights import (
    NAMES,
    Weights,
    channel_keys,
    copy_of,
    per_channel,
    prologue_keys,
    require_slope,
    require_sum_bias,
    sum_bias_of,
)

_MOST_PLANS = 256
# Weights are packed again where the format in hand is this much slower than the best.
_WORTH_REPACKING = 1.25
_ARGS, _ARGS_SIZE = ffi.typeof("convoy_run_args *"), ffi.sizeof("convoy_run_args")
_VOID = ffi.typeof("void *")
_run, _new = lib.convoy_run, ffi.new  # looked up once: a call has microseconds to spend
_ABSENT = (ffi.NULL, None)
_NO_PROLOGUE = None, None
_NONE: tuple[object, Any] = (None, ffi.NULL)


class _Call(NamedTuple):
    """The arrays that a layer is called with."""

    x: Array
    residual: Array | None
    out: Array | None
    prologue: tuple[Array | None, ...]


class _Plan(NamedTuple):
    handle: Any
    details: Any


class _Prepared(NamedTuple):
    plan: Any
    packed: tuple[object, Any]
    workspace_bytes: int
    y: Geometry
    weights: Weights
    lasts: bool  # false where a CUDA graph has only recorded the packing
    streams: set[tuple[Framework, int]]  # those that the allocator waits for, to reuse the weights


def _plan(machine: Any, problem: Any, options: Any, weight_format: int) -> _Plan:
    options.weight_format = weight_format
    handle = created("plan", machine, problem, options)
    details = struct("convoy_plan_details")
    check(lib.convoy_plan_info(handle, details))
    return _Plan(handle, details)


def _is_trained(array: Array) -> bool:
    return getattr(array, "requires_grad", False) or framework_of(array).has_tangent(array)


def _prologue(scale: Array | None, bias: Array | None) -> tuple[Array | None, ...]:
    return per_channel("pre_scale", scale), per_channel("pre_bias", bias)


def _keep_for_stream(
    framework: Framework, stream: int, prepared: _Prepared, arrays: tuple[Array | None, ...]
) -> None:
    """An allocator reuses freed memory in the order of the stream that it was taken on. That does
    not protect a layer's weights, or an array of another framework than x's."""
    device = prepared.y.device
    if (framework, stream) not in prepared.streams:
        owners = (t for t in (prepared.packed[0], *prepared.weights.arrays) if t is not None)
        if not framework.reserve_for_stream(device, owners):
            framework.keep_until_done(device, (prepared, arrays))
            return
        prepared.streams.add((framework, stream))
    if any(t is not None and type(framework_of(t)) is not type(framework) for t in arrays):
        framework.keep_until_done(device, arrays)


class Layer:
    """y = act(scale * op(pre(x), w) + bias + residual), for inputs of any size and layout.

    `keys` are those of the problem text, such as op="transposed", stride=2, pad=(1, 0) or
    act="relu", less those that are read from the arrays. The functions' names for them work too,
    such as padding and padding_mode. The layer keeps its own copy of w, scale, bias and slope,
    so nothing done to them later reaches it. Threads and streams may share a layer.

    On uint8 or int8 arrays it is a quantized layer, with keys such as x_scale, x_zero and y_dtype.
    """

    _runs_once = _statistics = False
    _sum_bias: Array | None = None
    _y_dtype: str | None = None

    def __init__(
        self,
        w: Array | None = None,
        bias: Array | None = None,
        *,
        scale: Array | None = None,
        slope: Array | None = None,
        sum_bias: Array | None = None,
        statistics: bool = False,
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
        # The caller's own tensors, since a copy forgets requires_grad.
        self._parameters: tuple[Array, ...] = tuple(
            t for t in (w, scale, bias, slope) if t is not None and _is_trained(t)
        )
        self._statistics = bool(statistics)
        self._sum_bias = sum_bias_of(sum_bias, w, bias)
        self._y_dtype = str(keys["y_dtype"]).lower() if keys.get("y_dtype") else None
        keys["sum_bias"] = None if sum_bias is None else 1
        self._keys = _problem.words(_problem.own_names(keys | {"statistics": statistics or None}))
        self._solver = solver.encode()
        self._options = {
            "allow_vendors": allow_vendors,
            "batch_invariant": batch_invariant,
            "workspace_cap": workspace_cap,
        }
        self._take(w, scale, bias, slope)

    def _take(self, *given: Array | None) -> None:
        """Nothing runs while a CUDA graph captures, so a layer made then keeps the originals, and
        copies them at its first call outside a capture."""
        weights = Weights(given, own=not self._runs_once)
        ready = self._runs_once or weights.finish()
        self._weights = weights
        self._prepared: dict[object, _Prepared] = {}
        self._originals = None if ready else given

    def __getstate__(self) -> dict[str, object]:
        """Packed weights suit one machine, so a copy packs its own. It gets arrays of its own too:
        PyTorch moves a tensor that it sends to another process."""
        if self._originals:
            self._take(*self._originals)
        weights = self._weights
        return {k: v for k, v in vars(self).items() if k not in ("_weights", "_prepared")} | {
            "_parameters": tuple(
                t.detach().new_empty(0).requires_grad_(t.requires_grad) for t in self._parameters
            ),
            **{f"_{name}": copy_of(t) for name, t in zip(NAMES, weights.all, strict=True)},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays = [state.pop(f"_{name}", None) for name in NAMES]
        vars(self).update(state)
        self._take(*arrays)

    def __call__(
        self,
        x: Array,
        residual: Array | None = None,
        out: Array | None = None,
        *,
        pre_scale: Array | None = None,
        pre_bias: Array | None = None,
    ) -> Array:
        """Gives y, in `out` or in a new array of x's kind and layout. `out` may be the residual.
        With `statistics` it gives y and its N x K x 2 means and variances."""
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            call = torch.compiler.disable(Layer.__call__)  # Dynamo fails inside cffi
            return call(self, x, residual, out, pre_scale=pre_scale, pre_bias=pre_bias)
        framework = framework_of(x)
        if self._originals:
            self._take(*self._originals)
        if framework.needs_derivative((x, residual, out, pre_scale, pre_bias, *self._parameters)):
            return self._with_gradient(x, residual, out, pre_scale, pre_bias)
        prologue: tuple[Array | None, ...] = _NO_PROLOGUE
        prologue_data, prologue_key = (ffi.NULL, ffi.NULL), None
        if pre_scale is not None or pre_bias is not None:
            prologue = _prologue(pre_scale, pre_bias)
            readings = (_ABSENT if t is None else read(t) for t in prologue)
            prologue_data, prologue_key = zip(*readings, strict=True)
        x_data, x_key = read(x)
        residual_data, residual_key = _ABSENT if residual is None else read(residual)
        y_data, y_key = _ABSENT if out is None else read(out, written=True)
        key = (x_key, residual_key, y_key, prologue_key, framework.threads(), Settings.generation)
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) >= _MOST_PLANS:
                self._prepared.clear()
            prepared = self._prepare(framework, key, _Call(x, residual, out, prologue))
            if prepared.lasts:
                self._prepared[key] = prepared
        plan, packed, workspace_bytes, (shape, strides, dtype, device), weights, _, streams = (
            prepared
        )
        if out is None:
            retyped = self._y_dtype and dtype != geometry_of("x", x).dtype
            out = framework.empty(framework.of_type(dtype) if retyped else x, shape, strides)
            y_data = framework.address(out)
        workspace = framework.workspace(x, workspace_bytes, device) if workspace_bytes else _NONE
        stream = 0 if device == CPU else framework.stream(device)
        scale, bias, slope = weights.terms
        statistics = framework.empty_floats(x, (*shape[:2], 2)) if self._statistics else None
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
            ffi.cast(_VOID, stream) if stream else ffi.NULL,
            slope,
            *prologue_data,
            ffi.NULL if statistics is None else framework.address(statistics),
        )
        run_args = _new(_ARGS, args)
        if self._sum_bias is not None:
            run_args.sum_bias = read(self._sum_bias)[0]
        check(_run(plan, run_args))
        if device != CPU:
            if stream and framework.is_capturing(device):
                _graphs.keep_for_graph(stream, (prepared, framework.graph_memory(workspace[0])))
            elif (framework, stream) not in streams or residual_key or y_key or prologue_key:
                _keep_for_stream(framework, stream, prepared, (residual, out, *prologue))
        if y_key is not None:
            framework_of(out).mark_written(out)
        return out if statistics is None else (out, statistics)

    def _with_gradient(
        self, x: Array, residual: Array | None, out: Array | None, *prologue: Array | None
    ) -> Array:
        if out is not None:
            raise InvalidError("out takes no gradient: leave it out, or use torch.no_grad()")
        names = "x", "residual", "pre_scale", "pre_bias", *NAMES
        arrays = dict(zip(names, (x, residual, *prologue, *self._trained()), strict=True))
        problem = self._describe(_Call(x, residual, None, _prologue(*prologue)))[0]
        return importlib.import_module("convoy.torch._differentiable").compute(problem, arrays)

    def _trained(self) -> tuple[Array | None, ...]:
        """The weights that a differentiable call reads."""
        if any(map(_is_trained, self._parameters)):
            raise InvalidError(
                "a Layer has its own copy of the weights, which gets no gradient: train with "
                "convoy.conv(), or detach() them, or use torch.no_grad()"
            )
        return self._weights.all

    def problem(
        self,
        x: Array,
        residual: Array | None = None,
        *,
        pre_scale: Array | None = None,
        pre_bias: Array | None = None,
    ) -> str:
        """The problem line of such a call, for the convoy program."""
        call = _Call(x, residual, None, _prologue(pre_scale, pre_bias))
        return _problem.canonical(self._describe(call)[0])

    def explain(
        self,
        x: Array,
        residual: Array | None = None,
        *,
        pre_scale: Array | None = None,
        pre_bias: Array | None = None,
    ) -> str:
        """The solver for such a call, and why the others lost."""
        call = _Call(x, residual, None, _prologue(pre_scale, pre_bias))
        plan = self._plan_for(None, call)[0].handle
        needed = ffi.new("size_t *")
        check(lib.convoy_plan_explain(plan, ffi.NULL, 0, needed))
        explanation = ffi.new("char[]", needed[0])
        check(lib.convoy_plan_explain(plan, explanation, len(explanation), needed))
        return text(explanation)

    def _describe(self, call: _Call) -> tuple[Any, Geometry]:
        x, residual, out, prologue = call
        given = geometry_of("x", x)
        weights = self._weights
        w = None if weights.w is None else geometry_of("w", weights.w)
        line = f"{self._keys} {_problem.words(_problem.input_keys(given, w))}"
        shape: Sizes = _problem.shape_before_epilogue(line)
        layout = self._y_layout or _problem.layout_of(given)
        strides = dense_strides(shape, layout == "nhwc")
        usual = Geometry(shape, strides, self._y_dtype or given.dtype, given.device)
        y = usual if out is None else geometry_of("out", out)
        _problem.require_alike("out", y, usual, shape)
        require_sum_bias(self._sum_bias, shape)
        if self._y_layout and is_channels_last(shape, y.strides) != is_channels_last(
            shape, strides
        ):
            raise InvalidError(f"out is {_problem.layout_of(y)}, but y_layout={layout}")
        keys = _problem.output_keys(
            given, y, None if residual is None else geometry_of("residual", residual)
        )
        keys |= channel_keys(y, *weights.all[1:]) | prologue_keys(given, *prologue)
        problem = _problem.parse(f"{line} {_problem.words(keys)}")
        require_slope(problem, weights.all[-1])
        return problem, y

    def _choose(self, machine: Any, problem: Any) -> _Plan:
        """The best plan, unless one that reads weights already packed is nearly as good."""
        solver = ffi.new("char[]", self._solver)
        options = struct("convoy_plan_options", solver=solver, **self._options)
        options.runs_per_packing = self._runs_once
        best = _plan(machine, problem, options, 0)
        if best.details.weight_format in self._weights.packed or self._options["batch_invariant"]:
            return best
        for weight_format in list(self._weights.packed):
            try:
                held = _plan(machine, problem, options, weight_format)
            except DeclinedError:
                continue
            if held.details.estimated_seconds < _WORTH_REPACKING * best.details.estimated_seconds:
                return held
        return best

    def _plan_for(self, key: object, call: _Call) -> tuple[_Plan, Geometry]:
        problem, y = self._describe(call)
        return self._choose(context(y.device, framework_of(call.x).threads()), problem), y

    def _prepare(self, framework: Framework, key: object, call: _Call) -> _Prepared:
        (plan, details), y = self._plan_for(key, call)
        weights, on_gpu = self._weights, y.device != CPU
        lasts = not (on_gpu and framework.is_capturing(y.device))
        if on_gpu and lasts:
            _graphs.release_for_dead_graphs()
        packed = weights.packed.get(details.weight_format, _NONE)
        if details.packed_bytes and packed is _NONE:
            packed = framework.memory(call.x, details.packed_bytes)
            stream = framework.stream(y.device) if on_gpu else 0
            check(lib.convoy_pack(plan, weights.address, packed[1], ffi.cast(_VOID, stream)))
            if lasts and not self._runs_once:
                if on_gpu:
                    framework.finish(y.device)  # a later call may come on another stream
                weights.packed[details.weight_format] = packed
        return _Prepared(plan, packed, details.workspace_bytes, y, weights, lasts, set())


class OneCall(Layer):
    """For a single call on the weights' own stream, which needs no copy of them and no waiting."""

    _runs_once = True
    _plans: ClassVar[dict[object, tuple[_Plan, Geometry]]] = {}

    def _take(self, *given: Array | None) -> None:
        super()._take(*given)
        self._given = given

    def _trained(self) -> tuple[Array | None, ...]:
        return self._given

    def _plan_for(self, key: object, call: _Call) -> tuple[_Plan, Geometry]:
        """Checking and planning take longer than a small layer, so like calls share them."""
        key = (key, self._keys, self._weights.geometries)
        known = self._plans.get(key)
        if known is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            known = self._plans[key] = super()._plan_for(key, call)
        return known
