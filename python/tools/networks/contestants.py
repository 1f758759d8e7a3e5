"""The ways to run a network: Convoy's, and the best that a user could pick instead."""

import copy
import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import convoy.torch

Runner = Callable[[], Any]


@dataclasses.dataclass
class Case:
    name: str
    model: nn.Module
    x: Tensor
    math: str  # fp32, tf32 or bf16
    folder: Path  # of ONNX files

    @property
    def options(self) -> dict[str, Any]:
        return {"math": "tf32" if self.math == "tf32" else "fp32"}

    def onnx_file(self) -> str:
        path = self.folder / f"{self.name}.onnx"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".part")
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(self.model, (self.x,), draft, input_names=["x"], dynamo=False)
            draft.rename(path)
        return str(path)


def build(name: str, folder: Path) -> Case:
    if ":" not in name:
        from networks import cpu

        return Case(name, *cpu.build(name), "fp32", folder)
    from networks import gpu

    network, batch, math, *layout = name.split(":")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = math == "tf32"
    with torch.device("cuda"):
        model, shape = gpu.NETWORKS[network]()
        x = torch.randn(int(batch), *shape)
    form = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    how: Any = {"memory_format": form} if layout else {}
    how["dtype"] = torch.bfloat16 if math == "bf16" else torch.float32
    return Case(name, model.eval().to(**how), x.to(**how), math, folder)


def _calling(model: Callable[[Tensor], Any], case: Case) -> Runner:
    return lambda: model(case.x)


def _optimize(case: Case, frozen: bool = False) -> Runner:
    return _calling(convoy.torch.optimize(case.model, frozen=frozen, **case.options), case)


def _backend(case: Case) -> Runner:
    model = copy.deepcopy(case.model)
    return _calling(torch.compile(model, backend="convoy", options=case.options), case)


def _compiled(case: Case) -> Runner:
    model = torch.compile(copy.deepcopy(case.model))
    with torch._inductor.config.patch(freezing=True):
        model(case.x)
    return _calling(model, case)


def _onnxruntime(case: Case) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # for the next contestant
    session = onnxruntime.InferenceSession(case.onnx_file(), options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: case.x.numpy()}
    return lambda: session.run(None, feed)[0]


def _openvino(case: Case) -> Runner:
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    core, x = openvino.Core(), case.x.numpy()
    request = core.compile_model(case.onnx_file(), "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


OURS: dict[str, Callable[[Case], Runner]] = {
    "optimize": _optimize,
    "frozen": lambda case: _optimize(case, frozen=True),
    "backend": _backend,
}
PEERS: dict[str, Callable[[Case], Runner]] = {
    "eager": lambda case: _calling(copy.deepcopy(case.model), case),
    "compiled": _compiled,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
}
