"""optimize(): what is fused, what the report says, and the ways in which a model is used."""

import copy
import gc
import inspect
import io
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch_models import (
    DEVICES,
    Block,
    Decides,
    Net,
    assert_close,
    assert_runs_in_convoy,
    network,
    operators,
    prepared,
)

import convoy.torch
from convoy.torch import _method, optimize


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("memory_format", "frozen"), [(torch.contiguous_format, False), (torch.channels_last, True)]
)
def test_every_layer_is_fused_and_agrees(device, memory_format, frozen):
    model = network().to(device, memory_format=memory_format)
    fast = optimize(model, frozen=frozen)
    x = torch.randn(2, 3, 40, 36).to(device, memory_format=memory_format)
    assert_close(fast(x), model(x))
    report = fast.convoy_report
    assert report.fused["1.skip.0"] == "conv + batch norm + add + relu"
    assert report.fused["0.0"] == "conv + gelu"
    assert report.fused["3.conv_transpose2d"] == "transposed + leaky_relu"
    assert (len(report.fused), report.remarks()) == (8, [])
    assert_runs_in_convoy(1, fast, x)
    assert type(fast) is type(model) and list(fast.state_dict()) == list(model.state_dict())


@pytest.mark.parametrize("device", DEVICES)
def test_each_activation_is_fused_and_has_its_derivative(device):
    acts = {
        "hardswish": nn.Hardswish(True),
        "hardsigmoid": nn.Hardsigmoid(),
        "gelu_tanh": nn.GELU("tanh"),
        "elu": nn.ELU(0.3, True),
        "mish": nn.Mish(),
    }

    class Branches(nn.ModuleList):
        def forward(self, x):
            return [branch(x) for branch in self]

    model = Branches(nn.Sequential(nn.Conv1d(4, 4, 3), act) for act in acts.values()).to(device)
    fast, x = optimize(model), 6 * torch.randn(2, 4, 30, device=device)
    assert_close(fast(x), model(x))
    assert list(fast.convoy_report.fused.values()) == [f"conv + {name}" for name in acts]
    assert operators(fast, x)["aten::convolution"] == 0
    with torch.enable_grad():
        x.requires_grad_()
        assert_close(*(torch.autograd.grad(sum(m(x)).sum(), x) for m in (fast, model)))


def test_the_report_gives_reasons_before_and_after_the_first_call():
    model = nn.Sequential(
        nn.Conv1d(2, 2, 3),
        nn.BatchNorm1d(2, track_running_stats=False),
        nn.AdaptiveAvgPool1d(6),
        nn.MaxPool1d(2, return_indices=True),
    )
    fast, x = optimize(model), torch.randn(2, 2, 11)
    report = fast.convoy_report
    assert (report.fused, list(report.left_alone)) == ({"0": "conv"}, ["2", "3"])
    assert "the first call finds the rest" in str(report)
    assert_close(fast(x), model(x))
    assert (report.fused, list(report.left_alone)) == ({"0": "conv"}, ["2", "3"])
    assert "left alone: 3: its indices are used" in str(report)
    assert "not fused further: 0: its batch norm uses the batch's statistics" in str(report)
    assert "first call" not in str(report) and convoy.torch.report(fast) is report


def test_a_model_that_cannot_be_captured_whole_runs_in_parts():
    model, x = Decides().eval(), torch.rand(2, 4, 5, 5)
    fast = optimize(model)
    for given in (x, -x):
        assert_close(fast(given), model(given))
    assert_runs_in_convoy(2, fast, x)
    assert fast.convoy_report.fused == {
        "net.conv": "subtract + conv + batch norm + relu",
        "max_pool2d": "maxpool",
    }
    assert "torch_models.py:" in fast.convoy_report.untraced["model"]


def test_a_batch_norm_that_a_cuda_graph_records_unfused_does_without_cudnn(monkeypatch):
    monkeypatch.setattr("convoy.torch._kept.is_capturing", lambda tensor: tensor.dim() == 4)
    monkeypatch.setattr("convoy.torch._method._Captures.call", lambda *_: _method._MISSED)
    model, x = nn.Sequential(nn.MaxPool2d(2), prepared(nn.BatchNorm2d(4))), torch.rand(2, 4, 5, 5)
    fast = optimize(model.eval())
    assert_close(fast(x), model(x))
    ran = operators(fast, x)
    assert (ran["aten::native_batch_norm"], ran["aten::batch_norm"]) == (1, 0)


