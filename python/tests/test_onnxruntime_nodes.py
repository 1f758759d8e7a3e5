"""ONNX's own node tests, for each operator that the plug-in claims."""

import collections
import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import alone, with_convoy

from convoy._onnx.files import runtime_errors

TABLE = Path(__file__).parents[2] / "plugins/onnxruntime/translate.c"
OPERATORS = sorted(set(re.findall(r'^    \{"(\w+)", \d+', TABLE.read_text(), re.MULTILINE)))
# Their references take a second or more.
SLOW = {"AveragePool", "MaxPool", "Resize"}
# None of ONNX's cases is of the form that is taken: a number, a slope for each channel, a
# single pixel, or the sums of a ConvInteger. The other tests have those.
NEVER_TAKEN = {"Max", "Min", "PRelu", "Flatten", "Cast"}
OPSET = 25  # ONNX writes some cases for an opset that no runtime has yet
FLOAT = TensorProto.FLOAT
NOT_OF_FLOATS = {"Pad", "QuantizeLinear", "QLinearConv"}


def cases_of(op):
    """Importing one of ONNX's modules of cases records them."""
    package = importlib.import_module("onnx.backend.test.case.node")
    known = {m.name.replace("_", ""): m.name for m in pkgutil.iter_modules(package.__path__)}
    stem = op.lower()
    name = known.get(stem) or known[stem.replace("normalization", "norm")]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        importlib.import_module(f"{package.__name__}.{name}")
    return [
        case
        for case in package._NodeTestCases
        if case.model.graph.node[0].op_type == op
        and "expanded" not in case.name
        and (op in NOT_OF_FLOATS or case.model.graph.output[0].type.tensor_type.elem_type == FLOAT)
    ]


def adapted(case, count):
    """The model and its inputs' values, with all but the first `count` inputs as constants.

    Its tensors are floats, and it keeps only the first output of a norm. A change of shape gets a
    node before it, since the plug-in would leave it on its own.
    """
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, node = model.graph, model.graph.node[0]
    model.opset_import[0].version = min(model.opset_import[0].version, OPSET)
    values = dict(zip([i.name for i in graph.input], case.data_sets[0][0], strict=True))
    if node.op_type == "Pad":
        values[node.input[0]] = values[node.input[0]].astype(np.float32)
        for value in (graph.input[0], graph.output[0]):
            value.type.tensor_type.elem_type = FLOAT
    if node.op_type == "LayerNormalization":
        del node.output[1:], graph.output[1:]
    for value in graph.input[count:]:
        constant = numpy_helper.from_array(np.asarray(values.pop(value.name)), value.name)
        graph.initializer.append(constant)
    del graph.input[count:]
    if node.op_type in ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
        graph.initializer.append(numpy_helper.from_array(np.float32(1), "one"))
        before = helper.make_node("Mul", [node.input[0], "one"], ["same"])
        node.input[0] = "same"
        graph.node.insert(0, before)
    return model, {name: np.asarray(value) for name, value in values.items()}


@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[pytest.mark.slow] * (op in SLOW)) for op in OPERATORS]
)
def test_a_node_gives_onnxs_result_or_is_left_alone(op):
    taken = collections.Counter()
    for case in cases_of(op):
        for count in {1, len(case.model.graph.input)}:
            try:
                model, feed = adapted(case, count)
                theirs = alone(model).run(None, feed)
            except (*runtime_errors(), TypeError):
                continue  # ONNX Runtime itself lacks this type or opset
            session, report = with_convoy(model, claim="all", optimize=False)
            whole = bool(report.taken) and not report.left
            taken[case.name] += whole
            wanted = case.data_sets[0][1] if whole else theirs
            for got, expected in zip(session.run(None, feed), wanted, strict=False):
                assert got.shape == expected.shape, case.name
                np.testing.assert_allclose(got, expected, case.rtol, 1e-5, err_msg=case.name)
    assert op in NEVER_TAKEN or +taken, f"none of {list(taken)} was taken"
