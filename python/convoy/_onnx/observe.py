"""Takes the shapes of a model's layers from a run in ONNX Runtime."""

from pathlib import Path

import onnxruntime
from onnx import ModelProto, helper, inliner

from convoy._onnx.files import runtime_errors, seed_random_nodes, session_options
from convoy._onnx.graph import UnknownShape
from convoy._onnx.inputs import Arrays
from convoy._onnx.layers import has_problem


def observed_shapes(model: ModelProto, path: Path, arrays: Arrays) -> dict[str, list[int]]:
    """Of the layers' operands, and of what is added to or multiplied with a layer's result.

    It adds outputs to the model.
    """
    model = inliner.inline_local_functions(model) if model.functions else model
    seed_random_nodes(model)
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    readers = [n for n in graph.node if has_problem(n) or n.op_type in ("Add", "Sum", "Mul")]
    names = sorted({name for node in readers for name in node.input} - stored - {""})
    probes = [f"{name}.convoy_shape" for name in names]
    for name, probe in zip(names, probes, strict=True):
        graph.node.append(helper.make_node("Shape", [name], [probe]))
        graph.output.append(helper.make_empty_tensor_value_info(probe))
    options = session_options(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
        )
        shapes = session.run(probes, arrays)
    except runtime_errors() as error:
        raise UnknownShape(f"ONNX Runtime cannot run it to find its shapes: {error}") from None
    return {name: shape.tolist() for name, shape in zip(names, shapes, strict=True)}
