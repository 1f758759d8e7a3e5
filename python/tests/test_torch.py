import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import convoy.torch

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = (
            nn.Conv2d(8, 16, 3, 2, 1),
            nn.BatchNorm2d(16),
            nn.ReLU(True),
        )
        self.skip = nn.Sequential(
            nn.Conv2d(8, 16, 1, 2, bias=False), nn.Identity(), nn.BatchNorm2d(16)
        )

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += self.skip(x)
        return self.act(y)


class Branching(nn.Module):
    """Cannot be traced, and reads an attribute of its layer."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 3, padding="same", padding_mode="reflect", groups=4)

    def forward(self, x):
        return self.conv(x) if x.shape[1] == self.conv.in_channels else x


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(16, 4, 4, 4) / 8)

    def forward(self, x):
        y = functional.leaky_relu(functional.conv_transpose2d(x, self.w, stride=2, padding=1), 0.2)
        return functional.avg_pool2d(y, 3, 2, 1, ceil_mode=True)


def prepared(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
                values.uniform_(0.5, 2)
    return model.eval()


def network():
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 8, 5), nn.GELU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True))
    return prepared(
        nn.Sequential(stem, Block(), Branching(), Functional(), nn.AdaptiveAvgPool2d(1))
    )


def assert_agrees(optimized, model, *inputs):
    with torch.no_grad():
        y = optimized(*[t.clone() if torch.is_tensor(t) else t for t in inputs])
        exact = pickle.loads(pickle.dumps(model)).double()(
            *[t.double() if torch.is_tensor(t) else t for t in inputs]
        )
    torch.testing.assert_close(y.double(), exact, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_every_layer_is_fused_and_agrees(device, memory_format):
    model = network().to(device, memory_format=memory_format)
    optimized = convoy.torch.optimize(model)
    x = torch.randn(2, 3, 40, 36).to(device, memory_format=memory_format)
    assert_agrees(optimized, model, x)
    report = optimized.convoy_report
    assert report.fused["1.conv"] == "conv + batch norm + add + relu"
    assert report.fused["0.0"] == "conv + gelu"
    assert (len(report.fused), report.left_alone, list(report.untraced)) == (8, {}, ["2"])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        optimized(x)
    names = {event.name for event in profile.events() if event.name.startswith("aten::")}
    assert not [name for name in names if any(w in name for w in ("conv", "pool", "norm", "relu"))]


def test_layers_that_stay_are_reported_with_the_reason():
    model = nn.Sequential(
        nn.Conv1d(2, 2, 3), nn.AdaptiveAvgPool1d(6), nn.LPPool1d(2, 2), nn.Conv1d(2, 2, 1)
    )
    model[3].register_forward_hook(lambda module, inputs, y: -y)
    optimized, x = convoy.torch.optimize(model), torch.randn(2, 11)
    torch.testing.assert_close(optimized(x), model(x))
    assert sorted(optimized.convoy_report.left_alone) == ["1", "2", "3"]
    assert "left alone: 3: it has hooks" in str(optimized.convoy_report)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(4, 4, 1) for _ in range(3))

    def forward(self, x, added):
        first = self.a(x)
        alias = x
        x += 1  # after a has read it, and seen through the alias
        return (first + alias).relu(), torch.tanh(self.b(x) + added), self.c(x) + self.c(alias)


@pytest.mark.parametrize("added", [2.0, torch.ones(4, 1, 1), torch.ones(3, 2, 4, 5, 5)])
def test_writes_in_place_and_broadcasts_keep_their_meaning(added):
    model, x = Awkward(), torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(
        convoy.torch.optimize(model)(x.clone(), added), model(x.clone(), added)
    )


def test_a_gradient_is_refused_clearly():
    y = convoy.torch.optimize(network())(torch.randn(1, 3, 40, 40))
    with pytest.raises(RuntimeError, match="Convoy computes no gradients"):
        y.sum().backward()


def test_changed_weights_are_packed_again():
    model, x = nn.Conv2d(4, 4, 3), torch.randn(1, 4, 9, 9)
    optimized = convoy.torch.optimize(model)
    optimized(x)
    with torch.no_grad():
        optimized.weight.mul_(2)
        model.weight.mul_(2)
    assert_agrees(optimized, model, x)


def test_it_exports_with_its_fused_layers():
    model, x = network(), torch.randn(2, 3, 40, 40)
    program = torch.export.export(convoy.torch.optimize(model), (x,))
    assert_agrees(program.module(), model, x)
    assert [node.target for node in program.graph.nodes].count(torch.ops.convoy.layer.default) == 8
    assert "batch_norm" not in str(program.graph)


def test_it_survives_torch_compile_at_any_size():
    model = network()[:4]
    compiled = torch.compile(
        convoy.torch.optimize(model), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for size in (40, 47, 62):
        assert_agrees(compiled, model, torch.randn(2, 3, size, size + 3))
    with pytest.raises(RuntimeError, match="Convoy computes no gradients"):
        compiled(torch.randn(2, 3, 40, 43)).sum().backward()


@pytest.mark.parametrize(
    "keys", ["op=maxpool kernel=2x3 stride=2 pad=1 ceil_mode=1", "op=avgpool kernel=3 stride=3x1"]
)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_the_compilers_shapes_are_the_librarys(keys, memory_format):
    x = torch.randn(2, 3, 5, 8).to(memory_format=memory_format)
    torch.library.opcheck(
        torch.ops.convoy.layer.default,
        (x, None, None, None, None, keys),
        test_utils="test_faketensor",
    )


def run_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    with open(f"{folder}/model", "rb") as file, torch.no_grad():
        optimized, x, expected = pickle.load(file)
        parts = [torch.empty_like(expected[:1]) for _ in range(2)]
        torch.distributed.all_gather(parts, optimized(x[rank : rank + 1]))
    torch.testing.assert_close(torch.cat(parts), expected, rtol=1e-4, atol=1e-4)
    torch.distributed.destroy_process_group()


def test_it_pickles_and_runs_in_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, x = network(), torch.randn(2, 3, 40, 40)
    optimized = convoy.torch.optimize(model)
    with torch.no_grad():
        optimized(x)
        (tmp_path / "model").write_bytes(pickle.dumps((optimized, x, model(x))))
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)


def test_layers_prints_problem_lines(capsys):
    lines = convoy.torch.layers(prepared(Block()), torch.randn(1, 8, 10, 10))
    assert lines == [
        "name=skip.0 x=1x8x10x10 w=16x8x1x1 stride=2 scale=1 bias=1",
        "name=conv x=1x8x10x10 w=16x8x3x3 stride=2 pad=1 scale=1 bias=1 residual=1 act=relu",
    ]
    assert capsys.readouterr().out.splitlines() == lines
