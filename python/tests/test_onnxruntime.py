"""The plug-in in ONNX Runtime: what it takes, how it divides a model, and how it runs."""

import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx_models import Builder, alone, check, left, options, with_convoy

import convoy
import convoy.onnxruntime
from convoy.onnxruntime.__main__ import difference, main


def parts(report):
    return len({node.part for node in report.taken})


def residual_block(*shape):
    b = Builder()
    x = b.input(*shape)
    return b, b.model(b.Relu(b.Add(b.conv(b.Relu(b.conv(x, 16, 16)), 16, 16), x)))


def erf_gate(b, x):
    return b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)


def cubic(b, x, factor=0.044715):
    return b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), factor)), 0.7978846)


def fast_cubic(b, x):
    return b.Mul(b.Mul(x, 0.7978846), b.Add(1.0, b.Mul(b.Mul(0.044715, x), x)))


def centred(b, x, axes):
    return b.Sub(x, b.ReduceMean(x, axes))


def deviation(b, d, axes):
    return b.Sqrt(b.Add(b.ReduceMean(b.Mul(d, d), axes), 1e-3))


def normalised(b, d, axes):
    return b.Div(d, deviation(b, d, axes))


def grouped(b, x, back, scale=1.0):
    y = b.InstanceNormalization(b.Reshape(x, [0, 2, -1]), [scale] * 2, [0.0] * 2)
    return b.Reshape(y, back)


SPELT = [
    ("act=gelu", lambda b, x: b.Mul(b.Mul(x, erf_gate(b, x)), 0.5)),
    ("act=gelu", lambda b, x: b.Mul(b.Mul(0.5, x), erf_gate(b, x))),
    ("act=gelu", lambda b, x: b.Mul(x, b.Div(erf_gate(b, x), 2.0))),
    (None, lambda b, x: b.Mul(b.Mul(x, erf_gate(b, x)), 0.499)),
    (None, lambda b, x: b.Mul(b.Mul(b.Relu(x), erf_gate(b, x)), 0.5)),
    ("act=gelu_tanh", lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(cubic(b, x)), 1.0))),
    ("act=gelu_tanh", lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(fast_cubic(b, x)), 1.0))),
    (None, lambda b, x: b.Mul(b.Mul(x, 0.5), b.Add(b.Tanh(cubic(b, x, 0.05)), 1.0))),
    ("act=mish", lambda b, x: b.Mul(x, b.Tanh(b.Softplus(x)))),
    ("act=hardswish", lambda b, x: b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, 6.0)), 6.0)),
    ("layer_norm", lambda b, x: normalised(b, centred(b, x, [1]), [1])),
    ("rms_norm", lambda b, x: normalised(b, x, [1])),
    ("rms_norm", lambda b, x: b.Mul(b.Reciprocal(deviation(b, x, [1])), x)),
    ("group_norm", lambda b, x: normalised(b, centred(b, x, [2, 3]), [-2, -1])),
    (None, lambda b, x: normalised(b, centred(b, x, [1, 2, 3]), [1, 2, 3])),
    ("groups=2", lambda b, x: grouped(b, x, b.Shape(x))),
    (None, lambda b, x: grouped(b, x, b.Shape(x), scale=2.0)),
    (None, lambda b, x: grouped(b, x, b.Gather(b.Shape(x), [0, 1, 3, 2]))),
]


@pytest.mark.parametrize(("expected", "spell"), SPELT)
def test_spelt_out_forms_are_known_and_near_misses_are_not(expected, spell):
    b = Builder()
    model = b.model(b.conv(spell(b, b.conv(b.input("n", 4, "h", "w"), 4, 8)), 8, 4))
    report = check(model, b.feed(n=2, h=5, w=7), optimize=False)
    if expected:
        assert (left(report), parts(report)) == ([], 1)
        assert f"{expected} " in report.graphs[1].replace("\n", " ")
    else:
        assert report.left


def test_a_pattern_is_left_whole_if_another_node_reads_its_inside():
    b = Builder()
    x = b.conv(b.input(1, 4, 6, 6), 4, 8)
    gate = erf_gate(b, x)
    assert "Erf" in left(check(b.model(b.Mul(b.Mul(x, gate), 0.5), gate), b.feed()))


