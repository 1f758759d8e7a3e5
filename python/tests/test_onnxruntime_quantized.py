"""Quantized models in the plug-in, as ONNX Runtime's own tools write them.

Weights keep to 7 bits, since ONNX Runtime saturates wider ones on processors without VNNI.
"""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx_models import Builder, alone, with_convoy  # noqa: E402
from onnxruntime import quantization  # noqa: E402
from onnxruntime.quantization import QuantFormat, QuantType  # noqa: E402

TYPES = {np.uint8: onnx.TensorProto.UINT8, np.int8: onnx.TensorProto.INT8}


def whole_range(b, dtype, *shape):
    limits = np.iinfo(dtype)
    return b.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def results(model, feed):
    """The plug-in's first output, ONNX Runtime's, and the operators that were left to that."""
    ours, report = with_convoy(model)
    left = sorted({node.op for node in report.nodes if not node.part})
    return ours.run(None, feed)[0], alone(model, optimize=True).run(None, feed)[0], left


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (4, 1), (32, 1), (32, 2)])
def test_qlinearconv_has_onnxruntimes_bits(dtype, groups, stride):
    b = Builder()
    x = b.input(2, 32, 33, 31, dtype=TYPES[dtype])
    w = whole_range(b, np.int8, 32, 32 // groups, 3, 3) // 2
    # Half of the scales are powers of two, which make many ties, and the zero point is odd.
    scales = np.where(np.arange(32) % 2, 2.0**-8, b.random.uniform(0.001, 0.004, 32))
    bias = b.random.integers(-9000, 9000, 32, np.int32)
    operands = [x, 0.125, dtype(101), w, scales, np.zeros(32, np.int8), 0.25, dtype(57), bias]
    operands[4] = scales.astype(np.float32)
    y = b.QLinearConv(*operands, group=groups, strides=[stride] * 2, pads=[1] * 4)
    got, expected, left = results(b.model(y), {x: whole_range(b, dtype, 2, 32, 33, 31)})
    assert not left
    assert len(np.unique(expected)) > 50
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantizelinear_has_onnxruntimes_bits(dtype):
    b = Builder()
    x = b.input(1, 1, 40, 100)
    q = b.QuantizeLinear(x, 0.3, dtype(3))
    y = b.QLinearConv(
        q, 1.0, dtype(0), np.ones((1, 1, 1, 1), np.int8), 1.0, np.int8(0), 1.0, dtype(0)
    )
    ties = (np.arange(-2000, 2000, dtype=np.float32) / 2 * np.float32(0.3)).reshape(1, 1, 40, 100)
    got, expected, left = results(b.model(y), {x: ties})
    assert not left
    np.testing.assert_array_equal(got, expected, strict=True)


def network():
    """A residual block, a depthwise layer with a gate, and a U-Net's way down and up."""
    b = Builder()
    x = b.input("n", 3, "h", "w")
    stem = b.Relu(b.conv(x, 3, 16))
    block = b.Relu(b.Add(b.conv(stem, 16, 16), stem))
    low = b.conv(b.MaxPool(block, kernel_shape=[2, 2], strides=[2, 2]), 1, 16, group=16)
    gate = b.Sigmoid(b.conv(b.GlobalAveragePool(low), 16, 16, kernel=1))
    up = b.ConvTranspose(b.Mul(low, gate), b.filter(16, 8, 2, 2), b.normal(8), strides=[2, 2])
    y = b.conv(b.Concat(up, block, axis=1), 24, 5, kernel=1)
    return b, onnx.shape_inference.infer_shapes(b.model(y))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def assert_as_close_as_onnxruntime(b, model, path, may_leave):
    for sizes in ({"n": 1, "h": 24, "w": 20}, {"n": 3, "h": 8, "w": 14}):
        feed = b.feed(**sizes)
        got, expected, left = results(path, feed)
        assert set(left) <= may_leave
        exact = alone(model).run(None, feed)[0]
        theirs = np.linalg.norm(expected - exact)
        assert theirs < 0.2 * np.linalg.norm(exact)
        assert np.linalg.norm(got - exact) < 1.02 * theirs
        assert np.linalg.norm(got - expected) < 0.2 * theirs


@pytest.mark.parametrize(
    ("settings", "may_leave"),
    [
        ({}, set()),
        ({"per_channel": True, "activation_type": QuantType.QUInt8}, set()),
        ({"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}, set()),
        ({"extra_options": {"QuantizeBias": False}}, set()),
        (
            {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
            {"QLinearSigmoid", "QLinearConcat"},
        ),
    ],
)
def test_static_quantization(tmp_path, settings, may_leave):
    b, model = network()
    onnx.save(model, tmp_path / "f.onnx")
    samples = Samples([b.feed(n=2, h=16, w=16) for _ in range(3)])
    path = tmp_path / "q.onnx"
    quantization.quantize_static(tmp_path / "f.onnx", path, samples, reduce_range=True, **settings)
    assert_as_close_as_onnxruntime(b, model, path, may_leave)


@pytest.mark.parametrize("weights", [QuantType.QUInt8, QuantType.QInt8])
def test_dynamic_quantization(tmp_path, weights):
    b, model = network()
    onnx.save(model, tmp_path / "f.onnx")
    path = tmp_path / "q.onnx"
    quantization.quantize_dynamic(tmp_path / "f.onnx", path, weight_type=weights, reduce_range=True)
    ops = {node.op_type for node in onnx.load(path).graph.node}
    assert "ConvInteger" in ops
    assert_as_close_as_onnxruntime(b, model, path, ops - {"ConvInteger", "Cast"})


def test_a_node_that_stays_with_the_runtime_keeps_its_conversions():
    b = Builder()
    x = b.input(1, 4, 6, 8)

    def rounded(value):
        return b.DequantizeLinear(b.QuantizeLinear(value, 0.05, np.uint8(128)), 0.05, np.uint8(128))

    def weights(*shape):
        return b.DequantizeLinear(whole_range(b, np.int8, *shape) // 2, 0.01, np.int8(0))

    y = rounded(b.Softmax(rounded(b.Conv(rounded(x), weights(4, 4, 1, 1)))))
    got, expected, left = results(b.model(y), b.feed())
    assert left == ["DequantizeLinear", "QuantizeLinear", "Softmax"]
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("bias", [2**31 - 1000, -(2**31)])
def test_a_bias_between_conversions_does_not_wrap(bias):
    b = Builder()
    x = b.input(1, 8, 6, 6, dtype=TYPES[np.int8])
    w = b.DequantizeLinear(whole_range(b, np.int8, 4, 8, 3, 3), 0.25)
    biases = np.array([bias, 5, -7000, bias], np.int32)
    y = b.Conv(b.DequantizeLinear(x, 0.5), w, b.DequantizeLinear(biases, 0.125))
    got, expected, left = results(b.model(y), {x: whole_range(b, np.int8, 1, 8, 6, 6)})
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    assert not left


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_classifier_stays_in_the_part(tmp_path, per_channel):
    b = Builder()
    features = b.Flatten(b.GlobalAveragePool(b.Relu(b.conv(b.input("n", 3, "h", "w"), 3, 24))))
    hidden = b.Gemm(features, b.filter(20, 24), b.normal(20), transB=1)
    model = onnx.shape_inference.infer_shapes(b.model(b.MatMul(hidden, b.filter(20, 30))))
    onnx.save(model, tmp_path / "f.onnx")
    path, samples = tmp_path / "q.onnx", Samples([b.feed(n=8, h=8, w=8)])
    quantization.quantize_static(
        tmp_path / "f.onnx", path, samples, per_channel=per_channel, reduce_range=True
    )
    assert_as_close_as_onnxruntime(b, model, path, set())
