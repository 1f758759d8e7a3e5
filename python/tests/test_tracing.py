"""Models whose forward() does what a trace cannot record: each must keep its results."""

import collections
import copy
import pickle
import types

import pytest
import torch
from torch import nn

import convoy.torch


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.up = nn.Conv2d(4, 4, 1), nn.ConvTranspose2d(4, 4, 3, 2, 1)
        self.body = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1))
        self.last, self.history = None, []
        self.queue, self.cache = collections.deque(maxlen=2), {"h": []}
        self.state, self.plain = types.SimpleNamespace(n=0), torch.zeros(())
        self.register_buffer("calls", torch.zeros(()))


class AsksType(Base):
    def forward(self, x):
        return self.conv(x if isinstance(x, torch.Tensor) else x[0])


class AsksIsTensor(Base):
    def forward(self, x):
        return self.conv(x) if torch.is_tensor(x) else -self.conv(x)


class Streams(Base):
    def forward(self, x):
        y = self.conv(x) if self.last is None else self.conv(x) + self.last
        self.last = y
        return y


class Appends(Base):
    def forward(self, x):
        self.history.append(x)
        return self.conv(x) * len(self.history)


class Counts(Base):
    def forward(self, x):
        self.calls += 1
        return self.conv(x) * self.calls


class Accumulates(Base):
    def forward(self, x):
        total = torch.zeros(2, 4, 5, 5)
        total += self.conv(x)
        return total * 2


class AddsNoise(Base):
    def forward(self, x):
        return self.conv(x) + torch.randn(4, 1, 1)


class WritesThroughView(Base):
    def forward(self, x):
        y = self.conv(x)
        first = y[:, 0]
        first -= 1
        first /= 3
        return y


class WalksSequential(Base):
    def forward(self, x, depth=2):
        for layer in self.body:
            x = layer(x)
        return self.body[:depth](x) * len(self.body)


class MakesModules(Base):
    def forward(self, x):
        return nn.Tanh()(self.body[:2](x))


class WalksChildren(Base):
    def forward(self, x, factor=2):
        for layer in self.body.children():
            x = layer(x)
        return x * factor


class AsksClass(Base):
    def forward(self, x, factor=2):
        for layer in (self.conv, self.body):
            x = layer(x) * factor if isinstance(layer, nn.Conv2d | nn.Sequential) else layer(x)
        return x


class GivesOutputSize(Base):
    def forward(self, x, size=(10, 10)):
        return self.up(x, size) + self.up(x, output_size=size)


class AsksDtype(Base):
    def forward(self, x):
        return self.conv(x) if x.dtype is torch.float32 else -self.conv(x)


class LooksUpDtype(Base):
    def forward(self, x):
        return self.conv(x) if x.dtype in {torch.float32} else -self.conv(x)


class AsksExactType(Base):
    def forward(self, x):
        return self.conv(x) * len(type(x).__name__)


class AsksAttribute(Base):
    def forward(self, x):
        return self.conv(x.tensors if hasattr(x, "tensors") else x)


class GivesNone(nn.Module):
    def forward(self, x):
        return x, (x if x.shape[0] > 100 else None)


class GetsNone(Base):
    def __init__(self):
        super().__init__()
        self.child = GivesNone()

    def forward(self, x):
        y, skip = self.child(x)
        return self.conv(y) if skip is None else -self.conv(y)


class AsksGradMode(Base):
    def forward(self, x):
        return self.conv(x) if torch.is_grad_enabled() else -self.conv(x)


class Autocasts(Base):
    def forward(self, x):
        with torch.autocast("cpu"):
            y = x @ x
        return self.conv(y.float())


class DrawsNumber(Base):
    def forward(self, x):
        return self.conv(x) * torch.rand(()).item()


class Queues(Base):
    def forward(self, x):
        self.queue.append(self.conv(x))
        return sum(self.queue)


