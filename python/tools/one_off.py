"""Times convoy.conv beside PyTorch's functions on a suite's layers, packing included."""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch
from uneven import best_seconds, suite_layers

import convoy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--nhwc", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    speedups = []
    for name, x, w, keys in suite_layers(arguments.suite, arguments.nhwc):
        transposed = keys.get("op") == "transposed"
        given: dict[str, Any] = {
            k: int(keys[k]) for k in ("stride", "dilation", "groups") if k in keys
        }
        given["padding"] = int(keys.get("pad", 0))
        bias = torch.randn(w.shape[1] * given.get("groups", 1) if transposed else w.shape[0])
        ours = convoy.conv_transpose if transposed else convoy.conv
        theirs = getattr(torch, f"{ours.__name__}{x.dim() - 2}d")
        seconds = best_seconds(*(partial(f, x, w, bias, **given) for f in (ours, theirs)))
        speedups.append(seconds[1] / seconds[0])
        print(
            f"{name:20} {seconds[0] * 1e6:8.0f} us {seconds[1] * 1e6:8.0f} us {speedups[-1]:6.2f}x"
        )
    print(f"mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
