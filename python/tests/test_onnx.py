import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from convoy.onnx import main

node = helper.make_node


@pytest.fixture
def convert(tmp_path, capsys):
    def run(nodes, x, weights, *flags, functions=(), stored_shapes=False):
        constants = [
            numpy_helper.from_array(np.array(v, "f") if np.isscalar(v) else np.ones(v, "f"), k)
            for k, v in weights.items()
        ]
        value = helper.make_tensor_value_info
        graph = helper.make_graph(
            nodes,
            "g",
            [value("x", TensorProto.FLOAT, x)],
            [value("y", TensorProto.FLOAT, None)],
            constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        model = helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)
        if stored_shapes:
            model = onnx.shape_inference.infer_shapes(model)
        onnx.save(model, tmp_path / "m.onnx")
        status = main([str(tmp_path / "m.onnx"), *flags])
        printed = capsys.readouterr()
        return status, printed.out.splitlines(), printed.err

    return run


def test_epilogues_are_folded(convert):
    nodes = [
        node("Conv", ["x", "w"], ["a"], "first conv", pads=[1, 1, 1, 1]),
        node("BatchNormalization", ["a", "k", "k", "k", "k"], ["b"]),
        node("Conv", ["x", "w", "k"], ["c"], "second", auto_pad="SAME_UPPER"),
        node("Add", ["c", "b"], ["d"]),
        node("Clip", ["d", "zero", "six"], ["e"]),
        node("ConvTranspose", ["e", "w"], ["f"], "up", strides=[2, 2], output_padding=[1, 0]),
        node("Sigmoid", ["f"], ["g"]),
        node("Mul", ["f", "g"], ["h"]),
        node("MaxPool", ["h"], ["i"], "pool", kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
        node("GlobalAveragePool", ["i"], ["y"], "mean"),
    ]
    weights = {"w": (4, 4, 3, 3), "k": (4,), "zero": 0, "six": 6}
    assert convert(nodes, ["n", 4, 8, 8], weights, "--dim", "n=2") == (
        0,
        [
            "name=first_conv x=2x4x8x8 w=4x4x3x3 pad=1 scale=1 bias=1",
            "name=second x=2x4x8x8 w=4x4x3x3 pad=1 bias=1 residual=1 act=relu6",
            "name=up op=transposed x=2x4x8x8 w=4x4x3x3 stride=2 output_padding=1x0 act=silu",
            "name=pool op=maxpool x=2x4x18x17 kernel=2 pad=1 pad_end=0",
            "name=mean op=avgpool x=2x4x18x17 kernel=18x17",
        ],
        "",
    )


def test_dynamic_axes_need_a_flag(convert):
    nodes, weights = (
        [node("Conv", ["x", "w"], ["a"], "c", strides=[2]), node("Conv", ["a", "w"], ["y"], "d")],
        {"w": (4, 4, 3)},
    )
    status, lines, errors = convert(nodes, [1, 4, "time"], weights)
    assert (status, lines) == (2, [])
    assert "skipped c: the shape of x is 1x4xtime; give --dim" in errors
    for flags in (["--dim", "time=21"], ["--shape", "x=1,4,21"], ["--unknown", "21"]):
        assert convert(nodes, [1, 4, "time"], weights, *flags)[1][1] == "name=d x=1x4x10 w=4x4x3"
    assert "one of the axes ['time']" in convert(nodes, [1, 4, "time"], weights, "--dim", "t=3")[2]


def test_sizes_that_depend_on_the_data_come_from_a_run(convert, monkeypatch):
    nodes = [
        node("Conv", ["x", "w"], ["a"], "before"),
        node("ReduceSum", ["a"], ["sum"], keepdims=0),
        node("Range", ["zero", "sum", "one"], ["steps"]),
        node("Mul", ["k", "steps"], ["b"]),
        node("Conv", ["b", "w"], ["y"], "after"),
    ]
    weights = {"w": (1, 1, 3), "k": (1, 1, 1), "zero": 0, "one": 1}
    status, lines, errors = convert(nodes, [1, 1, "t"], weights, "--input", "x=1,2,3,4")
    assert (status, errors) == (0, "convoy.onnx: took shapes from a run\n")
    assert lines == ["name=before x=1x1x4 w=1x1x3", "name=after x=1x1x15 w=1x1x3"]

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, lines, errors = convert(nodes, [1, 1, "t"], weights, "--dim", "t=4")
    assert (status, lines) == (1, ["name=before x=1x1x4 w=1x1x3"])
    assert "with onnxruntime installed" in errors
    assert "the list lacks 1 layers" in errors


def test_nodes_that_cannot_be_expressed_are_listed(convert):
    nodes = [
        node("LpPool", ["x"], ["a"], "lp", kernel_shape=[2]),
        node("Conv", ["a", "w"], ["y"], "c"),
    ]
    assert convert(nodes, [1, 4, 9], {"w": (4, 4, 3)}) == (
        0,
        ["name=c x=1x4x8 w=4x4x3"],
        "convoy.onnx: skipped lp: Convoy has no LpPool\n",
    )


def block(opset):
    body = [node("Conv", ["a", "b"], ["c"], "inner"), node("Relu", ["c"], ["d"])]
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_function("local", "Block", ["a", "b"], ["d"], body, opsets)


def test_local_functions_are_read_or_listed(convert):
    nodes = [node("Block", [x, "w"], [y], domain="local") for x, y in ("xt", "ty")]
    status, lines, errors = convert(nodes, [1, 8, 9], {"w": (8, 8, 3)}, functions=[block(17)])
    assert (status, errors) == (0, "")
    assert [line.split(maxsplit=1)[1] for line in lines] == [
        "x=1x8x9 w=8x8x3 act=relu",
        "x=1x8x7 w=8x8x3 act=relu",
    ]
    errors = convert(nodes, [1, 8, 9], {"w": (8, 8, 3)}, functions=[block(13)])[2]
    assert errors == "convoy.onnx: skipped inner: it is inside Block\n" * 2


@pytest.mark.parametrize(
    ("formula", "is_gelu"),
    [
        ("Div c root d, Erf d e, Add e one g, Mul c g p, Mul p half y", True),
        ("Div c root d, Erf d e, Add e one g, Mul half g p, Mul c p y", True),
        ("Mul half c p, Div c root d, Erf d e, Add one e g, Mul p g y", True),
        ("Mul inverse c d, Erf d e, Add e one g, Mul g c p, Div p two y", True),
        ("Div root c d, Erf d e, Add e one g, Mul c g p, Mul p half y", False),
        ("Div c root d, Erf d e, Add e one g, Mul c g y", False),
        ("Div c root d, Erf d e, Add e one g, Mul c g p, Div two p y", False),
        ("Mul half c p, Div c root d, Erf d e, Add e one g, Mul g half h, Mul p h y", False),
    ],
)
def test_gelu_is_known_in_any_order_and_only_gelu(convert, formula, is_gelu):
    nodes = [node("Conv", ["x", "w"], ["c"])]
    nodes += [node(op, names[:-1], names[-1:]) for op, *names in map(str.split, formula.split(","))]
    weights = {"w": (4, 4, 3), "root": 2**0.5, "inverse": 0.5**0.5, "half": 0.5, "one": 1, "two": 2}
    assert convert(nodes, [1, 4, 9], weights)[1] == [
        "name=c x=1x4x9 w=4x4x3" + " act=gelu" * is_gelu
    ]


@pytest.mark.parametrize("stored_shapes", [False, True])
def test_later_layers_see_the_shape_that_a_layer_gives(convert, stored_shapes):
    nodes = [
        node("MaxPool", ["x"], ["p"], kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
        node("Identity", ["p"], ["q"]),
        node("Conv", ["q", "w"], ["y"]),
    ]
    _, lines, errors = convert(nodes, [1, 4, 5], {"w": (4, 4, 3)}, stored_shapes=stored_shapes)
    assert lines[1] == "name=y x=1x4x3 w=4x4x3"
    assert errors == "convoy.onnx: corrected the shape of p from 1x4x4 to 1x4x3\n"
    _, lines, errors = convert(nodes, [1, 4, 5], {"w": (4, 4, 3)}, "--shape", "p=1x4x9")
    assert lines[1] == "name=y x=1x4x9 w=4x4x3"
    assert errors == "convoy.onnx: kept --shape p=1x4x9; its node gives 1x4x3\n"


@pytest.mark.parametrize(
    ("shape", "given", "reason"),
    [
        ("1x4x8x8x8", {}, "x is 1x4x8x8x8, but a 2D window needs 4 axes"),
        ("1x4", {}, "x is 1x4, but a 2D window needs 4 axes"),
        ("1x4x8x8", {"strides": [2]}, "strides is [2], but needs 2 values"),
        ("1x4x8x8", {"strides": [0, 1]}, "strides is [0, 1], but each must be at least 1"),
    ],
)
def test_axes_that_do_not_suit_the_window_are_named(convert, shape, given, reason):
    nodes = [node("Conv", ["x", "w"], ["y"], auto_pad="SAME_UPPER", **given)]
    result = convert(nodes, [1, 4, 8, 8], {"w": (4, 4, 3, 3)}, "--shape", f"x={shape}")
    assert result == (2, [], f"convoy.onnx: skipped y: {reason}\n")


def test_a_larger_output_shape_becomes_output_padding(convert):
    nodes = [node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 2], output_shape=[18, 15])]
    assert convert(nodes, [1, 4, 8, 8], {"w": (4, 4, 3, 3)}) == (
        0,
        ["name=y op=transposed x=1x4x8x8 w=4x4x3x3 stride=2 pad=0x1 output_padding=1x0"],
        "",
    )


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("name", ["m.onnx", "m.json", "m.pbtxt", "m.onnxtxt"])
@pytest.mark.parametrize("content", [b"version https://git-lfs", b"\xff\xfe"])
def test_a_file_of_another_kind_is_refused(tmp_path, capsys, name, content):
    (tmp_path / name).write_bytes(content)
    assert main([str(tmp_path / name)]) == 2
    assert f"{name}: " in capsys.readouterr().err
