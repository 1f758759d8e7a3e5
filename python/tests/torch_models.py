"""Small models, and ways to look at what they run, for the tests of convoy.torch."""

import collections

import pytest
import torch
from torch import nn
from torch.nn import functional

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
torch.backends.cudnn.allow_tf32 = False  # PyTorch's results are the reference


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16)
        self.act = nn.ReLU(True)
        self.skip = nn.Sequential(
            nn.Conv2d(8, 16, 1, 2, bias=False), nn.Identity(), nn.BatchNorm2d(16)
        )

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += self.skip(x)
        return self.act(y)


class Branching(nn.Module):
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


class Net(nn.Module):
    """Takes 2x4x5x5."""

    factor = 1.0

    def __init__(self, width=4):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, width, 3), nn.BatchNorm2d(width)
        self.drop, self.act, self.head = nn.Dropout(), nn.ReLU(), nn.Identity()
        self.register_buffer("mean", torch.zeros(()))
        self.gains = {"head": [1.0]}
        prepared(self)

    def forward(self, x):
        y = self.act(self.drop(self.norm(self.conv(x - self.mean))))
        return self.head(y) * self.gains["head"][0] * self.factor * FACTOR


FACTOR = 1.0


def prepared(model):
    for norm in model.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            for values in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
                if values is not None:
                    values.data.uniform_(0.5, 2)
    return model.eval()


class Decides(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.net, self.w = Net(width), nn.Parameter(torch.randn(4, width, 1, 1))

    def decode(self, z):
        return functional.conv2d(z, self.w).relu()

    def forward(self, x):
        y = self.net(x)
        return functional.max_pool2d(y if x.sum() > 0 else -y, 2)


def network():
    """Eight layers, of every kind."""
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 8, 5), nn.GELU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True))
    return prepared(
        nn.Sequential(stem, Block(), Branching(), Functional(), nn.AdaptiveAvgPool2d(1))
    )


def operators(model, *inputs):
    """How often a call runs each operator, once it has been captured."""
    model(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(*inputs)
    return collections.Counter(event.name for event in profile.events())


def assert_runs_in_convoy(parts, model, *inputs, fused=True):
    ran = operators(model, *inputs)
    words = ("conv", "pool", "batch_norm", "relu") if fused else ("conv", "pool")
    assert not [name for name in ran if name.startswith("aten::") and any(w in name for w in words)]
    assert ran["convoy::graph"] == parts


def assert_close(y, expected):
    torch.testing.assert_close(y, expected, rtol=1e-4, atol=1e-4)


def assert_positive(x):
    """Here, since pytest rewrites the assertions in a test's own file."""
    assert (x > 0).all(), "not positive"


def compiled(model, **options):
    return torch.compile(model, backend="convoy", options=options)
