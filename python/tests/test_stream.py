"""Chunks through a stream, joined, are what the whole signal gives."""

import copy
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convoy

CUTS = [0, 1, 1, 4, 37, 38, 150, 211]
GRAPH = """graph math=direct
x = input shape=1x4x100
w = parameter shape=4x4x3 w_layout=hwio
a = conv x w pad=causal dilation=5
y = add a x
output y a
"""


def chunks_of(x, cuts=CUTS):
    return [x[..., start:end] for start, end in itertools.pairwise(cuts)]


@pytest.mark.parametrize("stride", [1, 3, 7])
def test_a_layer_streams(stride):
    x, w, bias = torch.randn(2, 6, 211), torch.randn(6, 3, 5), torch.randn(6)
    keys = {"stride": stride, "groups": 2}
    down = convoy.Stream.layer(w.numpy(), bias.numpy(), act="relu", batch=2, chunk=16, **keys)
    joined = np.concatenate([down(chunk) for chunk in chunks_of(x.numpy())], 2)
    torch.testing.assert_close(
        torch.tensor(joined), F.conv1d(F.pad(x, (4, 0)), w, bias, **keys).relu()
    )
    up = convoy.Stream.layer(w, op="transposed", batch=2, **keys)
    whole = F.conv_transpose1d(F.pad(x, (0, 1)), w, **keys)[..., : 211 * stride]
    torch.testing.assert_close(torch.cat([up(chunk) for chunk in chunks_of(x)], 2), whole)


def test_signals_keep_apart_and_any_cuts_give_the_same_bits():
    x, w = torch.randn(1, 4, 211), torch.randn(4, 4, 3)
    first = convoy.Stream(GRAPH, {"w": w}, chunk=32)
    expected = x + F.conv1d(F.pad(x, (10, 0)), w, dilation=5)
    w.zero_()
    second = first.another()
    pieces = [(first(chunk)[0], second(chunk * torch.nan)) for chunk in chunks_of(x)]
    joined = torch.cat([piece for piece, _ in pieces], 2)
    torch.testing.assert_close(joined, expected)
    second.reset()
    assert torch.equal(second(x)[0], joined)
    assert second.position == 211


def test_mistakes_are_named_and_leave_the_signal_as_it_was():
    w = np.ones((4, 4, 3), "f")
    with pytest.raises(convoy.InvalidError, match=r"differ in \['v', 'w'\]"):
        convoy.Stream(GRAPH, {"v": w})
    with pytest.raises(convoy.InvalidError, match="w"):
        convoy.Stream(GRAPH, {"w": w.reshape(3, 4, 4)})
    stream = convoy.Stream(GRAPH, {"w": w})
    for wrong in (np.ones((1, 5, 9), "f"), np.ones((1, 4, 9), "e"), np.ones((4, 9), "f")):
        with pytest.raises(convoy.InvalidError, match="a chunk"):
            stream(wrong)
    assert stream.position == 0
    with pytest.raises(TypeError, match="another"):
        copy.copy(stream)


class Codec(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.down = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 8, 4, stride=2))
        self.wide = nn.Conv1d(8, 8, 3, padding=8, dilation=4)
        self.norm, self.up, self.last = nn.BatchNorm1d(8), nn.ConvTranspose1d(8, 1, 4, 2), last

    def forward(self, x):
        x = F.elu(self.down(F.pad(x, (3, 0))))
        x = x + self.norm(self.wide(x)[..., :-8])
        return self.last(self.up(x)[..., :-2])


def test_a_pytorch_model_streams_or_says_why_not():
    model, x = Codec(nn.Tanh()).eval(), torch.randn(1, 2, 211)
    stream = convoy.torch.stream(model, x[..., :64], chunk=16)
    torch.testing.assert_close(torch.cat([stream(chunk) for chunk in chunks_of(x)], 2), model(x))
    with pytest.raises(convoy.InvalidError, match="spans all of time"):
        convoy.torch.stream(Codec(nn.InstanceNorm1d(1)), x)
    with pytest.raises(convoy.InvalidError, match="softmax"):
        convoy.torch.stream(Codec(nn.Softmax(2)), x)
