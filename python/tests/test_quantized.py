"""Quantized layers on arrays, against their definition in NumPy."""

import pickle

import numpy as np
import pytest

import convoy

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 256, (2, 8, 9, 11), np.uint8)
W = RANDOM.integers(-128, 128, (6, 8, 3, 3), np.int8)
SUM_BIAS = RANDOM.integers(-9000, 9000, 6, np.int32)
SCALE = RANDOM.uniform(0.001, 0.002, 6).astype(np.float32)
GRIDS = {"x_scale": 0.5, "x_zero": 101, "y_scale": 0.75, "y_zero": 7}


def sums(x, w, zero=101, padding=101):
    padded = np.pad(x.astype(np.int64), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=padding)
    windows = np.lib.stride_tricks.sliding_window_view(padded - zero, (3, 3), (2, 3))
    return np.einsum("nchwij,kcij->nkhw", windows, w.astype(np.int64))


def requantized(total, scale=SCALE, sum_bias=SUM_BIAS, rounding=np.rint):
    multiplier = np.float32(0.5) * scale / np.float32(0.75)
    steps = (total + sum_bias[:, None, None]).astype(np.float32) * multiplier[:, None, None]
    return np.clip(rounding(steps) + 7, 0, 255).astype(np.uint8)


def test_a_layer_follows_onnx_in_both_layouts_and_after_pickling():
    layer = convoy.Layer(W, scale=SCALE, sum_bias=SUM_BIAS, padding=1, **GRIDS)
    last = np.ascontiguousarray(X.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    for y in (layer(X), layer(last), pickle.loads(pickle.dumps(layer))(X)):
        np.testing.assert_array_equal(y, requantized(sums(X, W)), strict=True)


def test_y_and_the_residual_have_types_of_their_own():
    exact = sums(X, W)
    y = convoy.conv(X, W, padding=1, x_zero=101, y_dtype="s32")
    np.testing.assert_array_equal(y, exact.astype(np.int32), strict=True)
    residual = RANDOM.integers(-128, 128, exact.shape, np.int8)
    y = convoy.conv(X, W, padding=1, x_zero=101, y_dtype="f32", residual=residual, residual_zero=3)
    np.testing.assert_array_equal(y, (exact + residual - 3).astype(np.float32), strict=True)


def test_a_pooling_keeps_its_type():
    expected = X[:, :, :8, :10].reshape(2, 8, 4, 2, 5, 2).max((3, 5))
    np.testing.assert_array_equal(convoy.max_pool(X, 2), expected, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"w": W.astype(np.float32)}, "w is f32, but must be u8"),
        ({"bias": SUM_BIAS}, "pass ONNX's int32 bias as sum_bias"),
        ({"sum_bias": SCALE}, "must hold integers"),
        ({"sum_bias": SUM_BIAS[:5]}, r"sum_bias is \(5,\), but must be \(6,\)"),
        ({"x_zero": -1}, "x_zero=-1 is outside u8"),
        ({"out": np.empty((2, 6, 7, 9), np.float32)}, "out is f32, but must be u8"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(convoy.InvalidError, match=message):
        convoy.conv(**{"x": X, "w": W} | arguments)


@pytest.mark.parametrize(
    ("y", "causes"),
    [
        (requantized(sums(X, W)), ()),
        (requantized(sums(X, W, padding=0)), ("zero_point",)),
        (requantized(sums(X, W), rounding=np.trunc), ("rounding",)),
    ],
)
def test_diagnose_names_the_departure(y, causes):
    report = convoy.diagnose(X, W, y, padding=1, scale=SCALE, sum_bias=SUM_BIAS, **GRIDS)
    assert (report.ok, report.causes) == (not causes, causes)


def test_an_audit_finds_ties_that_go_the_wrong_way():
    problem = "x=2x8x9x11 w=6x8x3x3 pad=1 dtype=u8 scale=1 sum_bias=1 "
    problem += " ".join(f"{key}={value}" for key, value in GRIDS.items())

    def rounded_by(rounding):
        return lambda x, w, **terms: requantized(sums(x, w), **terms, rounding=rounding)

    assert convoy.audit(rounded_by(np.rint), problem)
    report = convoy.audit(rounded_by(lambda t: np.floor(t + 0.5)), problem)
    assert (report.ok, report.causes) == (False, ("rounding",))
