"""Seeded random models, against ONNX Runtime alone. CONVOY_TEST_PROBLEMS sets how many."""

import os
from typing import NamedTuple

import numpy as np
import pytest
from onnx_models import Builder, alone, check

from convoy._onnx.files import runtime_errors

BATCHES = 4
COUNT = int(os.environ.get("CONVOY_TEST_PROBLEMS", "120"))


class Tensor(NamedTuple):
    name: str
    channels: int
    level: int  # tensors of one level have the same pixels


class Network:
    """Each method adds a few nodes after x. Some are not Convoy's, and so split the model."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.b = Builder(self.pick(11, 13, 17, 18, 20, 21, 22), seed)
        self.rank, self.levels = self.pick(1, 2, 2, 3), 0
        self.axes = list(range(2, 2 + self.rank))
        self.sizes = {f"s{i}": self.pick(*range(5, 40 // self.rank)) for i in self.axes}
        self.sizes["n"] = self.pick(1, 1, 2, 3)
        shape = [name if self.pick(0, 1) else size for name, size in self.sizes.items()]
        channels = self.pick(1, 3, 4, 8)
        self.tensors = [Tensor(self.b.input(shape[-1], channels, *shape[:-1]), channels, 0)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(self.pick(*range(2, 14))):
            x = self.tensors[-1] if self.pick(0, 1, 1) else self.pick(*self.tensors)
            self.tensors.append(self.pick(self.add_conv, *steps)(x))
        outputs = {self.tensors[-1].name, self.pick(*self.tensors[1:]).name} - {"x0"}
        self.model = self.b.model(*sorted(outputs) or [self.b.Relu("x0")])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def each(self, *choices, times=1):
        return [self.pick(*choices) for _ in range(times * self.rank)]

    def resized(self, name, channels):
        self.levels += 1
        return Tensor(name, channels, self.levels)

    def vector(self, channels):
        return self.b.normal(*[1] * self.pick(0, 1), channels, *[1] * self.rank)

    def listed(self, op, since, x, name, values, **attributes):
        """For a list that later opsets take as an input."""
        if self.b.opset >= since:
            return getattr(self.b, op)(x, values, **attributes)
        return getattr(self.b, op)(x, **{name: values}, **attributes)

    def mean(self, x, axes, keepdims=1):
        return self.listed("ReduceMean", 18, x, "axes", axes, keepdims=keepdims)

    def peer(self, x, channels=None):
        return self.pick(
            *(t for t in self.tensors if t.level == x.level and channels in (None, t.channels))
        )

    def window(self, kernel):
        strides = self.each(1, 1, 2, 3)
        if self.pick(0, 0, 1):
            return {"strides": strides, "auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        return {"strides": strides, "pads": [self.pick(*range(k)) for k in kernel * 2]}

    def add_conv(self, x):
        filters = self.pick(x.channels, x.channels, 4, 8, 18)
        return x._replace(
            name=self.b.conv(x.name, x.channels, filters, self.pick(1, 3), self.rank),
            channels=filters,
        )

    def add_window(self, x):
        op, kernel = self.pick("Conv", "ConvTranspose"), self.each(1, 2, 3, 4)
        groups, each = self.pick(1, x.channels), self.pick(1, 2, 3)
        given = self.window(kernel) | {"group": groups}
        if "pads" in given:
            given["dilations"] = self.each(1, 1, 2)
        if op == "ConvTranspose" and self.pick(0, 1):
            given["output_padding"] = [self.pick(*range(s)) for s in given["strides"]]
        shape = (groups * each, x.channels // groups) if op == "Conv" else (x.channels, each)
        bias = [self.b.normal(groups * each)] * self.pick(0, 1)
        y = getattr(self.b, op)(x.name, self.b.filter(*shape, *kernel), *bias, **given)
        return self.resized(y, groups * each)

    def add_pooling(self, x):
        op, kernel = self.pick("MaxPool", "AveragePool"), self.each(1, 2, 3)
        given = self.window(kernel) | {"kernel_shape": kernel, "ceil_mode": self.pick(0, 0, 1)}
        if op == "AveragePool":
            given["count_include_pad"] = self.pick(0, 1)
        if op == "MaxPool" or self.b.opset >= 19:
            given["dilations"] = self.each(1, 1, 1, 2)
        return self.resized(getattr(self.b, op)(x.name, **given), x.channels)

    def add_activation(self, x):
        b, v = self.b, x.name
        forms = [
            lambda: getattr(b, self.pick("Relu", "Sigmoid", "Tanh", "Neg", "HardSigmoid"))(v),
            lambda: getattr(b, self.pick("LeakyRelu", "Elu"))(v, alpha=self.pick(0.0, 0.2, 1.5)),
            lambda: b.Clip(v, self.pick(0.0, -1.0, ""), self.pick(6.0, 0.5)),
            lambda: b.PRelu(v, self.pick(self.vector(x.channels), b.normal(1))),
            lambda: getattr(b, self.pick("Max", "Min"))(v, self.pick(0.0, 0.3)),
            lambda: b.Mul(v, b.Sigmoid(v)),
            lambda: b.Mul(b.Mul(v, b.Add(b.Erf(b.Div(v, 2**0.5)), 1.0)), self.pick(0.5, 0.4)),
            lambda: b.Div(b.Mul(v, b.Clip(b.Add(v, 3.0), 0.0, 6.0)), 6.0),
        ]
        return x._replace(name=self.pick(*forms)())

    def add_foreign(self, x):
        return x._replace(name=getattr(self.b, self.pick("Sin", "Softsign", "Abs"))(x.name))

    def add_constant(self, x):
        operands = [x.name, self.pick(self.vector(x.channels), 1.7)][:: self.pick(1, -1)]
        return x._replace(name=getattr(self.b, self.pick("Add", "Sub", "Mul"))(*operands))

    def add_pair(self, x):
        other = self.peer(x, x.channels).name
        return x._replace(
            name=getattr(self.b, self.pick("Add", "Sub", "Mul", "Sum"))(x.name, other)
        )

    def add_mask(self, x):
        other = self.peer(x)
        mask = self.b.Sigmoid(self.b.conv(other.name, other.channels, 1, 1, self.rank))
        return x._replace(name=self.b.Mul(*[x.name, mask][:: self.pick(1, -1)]))

    def add_gate(self, x):
        b, c = self.b, x.channels
        if self.pick(0, 1):
            pooled = getattr(b, self.pick("GlobalAveragePool", "GlobalMaxPool"))(x.name)
            gate = b.conv(pooled, c, c, 1, self.rank)
        else:
            flatten = self.pick(0, 1)
            pooled = self.mean(x.name, self.axes, flatten)
            pooled = b.Flatten(pooled) if flatten else pooled
            gate = b.Gemm(pooled, b.filter(c, c), b.normal(c), transB=self.pick(0, 1), alpha=0.5)
            gate = self.listed("Unsqueeze", 13, gate, "axes", self.axes)
        return x._replace(name=b.Mul(x.name, b.Sigmoid(gate)))

    def add_norm(self, x):
        b, c = self.b, x.channels
        kind = self.pick("batch", "instance", "spelt", "groups")
        if kind == "batch":
            y = b.BatchNormalization(x.name, *b.normal(3, c), 0.5 + abs(b.normal(c)))
        elif kind == "instance":
            y = b.InstanceNormalization(x.name, *b.normal(2, c), epsilon=0.1)
        elif kind == "groups":
            groups = self.pick(1, c, 2 - c % 2)
            y = b.Reshape(x.name, [0, groups, -1])
            y = b.InstanceNormalization(y, [1.0] * groups, [0.0] * groups, epsilon=0.1)
            y = b.Reshape(y, b.Shape(x.name))
        else:
            axes = self.pick([1], self.axes, [-1])
            d = self.pick(x.name, None) or b.Sub(x.name, self.mean(x.name, axes))
            y = b.Div(d, b.Sqrt(b.Add(self.mean(b.Pow(d, 2.0), axes), 0.1)))
        return x._replace(name=y)

    def add_linear(self, x):
        b, filters = self.b, self.pick(x.channels, 8)
        order = [0, *self.random.permutation(self.axes).tolist(), 1]
        y = b.Transpose(x.name, perm=order)
        if b.opset >= 17 and self.pick(0, 1):
            y = b.LayerNormalization(y, *b.normal(2, x.channels), epsilon=0.1)
        y = b.Add(b.MatMul(y, b.filter(filters, x.channels).T.copy()), b.normal(filters))
        return Tensor(b.Transpose(y, perm=np.argsort(order).tolist()), filters, x.level)

    def add_transpose(self, x):
        order = [0, 1, *self.random.permutation(self.axes).tolist()]
        return self.resized(self.b.Transpose(x.name, perm=order), x.channels)

    def add_concat(self, x):
        if self.pick(0, 0, 1):
            pieces, axis = [x.name, self.peer(x, x.channels).name], self.pick(0, *self.axes)
            return self.resized(self.b.Concat(*pieces, axis=axis), x.channels)
        pieces = [x, *(self.peer(x) for _ in range(self.pick(1, 2)))]
        y = self.b.Concat(*(piece.name for piece in pieces), axis=1)
        return Tensor(y, sum(piece.channels for piece in pieces), x.level)

    def add_piece(self, x):
        if x.channels == 1 or self.pick(0, 0, 1):
            start, end = self.pick((1, 99), (0, -1), (-3, 2**63 - 1))
            return self.resized(self.b.Slice(x.name, [start], [end], [-1]), x.channels)
        first = self.pick(*range(1, x.channels))
        sizes = [first, x.channels - first]
        names = self.listed("Split", 13, x.name, "split", sizes, axis=1, outputs=2)
        self.tensors.append(Tensor(names[0], first, x.level))
        return Tensor(names[1], sizes[1], x.level)

    def add_padding(self, x):
        mode = self.pick("constant", "reflect", "edge", *["wrap"] * (self.b.opset >= 19))
        pads = [0, 0, *self.each(0, 1, 2), 0, 0, *self.each(0, 1, 2)]
        return self.resized(self.b.Pad(x.name, pads, mode=mode), x.channels)

    def add_upsampling(self, x):
        if self.rank == 2 and x.channels % 4 == 0 and self.pick(0, 1):
            y = self.b.DepthToSpace(x.name, blocksize=2, mode=self.pick("CRD", "DCR"))
            return self.resized(y, x.channels // 4)
        y = self.b.Resize(
            x.name,
            np.zeros(0, np.float32),
            [1.0, 1.0, *self.each(1.0, 2.0, 2.0, 3.0)],
            coordinate_transformation_mode=self.pick("asymmetric", "half_pixel", "align_corners"),
            nearest_mode=self.pick("floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
        )
        return self.resized(y, x.channels)


def valid_feeds(network):
    """Those of three sizes that ONNX Runtime takes, and in which no window outgrows its tensor."""
    probe = network.b.model(*{t.name for t in network.tensors[1:]} - {"x0"} or ["x0"])
    feeds = []
    for more in (0, 3, -1):
        feed = network.b.feed(**{k: max(1, size + more) for k, size in network.sizes.items()})
        try:
            if all(
                0 < y.size < 1e6 and np.abs(y).max() < 1e6 for y in alone(probe).run(None, feed)
            ):
                feeds.append(feed)
        except runtime_errors():
            continue
    return feeds


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_models_agree_with_onnxruntime(batch):
    nodes = taken = 0
    for seed in range(batch, COUNT, BATCHES):
        network = Network(seed)
        if not (feeds := valid_feeds(network)):
            continue
        how = {"claim": ("all", "faster")[seed % 3 == 0], "optimize": seed % 5 < 2}
        try:
            report = check(network.model, *feeds, tolerance=1e-4, threads=1 + batch % 2, **how)
        except (AssertionError, *runtime_errors()) as error:
            raise AssertionError(f"seed {seed}") from error
        nodes, taken = nodes + len(report.nodes), taken + len(report.taken)
    assert taken > nodes / 2
