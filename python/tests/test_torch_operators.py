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
    operators,
    prepared,
)

import convoy.torch
from convoy.torch import _kept, _kernels
from convoy.torch._layer import Layer, Operands, in_pytorch
from convoy.torch._operators import FOLD, LAYER, PACK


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
    layer, w = layer._replace(act=rng.choice(["none", "silu", "tanh"])), None
    if op == "conv":
        w = tensor(groups * rng.randint(1, 3), x.shape[1] // groups, *kernel)
        mode = rng.choice(["zeros", "reflect", "replicate", "circular"])
        layer = layer._replace(groups=groups, pad_end=axes(0, 2), pad_mode=mode)
    elif op == "transposed":
        w = tensor(x.shape[1], rng.randint(1, 3), *kernel)
        layer = layer._replace(groups=groups, output_padding=tuple(s - 1 for s in layer.stride))
    elif rng.random() < 0.2:
        layer = Layer(op, (), axes(1, 1), axes(0, 0), axes(0, 0), axes(1, 1), axes(0, 0))
    else:
        counts = op == "avgpool" and rng.random() < 0.5
        layer = layer._replace(kernel=kernel, ceil_mode=rng.random() < 0.5, count_pad=counts)
    shape = in_pytorch(layer, Operands(x, w)).shape
    terms = [torch.randn(shape[1], device=device), torch.randn(shape[1], device=device)]
    rest = [t if rng.random() < 0.5 else None for t in (*terms, tensor(*shape))]
    return layer, Operands(x, w, *rest)


@pytest.mark.parametrize("device", DEVICES)
def test_random_layers_agree_with_pytorch_and_with_their_fakes(device):
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(200):
        layer, operands = random_call(rng, device)
        assert _kernels._call_for(layer, operands), layer
        y = LAYER(*operands, *layer)
        assert_close(y, in_pytorch(layer, operands))
        fake = LAYER(*(t if t is None else t.to("meta") for t in operands), *layer)
        assert (fake.shape, fake.stride()) == (y.shape, y.stride()) or operands.x.dim() == 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_the_layer_passes_opcheck(seed, device):
    torch.manual_seed(seed)
    layer, operands = random_call(random.Random(seed), device)
    tensors = [t if t is None else t.requires_grad_(seed % 2 == 0) for t in operands]
    rest = [list(field) if isinstance(field, tuple) else field for field in layer]
    torch.library.opcheck(LAYER, (*tensors, *rest))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("frozen", [False, True])
def test_the_others_pass_opcheck(frozen, device):
    lists = [
        [torch.rand(n, device=device).requires_grad_(not frozen) for n in (2, 3)] for _ in "bmvgb"
    ]
    torch.library.opcheck(FOLD, (*lists, 1e-3, frozen))
    torch.library.opcheck(FOLD, (lists[0], [], [], [], [], 0.0, frozen))


def test_packing_ahead_has_a_true_fake():
    torch.library.opcheck(
        PACK, ([torch.rand(2, 2, 3)],), test_utils=("test_schema", "test_faketensor")
    )


def packings(conv):
    return [kept for kept in _kept.shelf(conv.weight).values() if hasattr(kept, "held")]


@torch.no_grad()
def test_a_layer_keeps_one_packed_form_which_suits_the_size_in_use():
    fast, formats = convoy.torch.optimize(nn.Conv2d(128, 128, 3, padding=1)), set()
    layer = Layer("conv", (), (1, 1), (1, 1), (1, 1), (1, 1), (0, 0))
    for size, calls in ((2, 1), (7, 1), (64, 1), (2, 3), (64, 5)):
        x = torch.randn(1, 128, size, size)
        for _ in range(calls):
            fast(x)
        (packing,) = packings(fast)
        call = _kernels._call_for(layer, Operands(x, fast.weight, None, fast.bias))
        assert call.plan_for(packing.held.weight_format).seconds <= 1.03 * call.best.seconds
        formats.add(packing.held.weight_format)
    assert len(formats) > 1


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
    assert_runs_in_convoy(8, fast, x)
    assert convoy.torch.report(fast).fused["1.conv"] == "conv + batch norm + add + relu"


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
    assert operators(fast, x)["convoy::layer"] == 2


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
