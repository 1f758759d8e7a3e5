"""An optimized model keeps the original's layouts and types, and follows later changes."""

import collections
import copy
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import convoy.torch


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Linear(3, 2)
        self.register_buffer("mean", torch.zeros(()))
        self.gains = {"head": [1.0]}
        self.eval()

    def forward(self, x):
        return self.head(self.norm(self.conv(x - self.mean)).relu()) * self.gains["head"][0]


def operators(model, *inputs):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(*inputs)
    return [event.name for event in profile.events()]


CHANGES = {
    "child": lambda m: setattr(m, "head", nn.Identity()),
    "buffer": lambda m: setattr(m, "mean", torch.ones(())),
    "nested value": lambda m: m.gains["head"].__setitem__(0, 3.0),
    "hook": lambda m: m.norm.register_forward_hook(negate),
    "stride": lambda m: setattr(m.conv, "stride", (2, 1)),
    "statistics": lambda m: m.norm.running_var.mul_(4),
    "bias": lambda m: m.conv.bias.add_(1),
    "weights": lambda m: m.conv.weight.mul_(2),
    "training": lambda m: m.train(),
}


def negate(module, inputs, y):
    return -y


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("change", CHANGES)
def test_later_changes_take_effect(change, mode):
    with mode():
        model, x = Net(), torch.randn(2, 4, 5, 5)
        optimized = convoy.torch.optimize(model)
        optimized(x)
        CHANGES[change](model)
        CHANGES[change](optimized)
        torch.testing.assert_close(pickle.loads(pickle.dumps(optimized))(x), model(x))
        torch.testing.assert_close(optimized(x), model(x))


@pytest.mark.parametrize(
    "step",
    [
        lambda m: m.double().float(),
        lambda m: m.load_state_dict(Net().state_dict()) and m,
        lambda m: pickle.loads(pickle.dumps(m)),
        copy.deepcopy,
        convoy.torch.optimize,
    ],
)
def test_it_stays_fused(step):
    optimized, x = step(convoy.torch.optimize(Net())), torch.randn(2, 4, 5, 5)
    model = Net()
    model.load_state_dict(optimized.state_dict())
    torch.testing.assert_close(optimized(x), model(x))
    names = operators(optimized, x)
    assert "convoy::layer" in names and "aten::batch_norm" not in names


@torch.no_grad()
def test_compiling_keeps_fusion_and_sees_earlier_changes():
    model, x = nn.ModuleList([Net(), Net()]), torch.randn(2, 4, 5, 5)
    optimized = convoy.torch.optimize(model)
    for changed in (model, optimized):
        changed[1].head = nn.Identity()
    compiled = torch.compile(
        lambda x: [net(x) for net in optimized], fullgraph=True, backend="eager"
    )
    torch.testing.assert_close(compiled(x), [net(x) for net in model])
    names = operators(compiled, x)
    assert (names.count("convoy::layer"), names.count("aten::batch_norm")) == (2, 1)


def assert_same_layout(model, *inputs):
    y, expected = convoy.torch.optimize(model)(*inputs), model(*inputs)
    torch.testing.assert_close(y, expected)
    axes = [axis for axis, size in enumerate(y.shape) if size > 1]
    assert [y.stride(axis) for axis in axes] == [expected.stride(axis) for axis in axes]


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_strides_are_pytorchs(channels, weights):
    planar = nn.Conv2d(channels, 3, 3), nn.ConvTranspose2d(channels, 3, 2), nn.MaxPool2d(2)
    linear = nn.Conv1d(channels, 3, 3), nn.MaxPool1d(2), nn.AvgPool1d(2)
    for rank, models in ((4, planar), (3, linear)):
        for model, order in itertools.product(models, itertools.permutations(range(rank))):
            x = torch.randn([6] * rank).permute(order)[:, :channels]
            assert_same_layout(model.to(memory_format=weights), x)


class Adds(Net):
    def forward(self, x, other):
        return other + self.conv(x)


@torch.no_grad()
def test_a_sum_has_the_layout_of_its_first_term():
    x, other = torch.randn(2, 4, 5, 5), torch.randn(2, 4, 3, 3)
    assert_same_layout(Adds(), x.to(memory_format=torch.channels_last), other)
    assert_same_layout(Adds(), x, other.to(memory_format=torch.channels_last))


@pytest.mark.parametrize("rows", [3, 4])
def test_a_batch_norm_after_an_unbatched_layer_keeps_its_axis(rows):
    model, x = nn.Sequential(nn.MaxPool1d(2), nn.BatchNorm1d(4)).eval(), torch.randn(rows, 8)
    model[1].running_var.uniform_(0.1, 9)
    torch.testing.assert_close(convoy.torch.optimize(model)(x), model(x))


def test_autocast_is_followed():
    model, x = Net(), torch.randn(2, 4, 5, 5)
    optimized = convoy.torch.optimize(model)
    with torch.autocast("cpu"):
        torch.testing.assert_close(optimized(x), model(x))


class Dictionaries(Net):
    def forward(self, batch):
        y = self.conv(batch["x"])
        return y if batch.get("mask") is None else -y


class Ordered(Net):
    def forward(self, x):
        return collections.OrderedDict(out=self.conv(x))


def test_dictionaries_keep_their_meaning():
    model, x = Dictionaries(), torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(convoy.torch.optimize(model)({"x": x}), model({"x": x}))
    assert type(convoy.torch.optimize(Ordered())(x)) is collections.OrderedDict


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.steps = [self.a, self.b]

    def forward(self, x, depth=2):
        for step in self.steps[:depth]:
            x = step(x)
        return x


class Pools(nn.Module):
    def forward(self, x, size=2):
        return functional.max_pool2d(x, size)


def test_the_report_says_what_runs():
    optimized = convoy.torch.optimize(nn.Sequential(Listed()))
    ran = operators(optimized, torch.randn(2, 4, 5, 5)).count("convoy::layer")
    assert ran == len(optimized.convoy_report.fused) == 2
    assert list(convoy.torch.optimize(Pools()).convoy_report.untraced) == ["model"]
