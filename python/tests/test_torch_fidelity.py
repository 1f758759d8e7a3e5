"""An optimized model keeps the original's layouts and types, and follows every later change."""

import copy
import itertools
import types

import pytest
import torch
import torch_models
from torch import nn
from torch.nn import functional
from torch_models import DEVICES, Net, assert_close, assert_runs_in_convoy, compiled, prepared

from convoy.torch import optimize


def negate(module, inputs, y):
    return -y


def tile(conv, x, w, bias):
    return functional.conv2d(functional.pad(x, [1] * 4, "circular"), w, bias)


def halved(module, x):
    return x / 2


def step_of(optimizer):
    def step(model, patch):
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer(model.parameters(), lr=0.1, fused=True).step()

    return step


def set_vector(model, patch):
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(1.5 * vector, model.parameters())


class Doubled(nn.Module):
    def forward(self, w):
        return 2 * w


class Leaky(nn.ReLU):
    def forward(self, x):
        return functional.leaky_relu(x, 0.5)


def prune(model, patch):
    import torch.nn.utils.prune

    torch.nn.utils.prune.l1_unstructured(model.conv, "weight", 0.5)


def drop_a_channel(model, patch):
    for tensor in (*model.parameters(), model.norm.running_mean, model.norm.running_var):
        tensor.data = tensor.data[1:].clone()


# Each acts on the model and on its optimized copy, one after the other.
WEIGHTS = {
    "in place": lambda m, _: m.conv.weight.mul_(2),
    "data": lambda m, _: m.conv.weight.data.neg_(),
    "permuted": lambda m, _: m.conv.weight.data.copy_(m.conv.weight.flip(0)),
    "one element": lambda m, _: m.conv.weight.data[3, 3, 2, 2].add_(9),
    "new data": lambda m, _: setattr(m.conv.weight, "data", m.conv.weight.flip(2)),
    "transposed data": lambda m, _: setattr(m.conv.weight, "data", m.conv.weight.data.mT),
    "new parameter": lambda m, _: setattr(m.conv, "weight", nn.Parameter(-m.conv.weight)),
    "storage": lambda m, _: m.conv.weight.untyped_storage().fill_(0),
    "DLPack": lambda m, _: torch.from_dlpack(m.conv.weight.detach()).mul_(3),
    "vector": set_vector,
    "fused Adam": step_of(torch.optim.Adam),
    "bias": lambda m, _: m.conv.bias.data.add_(1),
    "mean": lambda m, _: m.norm.running_mean.data.sub_(1),
    "variance": lambda m, _: m.norm.running_var.data.mul_(4),
    "gamma": lambda m, _: m.norm.weight.data.mul_(2),
}
CODE = {
    "child": lambda m, _: setattr(m, "head", nn.Tanh()),
    "buffer": lambda m, _: setattr(m, "mean", torch.ones(())),
    "nested value": lambda m, _: m.gains["head"].__setitem__(0, 3.0),
    "no bias": lambda m, _: setattr(m.conv, "bias", None),
    "other kernel": lambda m, _: setattr(m.conv.weight, "data", m.conv.weight[..., :2].clone()),
    "fewer channels": drop_a_channel,
    "hook": lambda m, _: m.norm.register_forward_hook(negate),
    "hook on the layer": lambda m, _: m.conv.register_forward_hook(negate),
    "hook on an identity": lambda m, _: m.head.register_forward_hook(negate),
    "pre-hook": lambda m, _: m.act.register_forward_pre_hook(lambda module, x: -x[0]),
    "stride": lambda m, _: setattr(m.conv, "stride", (2, 1)),
    "padding": lambda m, _: setattr(m.conv, "padding", (1, 1)),
    "eps": lambda m, _: setattr(m.norm, "eps", 1.0),
    "training": lambda m, _: m.train(),
    "dropout": lambda m, _: m.drop.train(),
    "_conv_forward": lambda m, _: setattr(m.conv, "_conv_forward", types.MethodType(tile, m.conv)),
    "_call_impl": lambda m, _: setattr(m.act, "_call_impl", torch.neg),
    "forward": lambda m, _: setattr(m.norm, "forward", types.MethodType(halved, m.norm)),
    "class": lambda m, _: setattr(m.act, "__class__", Leaky),
    "pruning": prune,
    "parametrization": lambda m, _: nn.utils.parametrize.register_parametrization(
        m.conv, "weight", Doubled()
    ),
    "class attribute": lambda _, patch: patch.setattr(Net, "factor", 2.0),
    "global": lambda _, patch: patch.setattr(torch_models, "FACTOR", 2.0),
    "global hook": lambda _, patch: patch.setitem(
        nn.modules.module._global_forward_hooks,
        -1,
        lambda module, inputs, y: -y if isinstance(module, nn.ReLU) else y,
    ),
    "Conv2d.forward": lambda _, patch: patch.setattr(nn.Conv2d, "forward", halved),
    "Conv2d._conv_forward": lambda _, patch: patch.setattr(nn.Conv2d, "_conv_forward", tile),
    "BatchNorm2d.forward": lambda _, patch: patch.setattr(nn.BatchNorm2d, "forward", halved),
    "ReLU.forward": lambda _, patch: patch.setattr(nn.ReLU, "forward", halved),
    "Net.forward": lambda _, patch: patch.setattr(Net, "forward", halved),
    "torch.relu": lambda _, patch: patch.setattr(torch, "relu", torch.neg),
    "functional.relu": lambda _, patch: patch.setattr(functional, "relu", lambda x, **_: -x),
    "functional.conv2d": lambda _, patch: patch.setattr(functional, "conv2d", lambda x, *_: -x),
}


