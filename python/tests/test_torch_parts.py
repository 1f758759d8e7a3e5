"""Which steps of a model become one graph, and that they keep results, strides and aliases."""

import math
import os
import subprocess

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_models import DEVICES, assert_close, operators, prepared

import convoy.torch
from convoy.torch import optimize
from convoy.torch._runner import Runner


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Steps(nn.Module):
    """Takes 2x8x6x6, and gives the results of some functions of a layer's result."""

    def __init__(self, *functions):
        super().__init__()
        self.functions = functions
        self.first, self.conv = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.strided, self.wide = nn.Conv2d(8, 8, 3, 2), nn.Conv2d(16, 8, 1)
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm2d(8)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 1))
        self.a, self.b = nn.Parameter(torch.randn(8)), nn.Parameter(torch.randn(8))
        self.register_buffer("variance", 0.5 + torch.rand(8))
        prepared(self)

    def forward(self, x):
        return [function(self, self.first(x)) for function in self.functions]


def convnext(m, y):
    z = F.layer_norm(m.conv(y).permute(0, 2, 3, 1), (8,), m.a, m.b)
    return y + (m.linear(F.gelu(m.linear(z))) * m.a).permute(0, 3, 1, 2)


def frozen_norm(m, y):
    scale = m.a.reshape(1, -1, 1, 1) * (m.variance.reshape(1, -1, 1, 1) + 1e-5).rsqrt()
    return y * scale + (m.b[None, :, None, None] - m.a.view(-1, 1, 1) * scale)


def squeeze_and_excite(m, y):
    gate = m.linear(F.adaptive_avg_pool2d(y, 1).view(y.size(0), -1)).sigmoid()
    return y * gate.view(-1, 8, 1, 1).expand_as(y)


def tokens(m, y):
    z = m.linear(F.rms_norm(y.flatten(2).transpose(1, 2), (8,), m.a))
    return m.conv(z.transpose(1, 2).reshape(y.shape))


def in_place(m, y):
    z = m.conv(y)
    z += m.first(y)
    z.mul_(0.5)
    return z.clamp_(-0.2, 0.3)


