"""The one pass: it replaces each match in a captured graph by a call of Convoy's operators."""

import collections
import dataclasses
import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from convoy.torch._aten import Unsupported, aten
from convoy.torch._match import Match, Matcher, is_input, is_static
from convoy.torch._operators import FOLD, LAYER, PACK
from convoy.torch._probe import on_fakes, value
from convoy.torch._report import Scope

MATHS = ("fp32", "direct", "tf32")
_FEWEST_PACKED_TOGETHER = 8  # fewer do not pay for starting and joining the streams


@dataclasses.dataclass(frozen=True)
class Options:
    math: str = "fp32"
    frozen: bool = False

    def __post_init__(self) -> None:
        if self.math not in MATHS:
            raise ValueError(f"math is {self.math!r}, not 'fp32', 'direct' or 'tf32'")
        if not isinstance(self.frozen, bool):
            raise TypeError(f"frozen is {self.frozen!r}, not True or False")


# The options for a node, and where it is reported. None leaves the node alone.
Claim = Callable[[fx.Node], tuple[Options, Scope] | None]


class _Rewriter:
    def __init__(self, graph: fx.Graph, matcher: Matcher) -> None:
        self.graph, self.matcher = graph, matcher
        self.moved: dict[fx.Node, fx.Node] = {}
        self.terms: dict[int, tuple[fx.Node | None, fx.Node | None]] = {}
        self.owners: dict[int, fx.Node] = {}
        # Within an epoch, nothing can change the model's tensors.
        changes = itertools.accumulate(map(matcher.may_change_inputs, matcher.nodes), initial=0)
        self.epochs = dict(zip(matcher.nodes, changes, strict=False))

    def _emit(self, like: fx.Node, target: Any, *args: Any, result: Any = None) -> fx.Node:
        """A call just before `like`, with the origin that tools show for that node."""
        args = fx.map_arg(args, lambda n: self.moved.get(n, n))
        if result is None:
            with on_fakes(value(like)):
                result = target(*fx.map_arg(args, value))
        with self.graph.inserting_before(like):
            node = self.graph.call_function(target, args)
        node.meta = {k: v for k, v in like.meta.items() if k != "unbacked_bindings"}
        node.meta["example_value" if "example_value" in like.meta else "val"] = result
        return node

    def _is_frozen(self, match: Match, nodes: list[fx.Node | None]) -> bool:
        """The promise covers the model's own tensors, unless the model itself writes to them."""
        fixed = (is_static(n) and not self.matcher.is_written(n) for n in nodes if n)
        return match.layer.frozen and all(fixed)

    def _start_of(self, matches: list[Match], inputs: list[fx.Node]) -> fx.Node:
        """Where the first of them will run. The model's tensors among `inputs` are read by then."""
        first = min((m.nodes[-1] for m in matches), key=self.matcher.place.__getitem__)
        for node in inputs:
            if node.op == "get_attr" and node > first:
                first.prepend(node)
        return first

    def _fold(self, matches: list[Match], frozen: bool) -> None:
        """One call gives these layers their scales and biases."""
        lists = [[n for n in nodes if n] for nodes in zip(*map(Match.terms, matches), strict=True)]
        first = self._start_of(matches, list(itertools.chain(*lists)))
        norm = matches[0].norm
        joined = self._emit(first, FOLD, *lists, norm.eps if norm else 0.0, frozen)
        sizes = [int(value(n).shape[0]) for n in lists[1] or lists[0]] * (2 if norm else 1)
        split = self._emit(first, aten.split_with_sizes.default, joined, sizes)
        parts = [
            self._emit(first, operator.getitem, split, i, result=part)
            for i, part in enumerate(value(split))
        ]
        for i, match in enumerate(matches):
            self.terms[id(match)] = parts[i] if norm else None, parts[i - len(matches)]

    def fold_all(self, matches: list[Match]) -> None:
        """Layers share a call where their terms are alike, and nothing between can change them."""
        groups: dict[Any, list[Match]] = collections.defaultdict(list)
        for match in matches:
            terms = match.terms()
            given = all(is_input(n) for n in terms if n)
            if match.norm or (match.bias and given and value(match.bias).dtype != torch.float32):
                when = self.epochs[match.nodes[-1]] if given else match.nodes[-1]
                kind = *map(bool, terms), match.norm and match.norm.eps, value(match.x).device
                groups[self._is_frozen(match, terms), when, kind].append(match)
        for (frozen, _, _), group in groups.items():
            self._fold(group, frozen)

    def pack_all(self, matches: list[Match]) -> None:
        """On a GPU, layers that pack on every call do so together."""
        groups: dict[Any, list[Match]] = collections.defaultdict(list)
        for match in matches:
            w, last = match.w, match.nodes[-1]
            ready = w and is_input(w) and not match.gain and value(w).dtype == value(last).dtype
            if ready and value(last).is_cuda and not self._is_frozen(match, [w]):
                groups[self.epochs[last], value(last).device].append(match)
        for group in groups.values():
            weights = list(dict.fromkeys(match.w for match in group if match.w))
            if len(weights) >= _FEWEST_PACKED_TOGETHER:
                owner = self._emit(self._start_of(group, weights), PACK, weights)
                self.owners |= {id(match): owner for match in group}

    def _owner(self, w: fx.Node | None) -> fx.Node | None:
        """The largest parameter that computed weights come from."""
        if w is None or not w.all_input_nodes:
            return None
        seen, pending = {w}, [w]
        while pending:
            sources = set(pending.pop().all_input_nodes) - seen
            seen |= sources
            pending += sources
        static = sorted(filter(is_static, seen), key=lambda n: n.name)
        return max(static, key=lambda n: int(value(n).numel()), default=None)

    def replace(self, match: Match) -> fx.Node:
        last, x = match.nodes[-1], match.x
        if value(x).dtype != value(last).dtype:  # by autocast
            x = self._emit(last, aten.to.dtype, x, value(last).dtype)
        scale, bias = self.terms.get(id(match), (None, match.bias))
        layer = match.layer._replace(frozen=self._is_frozen(match, [match.w, match.gain]))
        owner = self.owners.get(id(match)) or self._owner(match.w)
        tensors = x, match.w, scale, bias, match.residual, match.gain, owner
        rest = [list(field) if isinstance(field, tuple) else field for field in layer]
        call = self._emit(last, LAYER, *tensors, *rest, result=value(last))
        y = call
        # Some of PyTorch's 3-D kernels give a contiguous y for a channels-last x.
        if layer.rank == 3 and self.matcher.is_viewed(last) and value(last).is_contiguous():
            y = self._emit(last, aten.contiguous.default, call, result=value(last))
        last.replace_all_uses_with(y)
        self.moved[last] = y
        return call


