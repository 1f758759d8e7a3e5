"""When a model is captured again, and the Python behaviour that a capture keeps."""

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_models import (
    Decides,
    Net,
    assert_close,
    assert_positive,
    assert_runs_in_convoy,
    compiled,
    prepared,
)

from convoy.torch import optimize


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def test_many_models_of_one_class_are_all_fused_and_no_setting_changes():
    settings, x = torch._dynamo.config.get_config_copy(), torch.rand(2, 4, 5, 5)
    models = [optimize(Net(width)) for width in range(1, torch._dynamo.config.recompile_limit + 3)]
    for fast in models:
        fast(x)
    assert_runs_in_convoy(1, models[-1], x)
    assert torch._dynamo.config.get_config_copy() == settings


def captures():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def test_later_calls_do_without_most_guards_until_the_model_changes(monkeypatch):
    model, x = Net(), torch.randn(2, 4, 5, 5)
    fast = optimize(model)
    fast(x), fast(x)
    quick = fast.forward._captures.quick
    monkeypatch.setattr(quick, "_learn", lambda *_: None)
    assert quick.find(fast.forward, (x,), {}) and not quick.find(fast.forward, (x[:1],), {})
    before, fast.norm.note = captures(), "no capture reads this"
    assert not quick.find(fast.forward, (x,), {})
    assert_close(fast(x), model(x))
    assert captures() == before


def test_new_sizes_are_not_captured_again():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, ceil_mode=True)
    model = prepared(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1)))
    fast, before = optimize(model), captures()
    for size in range(20, 32):
        x = torch.randn(2, 3, size, 2 * size)
        assert_close(fast(x), model(x))
    assert captures() - before <= 3  # under ceil_mode, PyTorch 2.11 tells odd sizes from even
    assert_runs_in_convoy(1, fast, x)


@pytest.fixture(params=[optimize, compiled])
def front_end(request, monkeypatch):
    """Without Inductor, which takes seconds."""
    monkeypatch.setattr(
        "torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graph.forward
    )
    return request.param


class PoolsBySize(Decides):
    def forward(self, x):
        y = self.net(x)
        return functional.avg_pool2d(y, y.size(3)) + functional.max_pool2d(y, y.shape[2:])


def test_nor_where_a_pooling_takes_its_window_from_the_size(front_end):
    model = PoolsBySize().eval()
    fast, before = front_end(model), captures()
    for size in range(6, 12):
        x = torch.randn(2, 4, size, size)
        assert_close(fast(x), model(x))
    assert captures() - before == 2
    assert_runs_in_convoy(1, fast, x)
    assert_close(fast(x[..., :8]), model(x[..., :8]))


def test_floats_that_change_are_followed_and_stay_fused(front_end):
    class Leaks(Net):
        def forward(self, x):
            return self.act(self.norm(self.conv(x)))

    model, x = Leaks(), torch.randn(2, 4, 5, 5)
    model.act = nn.LeakyReLU()
    fast = front_end(model)
    for number in (0.1, 0.2, 0.3):
        for changed in (model, fast):
            changed.norm.eps = changed.act.negative_slope = number
        assert_close(fast(x), model(x))
        assert_runs_in_convoy(1, fast, x)


class Streams(Decides):
    def stream(self, x):
        x = yield self.net(x)
        yield self.net(x)


def test_a_generator_stays_one():
    model, inputs = Streams().eval(), torch.randn(2, 2, 4, 5, 5)
    stream = optimize(model).stream(inputs[0])
    assert_close(next(stream), model.net(inputs[0]))
    assert_close(stream.send(inputs[1]), model.net(inputs[1]))


class Asserts(Decides):
    def forward(self, x):
        assert_positive(x)
        return self.net(x)


def test_a_failed_assertion_stays_one():
    fast, x = optimize(Asserts()), 1 + torch.rand(2, 4, 5, 5)
    assert_runs_in_convoy(1, fast, x)
    with pytest.raises(AssertionError, match="not positive"):
        fast(-x)


class Draws(Decides):
    def forward(self, x):
        return self.net(x + torch.from_numpy(numpy.random.randn(5)).float())


def test_numpys_seed_decides_what_numpy_draws():
    model, x, results = Draws().eval(), torch.randn(2, 4, 5, 5), []
    for call in (optimize(model), model):
        numpy.random.seed(0)
        results.append(call(x))
    assert_close(*results)


class Counts(Decides):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.net(x) * self.calls


def test_a_model_that_is_never_the_same_twice_stops_being_captured():
    model, x = Counts().eval(), torch.rand(2, 4, 5, 5)
    fast, before = optimize(model), captures()
    for _ in range(14):
        assert_close(fast(x), model(x))
    assert captures() - before == 4  # three of the whole, and one of its part
    assert_runs_in_convoy(1, fast, x)


def test_a_reset_of_the_compiler_does_not_count_as_a_change():
    fast, x = optimize(Net()), torch.rand(2, 4, 5, 5)
    for _ in range(4):
        fast(x)
        torch.compiler.reset()
    assert_runs_in_convoy(1, fast, x)


class Loops(Decides):
    def forward(self, x):
        return sum(self.net(x + step) for step in range(200))


def test_a_long_loop_is_not_unrolled():
    model, x = Loops().eval(), torch.rand(2, 4, 5, 5)
    fast = optimize(model)
    assert_close(fast(x), model(x))
    assert "calls one module over" in fast.convoy_report.untraced["model"]
    assert_runs_in_convoy(200, fast, x)