def same_padding(m, y):
    h, w = (max((math.ceil(n / 2) - 1) * 2 + 3 - n, 0) for n in y.shape[2:])
    return m.strided(F.pad(y, [w // 2, w - w // 2, h // 2, h - h // 2]))


def standardized(m, y):
    w = m.conv.weight
    return F.conv2d(y, (w - w.mean((1, 2, 3), keepdim=True)) / w.std((1, 2, 3), keepdim=True) / 9)


WHOLE = {
    "axes": [
        convnext,
        tokens,
        squeeze_and_excite,
        lambda m, y: m.linear(y.mean((2, 3))) + y.amax((-1, -2)),
        lambda m, y: m.linear(y.movedim(1, -1)),
        lambda m, y: y.flatten(2).relu(),
    ],
    "norms and arithmetic": [
        frozen_norm,
        in_place,
        lambda m, y: m.conv(F.silu(F.group_norm(y, 2, m.a, m.b))),
        lambda m, y: F.prelu(F.instance_norm(y, weight=m.a), m.b),
        lambda m, y: m.conv(m.norm(y + y).relu()),
        lambda m, y: (1 - y * y.mean((2, 3), keepdim=True).tanh()) / 3 - F.hardtanh(-y).square(),
        lambda m, y: F.glu(y, 1).clamp(min=-0.1),
    ],
    "shapes and weights": [
        same_padding,
        standardized,
        lambda m, y: m.normed(F.pad(y, (1, 2, 0, 1), "reflect")),
        lambda m, y: m.conv(F.interpolate(y, scale_factor=2.0)),
        lambda m, y: F.pixel_shuffle(y, 2).relu(),
        lambda m, y: m.wide(torch.cat([*y.chunk(2, 1)[::-1], m.conv(y)], 1)),
        lambda m, y: m.conv(torch.cat([y[:, :, 1:-1], y[:, :, -1:]], 2)),
    ],
}


def assert_same(results, expected):
    assert_close(results, expected)
    for y, wanted in zip(results, expected, strict=True):
        dims = [dim for dim, size in enumerate(y.shape) if size > 1]
        assert [y.stride(dim) for dim in dims] == [wanted.stride(dim) for dim in dims]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", WHOLE)
def test_these_steps_are_one_graph(kind, device, monkeypatch):
    monkeypatch.delattr(Runner, "_in_pytorch")
    model = Steps(*WHOLE[kind]).to(device)
    fast, x = optimize(model), torch.randn(2, 8, 6, 6, device=device)
    assert_same(fast(x), model(x))
    for tensor in (*model.parameters(), model.variance, *fast.parameters(), fast.variance):
        tensor.data.mul_(1.25)
    assert_same(fast(x), model(x))
    ran = operators(fast, x)
    allocations = ("aten::empty", "aten::new_empty")
    others = {
        name for name in ran if name.startswith("aten::") and not name.startswith(allocations)
    }
    assert ran["convoy::graph"] == 1 and not fast.convoy_report.remarks()
    assert not others or (device, kind) == ("cuda", "shapes and weights")  # there, on every call
    with torch.enable_grad():
        gradients = (
            torch.autograd.grad(sum(y.square().mean() for y in m(x)), m.first.weight)
            for m in (fast, model)
        )
        assert_close(*gradients)


def test_they_stay_one_graph_at_any_size():
    model = Steps(same_padding, squeeze_and_excite, tokens, *WHOLE["shapes and weights"][3:6])
    fast, counters = optimize(model), torch._dynamo.utils.counters["stats"]
    before = counters["unique_graphs"]
    for shape in ((2, 8, 6, 6), (3, 8, 9, 10), (4, 8, 12, 7), (2, 8, 7, 11)):
        x = torch.randn(shape)
        assert_same(fast(x), model(x))
    assert operators(fast, x)["convoy::graph"] == 1 and counters["unique_graphs"] - before == 2


def test_steps_that_only_look_like_convoys_stay_in_pytorch():
    model = Steps(
        lambda m, y: F.linear(y.movedim(1, -1), m.linear.weight, m.a.view(8, 1)),
        lambda m, y: y * m.a + m.b.view(8, 1),
        lambda m, y: F.interpolate(y, scale_factor=(1, 41)),
        lambda m, y: y.mean((2, 3))[0, 0].mean(0),
    )
    fast, x = optimize(model), torch.randn(2, 8, 8, 8)
    assert_same(fast(x), model(x))
    assert not fast.convoy_report.untraced


class Aliases(Steps):
    def forward(self, x):
        y = self.first(x).relu()
        first, second = y.chunk(2, 1)
        return y, second, first.flatten(2), F.dropout(y, training=False), self.conv(y)


def test_outputs_that_are_views_stay_views():
    model, x = Aliases(), torch.randn(2, 8, 6, 6)
    results = [call(x) for call in (optimize(model), model)]
    for y, *_ in results:
        y.add_(1)
    assert_same(*results)
    assert results[0][0] is results[0][3]


class Interrupted(Steps):
    def forward(self, x):
        y = self.first(x)
        aside, apart = y.softmax(1), x.cumsum(2)  # after the first part, and before it
        z = self.conv(y) + apart
        noise = torch.rand_like(z), torch.rand(2)
        return aside, self.conv(z.erf()), *noise, (x * 2).relu()


def test_other_steps_run_before_or_after_a_part():
    model, x, results = Interrupted(), torch.randn(2, 8, 6, 6), []
    fast = optimize(model)
    ran = operators(fast, x)
    assert (ran["convoy::graph"], ran["aten::add"], ran["aten::relu"]) == (2, 0, 1)
    for call in (fast, model):
        torch.manual_seed(0)
        results.append(call(x))
    assert_same(*results)


def test_a_result_needs_a_gradient_only_where_it_did():
    model = nn.Sequential(nn.MaxPool1d(2), nn.Conv1d(2, 2, 1))
    fast, seen = optimize(model), {}
    fast[0].register_forward_hook(lambda module, inputs, y: seen.update(pooled=y))
    with torch.enable_grad():
        assert fast(torch.randn(2, 2, 8)).requires_grad and not seen["pooled"].requires_grad


def test_an_empty_batch_and_a_layer_past_the_limits_are_left_to_pytorch():
    model = nn.Sequential(nn.Conv1d(2, 2, 3), nn.ReLU(), nn.Conv1d(2, 2, 1, stride=2**31))
    fast, x = optimize(model), torch.randn(2, 2, 9)
    assert_close(fast(x), model(x))
    assert (fast.convoy_report.fused, list(fast.convoy_report.left_alone)) == (
        {"0": "conv + relu"},
        ["2"],
    )
    assert_close(fast(x[:0]), model(x[:0]))


def test_the_program_takes_a_models_graph(tmp_path):
    (text,) = convoy.torch.graphs(Steps(convnext, frozen_norm), torch.randn(2, 8, 6, 6))
    (tmp_path / "model.graph").write_text(text)
    program = os.path.join(os.path.dirname(convoy.__file__), "bin", "convoy")
    subprocess.run([program, "verify", tmp_path / "model.graph"], check=True, capture_output=True)
