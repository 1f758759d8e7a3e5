"""CUDA graphs replay no Python, and must still compute with the present weights."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch_models import assert_close, needs_gpu, prepared

from convoy.torch import optimize

pytestmark = needs_gpu


@pytest.fixture(params=[1, 9], ids=["one layer", "many layers"])
def model(request):
    torch.manual_seed(0)
    steps = (
        step
        for i in range(request.param)
        for step in (
            nn.Conv2d(64, 64, 3 - i % 2 * 2, padding="same"),
            nn.BatchNorm2d(64),
            nn.GELU(),
        )
    )
    with torch.no_grad():
        yield prepared(nn.Sequential(*steps)).cuda()


def example(size=32):
    return torch.randn(8, 64, size, size, device="cuda")


def capture(fast, x):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, fast(x)


def change(*models):
    for model in models:
        model[-3].weight.data.mul_(-2)
        model[-3].bias.data.add_(1)
        model[-2].running_var.data.mul_(3)


def spoil_free_memory():
    gc.collect()
    return [
        torch.full((n,), 7.0, device="cuda") for n in (64, 4096, 36864, 73728) for _ in range(99)
    ]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_first_call_that_is_captured_spoils_nothing(model, frozen):
    fast, x = optimize(model, frozen=frozen), example()
    graph, y = capture(fast, x)
    expected = model(x)
    assert_close(fast(x), expected)
    graph.replay()
    assert_close(y, expected)


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_replays_follow_the_weights(model, calls):
    fast, x = optimize(model), example()
    model(x)
    for _ in range(calls):
        fast(x)
    graph, y = capture(fast, x)
    for _ in range(2):
        change(model, fast)
        graph.replay()
        assert_close(y, model(x))
        assert_close(fast(x), model(x))


@pytest.mark.parametrize("frozen", [False, True])
def test_replays_read_no_freed_memory(model, frozen):
    fast, x = optimize(model, frozen=frozen), example()
    fast(x)
    graph, y = capture(fast, x)
    fast.cuda().load_state_dict(model.state_dict())
    for size in (2, 2, 2, 96):
        fast(example(size))
    _spoiled = spoil_free_memory()
    graph.replay()
    assert_close(y, model(x))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("backend", ["convoy", "inductor"])
def test_reduce_overhead(model, backend, frozen):
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    if backend == "convoy":
        twin = copy.deepcopy(model)
        how = {"options": {"mode": "reduce-overhead", "frozen": True}}
        fast = torch.compile(
            twin, backend=backend, **how if frozen else {"mode": "reduce-overhead"}
        )
    else:
        twin = optimize(model, frozen=frozen)
        fast = torch.compile(twin, mode="reduce-overhead")
    for call in range(6):
        if call > 3 and not frozen:
            change(model, twin)
        x = example()
        assert_close(fast(x), model(x))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        fast(x)
    assert "convoy::graph" not in [event.name for event in profile.events()]  # it was replayed


@pytest.mark.parametrize("frozen", [False, True])
def test_streams_share_a_model(model, frozen):
    fast, streams = optimize(model, frozen=frozen), [torch.cuda.Stream() for _ in range(3)]
    inputs, results = [example() for _ in range(12)], []
    torch.cuda.synchronize()
    for turn, x in enumerate(inputs):
        with torch.cuda.stream(streams[turn % 3]):
            results.append(fast(x))
    torch.cuda.synchronize()
    assert_close(results, list(map(model, inputs)))
