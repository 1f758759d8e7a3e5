"""A method of an optimized module, which Dynamo captures when it is first called.

A method is captured whole or not at all. If it cannot be, its own code runs as written, with its
layers in Convoy one by one, and each module that it calls is captured in turn.
"""

import collections
import dataclasses
import inspect
import itertools
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._dynamo.comptime import comptime
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch.autograd import forward_ad
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.overrides import _get_current_function_mode, _pop_mode_temporarily

from convoy.torch import _tracers
from convoy.torch._options import Options
from convoy.torch._quick import QuickCaptures
from convoy.torch._report import Report, Scope, kind_of
from convoy.torch._uncaptured import LayerByLayer, Observer

_MOST_CAPTURES = 8
_MOST_REPEATS = 3  # as where a hook appends to a list that grows
_MISSED = object()
_serials = itertools.count()


@dataclasses.dataclass
class Shared:
    """What the methods of one optimized model have in common."""

    options: Options
    report: Report
    observer: Observer | None = None


def _frame(method: "Method", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What Dynamo captures. If it is reached in any other way, it does nothing."""
    if not torch.compiler.is_dynamo_compiling():
        return _MISSED
    comptime(_begin_own)
    return method.traced(args, kwargs)


# Dynamo runs these three while it traces, and leaves nothing of them in the graph.
def _begin_own(context: Any) -> None:
    method = _tracers.traced_local(context, "method").value
    held = (value for module in method.module.modules() for value in vars(module).values())
    if any(isinstance(value, collections.deque) for value in held):
        # In PyTorch 2.11, a capture that appends to one gives wrong results on later calls.
        raise _tracers.Abandoned("it holds a deque")
    _tracers.claims_under_dynamo(method.finish)


def _enter(context: Any) -> None:
    local, claims = _tracers.traced_local(context, "self"), _tracers.claims_under_dynamo()
    method = claims.methods[local.source] = local.value
    claims.enter(method.shared.options, method.scope, method.module)


def _leave(context: Any) -> None:
    _tracers.claims_under_dynamo().leave()


def _why(error: BaseException) -> str:
    causes = [error, error.__cause__, error.__context__]
    if abandoned := next((c for c in causes if isinstance(c, _tracers.Abandoned)), None):
        return f"{abandoned}, so its parts are captured instead"
    stack = getattr(error, "real_stack", None) or []
    where = "".join(f" at {frame.filename}:{frame.lineno}" for frame in stack[-1:])
    what = next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
    return f"{what}{where}. To have its own steps fused, move them to a module without that"


def _kind_of_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    values = (*args, *kwargs.values())
    tensors = [(t.shape, t.stride(), t.dtype, t.device) for t in values if isinstance(t, Tensor)]
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return tensors, len(args), list(kwargs), modes, torch._C._is_any_autocast_enabled()


class _Exhausted(Exception):
    """A method needs more captures than it may have."""


class _Captures:
    """The captures of one method.

    Dynamo files captures, its recompile limit and its guesses at dynamic sizes under a code
    object. With one of its own, a method shares none of them with another model, or with the
    user's own torch.compile().
    """

    def __init__(self) -> None:
        self.name = f"optimized_{next(_serials)}"
        frame = types.FunctionType(_frame.__code__.replace(co_name=self.name), dict(globals()))
        self.code = frame.__code__
        self.capture = torch.compile(frame, backend=self._backend, fullgraph=True)
        self.reuse = torch._dynamo.run(frame)
        self.quick = QuickCaptures(frame)
        self.count = 0
        self.repeats = 0  # calls in a row that needed a capture, though they were of one kind
        self.inputs: object = None  # that kind
        self.stopped = False
        self.hooks: list[tuple[Any, int]] = []  # those that were there when it stopped

    def _backend(self, module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        self.count += 1
        _LazyGraphModule.force_recompile(module)  # else forward() calls the module, and its hooks
        return module.forward

    def call(self, method: "Method", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives _MISSED if no capture fits and none may be made now."""
        watched = torch._C._len_torch_dispatch_stack()
        if not watched and not self.stopped and (code := self.quick.find(method, args, kwargs)):
            self.repeats = 0
            return code(method, args, kwargs)
        busy = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if self.stopped or busy or watched:
            return self.reuse(method, args, kwargs)
        if self.count and not _debug_get_cache_entry_list(self.code):  # torch.compiler.reset()
            self.count = self.repeats = 0
        before = self.count
        if self.repeats >= _MOST_REPEATS or (
            before and before >= min(_MOST_CAPTURES, torch._dynamo.config.recompile_limit)
        ):
            if (result := self.reuse(method, args, kwargs)) is _MISSED:
                raise _Exhausted(
                    "it keeps changing, so further forms of it run in parts. "
                    "TORCH_LOGS=recompiles says what changes"
                )
        else:
            result = self.capture(method, args, kwargs)
        if self.count == before:
            self.repeats = 0
        else:
            inputs = _kind_of_call(args, kwargs)
            self.repeats, self.inputs = 1 + self.repeats * (inputs == self.inputs), inputs
        return result

    def resumes(self) -> bool:
        if not self.stopped or all(key in table for table, key in self.hooks):
            return False
        self.stopped, self.repeats, self.hooks = False, 0, []
        return True

    def stop(self, module: nn.Module) -> None:
        """Until a hook is removed, since that may have been the cause."""
        tables = [t for m in module.modules() for t in (m._forward_hooks, m._forward_pre_hooks)]
        tables += [
            nn.modules.module._global_forward_hooks,
            nn.modules.module._global_forward_pre_hooks,
        ]
        self.stopped, self.hooks = True, [(table, key) for table in tables for key in table]

    def has_run(self, error: BaseException) -> bool:
        """Whether an error came from the captured code, and not from capturing it."""
        frames = traceback.walk_tb(error.__traceback__)
        return any(frame.f_code.co_name == self.name for frame, _ in frames)


def _stays_in_pytorch() -> bool:
    """Transforms and exporters that know only PyTorch's operators get the plain model."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export())
    )


class Method:
    """It is set on the instance, so the module keeps its class, children and attributes."""

    def __init__(
        self,
        shared: Shared,
        module: nn.Module,
        path: str,
        name: str,
        own: Callable[..., Any] | None,
    ) -> None:
        """`own` is what the instance had under that name, in place of the class's method."""
        self.shared, self.module, self.path, self.name, self.own = shared, module, path, name, own
        self.label = (path or "model") if name == "forward" else name
        self.is_layer = bool(kind_of(module))
        self._captures: _Captures | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_captures": None}

    @property
    def __wrapped__(self) -> Any:
        """For inspect.signature(), by which callers learn what a model takes."""
        return self.own or getattr(type(self.module), self.name).__get__(self.module)

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def __code__(self) -> types.CodeType:
        """torch.export notes where a model was written."""
        return getattr(self.__wrapped__, "__code__", Method.plain.__code__)

    def scope(self) -> Scope:
        return Scope(self.shared.report, self.module, self.path)

    def finish(self, calls: dict[fx.Node, list[str]]) -> None:
        """Prepares the parts of a capture of Convoy's own."""
        for node, names in calls.items():
            if self.shared.observer:
                with node.graph.inserting_before(node):
                    node.graph.call_function(self.shared.observer, (names, *node.args))

    def plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.own is not None:
            return self.own(*args, **kwargs)
        return getattr(type(self.module), self.name)(self.module, *args, **kwargs)

    def traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        comptime(_enter)
        result = self.plain(args, kwargs)
        comptime(_leave)
        return result

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.traced(args, kwargs)
        return self._run(args, kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(_get_current_function_mode(), LayerByLayer):
            with _pop_mode_temporarily():
                return self._run(args, kwargs)
        values = (*args, *kwargs.values())
        if _stays_in_pytorch() or any(isinstance(value, fx.Proxy) for value in values):
            return self.plain(args, kwargs)
        if torch.compiler.is_exporting():
            return self._exported(args, kwargs)
        if self.name != "forward" and not any(isinstance(value, Tensor) for value in values):
            return self.plain(args, kwargs)
        if self.is_layer and type(self.module).__module__.startswith("torch.nn.modules."):
            return self._layer_by_layer(args, kwargs)  # it has nothing to fuse
        return self._captured(args, kwargs)

    def _exported(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        claims = _tracers.claims_under_export()
        if claims is None:
            return self.plain(args, kwargs)
        claims.own(self.module)
        claims.enter(self.shared.options, lambda: Scope(Report(), None), self.module)
        try:
            return self.plain(args, kwargs)
        finally:
            claims.leave()

    def _layer_by_layer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shared = self.shared
        with LayerByLayer(shared.options, shared.report, self.path, self.is_layer, shared.observer):
            return self.plain(args, kwargs)

    def _captured(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        captures = self._captures = self._captures or _Captures()
        report = self.shared.report
        report.start()
        if captures.resumes():
            report.untraced.pop(self.label, None)
        why = ""
        try:
            result = captures.call(self, args, kwargs)
            if result is not _MISSED:
                return result
        except _Exhausted as error:
            why = str(error)
        except Exception as error:
            if captures.has_run(error):
                raise
            why = _why(error)

        # If this raises too, the call was at fault, and the next one is captured as usual.
        result = self._layer_by_layer(args, kwargs)
        if why:
            report.untraced[self.label] = why
            captures.stop(self.module)
        return result


def public_methods(model: nn.Module) -> list[str]:
    """Such as decode() or forward_features()."""
    names = (name for name in dir(type(model)) if name[0] != "_" and not hasattr(nn.Module, name))
    return [n for n in names if inspect.isfunction(inspect.getattr_static(type(model), n))]
