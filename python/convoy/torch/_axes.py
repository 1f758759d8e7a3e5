"""How the dimensions of a PyTorch tensor lie on the axes N, C and spatial of a graph's value.

A permutation, a flattening or an unsqueeze() changes only this map, and costs the graph nothing.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

# For each dimension, the axes that it spans, from the outermost. One of size 1 may span none.
AxisMap = Sequence[Sequence[int]]


def hint(size: Any) -> Any:
    """A size as it is in this capture, which adds no guard. None if it depends on values."""
    return size.node.hint if isinstance(size, SymInt) else size


def hints(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def always_equal(a: Any, b: Any) -> bool:
    return bool(hint(a) == hint(b)) and statically_known_true(a == b)


def is_one(size: Any) -> bool:
    return always_equal(size, 1)


def in_order(dims: int, channels: int = 1) -> AxisMap:
    """The first other dimension is the batch."""
    others = [0, *range(2, dims)]
    return tuple((axis,) for axis in (*others[:channels], 1, *others[channels:]))


def order_of(tensor: Tensor) -> list[int]:
    """Its dimensions from the outermost in memory. That gives a dense tensor its strides back, even
    those of size 1, by which PyTorch tells the layout of an Nx1x1 image."""
    shape, strides = hints(tensor.shape), hints(tensor.stride())
    return sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1))


def is_dense(tensor: Tensor) -> bool:
    shape, strides, step = hints(tensor.shape), hints(tensor.stride()), 1
    for dim in reversed(order_of(tensor)):
        if shape[dim] != 1 and strides[dim] != step:
            return False
        step *= shape[dim]
    return True


class Held(NamedTuple):
    """A PyTorch tensor that is a value of the graph."""

    value: int
    shape: Sequence[Any]  # in the graph
    axes: AxisMap  # without those of size 1
    expanded: bool = False  # the tensor repeats the value, which only arithmetic can do

    def significant(self, group: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis for axis in group if not is_one(self.shape[axis]))

    def aligned(self, count: int) -> AxisMap:
        """For broadcasting to `count` dimensions."""
        return (*[()] * (count - len(self.axes)), *self.axes)

    def fits(self, axes: AxisMap, dims: int) -> bool:
        if len(self.shape) != dims:
            return False
        return self.aligned(len(axes)) == tuple(map(self.significant, axes))

    def spans(self, dim: int, axis: int) -> bool:
        return self.axes[dim] == self.significant([axis])

    def reshaped(self, shape: Sequence[Any]) -> "Held | None":
        """None where an axis would be split."""
        rest, axes = [axis for group in self.axes for axis in group], []
        for size in shape:
            group: list[int] = []
            while not always_equal(math.prod(self.shape[axis] for axis in group), size):
                if not rest:
                    return None
                group.append(rest.pop(0))
            axes.append(tuple(group))
        return None if rest else self._replace(axes=tuple(axes))


def joint(helds: Sequence[Held], shape: Sequence[Any]) -> tuple[AxisMap, int] | None:
    """One map for tensors that broadcast or join to `shape`, with the graph's number of axes."""
    count, dims = len(shape), len(helds[0].shape)
    if count == dims and all(held.fits(in_order(dims), dims) for held in helds):
        return in_order(dims), dims
    columns = zip(*(held.aligned(count) for held in helds), strict=True)
    axes = tuple(max(groups, key=len) for groups in columns)
    used = [axis for group in axes for axis in group]
    covered = all(group or is_one(size) for group, size in zip(axes, shape, strict=True))
    if covered and len(used) == len(set(used)) and all(held.fits(axes, dims) for held in helds):
        return axes, dims
    return None
