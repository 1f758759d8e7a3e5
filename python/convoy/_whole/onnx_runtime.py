"""Runs an ONNX model in ONNX Runtime with each layer's tensors as further outputs.

That keeps it from fusing a layer with the next steps. So a second run asks only for the ends of
such chains, and they are judged whole.
"""

from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, helper, inliner, load_model, numpy_helper

from convoy._library import InvalidError
from convoy._onnx.graph import Graph
from convoy._onnx.layers import has_problem, label, plain_layers
from convoy._whole.inspector import Call, Inspector
from convoy._whole.onnx_chains import chains


def _open(source: Any) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(source if isinstance(source, ModelProto) else load_model(source))
    return inliner.inline_local_functions(model) if model.functions else model


def _session(model: ModelProto, providers: Any) -> Any:
    return onnxruntime.InferenceSession(
        model.SerializeToString(), providers=providers or ["CPUExecutionProvider"]
    )


def _run_alone(node: NodeProto, like: ModelProto, arrays: dict[str, Any], providers: Any) -> Any:
    """Between f16 layers ONNX Runtime may keep f32, so that the x which it shows is not the one
    that it read."""
    name, x = node.input[0], arrays[node.input[0]]
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(node.output[0])],
        [numpy_helper.from_array(arrays[term], term) for term in node.input[1:] if term],
    )
    model = helper.make_model(graph, opset_imports=like.opset_import, ir_version=like.ir_version)
    return _session(model, providers).run([node.output[0]], {name: x})[0]


def _run(
    source: Any, wanted: set[str], args: Any, kwargs: dict[str, Any], providers: Any
) -> dict[str, Any]:
    """The wanted tensors, by name."""
    model = _open(source)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    if args and len(args) != len(inputs):
        raise InvalidError(f"the model's inputs are {inputs}, but {len(args)} were given")
    given = dict(zip(inputs, args, strict=False)) | kwargs
    arrays = {name: np.asarray(array) for name, array in given.items()}
    computed = sorted(wanted - arrays.keys() - constants.keys() - {""})
    outputs = {value.name for value in graph.output}
    graph.output.extend(
        helper.make_empty_tensor_value_info(n) for n in computed if n not in outputs
    )
    results = dict(zip(computed, _session(model, providers).run(computed, arrays), strict=False))
    stored = {name: numpy_helper.to_array(constants[name]) for name in wanted & constants.keys()}
    return stored | arrays | results


def inspect(
    source: Any, args: tuple[Any, ...], kwargs: dict[str, Any], providers: Any, inspector: Inspector
) -> None:
    model = _open(source)
    layers = filter(has_problem, model.graph.node)
    wanted = {name for node in layers for name in (*node.input, node.output[0])}
    arrays = _run(source, wanted, args, kwargs, providers)
    graph = Graph(model)
    for name, array in arrays.items():
        graph.shapes[name] = list(array.shape)
        graph.types[name] = helper.np_dtype_to_tensor_dtype(array.dtype)
    found, skipped = plain_layers(graph, None)
    for name, why in skipped:
        inspector.skip(name, why)
    fused = chains(graph, [node for node, keys, _ in found if "w" in keys])
    ends = {name for chain in fused.values() for name in chain.tensors()}
    chained = _run(source, ends, args, kwargs, providers) if fused else {}
    for node, keys, _ in found:
        x, *terms = (arrays.get(name) for name in node.input)
        rest = {key: v for key, v in keys.items() if key not in ("x", "w", "dtype", "bias")}
        wide = keys["dtype"] == "f32"
        y = arrays[node.output[0]] if wide else _run_alone(node, model, arrays, providers)
        inspector.check(label(node), Call(rest, x, y, *terms))
        if (chain := fused.get(node.output[0])) and not inspector.done:
            name = " + ".join([label(node), *(step.op_type for step in chain.nodes[1:])])
            if not wide:
                inspector.skip(name, "in 16 bits, each of its steps may round or not")
            elif chained[chain.result].shape != y.shape:
                inspector.skip(name, "its addition broadcasts the layer's result")
            else:
                inspector.check(name, chain.call(rest, chained))
        if inspector.done:
            return
