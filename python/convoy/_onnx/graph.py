"""An ONNX graph with its tensors' shapes, constants and users."""

import collections
import math
from collections.abc import Iterable
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper, inliner, numpy_helper, shape_inference

# Larger constants are weights, whose values no shape depends on.
_LARGEST_KEPT = 64

Shape = list[int | str]  # a name, or "?", for a size that is unknown


class UnknownShape(Exception):
    """A size is missing, or a flag names no axis. The message says which."""


def spell(shape: Iterable[int | str]) -> str:
    return "x".join(map(str, shape))


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


class Graph:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._drop_weights()
        if model.functions:
            self._model = inliner.inline_local_functions(model)
        # The inliner leaves the calls of a function that is written for another opset.
        self.functions = {(f.domain, f.name): f for f in self._model.functions}
        graph = self._model.graph
        self.nodes = list(graph.node)
        self.users: dict[str, list[NodeProto | None]] = collections.defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                self.users[name].append(node)
        for output in graph.output:
            self.users[output.name].append(None)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and "value" in attributes(node):
                self._constants[node.output[0]] = attributes(node)["value"]
        self.shapes: dict[str, Shape] = {}
        self.types: dict[str, int] = {}
        self.notes: list[str] = []  # on shapes that were guessed or corrected
        self._flagged: set[str] = set()  # tensors that --shape names

    def _drop_weights(self) -> None:
        """As inputs they keep their shapes, and inference need not copy them on every pass."""
        graph = self._model.graph
        inputs = {value.name for value in graph.input}
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if (
                math.prod(tensor.dims) > _LARGEST_KEPT
                or tensor.data_location == TensorProto.EXTERNAL
            ):
                if tensor.name not in inputs:
                    graph.input.append(
                        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                    )
                del graph.initializer[index]

    def scalar(self, name: str) -> float | None:
        tensor = self._constants.get(name)
        single = tensor is not None and math.prod(tensor.dims) == 1
        return (
            float(numpy_helper.to_array(tensor).item()) if tensor is not None and single else None
        )

    def set_sizes(self, dims: dict[str, list[int]], shapes: dict[str, list[int]]) -> None:
        graph = self._model.graph
        axes = [d for value in graph.input for d in value.type.tensor_type.shape.dim if d.dim_param]
        names = sorted({axis.dim_param for axis in axes})
        for name, sizes in dims.items():
            if name not in names or len(sizes) != 1:
                raise UnknownShape(f"--dim {name} needs one size, and one of the axes {names}")
        for axis in axes:
            if axis.dim_param in dims:
                axis.dim_value = dims[axis.dim_param][0]
        if dims or shapes:  # stored shapes may be those of another input
            del graph.value_info[:]
            for output in graph.output:
                output.type.tensor_type.ClearField("shape")
        self._infer()
        self._flagged = set(shapes)
        for name, sizes in shapes.items():
            if name not in self.users:
                raise UnknownShape(f"--shape {name}: the model has no such tensor")
            self.pin(name, sizes, self.types.get(name, TensorProto.FLOAT))

    def knows(self, name: str) -> bool:
        return all(isinstance(size, int) for size in self.shapes.get(name, ["?"]))

    def fill_in(self, shapes: dict[str, list[int]]) -> None:
        """States those of these shapes that inference could not find."""
        for name, sizes in shapes.items():
            if name in self.users and not self.knows(name):
                self._state(name, sizes, self.types.get(name) or TensorProto.FLOAT)
        self._infer()

    def pin(self, name: str, sizes: list[int], element: int) -> None:
        """States a tensor's shape, and infers what follows from it."""
        self._state(name, sizes, element)
        self._infer()

    def _state(self, name: str, sizes: list[int], element: int) -> None:
        graph = self._model.graph
        value = helper.make_tensor_value_info(name, element, sizes)
        stated = [v for v in (*graph.input, *graph.value_info, *graph.output) if v.name == name]
        (stated[0] if stated else graph.value_info.add()).CopyFrom(value)

    def reconcile(self, name: str, sizes: list[int]) -> None:
        """Makes later nodes see the shape that a layer gives, unless a flag says otherwise.

        Before opset 22, inference counts a ceil_mode window that starts in the padding, which no
        runtime computes. A stored shape may be stale, too.
        """
        found = self.shapes.get(name, [])
        if all(a == b or isinstance(a, str) for a, b in zip(found, sizes, strict=False)):
            return
        if name in self._flagged:
            self.notes.append(f"kept --shape {name}={spell(found)}; its node gives {spell(sizes)}")
            return
        self.notes.append(f"corrected the shape of {name} from {spell(found)} to {spell(sizes)}")
        stale = {name}
        for node in self.nodes:
            if stale.intersection(node.input):
                stale.update(set(node.output) - self._flagged - {""})
        for value in (*self._model.graph.value_info, *self._model.graph.output):
            if value.name in stale and value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        self.pin(name, sizes, self.types[name])

    def _infer(self) -> None:
        graph = shape_inference.infer_shapes(self._model, data_prop=True).graph
        self.shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        self.types = {tensor.name: tensor.data_type for tensor in graph.initializer}
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            self.types[value.name] = tensor.elem_type
            if tensor.HasField("shape"):
                self.shapes[value.name] = [
                    d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in tensor.shape.dim
                ]
