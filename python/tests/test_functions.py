import concurrent.futures
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

import convoy
import convoy.testing

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def normal(*shape, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


def assert_close(y, exact):
    torch.testing.assert_close(torch.as_tensor(y).cpu().double(), exact.cpu(), rtol=1e-4, atol=2e-4)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "arrange", [torch.clone, channels_last, lambda x: x.repeat_interleave(2, -1)[..., ::2]]
)
def test_arguments_mean_what_they_mean_in_pytorch(device, rank, arrange):
    x = arrange(normal(2, 6, *[9, 8, 7][:rank], device=device))
    w, bias = arrange(normal(6, 3, *[3] * rank, device=device)), normal(6, device=device)
    exact = (x.double(), w.double(), bias.double())
    for name, ours, arguments in [
        ("conv", convoy.conv, (2, 1, 2, 2)),
        ("conv", convoy.conv, (1, "same", 2, 2)),
        ("conv_transpose", convoy.conv_transpose, (2, 1, 1, 2, 3)),
    ]:
        theirs = getattr(functional, f"{name}{rank}d")
        assert_close(ours(x, w, bias, *arguments), theirs(*exact, *arguments))
        assert_close(ours(x[0], w, bias, *arguments), theirs(*exact, *arguments)[0])
    for name, arguments in [("max_pool", (3, None, 1, 1, True)), ("avg_pool", (3, 2, 1, True))]:
        theirs = getattr(functional, f"{name}{rank}d")
        assert_close(getattr(convoy, name)(x, *arguments), theirs(x.double(), *arguments))


@pytest.mark.parametrize("device", DEVICES)
def test_the_epilogue_writes_in_place_into_a_view(device):
    x, w = normal(2, 4, 9, 9, device=device), normal(5, 4, 3, 3, device=device)
    scale, bias = normal(5, device=device), normal(1, 5, 1, 1, device=device)
    whole = normal(2, 8, 7, 7, device=device)
    exact = whole.double()
    exact[:, 2:7] = functional.silu(
        functional.conv2d(x.double(), w.double()) * scale[:, None, None] + bias + exact[:, 2:7]
    )
    part = whole[:, 2:7]
    assert convoy.conv(x, w, bias, scale=scale, residual=part, act="silu", out=part) is part
    assert_close(whole, exact)
    assert_close(convoy.conv(x, w, residual=bias), functional.conv2d(x.double(), w.double()) + bias)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("act", ["gelu_tanh", "hardswish", "hardsigmoid", "elu", "mish"])
def test_activations_match_pytorchs_over_the_whole_range(device, act):
    functions = torch.nn.functional
    theirs = getattr(functions, act, lambda v: functions.gelu(v, approximate="tanh"))
    far = torch.logspace(-30, 38, 200)
    x = torch.cat([torch.linspace(-30, 30, 6001), far, -far, torch.tensor([torch.nan, torch.inf])])
    x, w = x.view(1, 1, -1).to(device), torch.ones(1, 1, 1, device=device)
    y, right = convoy.conv(x, w, act=act), theirs(x.double()).float()
    torch.testing.assert_close(y, right, rtol=1e-6, atol=1e-6, equal_nan=True)


def test_numpy_keeps_its_layout_and_type():
    x = channels_last(normal(1, 4, 9, 9)).half().numpy()
    x.flags.writeable = False
    w = normal(5, 4, 3, 3).half().numpy()[:, :, ::-1]
    y = convoy.conv(x, w)
    assert y.dtype == np.float16
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    convoy.testing.assert_conv_close(x, w, y)
    assert convoy.conv(x[:0], w).shape == (0, 5, 7, 7)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_gpu_arrays_run_on_their_current_stream():
    cupy = pytest.importorskip("cupy")
    x, w = normal(8, 16, 64, 64, device="cuda"), normal(16, 16, 3, 3, device="cuda")
    exact, layer = functional.conv2d(x.double(), w.double()), convoy.Layer(w)
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # work on any other stream would not be captured
        y = layer(x)
    y.zero_()
    graph.replay()
    assert_close(y, exact)
    with cupy.cuda.Stream(non_blocking=True):
        y = convoy.conv(cupy.from_dlpack(channels_last(x)), cupy.from_dlpack(w))
        assert_close(y.get(), exact)
    with pytest.raises(convoy.InvalidError, match="another device"):
        layer(x.cpu())


