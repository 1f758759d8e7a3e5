"""Times the whole networks of tools/networks through convoy.torch, after checking their outputs.

A case is NAME on a CPU, and NAME:BATCH:MATH[:nhwc] on a GPU, where MATH is fp32, tf32 or bf16.
The contestants take turns, and each gets its best round. To compare two versions of Convoy, run
this under each.
"""

import argparse
import copy
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import convoy.torch

CONTESTANTS: dict[str, Callable[[nn.Module, str], Any]] = {
    "eager": lambda model, math: model,
    "optimize": lambda model, math: convoy.torch.optimize(model, math=math),
    "frozen": lambda model, math: convoy.torch.optimize(model, math=math, frozen=True),
    "optimize_compiled": lambda model, math: torch.compile(convoy.torch.optimize(model, math=math)),
    "backend": lambda model, math: torch.compile(
        copy.deepcopy(model), backend="convoy", options={"math": math}
    ),
}


def build(case: str) -> tuple[nn.Module, Tensor, str]:
    if ":" not in case:
        from networks import cpu

        model, x = cpu.build(case)
        return model, x, "fp32"
    from networks import gpu

    name, batch, math, *layout = case.split(":")
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, shape = gpu.NETWORKS[name]()
        x = torch.randn(int(batch), *shape)
    form = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    how: Any = {"memory_format": form} if layout else {}
    how["dtype"] = torch.bfloat16 if math == "bf16" else torch.float32
    return model.eval().to(**how), x.to(**how), "tf32" if math == "tf32" else "fp32"


def seconds(call: Callable[[], object], repeats: int, on_gpu: bool) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if on_gpu:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def replay_of(call: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def prepare(case: str, names: list[str]) -> dict[str, Callable[[], object]]:
    """Prints what each contestant's first call costs, and its error."""
    model, x, math = build(case)
    expected = model(x).float()
    calls: dict[str, Callable[[], object]] = {}
    for name in names:
        start = time.perf_counter()
        fast = CONTESTANTS[name](model, math)
        error = float((fast(x) - expected).abs().max() / expected.abs().max())
        first = time.perf_counter() - start
        print(f"# {case} {name}: error {error:.1e}, first call {first:.1f} s", flush=True)
        calls[name] = lambda fast=fast: fast(x)  # type: ignore[misc]
        seconds(calls[name], 2, x.is_cuda)
        if x.is_cuda:
            calls[f"{name}_replay"] = replay_of(calls[name])
    return calls


def race(case: str, calls: dict[str, Callable[[], object]], rounds: int) -> None:
    on_gpu = ":" in case
    times = [
        [seconds(c, 5 if on_gpu else 1, on_gpu) for c in calls.values()] for _ in range(rounds)
    ]
    best = (min(column) for column in zip(*times, strict=True))
    print(case, *(f"{n}={t * 1e3:.3f}" for n, t in zip(calls, best, strict=True)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--contestant", choices=CONTESTANTS, action="append")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    for case in options.cases:
        race(
            case,
            prepare(case, options.contestant or ["eager", "optimize", "frozen"]),
            options.rounds,
        )


if __name__ == "__main__":
    main()
