"""Gradients of the array functions, and models that train under enable() and the back end."""

import copy
import functools
import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import convoy
import convoy.torch
from convoy.torch import _passes, _training

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune.py"
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.fixture
def passes(monkeypatch):
    """The problem keys of each pass that the library runs."""
    seen, run = [], _passes.Pass._run

    def note(self, *arguments):
        seen.append(self.keys)
        return run(self, *arguments)

    monkeypatch.setattr(_passes.Pass, "_run", note)
    return seen


def count(passes, *words):
    return sum(all(word in keys for word in words) for keys in passes)


def assert_near(got, expected, tolerance=1e-5):
    for a, b in zip(got, expected, strict=True):
        assert a.shape == b.shape
        assert (a.double() - b).norm() <= tolerance * b.norm()


def two_orders(function, tensors):
    """y, its gradients, and the gradients of a penalty on those."""
    tensors = [t.detach().requires_grad_() for t in tensors]
    y = function(*tensors)
    weights = torch.arange(y.numel(), device=y.device).view(y.shape).double().sin().to(y.dtype)
    first = torch.autograd.grad((y * y * weights).sum(), tensors, create_graph=True)
    return y, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), tensors)


def channels(t):
    return t.view(-1, 1, 1)


X, W, K, Y = (2, 4, 9, 8), (6, 4, 3, 3), (6,), (2, 6, 7, 6)
FUNCTIONS = {
    "strided": (
        lambda x, w, b: convoy.conv(x, w, b, (2, 1), (1, 2), (1, 2), 2),
        lambda x, w, b: functional.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2),
        [X, (6, 2, 3, 3), K],
    ),
    "unbatched, same": (
        lambda x, w: convoy.conv(x, w, padding="same"),
        lambda x, w: functional.conv1d(functional.pad(x, (1, 2)), w),
        [(4, 11), (3, 4, 4)],
    ),
    "causal": (
        lambda x, w: convoy.conv(x, w, padding="causal", groups=4, act="silu"),
        lambda x, w: functional.silu(functional.conv1d(functional.pad(x, (3, 0)), w, groups=4)),
        [(2, 4, 11), (4, 1, 4)],
    ),
    **{
        mode: (
            lambda x, w, mode=mode: convoy.conv(x, w, padding=(1, 2), padding_mode=mode),
            lambda x, w, mode=mode: functional.conv2d(functional.pad(x, (2, 2, 1, 1), mode), w),
            [X, W],
        )
        for mode in ("reflect", "replicate", "circular")
    },
    "transposed": (
        lambda x, w, b: convoy.conv_transpose(x, w, b, 2, 1, 1),
        lambda x, w, b: functional.conv_transpose3d(x, w, b, 2, 1, 1),
        [(1, 4, 3, 4, 5), (4, 6, 3, 3, 3), K],
    ),
    "fused": (
        lambda x, w, b, r: convoy.conv(x, w, b, residual=r, act="relu"),
        lambda x, w, b, r: functional.relu(functional.conv2d(x, w, b) + r),
        [X, W, K, Y],
    ),
    "scaled, broadcast, prelu": (
        lambda x, w, s, b, r, a: convoy.conv(x, w, b, scale=s, residual=r, act="prelu", slope=a),
        lambda x, w, s, b, r, a: functional.prelu(
            functional.conv2d(x, w) * channels(s) + channels(b) + r, a
        ),
        [X, W, K, K, (6, 1, 6), K],
    ),
    "prologue, clip": (
        lambda x, w, a, b: convoy.conv(
            x, w, padding=1, pre_scale=a, pre_bias=b, pre_act="silu", act="clip", clip_max=2
        ),
        lambda x, w, a, b: functional.conv2d(
            functional.silu(x * a[..., None, None] + b[..., None, None]), w, padding=1
        ).clamp(max=2),
        [X, W, (2, 4), (2, 4)],
    ),
    "statistics": (
        lambda x, w: convoy.conv(x, w, statistics=True)[1],
        lambda x, w: torch.stack(
            torch.var_mean(functional.conv2d(x, w), (2, 3), correction=0)[::-1], 2
        ),
        [X, W],
    ),
    "max": (
        lambda x: convoy.max_pool(x, 3, 2, 1, ceil_mode=True),
        lambda x: functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        [X],
    ),
    "average": (
        lambda x: convoy.avg_pool(x, 3, 2, 1, count_include_pad=False),
        lambda x: functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        [X],
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_functions_have_two_derivatives(name, device, passes):
    ours, theirs, shapes = FUNCTIONS[name]
    tensors = [torch.randn(shape, device=device) for shape in shapes]
    expected = two_orders(theirs, [t.double() for t in tensors])
    assert_near(two_orders(ours, tensors), expected)
    assert count(passes, "pass=dx") > 0
    with torch.no_grad():
        assert_near([ours(*tensors)], expected[:1])


@pytest.mark.parametrize(
    "act",
    ["relu6", "leaky_relu", "gelu", "gelu_tanh", "sigmoid", "tanh", "hardswish", "elu", "mish"],
)
def test_a_gradient_does_not_change_the_activation(act):
    x, w = torch.randn(X), torch.randn(W)
    assert_near([convoy.conv(x, w.clone().requires_grad_(), act=act)], [convoy.conv(x, w, act=act)])


def test_a_layer_passes_a_gradient_to_its_input(device):
    x, w = torch.randn(X, device=device), torch.randn(W, device=device)
    layer = convoy.Layer(w, flip=True, act="tanh")
    expected = two_orders(
        lambda x: functional.conv2d(x, w.double().flip(2, 3)).tanh(), [x.double()]
    )
    assert_near(two_orders(layer, [x]), expected, 1e-4)


@pytest.mark.parametrize("dual", range(3))
def test_a_tangent_is_given_or_refused_and_never_dropped(dual):
    x, w, b = given = [torch.randn(shape) for shape in (X, W, K)]
    with torch.no_grad(), forward_ad.dual_level():
        given[dual] = forward_ad.make_dual(given[dual], torch.randn_like(given[dual]))
        assert_near(*(forward_ad.unpack_dual(f(*given)) for f in (convoy.conv, functional.conv2d)))
        if dual:
            with pytest.raises(convoy.InvalidError, match="its own copy of the weights"):
                convoy.Layer(*given[1:])(x)
    with pytest.raises(convoy.InvalidError, match=r"under torch\.func"):
        torch.func.jvp(lambda x: convoy.conv(x, w, b), (x,), (x,))


def test_the_functions_run_inside_compiled_code():
    x, w = torch.randn(X), torch.randn(W)
    layer = convoy.Layer(w)

    def function(x):
        return convoy.max_pool(convoy.conv(x.sin(), w) * layer(x), 2)

    assert_near(
        two_orders(torch.compile(function, backend="eager"), [x]), two_orders(function, [x])
    )


def test_ties_and_nans_go_where_pytorch_sends_them(device):
    x = torch.randint(2, X, device=device).float()
    x[0, 0, 2:4, 2:4] = torch.nan
    gradients = [
        torch.autograd.grad(pool(x.requires_grad_(), 3, 2, 1).sum(), x)[0]
        for pool in (convoy.max_pool, functional.max_pool2d)
    ]
    assert torch.equal(*gradients)


def test_an_empty_batch_has_a_gradient_of_zero(device):
    w = torch.randn(W, device=device, requires_grad=True)
    convoy.conv(torch.randn(0, 4, 9, 8, device=device), w).sum().backward()
    assert torch.equal(w.grad, torch.zeros_like(w))


def test_gradients_are_diagnosed_and_audited():
    x, w, b = (torch.randn(shape, requires_grad=True) for shape in (X, W, K))
    dy = torch.randn(Y)
    dx, dw, dbias = torch.autograd.grad(functional.conv2d(x, w, b), (x, w, b), dy)
    convoy.testing.assert_gradient_close(x, w, dy, dx=dx, dw=dw, dbias=dbias)
    assert not convoy.diagnose_gradient(x, w, dy, dw=dw.flip(2, 3))
    assert not convoy.diagnose_gradient(x, w, dy, dw=dw, dbias=dbias + 1)
    with pytest.raises(AssertionError):
        convoy.testing.assert_gradient_close(x, w, dy, dx=dx.roll(1, 3), dw=dw)

    def weight_gradient(dy, x, skipped=0):
        dy, x = torch.from_numpy(dy).double(), torch.from_numpy(x).double()
        return nn.grad.conv2d_weight(x[skipped:], W, dy[skipped:]), dy.sum((0, 2, 3))

    problem = "x=2x4x9x8 w=6x4x3x3 pass=dw bias=1"
    assert convoy.audit(weight_gradient, problem)
    assert not convoy.audit(functools.partial(weight_gradient, skipped=1), problem)


class Mixed(nn.Module):
    """Smooth, so that roundings choose no other branch of a ReLU."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect")
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.SiLU())
        self.up = nn.ConvTranspose2d(8, 4, 2, 2, bias=False)
        self.line = nn.Conv1d(4, 5, 2, dilation=2)
        self.checkpoints = False

    def forward(self, x):
        x = functional.max_pool2d(self.stem(x), 3, 1, 1)
        x = x + (
            checkpoint(self.block, x, use_reentrant=False) if self.checkpoints else self.block(x)
        )
        x = functional.adaptive_avg_pool2d(functional.avg_pool2d(self.up(x), 2), 4)
        return self.line(x.flatten(2))


def gradients(model, x, penalty=False):
    x = x.detach().requires_grad_()
    loss = model(x).square().sum() if penalty else model(x).sum()  # the latter's dy is expanded
    if penalty:
        loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    return loss.detach(), *torch.autograd.grad(loss, [x, *model.parameters()])


def mixed(device, layout=torch.contiguous_format):
    model = Mixed().to(device, memory_format=layout)
    x = torch.randn(2, 3, 16, 16, device=device).contiguous(memory_format=layout)
    return model, x, copy.deepcopy(model).double()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("penalty", [False, True])
def test_enable_takes_over_a_model(device, layout, penalty, passes):
    model, x, exact = mixed(device, layout)
    model.checkpoints = not penalty
    before = gradients(model, x, penalty)
    with convoy.torch.enable():
        got = gradients(model, x, penalty)
    assert_near(got, gradients(exact, x.double(), penalty))
    assert [t.is_contiguous() for t in got] == [t.is_contiguous() for t in before]
    assert count(passes, "pass=dw") >= 4 and count(passes, "pool", "pass=dx") >= 3
    passes.clear()
    gradients(model, x)
    assert not passes


def test_enable_follows_autocast(device, passes):
    model, x, _ = mixed(device)
    with torch.autocast(device, torch.bfloat16):
        expected = gradients(model, x)
        with convoy.torch.enable():
            got = gradients(model, x)
            assert model(x).dtype == torch.bfloat16
    assert_near(got, expected, 0.05)
    assert count(passes, "pass=dw") == 4


def test_enable_leaves_the_rest_to_pytorch(device, passes):
    model, x, exact = mixed(device)
    z = torch.randn(1, 2, 5, dtype=torch.complex128, device=device)

    def results():
        return [
            *gradients(exact, x.double()),
            functional.conv1d(z, z),
            model.stem(x[:0]),
            functional.avg_pool2d(x, 2, divisor_override=3),
            functional.adaptive_avg_pool2d(x, 5),
            functional.adaptive_avg_pool2d(x, (0, 2)),
            *functional.max_pool2d(x, 2, return_indices=True),
        ]

    expected = results()
    with convoy.torch.enable():
        torch.testing.assert_close(results(), expected)
        with pytest.raises(RuntimeError, match="to have 3 channels"):
            model.stem(x[:, :2])
        with pytest.raises(RuntimeError, match="at most half"):
            functional.max_pool2d(x, 2, padding=2)
    assert not passes


def test_enable_serves_inference_and_torch_func(device):
    model, x, _ = mixed(device)

    def results():
        with torch.inference_mode():
            ys = [model(x), functional.max_pool2d(x[0], 2), functional.avg_pool1d(x[0, 0], 2)]
        per_image = torch.vmap(torch.func.grad(lambda x: model(x[None]).sum()))(x)
        return *ys, per_image, torch.func.jvp(model, (x,), (x,))[1]

    expected = results()
    with convoy.torch.enable():
        assert_near(results(), expected)


def test_enable_serves_batched_gradients(device):
    model = nn.Sequential(nn.Conv1d(2, 2, 2), nn.MaxPool1d(3, 2, 1), nn.Tanh()).to(device)
    x = torch.randn(2, 2, 6, device=device, requires_grad=True)

    def results():
        y = model(x)
        rows = torch.eye(y.numel(), device=device).view(-1, *y.shape)
        return (
            *torch.vmap(lambda dy: torch.autograd.grad(y, x, dy))(rows),
            torch.autograd.functional.jacobian(model, x, vectorize=True),
            torch.autograd.functional.hessian(lambda x: model(x).sum(), x, vectorize=True),
        )

    expected = results()
    with convoy.torch.enable():
        assert_near(results(), expected)


def test_enable_nests_and_refuses_an_unknown_math(passes):
    layer, x = nn.Conv1d(2, 2, 1), torch.randn(1, 2, 3)
    convoy.torch.enable("direct")
    try:
        with convoy.torch.enable("tf32"):
            layer(x)
        with pytest.raises(convoy.InvalidError, match="math"):
            convoy.torch.enable("fast")
        layer(x)
    finally:
        convoy.torch.disable()
    layer(x)
    assert ["math=tf32" in keys for keys in passes] == [True, False]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiler_derives_the_backward_graph(device, dynamic, passes):
    def without_inductor(module, inputs):
        assert len(_training.rewrite_for_training(module.graph, "fp32")) == 6
        module.recompile()
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    torch._dynamo.reset()
    model, x, exact = mixed(device)
    compiled = torch.compile(model, backend=without_inductor, dynamic=dynamic, fullgraph=True)
    assert_near(gradients(compiled, x), gradients(exact, x.double()))
    assert count(passes, "pass=dw") == 4


@pytest.mark.slow
def test_the_back_end_trains(device, passes):
    torch._dynamo.reset()
    model, x, exact = mixed(device, torch.channels_last)
    model.checkpoints = True
    compiled = torch.compile(model, backend="convoy")
    assert_near(gradients(compiled, x), gradients(exact, x.double()))
    assert count(passes, "pass=dw") == 4
    with torch.autocast(device, torch.bfloat16):
        assert_near(gradients(compiled, x), gradients(model, x), 0.05)


def test_fine_tuning_follows_pytorch_and_repeats(device):
    example = runpy.run_path(str(EXAMPLE))
    train = functools.partial(example["train"], example["small_network"](), device, 6)
    expected = train()[0]
    with convoy.torch.enable():
        (losses, digest), again = train(), train()
    assert losses == pytest.approx(expected, rel=1e-3) and losses[-1] < losses[0]
    assert (losses, digest) == again


@pytest.mark.slow
def test_two_processes_train_as_one(device, tmp_path):
    script = """
        import sys, torch, convoy.torch
        from torch import distributed, nn
        from convoy.torch import _passes

        rank, store, device = int(sys.argv[1]), f"file://{sys.argv[2]}", sys.argv[3]
        distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3)).to(device)
        x = torch.randn(4, 3, 12, 12, device=device)
        whole = model.double()(x.double()).square().mean()
        expected = torch.autograd.grad(whole, list(model.parameters()))
        convoy.torch.enable()
        parallel = nn.parallel.DistributedDataParallel(model.float())
        parallel(x.chunk(2)[rank]).square().mean().backward()
        for parameter, gradient in zip(model.parameters(), expected):
            torch.testing.assert_close(parameter.grad, gradient.float())
        assert sum("pass=dw" in key[0] for key in _passes._passes) == 2
        distributed.destroy_process_group()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([*command, rank, tmp_path / "store", device], env=environment)
        for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