@pytest.mark.parametrize(("stride", "extra", "known"), [(2, 0, True), (3, 0, True), (2, 1, False)])
def test_padding_that_is_computed_from_the_shape(stride, extra, known):
    b = Builder()
    x = b.conv(b.input(1, 4, "h", "w"), 4, 8)
    sizes = b.Cast(b.Slice(b.Shape(x), [2], [4]), to=TensorProto.FLOAT)
    covered = b.Mul(b.Sub(b.Ceil(b.Div(sizes, float(stride))), 1.0), float(stride))
    total = b.Cast(b.Clip(b.Sub(b.Add(covered, 5.0), sizes), 0.0), to=TensorProto.INT64)
    before = b.Div(b.Add(total, extra), 2)
    padded = b.Pad(x, b.Concat([0, 0], before, [0, 0], b.Sub(total, before), axis=0))
    model = b.model(b.conv(padded, 8, 8, 5, strides=[stride] * 2, pads=[0] * 4))
    report = check(model, *(b.feed(h=h, w=w) for h, w in ((1, 2), (9, 10), (12, 7))))
    assert (not report.left) == known
    assert parts(report) == (1 if known else 2)


@pytest.mark.parametrize("batch", [2, "n"])
def test_channels_last_models_need_no_transposes(batch):
    b = Builder()
    x = b.Transpose(b.Mul(b.input(batch, 9, 7, 4), b.normal(4)), perm=[0, 3, 1, 2])
    y = b.LayerNormalization(b.Transpose(b.conv(x, 4, 8), perm=[0, 2, 3, 1]), *b.normal(2, 8))
    y = b.Gelu(b.Add(b.MatMul(y, b.normal(8, 12)), b.normal(12)))
    report = check(b.model(y), *(b.feed(n=n) for n in (1, 3)))
    assert (left(report), parts(report)) == ([], 1)


def test_no_path_leaves_a_part_and_comes_back():
    b = Builder()
    x, z = (b.conv(b.input(1, 4, 6, 6), 4, 4) for _ in range(2))
    # Each sum could join either convolution, but not each its own: those would wait for each other.
    sums = b.conv(b.Add(x, b.Sin(z)), 4, 4), b.conv(b.Add(z, b.Sin(x)), 4, 4)
    report = check(b.model(b.Add(b.Sin(sums[0]), sums[1])), b.feed())
    assert set(left(report)) == {"Sin"}
    assert parts(report) == 3


def test_a_model_without_convolutions_is_left_whole():
    b = Builder()
    model = b.model(b.Relu(b.MatMul(b.input(4, 8), b.normal(8, 8))))
    report = check(model, b.feed())
    assert {node.why for node in report.nodes} == {"its part would hold no convolution"}


def test_what_onnxruntime_runs_faster_is_left_unless_all_is_claimed():
    b = Builder()
    y = b.conv(b.Conv(b.input(1, 128, 6, 7), b.input(64, 128, 3, 3)), 64, 8)
    model = b.model(b.Transpose(y, perm=[0, 1, 3, 2]))
    assert left(check(model, b.feed())) == ["Conv", "Transpose"]
    assert left(check(model, b.feed(), claim="all")) == []


def test_a_short_time_fourier_transform_is_left():
    b = Builder()
    spectrum = b.Conv(b.input(1, 1, 576), b.filter(258, 1, 256), strides=[128])
    model = b.model(b.conv(spectrum, 258, 8, rank=1))
    assert left(check(model, b.feed())) == ["Conv"]
    assert left(check(model, b.feed(), claim="all")) == []


