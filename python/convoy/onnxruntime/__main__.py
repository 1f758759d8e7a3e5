"""Runs an ONNX model with and without Convoy: checks its outputs, times both, and shows which
nodes Convoy took. It exits with 1 if the outputs differ."""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import convoy.onnxruntime
from convoy._onnx import inputs
from convoy._onnx.files import (
    MALFORMED,
    read_model,
    runtime_errors,
    seed_random_nodes,
    session_options,
)
from convoy._onnx.graph import UnknownShape, spell
from convoy.onnxruntime._report import Report

# Two results that rounding alone has moved are within this factor of each other.
_CHANCE = 10


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m convoy.onnxruntime", description=__doc__)
    parser.add_argument("model", type=Path)
    inputs.add_flags(parser, "the shape of an input")
    add = parser.add_argument
    add("--threads", type=int, default=0, help="for both; by default one for each core")
    add("--math", choices=("fp32", "direct"), default="fp32")
    add("--seconds", type=float, default=2, help="how long to time; 0 only checks")
    add("--tolerance", type=float, default=1e-3, help="as a share of an output's largest value")
    add("--nodes", action="store_true", help="list each node, with its part or why it was left")
    add("--explain", action="store_true", help="show each part's steps and solvers")
    return parser


def difference(got: Any, expected: Any) -> float:
    """The largest, as a share of the largest expected value. It is infinite for another shape."""
    if isinstance(expected, dict):
        got, expected = ([outputs[key] for key in expected] for outputs in (got, expected))
    if isinstance(expected, list):
        same = len(got) == len(expected)
        return max(map(difference, got, expected), default=0) if same else math.inf
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape or expected.dtype.kind != "f":
        return 0 if np.array_equal(got, expected) else math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    got, expected = got[finite].astype(float), expected[finite].astype(float)
    largest = np.abs(got - expected).max(initial=0)
    if not np.isfinite(largest):
        return math.inf
    return float(largest / max(np.abs(expected).max(initial=0), np.finfo(np.float32).tiny))


def _nudged(arrays: inputs.Arrays) -> inputs.Arrays:
    return {
        name: np.asarray(np.nextafter(array, 0 * array)) if array.dtype.kind == "f" else array
        for name, array in arrays.items()
    }


def _judge(
    names: list[str], got: Any, expected: Any, tolerance: float, nudge: Callable[[], Any]
) -> bool:
    """Some models magnify rounding so much that no two runtimes agree. A nudged run shows that."""
    errors = list(map(difference, got, expected))
    close = all(error <= tolerance for error in errors)
    spreads = [0.0] * len(errors) if close else list(map(difference, nudge(), expected))
    differs = False
    for name, value, error, spread in zip(names, got, errors, spreads, strict=True):
        unsteady = tolerance < error < _CHANCE * spread
        differs |= error > tolerance and not unsteady
        verdict = "cannot be judged" if unsteady else "DIFFERS" if error > tolerance else "agrees"
        shape = f" ({spell(value.shape)})" if getattr(value, "shape", None) else ""
        print(f"Output {name}{shape} {verdict}: off by {error:.1e} of its largest value")
        if unsteady:
            print(f"  Without Convoy, the last bit of the inputs changes it by {spread:.1e}")
    return not differs


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _race(sessions: Sequence[Any], arrays: inputs.Arrays, seconds: float) -> Any:
    """The median of each. They take turns, and the first run of a turn only refills the caches."""
    times: list[list[float]] = [[] for _ in sessions]
    end = time.perf_counter() + seconds
    while not times[0] or time.perf_counter() < end:
        for session, own in zip(sessions, times, strict=True):
            session.run(None, arrays)
            start = time.perf_counter()
            session.run(None, arrays)
            own.append(time.perf_counter() - start)
    return np.median(times, axis=1)


def _compare(options: argparse.Namespace, report: Path) -> bool:
    model = read_model(options.model)
    names = [value.name for value in inputs.required(model)]
    for name, _ in options.shape:
        if name not in names:
            raise UnknownShape(f"--shape {name}: the model's inputs are {names}")
    arrays, made_up = inputs.feed(model, options)
    if made_up:
        print("Made up", *made_up, "(--input gives real values)")
    source = model.SerializeToString() if seed_random_nodes(model) else options.model
    del model

    def settings() -> Any:
        made = session_options(options.model, options.threads)
        # Otherwise one session's threads spin while the other's work.
        made.add_session_config_entry("session.force_spinning_stop", "1")
        return made

    def plain() -> Any:
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(source, settings(), providers, enable_fallback=0)

    alone, alone_load = _timed(plain)
    expected = alone.run(None, arrays)
    ours, our_load = _timed(
        lambda: convoy.onnxruntime.session(source, settings(), math=options.math, report=report)
    )
    got = ours.run(None, arrays)

    taken = Report(report)
    print(*taken.listing() if options.nodes else [], *taken.summary(), sep="\n")
    for part, plan in taken.plans.items() if options.explain else ():
        print(f"Part {part}\n{plan}")
    names = [output.name for output in ours.get_outputs()]
    agree = _judge(
        names, got, expected, options.tolerance, lambda: plain().run(None, _nudged(arrays))
    )
    if options.seconds > 0:
        theirs, own = _race([alone, ours], arrays, options.seconds)
        print(f"ONNX Runtime {theirs * 1e3:9.3f} ms a run, {alone_load * 1e3:6.0f} ms to load")
        print(f"with Convoy  {own * 1e3:9.3f} ms a run, {our_load * 1e3:6.0f} ms to load")
        print(f"Speed-up     {theirs / own:9.2f}x")
    return agree


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    for flag in ("threads", "seconds", "tolerance"):
        if not 0 <= getattr(options, flag) < 2**31:
            parser.error(f"--{flag} is {getattr(options, flag)}, and must be 0 or more, and finite")
    failures: tuple[type[Exception], ...] = (OSError, MemoryError, UnknownShape, *MALFORMED)
    failures += runtime_errors()
    try:
        with tempfile.TemporaryDirectory() as folder:
            return 0 if _compare(options, Path(folder, "report")) else 1
    except failures as error:
        print(f"convoy.onnxruntime: {options.model}: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