def test_a_layer_packs_once_serves_threads_and_pickles():
    w = normal(16, 16, 3)
    layer, exact = convoy.Layer(w, pad=1, math="direct"), w.double()
    copy = pickle.loads(pickle.dumps(layer))
    inputs = [normal(1, 16, length) for length in range(500, 520)]
    layer(inputs[0])
    w.zero_()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(layer, inputs), strict=True):
            assert_close(y, functional.conv1d(x.double(), exact, padding=1))
    assert torch.equal(copy(inputs[0]), layer(inputs[0]))
    assert layer.problem(inputs[0]) == "x=1x16x500 w=16x16x3 pad=1 math=direct"
    assert "cpu.direct" in layer.explain(inputs[0])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_that_share_a_plan_each_read_their_own_arrays():
    x = torch.randn(1, 8, 9, 9)
    for layout in (torch.contiguous_format, torch.channels_last) * 2:
        w, bias = torch.randn(8, 8, 3, 3).to(memory_format=layout), torch.randn(8)
        torch.testing.assert_close(convoy.conv(x, w, bias), torch.conv2d(x, w, bias))
        torch.testing.assert_close(convoy.conv(x, w), torch.conv2d(x, w))
    with pytest.raises(convoy.InvalidError, match="bias is"):
        convoy.conv(x, w, bias[:7])


def test_a_forked_child_does_not_wait_for_lost_threads():
    x, layer = normal(1, 32, 64, 64).numpy(), convoy.Layer(normal(32, 32, 3, 3).numpy())
    y = layer(x)
    if (child := os.fork()) == 0:
        os._exit(not np.array_equal(layer(x), y))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": np.ones((2, 2, 3), "f")}, "did you mean groups=2"),
        ({"x": np.ones((1, 4, 9))}, "x is float64"),
        ({"x": np.ones((1, 4, 9), "f")[..., ::-1]}, "negative strides"),
        ({"x": np.ones((4,), "f")}, "needs two axes"),
        ({"w": np.ones((2, 4, 3), "e")}, "w is f16, but must be f32"),
        ({"bias": np.ones(3, "f")}, r"bias is \(3,\), but must be \(2,\)"),
        ({"bias": np.ones(2, "F")}, "bias is complex64, but must be real"),
        ({"scale": torch.ones(2, dtype=torch.cfloat)}, "scale is torch.complex64"),
        ({"out": np.ones((1, 2, 8), "f")}, r"must be \(1, 2, 7\)"),
        ({"residual": np.ones((1, 2, 8), "f")}, "does not broadcast"),
        ({"act": "swish"}, "act=swish is not one of"),
        ({"act": "relu groups=2"}, "not a single word"),
    ],
)
def test_errors_name_the_cause(change, message):
    with pytest.raises(convoy.InvalidError, match=message):
        convoy.conv(**{"x": np.ones((1, 4, 9), "f"), "w": np.ones((2, 4, 3), "f")} | change)


def test_an_option_that_is_no_fit_integer_is_named():
    x, w = np.ones((1, 4, 9), "f"), np.ones((2, 4, 3), "f")
    with pytest.raises(convoy.InvalidError, match="workspace_cap=-1 is out of range"):
        convoy.Layer(w, workspace_cap=-1)(x)
    with pytest.raises(convoy.InvalidError, match=r"workspace_cap=1\.5 is not an integer"):
        convoy.Layer(w, workspace_cap=1.5)(x)
    with pytest.raises(convoy.InvalidError, match="threads=4294967296 is out of range"):
        convoy.set_threads(2**32)
    with pytest.raises(convoy.InvalidError, match="seed=-1 is out of range"):
        convoy.audit(convoy.conv, "x=1x4x9 w=2x4x3", seed=-1)


