"""A few of the architectures that python/tools/architectures.py holds against the plain model."""

import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "architectures.py"))


@pytest.mark.parametrize(
    ("name", "front_end", "layers"),
    [
        ("timm/test_efficientnet", "optimize", 21),
        ("timm/test_nfnet", "optimize", 42),
        ("torchvision/squeezenet", "optimize", 30),
        ("transformers/wav2vec2", "optimize", 7),
        ("transformers/resnet", "backend", 11),
        ("diffusers/autoencoder_tiny", "optimize", 18),
    ],
)
def test_it_agrees_with_the_plain_model(name, front_end, layers):
    pytest.importorskip(name.partition("/")[0])
    difference, report = TOOL["compare"](name, front_end)
    assert difference < 1
    assert (len(report.fused), report.left_alone, report.untraced) == (layers, {}, {})