def _trains(node: fx.Node) -> bool:
    return bool(getattr(value(node), "requires_grad", False))


def fuse(graph: fx.Graph, claim: Claim, *, for_training: bool = False) -> dict[fx.Node, str]:
    """Rewrites the graph, and gives the calls of convoy::layer with their names in the report.

    A fused layer is computed again in a backward pass. So with `for_training`, a layer that needs
    a gradient is taken only if it is a convolution, and takes no later step.
    """
    matcher = Matcher(graph)
    outcomes: dict[fx.Node, tuple[Scope, Match | Unsupported]] = {}
    for node in reversed(matcher.nodes):  # so that the later of two branches takes their sum
        if matcher.window_of(node) and (claimed := claim(node)):
            options, scope = claimed
            try:
                bare = for_training and _trains(node)
                if bare and "weight" not in matcher.steps[node].arguments:
                    raise Unsupported("it needs a gradient; under no_grad() it would run")
                match = matcher.match(node, epilogue=not bare)
                match.layer = match.layer._replace(math=options.math, frozen=options.frozen)
                match.apart = "it needs a gradient; use no_grad()" if bare else match.apart
                outcomes[node] = scope, match
            except Unsupported as why:
                outcomes[node] = scope, why

    names: set[str] = set()
    matches: dict[str, Match] = {}
    for node, (scope, outcome) in reversed(outcomes.items()):
        name = scope.name_of(node, matcher.window_of(node))
        while name in names:
            name += "'"
        names.add(name)
        if isinstance(outcome, Match):
            settled = set(outcome.nodes[-1].users) <= matcher.taken  # by the other branch
            scope.report.add_fused(name, str(outcome), "" if settled else outcome.apart)
            matches[name] = outcome
        else:
            scope.report.add_left_alone(name, str(outcome))

    rewriter = _Rewriter(graph, matcher)
    rewriter.fold_all(list(matches.values()))
    rewriter.pack_all(list(matches.values()))
    calls = {rewriter.replace(match): name for name, match in matches.items()}
    for node in reversed(matcher.nodes):
        if node in matcher.taken:
            graph.erase_node(node)
    return calls


def fuse_module(module: fx.GraphModule, claim: Claim, **named: bool) -> dict[fx.Node, str]:
    """Also in the bodies of checkpoint(), cond() and the like, which follow their callers."""
    calls: dict[fx.Node, str] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        body = operator.attrgetter(str(node.target))(module)
        if isinstance(body, fx.GraphModule) and node.users:
            claimed = claim(next(iter(node.users)))
            calls |= fuse_module(body, lambda _, claimed=claimed: claimed, **named)  # type: ignore[misc]
    calls |= fuse(module.graph, claim, **named)
    module.recompile()
    return calls
