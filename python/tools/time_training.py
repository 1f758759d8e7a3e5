"""Times a forward and backward pass of whole networks, in turns, after comparing their gradients.

    time_training.py cuda resnet50:64:bf16:nhwc vocoder:8:tf32 --ways eager compiled backend
    time_training.py cpu resnet50:8:fp32 unet2d:1:fp32 --ways eager enabled

A case is NETWORK:BATCH:fp32|tf32|bf16[:nhwc], where bf16 is autocast. A CPU runs one thread. The
ways are eager and compiled PyTorch, with cuDNN's autotuning; enable(); and backend="convoy".
"""

import argparse
import contextlib
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import convoy.torch

WAYS = "eager", "compiled", "enabled", "backend"


def build(device: str, name: str, batch: int) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    if device == "cpu":
        from networks import cpu

        model, x = cpu.build(name)
        return model.train(), x.expand(batch, *x.shape[1:]).contiguous()
    from networks import gpu

    with torch.device(device):
        model, shape = gpu.NETWORKS[name]()
        return model.train(), torch.randn(batch, *shape)


def stepper(way: str, model: nn.Module, x: Tensor, mode: str) -> Callable[[], None]:
    math = "tf32" if mode == "tf32" else "fp32"
    run: Any = model
    if way == "compiled":
        run = torch.compile(model)
    elif way == "backend":
        run = torch.compile(model, backend="convoy", options={"math": math})

    def step() -> None:
        model.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, enabled=mode == "bf16"):
            y = tree_leaves(run(x))[0]
        y.float().square().mean().backward()

    return step


def timed(way: str, step: Callable[[], None], mode: str, device: str, repeats: int) -> float:
    """On a CPU it counts this thread's time, so that other work does not."""
    enabled = way == "enabled"
    with convoy.torch.enable(mode.replace("bf16", "fp32")) if enabled else contextlib.nullcontext():
        clock = time.thread_time if device == "cpu" else time.perf_counter
        if device != "cpu":
            step()
            torch.cuda.synchronize()
        start = clock()
        for _ in range(repeats):
            step()
        if device != "cpu":
            torch.cuda.synchronize()
        return (clock() - start) / repeats


def prepare(device: str, case: str, ways: list[str]) -> Callable[[int], dict[str, Any]]:
    """Runs each way once, and gives the function that times them."""
    name, batch, mode, *layout = case.split(":")
    model, x = build(device, name, int(batch))
    if layout:
        last = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        model, x = model.to(memory_format=last), x.contiguous(memory_format=last)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = mode != "fp32"
    steps, gradients = {way: stepper(way, model, x, mode) for way in ways}, {}
    for way, step in steps.items():
        timed(way, step, mode, device, 1)
        found = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        gradients[way] = torch.cat(found).double()
    first = gradients[ways[0]]
    errors = {way: float((g - first).norm() / first.norm()) for way, g in gradients.items()}

    def measure(rounds: int) -> dict[str, Any]:
        repeats = 1 if device == "cpu" else 3
        samples = [
            [timed(way, step, mode, device, repeats) for way, step in steps.items()]
            for _ in range(rounds)
        ]
        times = (round(1e3 * statistics.median(s), 2) for s in zip(*samples, strict=True))
        return {"case": case, "ms": dict(zip(ways, times, strict=True)), "difference": errors}

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        torch.set_num_threads(1)
    for case in arguments.cases:
        torch._dynamo.reset()
        measure = prepare(arguments.device, case, arguments.ways)
        print(json.dumps(measure(arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
