import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper, save
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import convoy


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding="same", padding_mode="reflect")
        self.body = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.Conv2d(8, 8, 5, padding=2, groups=2),
            nn.ConvTranspose2d(8, 4, 3, 2, 1, 1),
            nn.AvgPool2d(3, 1, 1),
            nn.AdaptiveAvgPool2d(6),
        )
        self.w = nn.Parameter(torch.randn(2, 4, 3))

    def forward(self, x):
        return F.conv1d(self.body(self.stem(x)).flatten(2), self.w)


class FlipsFiveByFive(TorchDispatchMode):
    """A vendor with a fault."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.convolution.default and args[1].shape[-1] == 5:
            args = (args[0], args[1].flip(2, 3), *args[2:])
        return func(*args, **(kwargs or {}))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().eval(), torch.randn(2, 3, 12, 12)


LAYERS = ("stem", "body.1", "body.2", "body.3", "body.4", "body.5", "convolution")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_every_layer_of_a_right_model_is_checked(net, mode):
    with mode():
        report = convoy.diagnose_model(*net)
    assert report and report.checked == LAYERS and not report.skipped


def test_the_first_wrong_layer_is_diagnosed(net):
    model, x = net
    with FlipsFiveByFive():
        report = convoy.diagnose_model(model, {"x": x})
    assert not report and report.layer == "body.2" and report.checked == LAYERS[:3]
    assert report.diagnosis.causes == ("flipped_kernel",)
    assert "w=8x4x5x5" in report.text and "flip=1" in report.text


def test_what_cannot_be_checked_is_listed(net):
    model, x = net
    assert "torch.compile" in convoy.diagnose_model(torch.compile(model), x).skipped[0][0]
    report = convoy.diagnose_model(lambda x: F.adaptive_avg_pool2d(model.stem(x), 5), x)
    assert report.checked == ("Conv2d",) and "differ in size" in report.text
    with pytest.raises(convoy.InvalidError, match="no convolution"):
        convoy.diagnose_model(model.double(), x.double())
    with pytest.raises(convoy.InvalidError, match="math"):
        convoy.diagnose_model(model, x, math="fp64")


@pytest.fixture(params=["float32", "float16"])
def onnx_file(tmp_path, request):
    pytest.importorskip("onnxruntime")
    dtype = np.dtype(request.param)
    element = helper.np_dtype_to_tensor_dtype(dtype)
    random = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 4, 2, 2)}
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["a"], "stem", auto_pad="SAME_UPPER"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MaxPool", ["b"], ["c"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("ConvTranspose", ["c", "w2"], ["d"], "up", strides=[2, 2]),
        helper.make_node("LpPool", ["d"], ["e"], "lp", kernel_shape=[2, 2]),
        helper.make_node("GlobalAveragePool", ["e"], ["y"], "mean"),
    ]
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", element, ["n", 3, "h", "w"])],
        [helper.make_tensor_value_info("y", element, None)],
        [
            numpy_helper.from_array(random.standard_normal(s).astype(dtype), k)
            for k, s in shapes.items()
        ],
    )
    path = tmp_path / "m.onnx"
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path, random.standard_normal((2, 3, 10, 12)).astype(dtype)


def test_an_onnx_file_is_checked(onnx_file):
    report = convoy.diagnose_model(*onnx_file)
    fused = ["stem + Relu"] * (onnx_file[1].dtype == np.float32)
    assert report and report.checked == ("stem", *fused, "pool", "up", "mean")
    assert [name for name, _ in report.skipped] == ["lp"] + ["stem + Relu"] * (not fused)


def test_a_fault_that_only_a_fused_kernel_has_is_found(monkeypatch):
    session = pytest.importorskip("onnxruntime").InferenceSession
    random, run = np.random.default_rng(0), session.run
    terms = {name: random.uniform(0.5, 2, 4) for name in ("b", "gamma", "beta", "mean", "var")}
    terms |= {"w": random.standard_normal((4, 4, 3, 3)), "low": np.array(-1), "high": np.array(9)}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "w", "b"], ["c"], "conv", pads=[1] * 4),
            helper.make_node("BatchNormalization", ["c", "gamma", "beta", "mean", "var"], ["n"]),
            helper.make_node("Add", ["x", "n"], ["s"]),
            helper.make_node("Clip", ["s", "low", "high"], ["y"]),
        ],
        "g",
        [helper.make_tensor_value_info("x", 1, [2, 4, 9, 9])],
        [helper.make_tensor_value_info("y", 1, None)],
        [numpy_helper.from_array(term.astype(np.float32), name) for name, term in terms.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    x = random.standard_normal((2, 4, 9, 9), np.float32)
    names = "conv", "conv + BatchNormalization + Add + Clip"
    report = convoy.diagnose_model(model, x)
    assert report and report.checked == names

    def errs_when_fused(self, wanted, feeds):
        return [y if "c" in wanted else y + 0.01 for y in run(self, wanted, feeds)]

    monkeypatch.setattr(session, "run", errs_when_fused)
    assert convoy.diagnose_model(model, x).layer == names[1]


def test_a_wrong_onnx_layer_is_found(onnx_file, monkeypatch):
    from onnxruntime import InferenceSession

    run = InferenceSession.run

    def reverses_channels(session, names, feeds):
        results = run(session, names, feeds)
        return [y[:, ::-1].copy() if n == "d" else y for n, y in zip(names, results, strict=True)]

    monkeypatch.setattr(InferenceSession, "run", reverses_channels)
    path, x = onnx_file
    report = convoy.diagnose_model(str(path), {"x": x})
    assert report.layer == "up" and report.diagnosis.causes == ("channel_order",)
