"""Times whole networks in Convoy and in its peers, and prints a JSON line for each.

A case is NAME on a CPU, and NAME:BATCH:MATH[:nhwc] on a GPU, where MATH is fp32, tf32 or bf16.
Every contestant's output is first held against eager PyTorch's. Then they take turns, and each
keeps its best time. `speedup` is that of `optimize` over the best peer. docs/networks.md has more.
"""

import argparse
import csv
import ctypes
import gc
import json
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from networks.contestants import OURS, PEERS, Case, Runner, build
from torch import nn

CONTESTANTS = OURS | PEERS
# Of the largest output. They catch a wrong network, and are no measure of accuracy.
TOLERANCES = {"fp32": 1e-3, "tf32": 3e-2, "bf16": 1e-1}
_TURN_SECONDS = 0.04  # long enough for a small network's weights to be back in the caches
_GPU_CALLS = 8  # in a row, so that the host works while the GPU does
_MB = 1e6


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _reset_peak(on_gpu: bool) -> int:
    """Gives the bytes that are in use."""
    gc.collect()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_allocated()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmRSS")


def _replay_of(call: Runner) -> Runner:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def prepare(case: Case, names: list[str]) -> tuple[dict[str, Runner], dict[str, Any]]:
    """The calls to time, and each contestant's error, peak memory and seconds to its first result.

    The peak is what the contestant adds to the process, with its own copy of the weights.
    """
    on_gpu, expected = case.x.is_cuda, case.model(case.x).float()
    if {"onnxruntime", "openvino"}.intersection(names):
        case.onnx_file()
    calls: dict[str, Runner] = {}
    row: dict[str, Any] = {"name": case.name, "error": {}, "peak_mb": {}, "first_call_s": {}}
    for name in names:
        before, start = _reset_peak(on_gpu), time.perf_counter()
        call = calls[name] = CONTESTANTS[name](case)
        y = call()
        row["first_call_s"][name] = round(time.perf_counter() - start, 1)
        peak = torch.cuda.max_memory_allocated() if on_gpu else _resident("VmHWM")
        row["peak_mb"][name] = round((peak - before) / _MB)
        error = float((torch.as_tensor(y) - expected).abs().max() / expected.abs().max())
        row["error"][name] = float(f"{error:.2g}")
        if not error <= TOLERANCES[case.math]:
            sys.exit(f"{case.name}: {name} is wrong by {error:.2g} of the largest output")
        if on_gpu:
            calls[f"{name}_replay"] = _replay_of(call)
    return calls, row


def _turn(call: Runner, on_gpu: bool) -> float:
    """The best seconds of a call."""
    times: list[float] = []
    count = _GPU_CALLS if on_gpu else 1
    while not times or (not on_gpu and sum(times) < _TURN_SECONDS):
        start = time.perf_counter()
        for _ in range(count):
            call()
        if on_gpu:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / count)
    return min(times)


def race(case: Case, calls: dict[str, Runner], rounds: int) -> dict[str, Any]:
    times = [[_turn(call, case.x.is_cuda) for call in calls.values()] for _ in range(rounds)]
    ms = {name: round(1e3 * min(t), 3) for name, *t in zip(calls, *times, strict=True)}
    return {"ms": ms, "speedup": speedup(ms)}


def speedup(ms: dict[str, float]) -> float | None:
    peers = [ms[name] for name in PEERS if name in ms]
    return round(min(peers) / ms["optimize"], 2) if peers and "optimize" in ms else None


def estimate_compiled(row: dict[str, Any], earlier: Path) -> None:
    """Where compiling every case takes too long: eager's time, by the ratio of an earlier run.
    A busy host slows eager most, so the estimate never passes that run's own time."""
    lines = (line for line in earlier.read_text().splitlines() if not line.startswith("#"))
    then = next(r for r in csv.DictReader(lines, delimiter="\t") if r["case"] == row["name"])
    ms, row["estimated"] = row["ms"], []
    for eager, compiled in (("eager", "compiled"), ("eager_replay", "compiled_replay")):
        if eager in ms and compiled not in ms:
            ms[compiled] = round(float(then[compiled]) * min(ms[eager] / float(then[eager]), 1), 3)
            row["estimated"].append(compiled)
    row["speedup"] = speedup(ms)


def warm_up(names: list[str]) -> None:
    """So that no network pays for loading a contestant's code."""
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    with tempfile.TemporaryDirectory() as folder:
        case = Case("warm_up", layers, torch.randn(1, 3, 8, 8), "fp32", Path(folder))
        prepare(case, [name for name in names if name not in ("backend", "compiled")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--contestant", choices=CONTESTANTS, action="append")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--onnx", type=Path, default=Path("build/onnx"), help="keeps the exports")
    parser.add_argument("--compiled-like", type=Path, help="a table to estimate `compiled` from")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    for name in options.cases:
        on_gpu = ["eager"] if options.compiled_like else ["eager", "compiled"]
        peers = on_gpu if ":" in name else ["onnxruntime", "openvino"]
        names = options.contestant or ["optimize", "frozen", *peers]
        warm_up(names)
        case = build(name, options.onnx)
        calls, row = prepare(case, names)
        row |= race(case, calls, options.rounds)
        if options.compiled_like:
            estimate_compiled(row, options.compiled_like)
        print(json.dumps(row), flush=True)
        del case, calls


if __name__ == "__main__":
    main()
