"""Prints seeded passes and layers, like those of real networks, for the cost model's recorder."""

import argparse
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

CHANNELS = [16, 24, 32, 40, 48, 64, 64, 80, 96, 112, 128, 128, 144, 160, 192, 240, 256, 256, 320]
CHANNELS += [384, 480, 512, 512, 576, 672, 768, 960, 1024, 1152, 1280, 1536, 2048]
SIDES = [7, 7, 8, 10, 13, 14, 14, 16, 17, 19, 20, 28, 28, 32, 35, 38, 40, 56, 56, 64, 75, 80, 96]
SIDES += [112, 128, 160, 192, 224, 256, 320, 512]
LENGTHS = (16, 50, 100, 128, 249, 256, 400, 500, 1000, 1024, 1500, 2048, 3000, 4096, 8000, 16384)

PASSES = 24  # element-wise, from 4 KiB to 256 MiB

# The range of operations, the most elements of a tensor, and the batches.
LIMITS = {
    "cpu": (2e5, 7e8, 7e6, (1, 1, 1, 1, 1, 1, 1, 2, 4, 8)),
    "cuda": (5e5, 6e10, 6e7, (1, 1, 1, 1, 2, 4, 8, 16, 32, 64, 128)),
}


@dataclass
class Layer:
    inputs: int
    outputs: int
    size: list[int]
    kernel: list[int]
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    op: str = "conv"
    pad: list[int] = field(default_factory=list)  # empty for half the kernel


