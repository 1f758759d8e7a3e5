"""Builds small ONNX models, and runs them with and without the plug-in."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import convoy.onnxruntime
from convoy.onnxruntime._report import Report


class Builder:
    """`b.Conv(x, w, pads=...)` adds a node and gives its output. Arrays become constants."""

    def __init__(self, opset=20, seed=0, prefix="t"):
        self.opset, self.prefix, self.random = opset, prefix, np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], [], []

    def input(self, *shape, dtype=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", dtype, shape))
        return self.inputs[-1].name

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def filter(self, *shape):
        return self.normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))

    def operand(self, value):
        if isinstance(value, str):
            return value
        if not isinstance(value, np.ndarray | np.generic):
            value = np.array(value)
            value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"{self.prefix}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(op, map(self.operand, operands), names, **attributes)
            )
            return names if outputs > 1 else names[0]

        return add

    def conv(self, x, channels, filters, kernel=3, rank=2, **attributes):
        w = self.filter(filters, channels, *[kernel] * rank)
        pads = {} if "auto_pad" in attributes else {"pads": [kernel // 2] * 2 * rank}
        return self.Conv(x, w, self.normal(filters), **pads | attributes)

    def graph(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, results, self.constants)

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def feed(self, **sizes):
        shapes = {
            value.name: [
                d.dim_value or sizes[d.dim_param] for d in value.type.tensor_type.shape.dim
            ]
            for value in self.inputs
        }
        return {name: self.normal(*shape) for name, shape in shapes.items()}


def options(threads=1, optimize=True):
    made = onnxruntime.SessionOptions()
    made.intra_op_num_threads, made.log_severity_level = threads, 4
    if not optimize:
        made.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return made


def _source(model):
    return model if isinstance(model, str | Path) else model.SerializeToString()


def alone(model, optimize=False):
    return onnxruntime.InferenceSession(
        _source(model), options(optimize=optimize), ["CPUExecutionProvider"], enable_fallback=0
    )


def with_convoy(model, threads=1, optimize=True, **own):
    """The session and its report."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report")
        settings = options(threads, optimize)
        return convoy.onnxruntime.session(_source(model), settings, report=path, **own), Report(
            path
        )


def check(model, *feeds, tolerance=2e-5, **own):
    """Holds the plug-in's outputs against ONNX Runtime's own, and gives the report."""
    theirs, (ours, report) = alone(model), with_convoy(model, **own)
    for feed in feeds:
        for got, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert got.shape == expected.shape
            # The models' values are about 1, but some outputs cancel to nothing.
            error = np.abs(got - expected).max(initial=0) / np.abs(expected).max(initial=0.1)
            assert error <= tolerance, "\n".join([str(error), *report.graphs.values()])
    return report


def left(report):
    return sorted(node.op for node in report.left)
