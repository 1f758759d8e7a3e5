"""Times ONNX Runtime and ncnn beside Convoy on a suite's 2D convolutions, on one thread.

All three get the same NCHW tensors, with bias and without the rest of the epilogue, which the
peers fuse in ways of their own. They alternate, and each keeps its best round.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import convoy

Runner = Callable[[], Any]


class Case:
    def __init__(self, keys: dict[str, str]) -> None:
        random = np.random.default_rng(0)
        self.x, self.w = (
            random.standard_normal([int(n) for n in keys[k].split("x")], np.float32) for k in "xw"
        )
        self.transposed = keys.get("op") == "transposed"
        self.stride, self.dilation, self.groups = (
            int(keys.get(k, 1)) for k in ("stride", "dilation", "groups")
        )
        self.pad = int(keys.get("pad", 0))
        channels = self.w.shape[1] * self.groups if self.transposed else self.w.shape[0]
        self.bias = random.standard_normal(channels, np.float32)


def with_convoy(case: Case) -> Runner:
    op = "transposed" if case.transposed else "conv"
    layer = convoy.Layer(
        case.w,
        case.bias,
        op=op,
        stride=case.stride,
        pad=case.pad,
        dilation=case.dilation,
        groups=case.groups,
    )
    out = layer(case.x)
    return lambda: layer(case.x, out=out)


def with_onnxruntime(case: Case) -> Runner:
    node = helper.make_node(
        "ConvTranspose" if case.transposed else "Conv",
        ["x", "w", "b"],
        ["y"],
        strides=[case.stride] * 2,
        pads=[case.pad] * 4,
        dilations=[case.dilation] * 2,
        group=case.groups,
    )
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, case.x.shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(case.w, "w"), numpy_helper.from_array(case.bias, "b")]
    graph = helper.make_graph([node], "layer", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": case.x})[0]


def with_ncnn(case: Case) -> Runner:
    kind = ("Deconvolution" if case.transposed else "Convolution") + "DepthWise" * (case.groups > 1)
    w = case.w.swapaxes(0, 1) if case.transposed else case.w
    fields = {
        0: len(case.bias),
        1: w.shape[3],
        11: w.shape[2],
        2: case.dilation,
        3: case.stride,
        4: case.pad,
        5: 1,
        6: w.size,
        7: case.groups,
    }
    layer = f"{kind} layer 1 1 x y " + " ".join(f"{k}={v}" for k, v in fields.items())
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = 1, False, False
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "param").write_text(f"7767517\n2 2\nInput input 0 1 x\n{layer}\n")
        Path(folder, "bin").write_bytes(bytes(4) + w.tobytes() + case.bias.tobytes())
        net.load_param(f"{folder}/param")
        net.load_model(f"{folder}/bin")
    x = ncnn.Mat(case.x[0]).clone()

    def run() -> Any:
        extractor = net.create_extractor()
        extractor.input("x", x)
        return extractor.extract("y")[1]

    return run


def race(runners: list[Runner], budget: float) -> list[float]:
    expected = runners[0]()[0].copy()
    for runner in runners[1:]:
        got = np.array(runner()).reshape(expected.shape)
        np.testing.assert_allclose(got, expected, atol=1e-3 * abs(expected).max())
    best, end = [math.inf] * len(runners), time.perf_counter() + budget
    while time.perf_counter() < end:
        for index in sorted([*range(len(runners))] * 2):  # the first of two refills the caches
            start = time.perf_counter()
            runners[index]()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each layer")
    options = parser.parse_args()
    convoy.set_threads(1)
    print(f"our speed-up over ONNX Runtime {onnxruntime.__version__} and ncnn {ncnn.__version__}")
    rows = []
    for line in options.suite.read_text().splitlines():
        keys = dict(word.split("=") for word in line.partition("#")[0].split())
        if keys.get("w", "").count("x") != 3 or not keys["x"].startswith("1x"):
            continue
        case = Case(keys)
        ours, *peers = race(
            [make(case) for make in (with_convoy, with_onnxruntime, with_ncnn)], options.budget
        )
        rows.append([seconds / ours for seconds in peers])
        print(f"{keys['name']:20} {ours * 1e6:9.0f} us", *(f"{r:6.2f}x" for r in rows[-1]))
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"{'geometric mean':33}", *(f"{mean:6.2f}x" for mean in means))


if __name__ == "__main__":
    main()