def assert_follows(change, model, fast, x, patch):
    before = model(x)
    for _ in range(2):  # the second finds the capture again, and notes the model as it is
        assert_close(fast(x), before)
    results = []
    for changed in (model, fast):
        change(changed, patch)
        torch.manual_seed(1)
        results.append(changed(x))
    assert results[0].shape != before.shape or not torch.allclose(results[0], before)
    assert_close(*results)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("front_end", [optimize, lambda model: compiled(copy.deepcopy(model))])
@torch.no_grad()
def test_every_change_of_a_weight_is_followed(front_end, device):
    for name, change in WEIGHTS.items():
        if name == "in place":
            model, x = Net().to(device), torch.randn(2, 4, 5, 5, device=device)
            fast, state = front_end(model), copy.deepcopy(model.state_dict())
        for restored in (model, getattr(fast, "_orig_mod", fast)):
            restored.load_state_dict(copy.deepcopy(state), assign=True)
        assert_follows(change, model, fast, x, None)


@pytest.mark.parametrize("change", CODE)
@torch.no_grad()
def test_every_change_of_the_code_is_followed(change, monkeypatch):
    model = Net()
    fast = optimize(model)
    assert_follows(CODE[change], model, fast, torch.randn(2, 4, 5, 5), monkeypatch)
    assert not fast.convoy_report.untraced


@pytest.mark.parametrize("change", CODE)
@torch.no_grad()
def test_the_back_end_follows_them_too(change, monkeypatch):
    """Inductor has no part in this, and takes seconds."""
    monkeypatch.setattr(
        "torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graph.forward
    )
    model = Net()
    twin, x = copy.deepcopy(model), torch.randn(2, 4, 5, 5)
    fast = compiled(twin)
    assert_follows(
        lambda m, patch: CODE[change](twin if m is fast else m, patch), model, fast, x, monkeypatch
    )


@torch.no_grad()
def test_the_back_end_follows_a_hook_where_it_was_given_no_graph():
    class Breaks(Net):
        def forward(self, x):
            y = self.head(x)
            torch._dynamo.graph_break()
            return y

    model, x = Breaks(), torch.randn(2, 4, 5, 5)
    fast = compiled(model)
    assert_close(fast(x), x)
    model.head.register_forward_hook(negate)
    assert_close(fast(x), -x)


@torch.no_grad()
def test_patches_and_hooks_can_be_replaced_and_taken_away():
    model, x = Net(), torch.randn(2, 4, 5, 5)
    fast = optimize(model)
    for change in (
        CODE["_conv_forward"],
        lambda m, _: setattr(m.conv, "_conv_forward", types.MethodType(lambda c, x, *_: x, m.conv)),
        lambda m, _: delattr(m.conv, "_conv_forward"),
        CODE["hook"],
        lambda m, _: (
            m.norm._forward_hooks.clear() or m.norm.register_forward_hook(lambda *a: a[2] + 1)
        ),
        lambda m, _: setattr(m.conv, "forward", torch.neg),
    ):
        assert_follows(change, model, fast, x, None)
    assert not fast.convoy_report.untraced


