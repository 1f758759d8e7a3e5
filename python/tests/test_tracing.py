"""Models whose forward() does what a capture might miss: each must keep its results."""

import collections
import copy
import types

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_models import assert_close, assert_runs_in_convoy, prepared

import convoy.torch


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.up = nn.Conv2d(4, 4, 1), nn.ConvTranspose2d(4, 4, 3, 2, 1)
        self.body = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 4, 1))
        self.last, self.history = None, []
        self.cache = {"h": []}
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
    def __init__(self):
        super().__init__()
        self.queue = collections.deque(maxlen=2)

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
        mask = functional.max_pool2d((x > 0).to(torch.uint8), 2)
        return functional.avg_pool2d(x.double(), 2).relu().float() * mask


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


class WritesBetweenSteps(Base):
    def forward(self, x):
        x = x * 1
        first, alias = self.conv(x), x[:]
        x += 1  # after the layer has read it, and seen through the alias
        return (first + alias).relu()


class AddsToOther(Base):
    def forward(self, x):
        total = x * 1
        alias = total[:]
        total += self.conv(x)
        return total.relu() + alias


class ScalesItsSum(Base):
    def forward(self, x):
        y = self.conv(x)
        return torch.add(self.conv(x), x, alpha=2) + (y + y)


class ReshapesInPlace(Base):
    def forward(self, x):
        z = x * 1
        y = self.conv(z)
        z.transpose_(2, 3)
        return (y + z).relu().unsqueeze_(0)


class Masks(Base):
    """As PixelCNN does."""

    def forward(self, x):
        self.conv.weight.data *= torch.tensor([0.5, 0, 1, 1]).view(4, 1, 1)
        return self.conv(x)


class LimitsNorm(Base):
    """As EEGNet does."""

    def forward(self, x):
        self.conv.weight.data = torch.renorm(self.conv.weight.data * 1.5, p=2, dim=0, maxnorm=0.9)
        return self.conv(x)


class Binarizes(Base):
    def forward(self, x):
        x = x * 1
        y = self.conv(x)
        x.data = x.data.sign()
        return y + self.conv(x)


class ChangesWeightsBetweenUses(Base):
    def forward(self, x):
        y = self.conv(x)
        self.conv.weight.mul_(-1)
        self.conv.bias.data.add_(1)
        return (y + self.conv(x)).relu()


class GivesWeightsNewData(Base):
    def forward(self, x):
        y, new = self.conv(x), 2 * self.conv.weight
        self.conv.weight.data = new
        y = y.relu()
        z = self.conv(y)
        new.add_(1)
        return y + z.relu()


class SharesANorm(Base):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(4)

    def forward(self, x):
        y, norm = self.norm(self.conv(x)), self.norm
        z = functional.batch_norm(x, norm.running_mean, norm.running_var, training=True, momentum=1)
        return self.norm(self.conv(y + z))


class WritesRealPart(Base):
    def forward(self, x):
        z = torch.fft.rfft2(self.conv(x))
        z.real *= 2
        return torch.fft.irfft2(z)


@torch.compiler.allow_in_graph
def conv2d(x, w):
    return 2 * functional.conv2d(x, w)


class CallsALookalike(Base):
    def forward(self, x):
        return conv2d(x, self.conv.weight).relu()


class TrainsForQuantization(Base):
    def __init__(self):
        super().__init__()
        settings = torch.ao.quantization.get_default_qat_qconfig()
        self.conv = torch.ao.nn.qat.Conv2d(4, 4, 3, padding=1, qconfig=settings)

    def forward(self, x):
        return self.conv(x)


class IsAReference(Base):
    def __init__(self):
        super().__init__()
        grid = {"qscheme": torch.per_tensor_affine, "dtype": torch.qint8, "scale": 0.1}
        self.conv = torch.ao.nn.quantized.reference.Conv2d(
            4, 4, 3, weight_qparams=grid | {"zero_point": 0}
        )

    def forward(self, x):
        return self.conv(x)


class Checkpoints(Base):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.body, x, use_reentrant=False)


class MakesItsWeights(Base):
    def forward(self, x):
        return functional.conv2d(x, x.mean((0, 2, 3)).view(4, 1, 1, 1) * self.conv.weight)


class UsesOddActivations(Base):
    def forward(self, x):
        steps = nn.LeakyReLU(0.0), nn.Hardtanh(-1, 0.1), nn.ELU(0.0), nn.SELU(), nn.CELU(2)
        steps += nn.ReLU6(True), lambda y: torch.ops.aten.elu(y, 1, 2, 3)
        return sum(step(self.conv(9 * x)) for step in steps)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*(quantiz|reduce_range)")
@pytest.mark.parametrize("kind", Base.__subclasses__())
@torch.no_grad()
def test_results_are_the_originals_on_every_call(kind):
    torch.manual_seed(0)
    model = prepared(nn.Sequential(kind(), nn.Identity()))
    fast = copy.deepcopy(convoy.torch.optimize(model))
    for seed, x in enumerate(torch.randn(3, 2, 4, 5, 5)):
        torch.manual_seed(seed)
        expected = model(x)
        torch.manual_seed(seed)
        assert_close(fast(x), expected)
    assert_close([*fast.parameters(), *fast.buffers()], [*model.parameters(), *model.buffers()])
    stays = kind in (PoolsOtherTypes, CallsALookalike, ReshapesInPlace)
    assert fast.convoy_report.left_alone if stays else fast.convoy_report.fused


class CheckedNorm(nn.BatchNorm2d):
    def forward(self, x):
        torch._assert(x.ndim == 4, f"the input has {x.ndim} axes")
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(x, *statistics, self.weight, self.bias).relu()


@torch.no_grad()
def test_steps_are_known_by_their_operators_and_not_their_classes():
    model = prepared(nn.Sequential(nn.Conv2d(4, 4, 3), CheckedNorm(4)))
    fast, x = convoy.torch.optimize(model), torch.randn(2, 4, 5, 5)
    assert_close(fast(x), model(x))
    assert_runs_in_convoy(1, fast, x)
