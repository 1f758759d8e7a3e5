"""Real models through the plug-in: from the Hugging Face hub, and from PyTorch's two exporters."""

import numpy as np
import onnx
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from onnx_models import alone, left, with_convoy

import convoy.onnx
from convoy._onnx.files import seed_random_nodes
from convoy.onnxruntime.__main__ import difference

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def compare(model, feeds):
    """Both sessions' first outputs for each feed, and the report."""
    theirs, (ours, report) = alone(model, optimize=True), with_convoy(model)
    return [(ours.run(None, feed)[0], theirs.run(None, feed)[0]) for feed in feeds], report


def convolutions(nodes):
    return sum(node.op in ("Conv", "ConvTranspose") for node in nodes)


def test_piper():
    model = onnx.load(hf_hub_download(*PIPER))
    seed_random_nodes(model)
    random, scales = np.random.default_rng(0), np.array([0.667, 1, 0.8], np.float32)
    feeds = [
        {"input": random.integers(14, 60, (1, n)), "input_lengths": np.array([n]), "scales": scales}
        for n in (1, 12, 40)
    ]
    results, report = compare(model, feeds)
    assert (convolutions(report.taken), convolutions(report.left)) == (132, 0)
    assert max(difference(*pair) for pair in results) < 1e-3


def test_all_of_pipers_layers_are_listed(capsys):
    assert convoy.onnx.main([hf_hub_download(*PIPER), "--shape", "input=1x20"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 132


def test_kokoro():
    random = np.random.default_rng(0)
    feed = {
        "input_ids": random.integers(43, 69, (1, 8)),
        "style": 0.1 * random.standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }
    # It takes the phase of a spectrum that is mostly rounding noise, so the last bit of an input
    # changes its waveform by a fifth. Here both sessions go on from the same spectrum.
    model = onnx.load(hf_hub_download(*KOKORO))
    (transform,) = (node for node in model.graph.node if node.op_type == "STFT")
    given = transform.output[0]
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(given))
    feed[given] = alone(model).run(None, feed)[1]
    transform.output[0] = model.graph.output[1].name = "spectrum"
    model.graph.input.append(onnx.helper.make_tensor_value_info(given, 1, [1, "frames", 11, 2]))
    theirs, (ours, report) = alone(model, optimize=True), with_convoy(model)
    assert (convolutions(report.taken), convolutions(report.left)) == (94, 0)
    assert difference(ours.run(None, feed), theirs.run(None, feed)) < 1e-3


def exported(module, x, path, dynamo, opset):
    axes = {0: "n", 2: "h", 3: "w"}
    how = {"dynamic_axes": {"x": axes}}
    if dynamo:
        how = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)}
    torch.onnx.export(
        module.eval(), (x,), path, input_names=["x"], opset_version=opset, dynamo=dynamo, **how
    )
    return path


def images(*shapes):
    return [{"x": torch.randn(shape).numpy()} for shape in shapes]


def test_resnet50(tmp_path):
    network = timm.create_model("resnet50.a1_in1k", pretrained=True)
    path = exported(network, torch.randn(1, 3, 64, 64), tmp_path / "m.onnx", False, 11)
    results, report = compare(path, images((1, 3, 224, 224), (2, 3, 75, 97)))
    assert (left(report), len(report.graphs)) == ([], 1)
    assert max(difference(*pair) for pair in results) < 1e-4


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (False, 17), (True, 21)])
def test_what_pytorch_exports_for_any_size_is_one_part(tmp_path, dynamo, opset):
    module = torch.nn.Sequential(
        timm.layers.Conv2dSame(3, 8, 3, stride=2),
        torch.nn.GroupNorm(2, 8),
        torch.nn.SiLU(),
        torch.nn.Upsample(scale_factor=2),
        torch.nn.Conv2d(8, 16, 3, padding=1, padding_mode="reflect"),
        torch.nn.GELU("tanh"),
        timm.models.convnext.ConvNeXtBlock(16, ls_init_value=0.5),
        timm.layers.SqueezeExcite(16),
        timm.layers.Conv2dSame(16, 16, 5, stride=2),
        torch.nn.InstanceNorm2d(16, affine=True),
        torch.nn.Mish(),
        torch.nn.PixelShuffle(2),
    )
    path = exported(module, torch.randn(2, 3, 20, 24), tmp_path / "m.onnx", dynamo, opset)
    results, report = compare(path, images((1, 3, 16, 16), (3, 3, 21, 30)))
    assert max(difference(*pair) for pair in results) < 1e-4
    assert (left(report), len(report.graphs)) == ([], 1)