@pytest.mark.parametrize("name", ["x", "w", "bias", "scale", "residual", "out"])
def test_a_gradient_is_given_or_refused_and_never_dropped(name):
    y = (1, 2, 7)
    shapes = {"x": (1, 4, 9), "w": (2, 4, 3), "bias": 2, "scale": 2, "residual": y, "out": y}
    given = {key: torch.ones(shape) for key, shape in shapes.items()}
    given["bias"] = given["bias"].double()  # so that the layer holds a copy
    given[name].requires_grad_()
    call = given["x"], given["residual"], given["out"]
    with torch.no_grad():
        layer = convoy.Layer(given["w"], given["bias"], scale=given["scale"])
        assert torch.equal(layer(*call), torch.full(y, 14.0))
    with pytest.raises(convoy.InvalidError, match="out takes no gradient"):
        layer(*call)
    with pytest.raises(convoy.InvalidError, match="out takes no gradient"):
        convoy.conv(**given)
    if name in ("x", "residual"):
        assert layer(*call[:2]).requires_grad
    elif name != "out":
        with pytest.raises(convoy.InvalidError, match="its own copy of the weights"):
            layer(*call[:2])
    assert convoy.conv(**given | {"out": None}).requires_grad == (name != "out")


@pytest.mark.parametrize("batch", [(), (1,)])
def test_autograd_sees_a_write_to_out(batch):
    saved = torch.ones(*batch, 2, 4)
    loss = (torch.ones(4, requires_grad=True) * saved).sum()
    convoy.max_pool(normal(*batch, 2, 8), 2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():  # such tensors have no version
        out = torch.empty_like(saved)
        assert torch.equal(convoy.max_pool(normal(*batch, 2, 8), 2, out=out), saved)


@pytest.mark.parametrize(
    ("shape", "arguments", "rank"),
    [
        ((4, 8), [2], 1),
        ((4, 8), [(2,)], 1),
        ((4, 8, 8), [2], 1),
        ((4, 8, 8), [(2, 2)], 2),
        ((4, 8, 8), [2, (2, 1)], 2),
        ((4, 8, 8), [2, 2, np.array([1, 0])], 2),
        ((4, 8, 8, 8), [(2, 2, 2)], 3),
    ],
)
def test_a_pooling_is_unbatched_where_its_arguments_tell(shape, arguments, rank):
    x, plain = normal(*shape), [np.array(a).tolist() for a in arguments]
    exact = getattr(functional, f"max_pool{rank}d")(x, *plain)
    assert torch.equal(convoy.max_pool(x, *arguments), exact)


def test_unbatched_results_are_diagnosed():
    x, w, residual = normal(8, 12, 12), normal(8, 8, 3, 3), normal(8, 10, 10)
    assert convoy.diagnose(x, w, functional.conv2d(x, w) + residual, residual=residual).ok
    assert convoy.diagnose(x, w, functional.conv2d(x, w.flip(2, 3))).causes == ("flipped_kernel",)
    assert convoy.diagnose(x, None, functional.max_pool2d(x, 2, 1), op="maxpool", kernel=(2, 2)).ok


@pytest.mark.parametrize("make", [np.array, torch.tensor, lambda v: np.array(v)[()]])
def test_arguments_may_be_arrays_and_their_scalars(make):
    x = normal(1, 2, 7, 7)
    y = convoy.max_pool(x, make(2), make([2, 3]), ceil_mode=make(True))
    assert torch.equal(y, functional.max_pool2d(x, 2, (2, 3), ceil_mode=True))


@pytest.mark.parametrize(
    "keys", [{"layout": "nhwc"}, {"w_layout": "hwio"}, {"dtype": "bf16"}, {"y_strides": (1, 1, 1)}]
)
def test_keys_that_the_arrays_decide_are_refused(keys):
    x, w = normal(1, 4, 9), normal(2, 4, 3)
    with pytest.raises(convoy.InvalidError, match="is read from the arrays"):
        convoy.Layer(w, **keys)
    with pytest.raises(convoy.InvalidError, match="is read from the arrays"):
        convoy.diagnose(x, w, functional.conv1d(x, w), **keys)


def test_y_layout_chooses_the_layout_of_y():
    x, w = normal(1, 4, 9), normal(2, 4, 3)
    for given, y_layout, strides in [(x, "nhwc", (1, 2)), (channels_last(x), "nchw", (7, 1))]:
        y = convoy.Layer(w, y_layout=y_layout)(given)
        assert y.stride()[1:] == strides
        assert_close(y, functional.conv1d(x.double(), w.double()))
    with pytest.raises(convoy.InvalidError, match="out is nchw, but y_layout=nhwc"):
        convoy.Layer(w, y_layout="nhwc")(x, out=torch.empty(1, 2, 7))


def test_a_flipped_kernel_is_diagnosed():
    x, w = normal(2, 8, 12, 12), normal(8, 8, 3, 3)
    assert convoy.diagnose(x, w, functional.conv2d(x, w, padding=1), padding=1).causes == ()
    flipped = functional.conv2d(x, w.flip(2, 3))
    assert convoy.diagnose(x, w, flipped).causes == ("flipped_kernel",)
    with pytest.raises(AssertionError, match="flipped_kernel"):
        convoy.testing.assert_conv_close(x, w, flipped)


def test_no_transform_excuses_these():
    torch.manual_seed(0)
    x, w = torch.randn(1, 8, 40, 40), torch.randn(8, 8, 3, 3)
    x[0, 0, 3, 3] = torch.inf
    y = torch.conv2d(x, w)
    assert convoy.diagnose(x, w, y).ok
    assert not convoy.diagnose(x, w, torch.where(y.isinf(), -y, y)).ok

    y = torch.conv2d(x, w[:, :1], groups=8)
    y[0, :, 3, 3] = torch.nan
    assert not convoy.diagnose(x, w[:, :1], y, groups=8).ok

    x[0, 0, 3, 3] = 1e9
    y = torch.conv2d(x, w[..., :2, :2], stride=2)
    y[..., 2:8, 2:8] = 0
    assert not convoy.diagnose(x, w[..., :2, :2], y, stride=2).ok

    x = torch.zeros(1, 8, 4000)
    x[..., :1500] = 1e20
    y = torch.conv1d(x, w[..., 0])
    y[..., 3000:] = 12345
    assert not convoy.diagnose(x, w[..., 0], y).ok


def test_an_audit_checks_any_callable():
    def right(x, w, bias):
        return functional.conv2d(*map(torch.from_numpy, (x, w, bias)), stride=2)

    problem = "x=2x8x12x12 w=6x8x3x3 stride=2 bias=1 layout=nhwc w_layout=hwio"
    assert convoy.audit(right, problem).ok
    report = convoy.audit(lambda x, w, bias: right(x, w, 0 * bias), problem)
    assert not report
    assert "bias" in report.causes
    with pytest.raises(ZeroDivisionError):
        convoy.audit(lambda x, w, bias: 1 / 0, problem)


def test_the_wheel_carries_the_program_which_tunes_for_it(tmp_path):
    tuning, problem = tmp_path / "tuning", "x=1x4x9 w=2x4x3"
    command = ["tune", problem, "--solver", "ref", "--no-vendor", "-o", tuning]
    subprocess.run([sys.executable, "-m", "convoy", *command], check=True)
    convoy.load_tuning(tuning)
    assert "solver     ref" in convoy.Layer(normal(2, 4, 3)).explain(normal(1, 4, 9))
    tuning.write_text("convoy-tuning 1\n")
    convoy.load_tuning(tuning)


@pytest.mark.parametrize("order", ["torch, convoy", "convoy, torch"])
def test_one_openmp_runtime_in_either_order(order):
    script = f"import {order}; print(open('/proc/self/maps').read())"
    maps = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    files = {line.split()[-1] for line in maps.stdout.splitlines() if line}
    assert (
        len([f for f in files if os.path.basename(f).startswith(("libgomp", "libomp", "libiomp"))])
        == 1
    )


def test_a_negated_view_is_refused():
    x = torch.randn(1, 1, 9, dtype=torch.complex64).conj().imag
    with pytest.raises(convoy.InvalidError, match="resolve_neg"):
        convoy.max_pool(x, 2)


def test_a_residual_that_is_y_in_another_order_is_refused():
    x, w, y = torch.ones(1, 1, 4, 4), torch.ones(1, 1, 1, 1), torch.ones(1, 1, 4, 4)
    with pytest.raises(convoy.InvalidError, match="has other strides"):
        convoy.conv(x, w, residual=y.transpose(2, 3), out=y)
