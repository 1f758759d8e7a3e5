"""Who owns which memory: a layer's weights, `out`, DLPack capsules, streams and CUDA graphs."""

import gc
import pickle
import time
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from test_functions import DEVICES, assert_close, channels_last, normal
from torch.nn import functional

import convoy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def exact_conv(x, w, bias=None, **arguments):
    x, w, bias = (t if t is None else torch.as_tensor(t).cpu().double() for t in (x, w, bias))
    return functional.conv2d(x, w, bias, **arguments)


def litter(device="cpu"):
    """Takes whatever memory was freed lately, and fills it."""
    sizes = [2**power for power in range(4, 18) for _ in range(16)]
    return [torch.full((size,), 1e3, device=device) for size in sizes]


class Foreign:
    """Offers only DLPack, with a new copy in each capsule, which it spoils when that is freed."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, stream=None):
        memory = self.array.copy()
        exported = memory.view()
        weakref.finalize(exported, memory.fill, np.nan)
        return exported.__dlpack__()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_a_layer_keeps_the_values_that_it_was_made_with(device, arrange):
    w, bias = arrange(normal(32, 32, 3, 3, device=device) / 17), normal(32, device=device)
    scale = torch.ones(32, device=device)
    inputs = [normal(1, 32, size, size, device=device) for size in (40, 3)]
    exact = [exact_conv(x, w, bias) for x in inputs]
    layer = convoy.Layer(w, bias, scale=scale)
    for tensor in (w, bias, scale):
        tensor.fill_(np.nan)
        tensor.data = torch.empty(0, device=device)
    _held = litter(device)
    for x, y in zip(inputs, exact, strict=True):
        assert_close(layer(x), y)


def test_a_layer_keeps_numpy_values_too():
    x, w, bias = normal(1, 4, 6, 6).numpy(), normal(5, 4, 3, 3).numpy(), normal(5).numpy()
    exact, layer = exact_conv(x, w, bias), convoy.Layer(w, bias)
    w[...] = bias[...] = np.nan
    assert_close(layer(x), exact)


def test_sending_a_layer_to_another_process_moves_none_of_its_memory():
    x, w, bias = normal(1, 4, 6, 6), normal(64, 4, 3, 3), normal(64)
    layer = convoy.Layer(w, bias)
    sent = pickle.loads(ForkingPickler.dumps(layer))
    _held = litter()
    assert_close(layer(x), exact_conv(x, w, bias))
    assert_close(sent(x), exact_conv(x, w, bias))


def test_a_capsule_lives_until_the_work_is_done():
    arrays = [normal(*shape).numpy() for shape in [(1, 4, 6, 6), (5, 4, 3, 3), (5,), (1, 5, 4, 4)]]
    exact = exact_conv(*arrays[:3]) + torch.from_numpy(arrays[3])
    x, w, bias, residual = map(Foreign, arrays)
    y = convoy.conv(x, w, bias, residual=residual)
    assert_close(y, exact)
    assert_close(convoy.Layer(w, bias)(x, residual), exact)
    assert convoy.diagnose(x, w, Foreign(y), bias, residual=residual).ok


def test_read_only_arrays_are_read_but_never_written():
    arrays = [normal(*shape).numpy() for shape in [(1, 4, 6, 6), (5, 4, 3, 3), (5,), (1, 5, 4, 4)]]
    exact = exact_conv(*arrays[:3]) + torch.from_numpy(arrays[3])
    x, w, bias, residual = (np.frombuffer(a.tobytes(), "f").reshape(a.shape) for a in arrays)
    assert_close(convoy.conv(x, w, bias, residual=residual), exact)
    layer = convoy.Layer(w, bias)
    assert_close(layer(x, residual, out=residual.copy()), exact)
    with pytest.raises(convoy.InvalidError, match="out is read-only"):
        layer(x, residual, out=residual)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "split",
    [
        lambda t: (t[:, :4], t[:, 4:]),
        lambda t: (t[:, 1::2], t[:, ::2]),
        lambda t: (t[..., 0:16:2], t[..., 1::2]),
        lambda t: (t[..., :6, :8], t[..., :6, 8:16]),
        lambda t: (t[..., 6:, :8], t[..., ::2, 9:]),
    ],
)
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_x_and_out_may_interleave(device, split, arrange):
    x, out = split(arrange(normal(2, 8, 12, 17, device=device)))
    w = normal(x.shape[1], x.shape[1], 3, 3, device=device)
    exact, before = exact_conv(x, w, padding=1), x.clone()
    assert_close(convoy.conv(x, w, padding=1, out=out), exact)
    assert torch.equal(x, before)


@pytest.mark.parametrize("device", DEVICES)
def test_an_out_that_shares_elements_is_refused_untouched(device):
    whole, w = normal(1, 2, 10, 10, device=device), normal(2, 2, 3, 3, device=device)
    x, out, before = whole.clone(), whole[..., 1:-1, 1:-1], whole.clone()
    for message, change in [
        ("y shares memory with x", {"x": whole}),
        ("y shares memory with residual", {"residual": whole[..., :8, :8]}),
        ("y shares memory with residual", {"residual": out[:, :, 1:2]}),
        ("has other strides", {"residual": out[:, :1]}),
        ("out shares memory with w", {"w": whole.flatten()[:36].view(2, 2, 3, 3)}),
        ("out shares memory with bias", {"bias": whole[0, :, 1, 1]}),
        ("out shares memory with scale", {"scale": whole[0, 1, 8, 8:]}),
        ("elements of y, .* overlap", {"out": out[:, :1].expand(1, 2, 8, 8)}),
        ("elements of y, .* overlap", {"out": whole.as_strided((1, 2, 8, 8), (0, 64, 7, 1))}),
    ]:
        with pytest.raises(convoy.InvalidError, match=message):
            convoy.conv(**{"x": x, "w": w, "out": out} | change)
        assert torch.equal(whole, before)
    bias = whole[0, :, 1, 0]  # between the rows of out
    assert_close(convoy.conv(x, w, bias, out=out), exact_conv(x, w, bias))


def test_a_layer_takes_the_functions_argument_names():
    x, w = normal(1, 4, 9, 9), normal(5, 4, 3, 3)
    for arguments in [{"padding": (2, 1), "padding_mode": "reflect"}, {"padding": "valid"}]:
        assert torch.equal(convoy.Layer(w, **arguments)(x), convoy.conv(x, w, **arguments))
    for arguments in [{}, {"count_include_pad": False, "stride": 2}]:
        layer = convoy.Layer(op="avgpool", kernel_size=3, padding=1, **arguments)
        assert_close(layer(x), functional.avg_pool2d(x.double(), 3, padding=1, **arguments))
    with pytest.raises(convoy.InvalidError, match="padding and pad are the same"):
        convoy.Layer(w, padding=1, pad=1)


def gpu_case():
    shapes = [(2, 32, 16, 16), (32, 32, 3, 3), (32,)]
    x, w, bias = (normal(*shape, device="cuda") for shape in shapes)
    w /= 17  # for outputs of size 1
    return x, w, bias, exact_conv(x, w, bias)


def delay():
    """Holds up the current stream for some tens of milliseconds."""
    torch.cuda._sleep(100_000_000)


@needs_gpu
def test_weights_are_copied_on_one_stream_and_outlive_their_use_on_another():
    x, w, bias, exact = gpu_case()
    making, running = torch.cuda.Stream(), torch.cuda.Stream()
    convoy.conv(x, w, bias)  # loading the kernels would wait for every stream
    torch.cuda.synchronize()
    with torch.cuda.stream(making):
        delay()
        layer = convoy.Layer(w * 1, bias * 1)
    with torch.cuda.stream(running):
        first = layer(x)
        delay()
        second = layer(x)
    del layer
    with torch.cuda.stream(making):
        _held = litter("cuda")
    torch.cuda.synchronize()
    assert_close(first, exact)
    assert_close(second, exact)


@needs_gpu
@pytest.mark.parametrize("first_step", ["call", "make", "nothing"])
def test_a_capture_caches_nothing_that_has_not_run(first_step):
    x, w, bias, exact = gpu_case()
    layer = None if first_step == "nothing" else convoy.Layer(w, bias)
    if first_step == "call":
        layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        layer = layer or convoy.Layer(w, bias)
        y, once = layer(x), convoy.conv(x, w, bias.double())
    assert_close(layer(x), exact)  # before any replay
    del layer
    gc.collect()
    torch.cuda.empty_cache()
    _held = litter("cuda")
    for _ in range(2):
        y.zero_(), once.zero_()
        graph.replay()
        assert_close(y, exact)
        assert_close(once, exact)


@needs_gpu
def test_weights_live_as_long_as_the_graph_and_no_longer():
    x, w, bias, _ = gpu_case()
    layer, graph = convoy.Layer(w, bias), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        layer(x)
    weights = weakref.ref(layer._weights)
    del layer
    convoy.conv(x, w)  # planning is when the memory of dead graphs is released
    assert weights() is not None
    del graph
    for _ in range(200):  # the driver reports on a thread of its own
        torch.cuda.synchronize()
        convoy.conv(x, w)
        if weights() is None:
            break
        time.sleep(0.01)
    assert weights() is None


@needs_gpu
def test_cupy_weights_are_copied_and_outlive_streams_and_graphs():
    cupy = pytest.importorskip("cupy")
    *tensors, exact = gpu_case()
    x, w, bias = (cupy.asarray(t.cpu().numpy()) for t in tensors)
    layer, stream = convoy.Layer(w, bias), cupy.cuda.Stream(non_blocking=True)
    w.fill(np.nan), bias.fill(np.nan)
    with stream:
        stream.begin_capture()
        replayed = layer(x)
        graph = stream.end_capture()
        eager = layer(x)
    del layer
    _held = [cupy.full(2**power, 1e3, "f") for power in range(4, 18) for _ in range(16)]
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert_close(eager.get(), exact)
    assert_close(replayed.get(), exact)