class Caches(Base):
    def forward(self, x):
        self.cache["h"].append(self.conv(x))
        return sum(self.cache["h"])


class CountsInObject(Base):
    def forward(self, x):
        self.state.n += 1
        return self.conv(x) * self.state.n


class CountsInTensor(Base):
    def forward(self, x):
        self.plain += 1
        return self.conv(x) * self.plain


class SetsChild(Base):
    def forward(self, x, pad=1):
        self.body[0].padding = (pad, pad)
        return self.body(x)


class AsksClassElsewhere(Base):
    def factor(self, layer):
        return len(type(layer).__name__) + isinstance(layer, nn.Conv2d)

    def forward(self, x, start=1):
        return self.conv(x) * (start + self.factor(self.conv) * self.factor(self.body))


class NamesInput(Base):
    def forward(self, x):
        return self.body(input=self.conv(input=x))


class PoolsOtherTypes(Base):
    def forward(self, x):
        mask = nn.functional.max_pool2d((x > 0).to(torch.uint8), 2)
        return nn.functional.avg_pool2d(x.double(), 2).relu().float() * mask


class Expands(Base):
    def forward(self, x):
        return self.conv(x.mean().expand(2, 4, 5, 5))


class WritesByOverload(Base):
    def forward(self, x):
        z = x * 1
        y = self.conv(z)
        torch.ops.aten.relu_.default(z)
        return y + z


class AddsDoubles(Base):
    def forward(self, x):
        y = self.conv(x)
        y += x.double()
        return y


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", Base.__subclasses__())
@torch.no_grad()
def test_results_are_the_originals_on_every_call(kind, wrapped):
    torch.manual_seed(0)
    model = (nn.Sequential(kind(), nn.Conv2d(4, 4, 1)) if wrapped else kind()).eval()
    optimized = pickle.loads(pickle.dumps(copy.deepcopy(convoy.torch.optimize(model))))
    for seed, x in enumerate(torch.randn(3, 2, 4, 5, 5)):
        torch.manual_seed(seed)
        expected = model(x)
        torch.manual_seed(seed)
        torch.testing.assert_close(optimized(x), expected)


class TakesNone(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)

    def features(self, x):
        return self.conv(x)

    def forward(self, x, skip):
        return -self.features(x) if skip is None else self.features(x) + skip


@torch.no_grad()
def test_calls_that_go_round_the_graph_still_run_in_convoy():
    model, x = TakesNone(), torch.randn(2, 4, 5, 5)
    optimized = convoy.torch.optimize(model)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        results = optimized(x, None), optimized(x, x), optimized.features(x)
    torch.testing.assert_close(results, (model(x, None), model(x, x), model.features(x)))
    assert [event.name for event in profile.events()].count("convoy::layer") == 3


class CheckedNorm(nn.BatchNorm2d):
    def forward(self, x):
        torch._assert(x.ndim == 4, f"the input has {x.ndim} axes")
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias).relu()


def test_a_check_of_the_rank_does_not_stop_fusion():
    model, x = nn.Sequential(nn.Conv2d(4, 4, 3), CheckedNorm(4)).eval(), torch.randn(2, 4, 5, 5)
    model[1].running_var.uniform_(0.5, 2)
    optimized = convoy.torch.optimize(model)
    torch.testing.assert_close(optimized(x), model(x))
    assert optimized.convoy_report.fused == {"0": "conv + batch norm + relu"}


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_weight_norm_is_folded():
    model, x = nn.utils.weight_norm(nn.Conv1d(4, 4, 3)), torch.randn(1, 4, 9)
    model.weight_g.data.mul_(2)
    optimized = convoy.torch.optimize(model)
    torch.testing.assert_close(optimized(x), model(x))
    assert optimized.convoy_report.fused == {"model": "conv"}


def test_a_compiled_model_is_refused():
    with pytest.raises(TypeError, match="needs the eager model"):
        convoy.torch.optimize(torch.compile(TakesNone(), backend="eager"))