def test_other_methods_and_children_gain_too():
    model, x = Decides().eval(), torch.rand(2, 4, 5, 5)
    fast = optimize(model)
    for call in (lambda m: m.decode, lambda m: m.net, lambda m: m.net.conv):
        assert_close(call(fast)(x), call(model)(x))
        assert_runs_in_convoy(1, call(fast), x)
    assert inspect.signature(fast.decode) == inspect.signature(model.decode)


def test_a_wrong_call_gets_pytorchs_error_and_spoils_nothing():
    fast = optimize(Net())
    for call in (fast, fast.conv):
        with pytest.raises(RuntimeError, match="to have 4 channels"):
            call(torch.rand(2, 3, 5, 5))
        with pytest.raises(RuntimeError, match="type"):
            call(torch.rand(2, 4, 5, 5).double())
    assert_runs_in_convoy(1, fast, torch.rand(2, 4, 5, 5))
    assert not fast.convoy_report.remarks()


def test_what_cannot_be_optimized_is_refused():
    with pytest.raises(TypeError, match="needs the eager model"):
        optimize(torch.compile(Net(), backend="eager"))
    with pytest.raises(ValueError, match="math is 'fast'"):
        optimize(Net(), math="fast")


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "step",
    [
        lambda m: m.double().float(),
        lambda m: m.load_state_dict(Net().state_dict(), assign=True) and m,
        saved_and_loaded,
        copy.deepcopy,
        optimize,
    ],
)
def test_it_stays_fused(step):
    first, x = optimize(Net()), torch.randn(2, 4, 5, 5)
    first(x)
    fast, model = step(first), Net()
    fast.conv.weight.neg_()
    model.load_state_dict(fast.state_dict())
    assert_close(fast(x), model(x))
    assert_runs_in_convoy(1, fast, x)


def test_a_model_that_is_dropped_frees_its_weights():
    fast = optimize(Net(), frozen=True)
    fast(torch.randn(2, 4, 5, 5))
    memory = weakref.ref(fast.conv.weight.untyped_storage())
    del fast
    gc.collect()
    gc.collect()
    assert memory() is None


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_weight_norm_keeps_its_keys_and_is_followed(norm):
    with torch.enable_grad():
        model = nn.Sequential(norm(nn.Conv1d(4, 4, 3)), norm(nn.ConvTranspose1d(4, 2, 3), dim=2))
    fast, x = copy.deepcopy(optimize(model)), torch.randn(1, 4, 9)
    assert list(fast.state_dict()) == list(model.state_dict())
    for pair in zip(fast.parameters(), model.parameters(), strict=True):
        assert_close(fast(x), model(x))
        for parameter in pair:
            parameter.data.add_(0.5)
    assert_runs_in_convoy(1, copy.deepcopy(fast), x)


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_runs_convoy_in_that_type(device):
    model, x = prepared(Block()).to(device), torch.randn(2, 8, 9, 9, device=device)
    fast = optimize(model)
    assert_close(fast(x), model(x))
    with torch.autocast(device, torch.bfloat16):
        for call in (lambda m: m, lambda m: m.conv):
            # Each of PyTorch's four steps rounds to 8 bits.
            torch.testing.assert_close(call(fast)(x), call(model)(x), rtol=2**-6, atol=2**-4)
        assert_runs_in_convoy(1, fast, x)
    assert_close(fast(x), model(x))


def test_pytorchs_tf32_setting_does_not_change_the_math(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    x = torch.randn(2, 4, 5, 5)
    assert "math" not in convoy.torch.layers(Net(), x)[0]
    assert "math=direct" in convoy.torch.layers(optimize(Net(), math="direct"), x)[0]


def derivative_by_backward(model, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(model(x).square().sum(), [x, *model.parameters()])


def second_derivative(model, x):
    x = x.clone().requires_grad_()
    (first,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), [x, model.conv.weight])


def derivative_by_duals(model, x):
    with torch.autograd.forward_ad.dual_level():
        y = model(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))
        return torch.autograd.forward_ad.unpack_dual(y).tangent


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    "derive",
    [
        derivative_by_backward,
        second_derivative,
        derivative_by_duals,
        lambda model, x: torch.func.jvp(model, (x,), (torch.ones_like(x),)),
        lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
        lambda model, x: torch.func.vmap(model)(torch.stack([x, -x])),
    ],
)
def test_derivatives_are_right(derive, exported):
    model, x = prepared(Block()), torch.randn(2, 8, 5, 5)
    fast = torch.export.export(optimize(model), (x,)).module() if exported else optimize(model)
    with torch.enable_grad():
        assert_close(derive(fast, x), derive(model, x))


