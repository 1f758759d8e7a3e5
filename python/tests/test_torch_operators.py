"""The operators by themselves, the weights that they keep, and torch.compile's back end."""

import copy
import itertools
import random

import pytest
import torch
from torch import nn
from torch_models import (
    DEVICES,
    Block,
    Net,
    assert_close,
    assert_runs_in_convoy,
    compiled,
    network,
    prepared,
)

import convoy.torch
from convoy.torch import _kept
from convoy.torch._interpret import in_pytorch
from convoy.torch._layer import Layer
from convoy.torch._operators import GRAPH
from convoy.torch._part import parse
from convoy.torch._runner import Runner
from convoy.torch._uncaptured import part_of


def random_call(rng, device):
    """Any kind of layer, in any layout."""
    rank, op = rng.randint(1, 3), rng.choice(["conv", "transposed", "maxpool", "avgpool"])

    def axes(low, high):
        return tuple(rng.randint(low, high) for _ in range(rank))

    def tensor(*shape):
        made = torch.randn(shape, device=device)
        return made.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.4 else made

    kernel, groups, pad = axes(2, 3), rng.randint(1, 2), axes(0, 1)
    x = tensor(rng.randint(1, 2), groups * rng.randint(1, 3), *axes(5, 8))
    layer = Layer(op, (), axes(1, 3), pad, pad, axes(1, 1 + (op != "avgpool")), axes(0, 0))
    w = None
    if op == "conv":
        w = tensor(groups * rng.randint(1, 3), x.shape[1] // groups, *kernel)
        layer = layer._replace(groups=groups, pad_end=axes(0, 2))
    elif op == "transposed":
        w = tensor(x.shape[1], rng.randint(1, 3), *kernel)
        layer = layer._replace(groups=groups, output_padding=tuple(s - 1 for s in layer.stride))
    elif rng.random() < 0.2:
        layer = Layer(op, (), axes(1, 1), axes(0, 0), axes(0, 0), axes(1, 1), axes(0, 0))
    else:
        counts = op == "avgpool" and rng.random() < 0.5
        layer = layer._replace(kernel=kernel, ceil_mode=rng.random() < 0.5, count_pad=counts)
    sources = [] if w is None else [w]
    if sources and rng.random() < 0.5:
        sources.append(torch.randn(len(w) if op == "conv" else groups * w.shape[1], device=device))
    part = part_of(layer, len(sources), True, rng.random() < 0.5)
    return [x], sources, part.text, "fp32", rng.random() < 0.5, 0.0


@pytest.mark.parametrize("device", DEVICES)
def test_random_layers_agree_with_pytorch_and_with_their_fakes(device, monkeypatch):
    monkeypatch.delattr(Runner, "_in_pytorch")
    rng = random.Random(0)
    for _ in range(200):
        inputs, sources, *rest = random_call(rng, device)
        (y,) = GRAPH(inputs, sources, *rest)
        assert_close([y], in_pytorch(parse(rest[0]), inputs, sources))
        (fake,) = GRAPH(*([t.to("meta") for t in given] for given in (inputs, sources)), *rest)
        assert (fake.shape, fake.stride()) == (y.shape, y.stride())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("trains", [False, True])
def test_the_operator_passes_opcheck(trains, device, monkeypatch):
    calls, run = [], Runner.run

    def noted(runner, inputs, sources, known=None):
        calls.append((inputs, sources, runner.part.text))
        return run(runner, inputs, sources, known)

    with monkeypatch.context() as patch, torch.no_grad():
        patch.setattr(Runner, "run", noted)
        convoy.torch.optimize(prepared(Block()).to(device))(torch.randn(2, 8, 6, 6, device=device))
    ((inputs, sources, part),) = calls
    tensors = [[t.detach().requires_grad_(trains) for t in given] for given in (inputs, sources)]
    torch.library.opcheck(GRAPH, (*tensors, part, "fp32", not trains, 0.0))


def packings(conv):
    return [kept for kept in _kept.shelf(conv.weight).values() if hasattr(kept, "held")]


@torch.no_grad()
def test_a_part_keeps_one_packed_form_which_suits_the_size_in_use(monkeypatch):
    fast, formats = convoy.torch.optimize(nn.Conv2d(128, 128, 3, padding=1)), set()
    calls, call_for = [], Runner.call_for
    monkeypatch.setattr(Runner, "call_for", lambda *a: calls.append(call_for(*a)) or calls[-1])
    for size, count in ((2, 1), (7, 1), (64, 1), (2, 3), (64, 5)):
        x = torch.randn(1, 128, size, size)
        for _ in range(count):
            fast(x)
        (packing,) = packings(fast)
        assert calls[-1].plan_like(packing.held.plan).seconds <= 1.03 * calls[-1].best.seconds
        formats.add(packing.held.plan.weight_format)
    assert len(formats) > 1


@torch.no_grad()
def test_packed_weights_can_be_capped():
    conv, x = nn.Conv2d(128, 128, 3, padding=1), torch.randn(1, 128, 64, 64)
    free, capped = (convoy.torch.optimize(conv, packed_cap=cap) for cap in (0, 1.5))
    assert_close(capped(x), free(x))
    sizes = [packings(fast)[0].held.memory.nbytes for fast in (capped, free)]
    assert sizes[0] <= 1.5 * conv.weight.nbytes < sizes[1]
    with pytest.raises(ValueError, match="at least 1"):
        convoy.torch.optimize(conv, packed_cap=0.5)


@torch.no_grad()
def test_sizes_that_take_turns_do_not_pack_again():
    fast, held = convoy.torch.optimize(nn.Conv2d(128, 128, 3, padding=1)), []
    for size in itertools.islice(itertools.cycle((64, 2)), 8):
        fast(torch.randn(1, 128, size, size))
        held.append(packings(fast)[0].held)
    assert all(later is held[0] for later in held)


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_the_back_end_fuses_and_leaves_the_rest_to_inductor(device):
    model = network().to(device)
    fast = compiled(model, math="direct", frozen=True)
    for size in (40, 47, 62):
        x = torch.randn(2, 3, size, size + 3, device=device)
        assert_close(fast(x), model(x))
    assert_runs_in_convoy(1, fast, x)
    assert convoy.torch.report(fast).fused["1.skip.0"] == "conv + batch norm + add + relu"


def test_the_back_end_trains():
    torch.manual_seed(0)
    model, x = (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 2, 1, bias=False)),
        torch.randn(2, 3, 6, 6),
    )
    twin = copy.deepcopy(model)
    fast = compiled(twin)
    for trained, call in ((model, model), (twin, fast)):
        optimizer = torch.optim.SGD(trained.parameters(), 0.1, fused=True)
        for _ in range(3):
            optimizer.zero_grad()
            call(x).square().mean().backward()
            optimizer.step()
    assert_close(twin.state_dict(), model.state_dict())
    assert convoy.torch.report(fast).fused == {"0": "conv", "1": "conv"}


@torch.no_grad()
def test_the_back_end_takes_any_number_of_models_of_one_class(monkeypatch):
    monkeypatch.setattr(
        "torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graph.forward
    )
    x = torch.rand(2, 4, 5, 5)
    for make in (Net, lambda width: nn.Sequential(nn.Conv2d(4, 4, 1, width), nn.ReLU())):
        for n in range(1, torch._dynamo.config.recompile_limit + 3):
            fast = compiled(make(n))
            assert_runs_in_convoy(1, fast, x)


def test_the_back_end_names_a_wrong_option():
    with pytest.raises(Exception, match="math is 'fast'"):
        compiled(prepared(Block()), math="fast")(torch.rand(2, 8, 5, 5))