def test_sizes_change_from_run_to_run():
    b, model = residual_block("n", 16, "h", "w")
    sizes = [(1, 1, 1), (0, 5, 5), *((1 + i % 2, 2 + i, 30 - i // 2) for i in range(40)), (1, 1, 1)]
    assert not check(model, *(b.feed(n=n, h=h, w=w) for n, h, w in sizes)).left


def test_inputs_of_unrelated_sizes_meet_in_one_model():
    b = Builder()
    fine = b.conv(b.input(1, 8, "h", "w"), 8, 8, strides=[2, 2])
    model = b.model(b.Add(fine, b.conv(b.input(1, 8, "i", "j"), 8, 8)))
    assert not check(model, b.feed(h=8, w=6, i=4, j=3), b.feed(h=8, w=6, i=1, j=1)).left


def test_shapes_that_inference_gets_wrong_are_not_relied_on():
    b = Builder(opset=17)
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    pooled = b.Sin(b.MaxPool(b.conv(b.input(1, 4, 5, 5), 4, 4), **window))
    model = b.model(b.conv(pooled, 4, 4, strides=[2, 2], auto_pad="SAME_LOWER"))
    assert "MaxPool" not in left(check(model, b.feed()))


def declaring(model, name, *shape):
    model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return model


@pytest.mark.parametrize(
    "tail",
    [
        lambda b, x: b.Resize(x, "", "", [1, 8, 64, 64]),
        lambda b, x: b.ReduceMean(x, [0, 2, 3]),
        lambda b, x: b.Reshape(b.GlobalAveragePool(x), [1, -1]),
        lambda b, x: b.conv(b.Sin(x), 8, 8, strides=[2, 2], auto_pad="SAME_LOWER"),
    ],
)
@pytest.mark.parametrize("first_is_ours", [True, False])
def test_sizes_from_before_the_inputs_were_made_dynamic_are_not_believed(tail, first_is_ours):
    b = Builder()
    x = b.input("n", 8, "h", "w")
    first = b.conv(x, 8, 8) if first_is_ours else b.Sin(x)
    model = declaring(b.model(tail(b, b.conv(first, 8, 8))), first, 1, 8, 32, 32)
    assert "Conv" in {node.op for node in check(model, b.feed(n=3, h=7, w=7)).taken}


def test_axes_of_one_name_may_differ_in_size():
    b = Builder()
    x = b.input(1, 8, "h", "w")
    coarse = b.conv(x, 8, 8, strides=[2, 2])
    model = declaring(b.model(b.Resize(coarse, "", "", b.Shape(x))), coarse, 1, 8, "h", "w")
    assert "Resize" in left(check(model, b.feed(h=8, w=8)))


@pytest.mark.parametrize("grows", [False, True])
def test_a_size_is_followed_through_a_sum_unless_it_may_be_broadcast(grows):
    b = Builder()
    x = b.input(1, 8, "h", "w")
    branch = b.Resize(x, "", np.array([1, 1, 3, 1], np.float32)) if grows else b.conv(x, 8, 8)
    total = b.Add(x, branch)
    twice = b.Resize(total, "", "", b.Mul(b.Shape(x), np.array([1, 1, 2, 2])))
    model = declaring(b.model(b.conv(twice, 8, 8)), total, 1, 8, "h", "w")
    assert ("Resize" in left(check(model, b.feed(h=1, w=8)))) == grows


@pytest.mark.parametrize(("op", "odd"), [("Div", 0), ("Mul", np.inf)])
def test_an_infinite_factor_gives_infinities(op, odd):
    b = Builder()
    factors = np.array([2, odd], np.float32).reshape(2, 1, 1)
    model, feed = b.model(getattr(b, op)(b.conv(b.input(1, 4, 5, 5), 4, 2), factors)), b.feed()
    ours, _ = with_convoy(model, optimize=False)  # or ONNX Runtime folds the Mul itself
    got, expected = (session.run(None, feed)[0] for session in (ours, alone(model)))
    assert np.isinf(expected).any()
    assert difference(got, expected) < 1e-5


def test_a_node_on_which_onnx_and_its_runtime_disagree_is_left():
    b = Builder()
    x = b.input(1, 4, 5, 5)
    y = b.ConvTranspose(x, b.filter(4, 4, 2, 2), strides=[3, 3], auto_pad="SAME_UPPER")
    (node,) = check(b.model(b.conv(y, 4, 4)), b.feed()).left
    assert (node.op, "disagree" in node.why) == ("ConvTranspose", True)


def test_concurrent_runs_give_the_same_bits():
    b, model = residual_block(1, 16, "h", 12)
    session, _ = with_convoy(model, threads=2)
    feeds = [b.feed(h=3 + i) for i in range(40)]  # more sizes than plans are kept
    expected = [session.run(None, feed)[0] for feed in feeds]
    order = np.random.default_rng(0).integers(len(feeds), size=300)
    with ThreadPoolExecutor(4) as pool:
        for i, got in zip(
            order, pool.map(lambda i: session.run(None, feeds[i]), order), strict=True
        ):
            np.testing.assert_array_equal(got[0], expected[i])


def test_weights_that_come_with_each_run():
    b = Builder()
    x, w, bias = b.input(1, 4, "h", 6), b.input(8, 4, 3, 3), b.input(8)
    scaled = b.Mul(b.normal(8, 8, 1, 1), b.input(8, 1, 1, 1))
    model = b.model(b.conv(b.Conv(b.Relu(b.Conv(x, w, bias)), scaled, b.normal(8)), 8, 4))
    report = check(model, b.feed(h=6), b.feed(h=6), b.feed(h=9))
    assert left(report) == ["Mul"]
    assert parts(report) == 2


def test_an_initializer_that_a_run_overrides():
    b, model = residual_block(1, 16, 5, 5)
    w = model.graph.initializer[0]
    model.graph.input.append(helper.make_tensor_value_info(w.name, w.data_type, w.dims))
    assert not check(model, b.feed(), b.feed() | {w.name: b.filter(*w.dims)}, b.feed()).left


def test_external_data_is_read_while_loading(tmp_path):
    b, model = residual_block(1, 16, 5, 5)
    feed = b.feed()
    expected = alone(model).run(None, feed)[0]
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    session, report = with_convoy(tmp_path / "m.onnx")
    (tmp_path / "w").write_bytes(bytes((tmp_path / "w").stat().st_size))
    assert not report.left
    assert difference(session.run(None, feed)[0], expected) < 1e-5


def test_branches_read_the_tensors_and_weights_around_them():
    b = Builder()
    x, w = b.conv(b.input(1, 4, 6, 6), 4, 4), b.operand(b.filter(4, 4, 1, 1))
    branches = {}
    for name, activation in (("then_branch", "Relu"), ("else_branch", "Tanh")):
        inner = Builder(prefix="inner")  # so both use the same names
        branches[name] = inner.graph(getattr(inner, activation)(inner.Conv(x, w)))
    feed = b.feed()
    model = b.model(b.Add(b.If(b.input(1, dtype=TensorProto.BOOL), **branches), b.Conv(x, w)))
    report = check(model, *(feed | {"x1": np.array([taken])} for taken in (True, False)))
    assert all("before 1.25" in node.why for node in report.left if node.op == "Conv")
    assert ("Conv" in left(report)) == onnxruntime.__version__.startswith(("1.23", "1.24"))


def test_half_precision_is_left_to_onnxruntime():
    b = Builder()
    x = b.input(1, 4, 6, 6, dtype=TensorProto.FLOAT16)
    model = b.model(b.Conv(x, b.filter(4, 4, 3, 3).astype(np.float16)))
    feed = {x: b.normal(1, 4, 6, 6).astype(np.float16)}
    assert [node.why for node in check(model, feed, tolerance=0).nodes] == ["it is not float32"]


def test_the_callers_options_serve_again_and_direct_math_is_direct():
    _, model = residual_block(1, 16, 32, 32)
    settings = options()
    for _ in range(2):
        session = convoy.onnxruntime.session(model.SerializeToString(), settings)
        assert session.get_providers() == [convoy.onnxruntime.get_ep_name(), "CPUExecutionProvider"]
    assert "math=direct" in with_convoy(model, math="direct")[1].graphs[1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"math": "tf32"}, 'math is "tf32", and must be fp32 or direct'),
        ({"threads": "two"}, 'threads is "two", and must be 0 to 4096'),
        ({"thread": "2"}, 'there is no option "thread"'),
        ({"report": "/nowhere/report"}, "cannot write the report /nowhere/report"),
    ],
)
def test_those_who_select_it_themselves_hear_of_a_wrong_option(given, message):
    _, model = residual_block(1, 16, 5, 5)
    with_convoy(model)  # registers it
    name = convoy.onnxruntime.get_ep_name()
    settings = options()
    settings.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == name], given
    )
    with pytest.raises(Exception, match=message):
        onnxruntime.InferenceSession(model.SerializeToString(), settings, enable_fallback=0)