class Draw(random.Random):
    def of(self, *values: int) -> int:
        return self.choice(values)

    def channels(self) -> int:
        return self.choice(CHANNELS)

    def near(self, channels: int) -> int:
        return self.choice([c for c in CHANNELS if channels / 2 <= c <= 2 * channels] or [16])

    def image(self) -> list[int]:
        side = self.choice(SIDES)
        return [side, side if self.random() < 0.85 else side * self.of(3, 5, 6) // 4]

    def volume(self) -> list[int]:
        side = self.of(7, 8, 14, 16, 24, 28, 32, 48, 56, 64)
        return [self.of(4, 8, 16, side, side), side, side]

    def signal(self) -> list[int]:
        return [self.choice(LENGTHS)]

    def space(self) -> list[int]:
        return self.choice([self.image] * 4 + [self.signal, self.volume])()


def pointwise(d: Draw) -> Layer:
    size = d.space() if d.random() < 0.9 else [1, 1]
    stride = d.of(1, 1, 1, 1, 1, 1, 2)
    return Layer(d.channels(), d.channels(), size, [1] * len(size), stride if size[0] > 8 else 1)


def dense(d: Draw) -> Layer:
    inputs, stride = d.channels(), d.of(1, 1, 1, 2)
    kernel = d.choice([[3, 3]] * 12 + [[5, 5], [7, 7], [1, 7], [7, 1], [1, 3], [3, 1], [4, 4]])
    dilation = d.of(*[1] * 14, 2, 2, 4, 6, 12) if stride == 1 else 1
    return Layer(inputs, d.of(inputs, d.near(inputs)), d.image(), kernel, stride, dilation)


def deep(d: Draw) -> Layer:
    """The last stages of a classifier, where the weights outweigh the images."""
    side, taps = d.of(4, 7, 7, 7, 8, 10, 14, 14), d.of(1, 3)
    inputs = d.of(192, 256, 384, 512, 512, 768, 1024, 2048)
    stride = d.of(1, 1, 2) if side > 8 else 1
    return Layer(inputs, d.near(inputs), [side] * 2, [taps] * 2, stride)


def audio(d: Draw) -> Layer:
    inputs, taps = d.channels(), d.of(2, 3, 3, 3, 5, 7, 7, 9, 11)
    stride = d.of(1, 1, 1, 2, min(taps, 4))
    dilation = d.of(1, 1, 1, 2, 3, 5, 9, 27) if stride == 1 else 1
    return Layer(inputs, d.near(inputs), d.signal(), [taps], stride, dilation)


def volume(d: Draw) -> Layer:
    inputs = d.of(16, 24, 32, 32, 48, 64, 96, 128, 256)
    kernel = d.choice([[3, 3, 3]] * 5 + [[1, 3, 3], [3, 1, 1], [5, 5, 5]])
    return Layer(inputs, d.near(inputs), d.volume(), kernel, d.of(1, 1, 2))


def stem(d: Draw) -> Layer:
    side = d.of(32, 64, 96, 128, 160, 224, 224, 224, 256, 299, 320, 384, 512, 640)
    size = d.choice([[side, side]] * 4 + [[side * 100], d.volume()])
    taps, stride = d.choice([(3, 1), (3, 2), (3, 2), (5, 1), (6, 2), (7, 2), (4, 4), (16, 16)])
    outputs = d.of(16, 24, 32, 32, 48, 64, 64, 96, 128) * (6 if taps == 16 else 1)
    layer = Layer(d.of(1, 3, 3, 3, 4), outputs, size, [taps] * len(size), stride)
    layer.pad = [0] * len(size) if taps == stride else []
    return layer


def head(d: Draw) -> Layer:
    size = d.space()
    inputs, outputs = d.of(16, 32, 48, 64, 128, 256), d.of(1, 2, 3, 3, 4, 8, 12, 21)
    return Layer(inputs, outputs, size, [d.of(1, 1, 3, 3, 3, 7)] * len(size))


def depthwise(d: Draw) -> Layer:
    size, channels = d.space(), d.channels()
    kernels = {1: (3, 4, 4, 7, 15, 31, 65), 2: (3, 3, 3, 3, 5, 5, 7, 7, 13, 31), 3: (3, 3, 5)}
    taps, stride = d.choice(kernels[len(size)]), d.of(1, 1, 1, 2)
    dilation = d.of(*[1] * 10, 2, 4) if stride == 1 else 1
    outputs = channels * d.of(*[1] * 15, 2)
    return Layer(channels, outputs, size, [taps] * len(size), stride, dilation, channels)


def grouped(d: Draw) -> Layer:
    size, width, groups = d.space(), d.of(2, 4, 4, 8, 8, 16, 16, 24, 32, 48), d.of(2, 4, 8, 16, 32)
    kernel = [d.of(1, 3, 3, 3, 3, 5)] * len(size)
    return Layer(width * groups, width * groups, size, kernel, d.of(1, 1, 2), 1, groups)


def transposed(d: Draw) -> Layer:
    size, inputs = d.space(), d.channels()
    stride = d.of(2, 2, 4, 8) if len(size) == 1 else 2
    taps = d.of(stride, stride + 1, 2 * stride, 2 * stride)
    groups = d.of(1, 1, 1, 1, inputs)
    outputs = inputs if groups > 1 else d.of(inputs, inputs // 2, inputs // 2, inputs // 2, 3, 1)
    pad = [(taps - stride + 1) // 2] * len(size)
    return Layer(inputs, outputs, size, [taps] * len(size), stride, 1, groups, "transposed", pad)


def last_transposed(d: Draw) -> Layer:
    """A decoder's last layer, or the data gradient of a stem."""
    size, inputs = d.space(), d.of(16, 32, 48, 64, 64, 96, 128, 256, 512, 1024)
    stride = d.of(2, 4, 8, 16) if len(size) == 1 else d.of(1, 2, 2, 2)
    taps = max(d.of(stride, stride + 1, 2 * stride, 2 * stride, 3 * stride + 1), 2)
    pad = [(taps - stride + 1) // 2] * len(size)
    outputs = d.of(1, 1, 2, 3, 3, 3, 4, 8, 16)
    return Layer(inputs, outputs, size, [taps] * len(size), stride, 1, 1, "transposed", pad)


def pooling(d: Draw) -> Layer:
    size, channels, op = d.space(), d.channels(), d.choice(["maxpool", "avgpool"])
    windows = [(2, 2), (2, 2), (3, 2), (3, 2), (3, 1), (3, 1), (3, 3), (4, 4), (5, 1), (5, 3)]
    taps, stride = d.choice([*windows, (5, 5), (7, 7), (9, 1), (13, 1), (31, 1), (0, 1), (0, 1)])
    kernel = [taps] * len(size) if taps else size
    pad = [0] * len(size) if taps in (0, stride) or d.random() < 0.2 else []
    return Layer(channels, channels, size, kernel, stride, 1, channels, op, pad)


KINDS: list[Callable[[Draw], Layer]] = [pointwise, dense, depthwise] * 3
KINDS += [pooling] * 2 + [deep, audio, volume, stem, head, grouped, transposed]
NORMED = " pre_scale=1 pre_bias=1 pre_per_image=1 pre_act=silu"
FUSIONS = (NORMED, NORMED + " statistics=1", " pre_act=leaky_relu", " pre_scale=1 pre_per_image=1")


def joined(sizes: list[int]) -> str:
    return "x".join(map(str, sizes))


def shape_text(layer: Layer, batch: int, device: str) -> str | None:
    """None for a layer that is impossible, too small or too large."""
    reach = [(taps - 1) * layer.dilation + 1 for taps in layer.kernel]
    pad = layer.pad or [(span - 1) // 2 for span in reach]
    axes = list(zip(layer.size, reach, pad, strict=True))
    up = layer.op == "transposed"
    out = [
        (n - 1) * layer.stride + span - 2 * p if up else (n + 2 * p - span) // layer.stride + 1
        for n, span, p in axes
    ]
    weights = layer.inputs // layer.groups * layer.outputs * math.prod(layer.kernel)
    operations = 2 * batch * weights * math.prod(layer.size if up else out)
    elements = batch * max(layer.inputs * math.prod(layer.size), layer.outputs * math.prod(out))
    fewest, most, largest, _ = LIMITS[device]
    if any(span > 2 * n for n, span, _ in axes) or min(out) < 1 or weights > 6e6:
        return None
    if not fewest <= operations * (8 if layer.groups > 1 else 1) <= most or elements > largest:
        return None
    text = f"x={joined([batch, layer.inputs, *layer.size])}"
    if layer.op.endswith("pool"):
        text += f" op={layer.op} kernel={joined(layer.kernel)} stride={layer.stride}"
    else:
        first, second = (layer.inputs, layer.outputs) if up else (layer.outputs, layer.inputs)
        text += f" op={layer.op} w={joined([first, second // layer.groups, *layer.kernel])}"
        text += f" stride={layer.stride} dilation={layer.dilation} groups={layer.groups}"
    return f"{text} pad={joined(pad)}"


def draw_text(d: Draw, device: str, kinds: list[Callable[[Draw], Layer]] = KINDS) -> str:
    kind, text = d.choice(kinds), None
    while text is None:
        text = shape_text(kind(d), d.choice(LIMITS[device][3]), device)
    text += d.choice(["", " layout=nhwc"] * 12 + [" y_layout=nhwc", " layout=nhwc y_layout=nchw"])
    if kind is not pooling:
        text += d.choice(["", " bias=1", " bias=1", " bias=1", " bias=1", " bias=1 residual=1"])
        text += d.choice(["", "", "", " act=relu", " act=relu", " act=silu", " act=gelu"])
    if kind in (pointwise, dense, audio, volume) and d.random() < 0.08:
        text += d.choice(FUSIONS)
    if device == "cuda":
        return text + d.choice(["", " math=tf32", " dtype=bf16"])
    return text + (" dtype=bf16" if d.random() < 0.06 else "")


def draw_weight_gradient(d: Draw, device: str) -> str:
    """At the batches of training."""
    kind, text = d.choice([k for k in KINDS if k is not pooling]), None
    while text is None:
        text = shape_text(kind(d), d.choice(LIMITS[device][3][-6:]), device)
    text += " pass=dw" + d.choice(["", " bias=1"]) + d.choice(["", " layout=nhwc w_layout=ohwi"])
    return text + (d.choice(["", " math=tf32", *[" dtype=bf16"] * 2]) if device == "cuda" else "")


def draw_normed(d: Draw, device: str) -> str:
    """A layer whose output goes to a group or instance norm."""
    kind, text = d.choice([dense] * 4 + [audio, volume, transposed]), None
    while text is None:
        text = shape_text(kind(d), d.choice(LIMITS[device][3]), device)
    text += " bias=1 statistics=1" + d.choice(["", "", " residual=1"]) + d.choice(["", "", NORMED])
    text += d.choice(["", " layout=nhwc", " layout=nhwc"])
    return text + (d.choice(["", " math=tf32", " dtype=bf16"]) if device == "cuda" else "")


def draw_rare(d: Draw, device: str) -> str:
    """Kinds with kernels of their own, of which draw_text() gives too few to fit."""
    if d.random() < 0.5:
        return draw_text(d, device, [last_transposed, last_transposed, head])
    text = draw_text(d, device, [depthwise, pooling])
    return (
        text if "dtype" in text or "math" in text else f"{text} dtype={d.choice(['f16', 'bf16'])}"
    )


KINDS_OF_TEXT: dict[str, Callable[[Draw, str], str]] = {
    "any": draw_text,
    "dw": draw_weight_gradient,
    "normed": draw_normed,
    "rare": draw_rare,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=LIMITS)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--kind", choices=KINDS_OF_TEXT, default="any")
    arguments = parser.parse_args()
    d = Draw(arguments.seed)
    for step in range(PASSES):
        print(f"pass {int(2 ** (12 + (step + d.random()) * 16 / PASSES))}")
    for _ in range(arguments.count):
        print(KINDS_OF_TEXT[arguments.kind](d, arguments.device))


if __name__ == "__main__":
    main()
