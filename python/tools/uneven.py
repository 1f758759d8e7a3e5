"""Times what it costs to keep each output's error within its own window, on one thread.

`layers` fills a suite's inputs with magnitudes so uneven that no tile may be transformed, and
compares the default with math=direct. `networks` records what each convolution of some pretrained
networks reads, given a photograph and speech, and compares that with normal data of the same shape.
"""

import argparse
import re
import statistics
import time
import wave
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image

import convoy

Convolution = torch.nn.Conv1d | torch.nn.Conv2d


def best_seconds(*runs: Callable[[], Any]) -> list[float]:
    """The runs alternate, and each keeps its best round."""
    best = [float("inf")] * len(runs)
    end, rounds = time.perf_counter() + 0.05, 0
    while rounds < 4 or time.perf_counter() < end:
        rounds += 1
        for i, run in enumerate(runs):
            start = time.perf_counter()
            run()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def bound(layer: convoy.Layer, x: torch.Tensor) -> Callable[[], Any]:
    return partial(layer, x, out=layer(x))


def suite_layers(
    suite: Path, channels_last: bool
) -> Iterator[tuple[str, torch.Tensor, torch.Tensor, dict[str, Any]]]:
    """Each layer's name, normal x and w, and its other keys, without bias and residual."""
    for line in suite.read_text().splitlines():
        if line.startswith("name="):
            keys = dict(word.split("=") for word in line.split())
            x, w = (torch.randn([int(n) for n in keys[k].split("x")]) for k in "xw")
            if channels_last:
                x = x.movedim(1, -1).contiguous().movedim(-1, 1)
            skipped = ("name", "x", "w", "bias", "residual")
            yield keys["name"], x, w, {k: v for k, v in keys.items() if k not in skipped}


def time_layers(suite: Path, channels_last: bool) -> None:
    ratios = []
    for name, x, w, keys in suite_layers(suite, channels_last):
        x *= 10 ** (20 * torch.rand_like(x[:, :1]))
        usual, direct = convoy.Layer(w, **keys), convoy.Layer(w, math="direct", **keys)
        if re.search(r"^cpu.winograd.*chosen", usual.explain(x), re.MULTILINE):
            ours, plain = best_seconds(bound(usual, x), bound(direct, x))
            ratios.append(ours / plain)
            print(f"{name:20} {ratios[-1]:.2f}x the time of math=direct")
    print(f"mean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")


def photograph(path: Path, side: int) -> torch.Tensor:
    pixels = np.array(Image.open(path).convert("RGB").resize((side, side)), np.float32) / 255
    return torch.from_numpy((pixels - 0.45) / 0.225).permute(2, 0, 1)[None].contiguous()


def speech(path: Path) -> torch.Tensor:
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(5 * 16000), np.int16).astype(np.float32)
    return torch.from_numpy(samples / samples.std())[None]


def networks(photo: Path, voice: Path) -> Iterator[tuple[str, torch.nn.Module, torch.Tensor]]:
    for name, side in (("resnet18.a1_in1k", 448), ("resnet50.a1_in1k", 224)):
        yield name, timm.create_model(name, pretrained=True), photograph(photo, side)
    name = "facebook/wav2vec2-base-960h"
    yield name, transformers.AutoModel.from_pretrained(name).feature_extractor, speech(voice)
    name = "openai/whisper-tiny"
    features = transformers.AutoFeatureExtractor.from_pretrained(name)(
        speech(voice)[0].numpy() / 10, sampling_rate=16000
    )
    encoder = transformers.AutoModel.from_pretrained(name).encoder
    yield name, encoder, torch.tensor(np.array(features["input_features"]))


def record(model: torch.nn.Module, x: torch.Tensor) -> list[tuple[Convolution, torch.Tensor]]:
    calls = []
    for module in model.modules():
        if isinstance(module, Convolution):
            module.register_forward_pre_hook(lambda m, args: calls.append((m, args[0].clone())))
    model.eval()(x)
    return calls


def time_networks(photo: Path, voice: Path) -> None:
    for name, model, example in networks(photo, voice):
        totals = np.zeros(2)
        for conv, x in record(model, example):
            keys = {k: getattr(conv, k) for k in ("stride", "padding", "dilation", "groups")}
            layer = convoy.Layer(conv.weight, conv.bias, **keys)
            totals += best_seconds(bound(layer, x), bound(layer, torch.randn_like(x)))
        print(f"{name:28} {totals[0] / totals[1]:.3f}x the time of normal data")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    layers = commands.add_parser("layers")
    layers.add_argument("suite", type=Path)
    layers.add_argument("--nhwc", action="store_true")
    models = commands.add_parser("networks")
    models.add_argument("photo", type=Path)
    models.add_argument("speech", type=Path, help="a 16 kHz, 16-bit mono WAV file")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if arguments.command == "layers":
        time_layers(arguments.suite, arguments.nhwc)
    else:
        time_networks(arguments.photo, arguments.speech)


if __name__ == "__main__":
    main()
