"""Times ONNX models in ONNX Runtime with the plug-in, without it, and in OpenVINO.

A case is one of tools/networks/cpu.py, which is exported to the folder unless it is there, or one
of the Hugging Face hub's: piper, kokoro or minilm. Outputs are checked first. The contestants take
turns, and each gets its best round. A voice says sentences that it has not met, as it does in use,
so its figure is the mean. A network's name may end in _int8, for its QDQ form; the row then also
has each contestant's rms error against the network in fp32.
"""

import argparse
import statistics
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import convoy.onnxruntime
from convoy._onnx.files import seed_random_nodes
from convoy.onnxruntime.__main__ import difference

Feed = dict[str, Any]
Runner = Callable[[Feed], Any]

HUB = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
VOICES = ("piper", "kokoro")
QUANTIZED = "_int8"


def quantize(source: Path, path: Path) -> None:
    """As quantize_static does by default, but with a scale for each channel."""
    from onnxruntime import quantization

    x = np.load(source.with_suffix(".x.npy"))
    np.save(path.with_suffix(".x.npy"), x)
    samples = iter([{"x": x}])
    reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    quantization.quantize_static(path, path, reader, per_channel=True)


def model_file(case: str, folder: Path) -> Path:
    path = folder / f"{case}.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    if case.endswith(QUANTIZED):
        quantize(model_file(case.removesuffix(QUANTIZED), folder), path)
    elif case in HUB:
        from huggingface_hub import hf_hub_download

        model = onnx.load(hf_hub_download(*HUB[case]))
        seed_random_nodes(model)
        onnx.save(model, path)
    else:
        import torch
        from networks import cpu

        network, x = cpu.build(case)
        np.save(path.with_suffix(".x.npy"), x.numpy())
        torch.onnx.export(network, (x,), path, input_names=["x"], opset_version=20, dynamo=False)
    return path


def feed(case: str, path: Path, turn: int) -> Feed:
    random = np.random.default_rng(turn)
    if case == "piper":
        phonemes = np.zeros((1, 91 + 2 * turn), np.int64)  # with a blank between each two
        phonemes[0, 1::2] = random.integers(14, 60, 45 + turn)
        lengths, scales = np.array([phonemes.size]), np.array([0.667, 1, 0.8], np.float32)
        return {"input": phonemes, "input_lengths": lengths, "scales": scales}
    if case == "kokoro":
        style = 0.1 * random.standard_normal((1, 256), np.float32)
        ids = random.integers(43, 69, (1, 16 + turn))
        return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
    if case == "minilm":
        ids = np.random.default_rng(0).integers(1000, 2000, (1, 128))
        return {"input_ids": ids, "attention_mask": ids // ids, "token_type_ids": 0 * ids}
    return {"x": np.load(path.with_suffix(".x.npy"))}


def in_onnxruntime(make: Callable[..., Any], path: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise its threads go on spinning during the next contestant's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = make(path, options)
    return lambda arrays: session.run(None, arrays)[0]


def in_openvino(path: Path, threads: int) -> Runner:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda arrays: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


CONTESTANTS: dict[str, Callable[[Path, int], Runner]] = {
    "onnxruntime": lambda *given: in_onnxruntime(onnxruntime.InferenceSession, *given),
    "convoy": lambda *given: in_onnxruntime(convoy.onnxruntime.session, *given),
    "openvino": in_openvino,
}


def seconds(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def quantization_errors(case: str, folder: Path, outputs: dict[str, Any]) -> list[str]:
    if not case.endswith(QUANTIZED):
        return []
    source = model_file(case.removesuffix(QUANTIZED), folder)
    exact = CONTESTANTS["onnxruntime"](source, 1)(feed(case, source, 0))
    size = np.linalg.norm(exact)
    return [f"{name}_rms={np.linalg.norm(y - exact) / size:.4f}" for name, y in outputs.items()]


def race(case: str, threads: int, options: argparse.Namespace) -> float:
    """Prints a row, and returns the speed-up over the better peer."""
    path = model_file(case, options.folder)
    names = [n for n in CONTESTANTS if n != "openvino" or not (case in HUB or options.no_openvino)]
    runners = {name: CONTESTANTS[name](path, threads) for name in names}
    outputs = {name: run(feed(case, path, 0)) for name, run in runners.items()}
    error = difference(outputs["convoy"], outputs["onnxruntime"])

    times: dict[str, list[float]] = {name: [] for name in names}
    end = time.perf_counter() + options.seconds
    while len(times["convoy"]) < options.rounds or time.perf_counter() < end:
        arrays = feed(case, path, 1 + len(times["convoy"]))
        for name, run in runners.items():
            # A short model also runs with the caches as its own last run left them.
            repeats = 1 if case in VOICES or min(times[name], default=1) > 0.03 else 3
            times[name].append(min(seconds(run, arrays)[0] for _ in range(repeats)))
    best = {name: statistics.mean(t) if case in VOICES else min(t) for name, t in times.items()}
    gain = min(t for name, t in best.items() if name != "convoy") / best["convoy"]
    print(
        f"{case:17} threads={threads}",
        *(f"{name}={t * 1e3:.2f}" for name, t in best.items()),
        f"speed-up={gain:.2f} error={error:.0e}",
        *quantization_errors(case, options.folder, outputs),
        flush=True,
    )
    return gain


def time_loading(case: str, threads: int, options: argparse.Namespace) -> None:
    """The median time to load, and from there to the first result."""
    path = model_file(case, options.folder)
    times: dict[str, list[tuple[float, float]]] = {"onnxruntime": [], "convoy": []}
    for _ in range(options.rounds):
        for name, own in times.items():
            load, run = seconds(CONTESTANTS[name], path, threads)
            own.append((load, seconds(run, feed(case, path, 0))[0]))
            del run
    medians = {name: np.median(own, axis=0) * 1e3 for name, own in times.items()}
    columns = (f"{name}={load:.0f}+{first:.0f}" for name, (load, first) in medians.items())
    print(f"{case:17} threads={threads}", *columns, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--threads", type=int, action="append")
    parser.add_argument("--rounds", type=int, default=5, help="at least")
    parser.add_argument("--seconds", type=float, default=2, help="at least, for each case")
    parser.add_argument("--no-openvino", action="store_true")
    parser.add_argument("--loading", action="store_true", help="time that, and the first run")
    options = parser.parse_args()
    print("# ms")
    for threads in options.threads or [1]:
        if options.loading:
            for case in options.cases:
                time_loading(case, threads, options)
            continue
        gains = [race(case, threads, options) for case in options.cases]
        print(f"# geometric mean {statistics.geometric_mean(gains):.2f}, worst {min(gains):.2f}")


if __name__ == "__main__":
    main()