def test_it_runs_in_convoy_without_no_grad_and_under_inference_mode():
    model, x = Net(), torch.randn(2, 4, 5, 5)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            fast = optimize(model, frozen=True)
            assert_close(fast(x), model(x))
            assert_runs_in_convoy(1, fast, x)


@pytest.mark.parametrize("strict", [False, True])
def test_it_exports_with_its_fused_layers_at_any_size(strict):
    model, auto = network(), torch.export.Dim.AUTO
    program = torch.export.export(
        optimize(model),
        (torch.randn(2, 3, 40, 44),),
        dynamic_shapes={"input": {0: torch.export.Dim("batch", max=64), 2: auto, 3: auto}},
        strict=strict,
    )
    assert [node.target for node in program.graph.nodes].count(torch.ops.convoy.graph.default) == 1
    assert "aten.batch_norm" not in str(program.graph)
    torch.export.save(program, file := io.BytesIO())
    exported, x = torch.export.load(io.BytesIO(file.getvalue())).module(), torch.randn(3, 3, 56, 76)
    assert_close(exported(x), model(x))
    state = {name: 2 * t for name, t in model.state_dict().items()}
    for loaded in (model, exported):
        loaded.load_state_dict(state, strict=False)  # a strict export drops unused buffers
    assert_close(exported(x), model(x))


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_module_is_optimized(decomposed):
    model, x = prepared(nn.Sequential(Block(), nn.MaxPool2d(2))), torch.randn(2, 8, 9, 9)
    program = torch.export.export(model, (x,))
    fast = optimize((program.run_decompositions() if decomposed else program).module())
    assert_close(fast(x), model(x))
    assert_runs_in_convoy(1, fast, x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_gets_the_plain_model(dynamo, tmp_path):
    pytest.importorskip("onnxscript" if dynamo else "onnx")
    import onnx.reference

    model, x, path = Net(), torch.randn(2, 4, 5, 5), str(tmp_path / "model.onnx")
    torch.onnx.export(optimize(model), (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    (y,) = onnx.reference.ReferenceEvaluator(onnx.load(path)).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(y), model(x))


def test_it_stays_fused_under_torch_compile_and_only_it():
    model, other, x = Net(), Net(), torch.randn(2, 4, 5, 5)
    fast = optimize(model)
    both = torch.compile(lambda x: (fast(x), other(x)), fullgraph=True, backend="aot_eager")
    assert_close(both(x), (model(x), other(x)))
    ran = operators(both, x)
    assert (ran["convoy::graph"], ran["aten::convolution"], ran["aten::relu"]) == (1, 1, 1)
    for hooked in (model, fast):
        hooked.norm.register_forward_hook(lambda module, inputs, y: -y)
    assert_close(both(x), (model(x), other(x)))


def test_threads_share_a_model():
    model, inputs = Net().requires_grad_(False), torch.randn(24, 2, 4, 9, 9)
    with ThreadPoolExecutor(3) as threads:
        assert_close(list(threads.map(optimize(model), inputs)), list(map(model, inputs)))


def run_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    with open(f"{folder}/model", "rb") as file, torch.no_grad():
        fast, x, expected = pickle.load(file)
        fast.conv.weight.mul_(1 + rank)
        fast(x)
        torch.distributed.broadcast(fast.conv.weight.data, 0)
        assert_close(fast(x), expected)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_it_runs_in_two_processes_and_follows_a_broadcast(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, x = Net(), torch.randn(2, 4, 5, 5)
    (tmp_path / "model").write_bytes(pickle.dumps((optimize(model), x, model(x))))
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)


def test_layers_prints_problem_lines(capsys):
    lines = convoy.torch.layers(prepared(Block()), torch.randn(1, 8, 10, 10))
    assert [re.sub(r" \w+_(layout|strides)=\w+", "", line) for line in lines] == [
        "name=conv x=1x8x10x10 w=16x8x3x3 stride=2 pad=1 scale=1 bias=1",
        "name=skip.0 x=1x8x10x10 w=16x8x1x1 stride=2 scale=1 bias=1 residual=1 act=relu",
    ]
    assert capsys.readouterr().out.splitlines() == lines