def test_an_old_runtime_is_named(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.22.1")
    with pytest.raises(convoy.DeviceError, match=r"needs ONNX Runtime 1\.23 or later.*1\.22\.1"):
        convoy.onnxruntime.session(b"")


def test_the_plug_in_itself_names_an_old_runtime(tmp_path):
    messages, version = [], ctypes.create_string_buffer(b"1.22.0")
    pointer, call = ctypes.c_void_p, ctypes.CFUNCTYPE

    def table(*functions):
        return (pointer * len(functions))(*(ctypes.cast(f, pointer) for f in functions))

    create = call(pointer, ctypes.c_uint, ctypes.c_char_p)(lambda _, m: messages.append(m) or 1)
    api = table(create)
    get_api = call(pointer, ctypes.c_uint32)(lambda n: ctypes.addressof(api) if n < 23 else None)
    get_version = call(pointer)(lambda: ctypes.addressof(version))
    # A copy, which has its own table of the runtime's functions.
    plug_in = ctypes.CDLL(shutil.copy(convoy.onnxruntime.get_library_path(), tmp_path))
    count = ctypes.c_size_t(1)
    assert plug_in.CreateEpFactories(
        b"", table(get_api, get_version), None, None, ctypes.c_size_t(0), ctypes.byref(count)
    )
    assert messages == [b"Convoy: the plug-in needs ONNX Runtime 1.23 or later, and this is 1.22.0"]
    assert count.value == 0


@pytest.mark.slow
def test_the_plug_in_loads_without_the_package():
    program = (
        "import onnxruntime as o, sys; o.register_execution_provider_library('c', sys.argv[1])"
    )
    program += "; print(*(device.ep_name for device in o.get_ep_devices()))"
    command = [sys.executable, "-c", program, convoy.onnxruntime.get_library_path()]
    assert convoy.onnxruntime.get_ep_name() in subprocess.check_output(command, text=True)


@pytest.fixture
def command(tmp_path, capsys):
    b = Builder()
    x = b.input("batch", 4, "time")
    noisy = b.Add(x, b.RandomNormalLike(x))
    path = tmp_path / "m.onnx"
    onnx.save(
        b.model(b.Relu(b.conv(noisy, 4, 8, rank=1))),
        path,
        save_as_external_data=True,
        size_threshold=0,
    )

    def run(*flags, model=path):
        status = main([str(model), "--seconds", "0.01", *flags])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_the_command_checks_times_and_says_what_it_left(command, tmp_path):
    status, text = command("--dim", "time=20", "--nodes", "--explain")
    assert status == 0
    for line in (
        "Made up x0=1x4x20",
        "Convoy took 3 of 4 nodes, in 1 part",
        "1 RandomNormalLike: Convoy has no such operator",
        "Relu t3_0: part 1",
        "Output t3_0 (1x8x20) agrees",
        "Speed-up",
    ):
        assert line in text
    np.save(tmp_path / "x.npy", np.ones((2, 4, 5)))
    status, text = command("--input", f"x0={tmp_path / 'x.npy'}")
    assert (status, "(2x8x5) agrees" in text, "Made up" in text) == (0, True, False)


def test_the_command_tells_a_fault_from_magnified_rounding(command, monkeypatch, tmp_path):
    b = Builder()
    onnx.save(
        b.model(b.Sin(b.Mul(b.conv(b.input(1, 32, 9, 9), 32, 8), 1e7))), tmp_path / "odd.onnx"
    )
    status, text = command(model=tmp_path / "odd.onnx")
    assert (status, "cannot be judged" in text) == (0, True)

    right = convoy.onnxruntime.session

    def other_noise(source, *rest, **own):
        model = onnx.load_from_string(source)
        model.graph.node[0].attribute[0].f += 1
        return right(model.SerializeToString(), *rest, **own)

    monkeypatch.setattr(convoy.onnxruntime, "session", other_noise)
    status, text = command()
    assert (status, "DIFFERS" in text) == (1, True)


def test_the_command_names_what_is_wrong(command, tmp_path):
    (tmp_path / "text.onnx").write_text("version https://git-lfs")
    (tmp_path / "empty.onnx").touch()
    for flags, model, message in (
        (["--dim", "t=3"], "m.onnx", "one of the axes ['batch', 'time']"),
        (["--shape", "y=1x2"], "m.onnx", "the model's inputs are ['x0']"),
        (["--shape", "x0=1x5x9"], "m.onnx", "Got: 5 Expected: 4"),
        ([], "missing.onnx", "No such file"),
        ([], "text.onnx", "text.onnx: this is no ONNX model"),
        ([], "empty.onnx", "empty.onnx: this is no ONNX model"),
    ):
        status, text = command(*flags, model=tmp_path / model)
        assert (status, message in text) == (2, True), text


def test_the_command_refuses_flags_that_mean_nothing(command, capsys, tmp_path):
    np.save(tmp_path / "words.npy", np.array(["a"]))
    for flag, message in (
        ("--tolerance=nan", "must be 0 or more"),
        ("--threads=-1", "must be 0 or more"),
        (f"--input=x0={tmp_path / 'words.npy'}", "not real numbers"),
        (f"--input=x0={tmp_path / 'm.onnx'}", "cannot read"),
    ):
        with pytest.raises(SystemExit):
            command(flag)
        assert message in capsys.readouterr().err


def test_differences_count_shapes_and_odd_values():
    ones = np.ones(3, np.float32)
    odd = np.array([1, np.nan, np.inf], np.float32)
    assert difference(np.array([1, 1.5, 1]), 2 * ones) == 0.5
    assert difference(odd, odd) == 0
    assert difference(odd, ones) == difference(ones, odd) == difference(ones[:2], ones) == np.inf
