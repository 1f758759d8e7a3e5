"""Times a suite on a GPU with data that takes the kernels' slow paths, beside math=direct.

Prints one JSON object for each layer, with the seconds for each kind of data.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import convoy

MODES = {
    "fp32": (torch.float32, "fp32"),
    "tf32": (torch.float32, "tf32"),
    "bf16": (torch.bfloat16, "fp32"),
}
SPARSE = 0.004  # of the pixels, which puts some in nearly every tile


def sprinkled(x: Tensor, value: float) -> Tensor:
    chosen = torch.rand(x.shape[0], 1, *x.shape[2:], device=x.device) < SPARSE
    return x.clone().masked_fill_(chosen, value)


DATA: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": lambda x: x,
    "fill": lambda x: sprinkled(x, 1e20),
    "nan": lambda x: sprinkled(x, torch.nan),
    "all_nan": lambda x: torch.full_like(x, torch.nan),
}


def seconds(run: Callable[[], object], repeats: int) -> float:
    """The least of three replays of a CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(repeats):
        run()
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    graph.replay()
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return min(float(events[i].elapsed_time(events[i + 1])) for i in range(3)) / 1e3 / repeats


def time_layer(layer: convoy.Layer, x: Tensor, residual: Tensor | None) -> float:
    y = layer(x, residual=residual)

    def run() -> None:
        layer(x, residual=residual, out=y)

    once = seconds(run, 1)
    return once if once > 1e-3 else seconds(run, round(1e-3 / once))


def random(shape: str, dtype: torch.dtype) -> Tensor:
    return torch.randn([int(n) for n in shape.split("x")], device="cuda", dtype=dtype)


def measure(line: str, mode: str, layout: str, kinds: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = dict(word.split("=") for word in line.split())
    row: dict[str, Any] = {"name": keys.pop("name"), "mode": mode, "layout": layout}
    dtype, math = MODES[mode]
    x, w = random(keys.pop("x"), dtype), random(keys.pop("w"), dtype)
    w /= w[0].numel() ** 0.5
    if layout == "nhwc":
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    has_bias, has_residual = keys.pop("bias", None), keys.pop("residual", None)
    y = convoy.Layer(w, math=math, **keys)(x)
    bias = torch.randn(y.shape[1], device="cuda") if has_bias else None
    residual = y if has_residual else None
    for kind in kinds:
        direct = kind == "direct"
        layer = convoy.Layer(w, bias, math="direct" if direct else math, **keys)
        row[kind] = time_layer(layer, x if direct else DATA[kind](x), residual)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=[*MODES])
    parser.add_argument("--layouts", nargs="+", choices=["nchw", "nhwc"], default=["nchw", "nhwc"])
    parser.add_argument("--data", nargs="+", choices=[*DATA, "direct"], default=[*DATA, "direct"])
    options = parser.parse_args()
    torch.manual_seed(0)
    lines = [line for line in options.suite.read_text().splitlines() if line.startswith("name=")]
    with torch.cuda.stream(torch.cuda.Stream()):
        for mode in options.modes:
            for layout in options.layouts:
                for line in lines:
                    print(json.dumps(measure(line, mode, layout, options.data)), flush=True)


if __name__ == "__main__":
    main()