@torch.inference_mode()
def test_numpy_views_are_followed_and_parameters_stay_where_they_are():
    model, x = Net(), torch.randn(2, 4, 5, 5)
    fast = optimize(model)
    views = [m.conv.weight.detach().numpy() for m in (model, fast)]
    fast(x)
    for view in views:
        view[:2] = 0
    assert_close(fast(x), model(x))
    assert fast.conv.weight.data_ptr() == views[1].ctypes.data


@torch.no_grad()
def test_a_hook_that_stops_a_capture_does_so_only_while_it_is_there():
    fast, x, seen = optimize(Net()), torch.randn(2, 4, 5, 5), []
    hook = fast.conv.register_forward_hook(lambda m, inputs, y: seen.append(repr(y)))
    assert_runs_in_convoy(1, fast, x, fused=False)
    assert len(seen) == 2
    hook.remove()
    assert_runs_in_convoy(1, fast, x)
    assert not fast.convoy_report.remarks()


def test_dropout_that_is_active_in_an_evaluated_model_stays_active():
    model = Net()
    model.drop.train()
    assert optimize(model).drop.training and not optimize(model.train()).drop.training


@torch.no_grad()
def test_frozen_covers_only_the_models_own_weights():
    class Given(nn.Module):
        def forward(self, x, w):
            return functional.conv2d(x, w) + functional.conv2d(x, 2 * w)

    fast, x, w = optimize(Given(), frozen=True), torch.randn(1, 4, 5, 5), torch.randn(4, 4, 3, 3)
    for _ in range(3):
        w.data.add_(1)
        assert_close(fast(x, w), Given()(x, w))


def assert_same_layout(fast, model, *inputs):
    y, expected = fast(*inputs), model(*inputs)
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
            model = model.to(memory_format=weights)
            assert_same_layout(optimize(model), model, x)
            assert_same_layout(optimize(model), model, x[0])


@pytest.mark.parametrize(
    ("rank", "layers"),
    [
        (2, [nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular")]),
        (3, [nn.Conv3d(4, 4, 3), nn.Softplus()]),
        (3, [nn.AvgPool3d(2), nn.ConvTranspose3d(4, 4, 2)]),
    ],
)
@torch.no_grad()
def test_a_view_works_where_pytorch_drops_channels_last(rank, layers):
    class Flattens(nn.Sequential):
        def forward(self, x):
            return super().forward(x).view(1, -1)

    model, x = Flattens(*layers), torch.randn(1, *[4] * rank, 4).movedim(-1, 1)
    assert_close(optimize(model)(x), model(x))


class Adds(Net):
    def forward(self, x, other):
        return other + self.conv(x), (self.conv(x) + other).relu()


@pytest.mark.parametrize(
    "other",
    [
        2.0,
        torch.ones(4, 1, 1),
        torch.ones(()).expand(2, 4, 3, 3),
        torch.arange(3.0).expand(2, 4, 3, 3),
        torch.ones(5, 2, 4, 3, 3),
        torch.ones(2, 4, 3, 3).double(),
        torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last),
    ],
)
@torch.no_grad()
def test_a_sum_keeps_its_shape_type_and_layout(other):
    # Integers, whose f32 sums are exact: a float64 result is held to float64's tolerance.
    model, x = Adds(), torch.randint(-9, 10, (2, 4, 5, 5)).float()
    for parameter in model.parameters():
        parameter.copy_(torch.randint_like(parameter, -9, 10))
    fast = optimize(model)
    for i in (0, 1):
        assert_same_layout(lambda *a, i=i: fast(*a)[i], lambda *a, i=i: model(*a)[i], x, other)


@pytest.mark.parametrize("rows", [3, 4])
def test_a_batch_norm_after_an_unbatched_layer_keeps_its_axis(rows):
    model, x = prepared(nn.Sequential(nn.MaxPool1d(2), nn.BatchNorm1d(4))), torch.randn(rows, 8)
    assert_close(optimize(model)(x), model(x))
