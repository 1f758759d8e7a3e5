"""Random programs keep their results, strides and aliases when the pass rewrites them.

They mix Convoy's steps with views, writes in place and steps that stay in PyTorch. Dynamo would
take a second for each, so they are built as FX graphs.
"""

import itertools
import operator
import os
import random

import pytest
import torch
from torch import fx, nn
from torch._subclasses import FakeTensorMode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.nn import functional as F
from torch_models import DEVICES

from convoy.torch._options import Options
from convoy.torch._report import Report, Scope
from convoy.torch._rewrite import rewrite
from convoy.torch._runner import Runner
from convoy.torch._shortcuts import GRAPH


class Program:
    def __init__(self, rng, device):
        self.rng, self.device, self.graph = rng, device, fx.Graph()
        self.values, self.inputs, self.tensors = {}, [], []
        x = torch.randn(rng.choice([1, 2]), 4, *[4] * rng.choice([1, 2, 2]), device=device)
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.3 else x
        self.tensors.append(self.given(x))

    def given(self, tensor):
        with self.graph.inserting_before(next(iter(self.graph.nodes), None)):
            node = self.graph.placeholder(f"t{len(self.inputs)}")
        self.inputs.insert(0, tensor)
        self.values[node] = tensor.clone()
        return node

    def weight(self, *shape):
        node = self.given(nn.Parameter(torch.randn(shape, device=self.device) / 3, False))
        return self.call(torch.mul, node, 1.5) if self.rng.random() < 0.2 else node

    def call(self, function, *args):
        result = function(*fx.map_arg(args, self.values.get))
        node = self.graph.call_function(function, args)
        self.values[node] = result
        return node

    def step(self):
        """Raises where PyTorch refuses what was drawn."""
        rng, weight, call = self.rng, self.weight, self.call
        x, other = rng.choice(self.tensors[-3:]), rng.choice(self.tensors)
        shape = self.values[x].shape
        rank, dim = len(shape) - 2, rng.randrange(len(shape))
        conv = getattr(F, f"conv{rank}d", F.conv1d)
        pair = [torch.add, torch.mul, torch.sub, operator.iadd, operator.imul]
        steps = [
            *[lambda: call(conv, x, weight(4, shape[1], *[3] * rank), weight(4), 1, 1)] * 4,
            *[lambda: call(rng.choice(pair), x, other)] * 4,
            lambda: call(rng.choice(pair), x, weight(shape[dim], *[1] * (len(shape) - dim - 1))),
            lambda: call(rng.choice(pair), x, 0.5),
            lambda: call(rng.choice([torch.relu, torch.relu_, torch.tanh_, F.silu]), x),
            lambda: call(rng.choice([torch.sin, torch.sin_, torch.clone, torch.rand_like]), x),
            lambda: call(F.linear, x, weight(4, shape[-1]), weight(4)),
            lambda: call(F.layer_norm, x, shape[-1:], weight(shape[-1]), None, 0.1),
            lambda: call(F.group_norm, x, 2, weight(shape[1]), None, 0.1),
            lambda: call(F.max_pool2d, x, 3, 1, 1),
            lambda: call(torch.mean, x, [*range(2, len(shape))] or [dim], rng.random() < 0.7),
            lambda: call(torch.cat, [x, other], dim),
            lambda: call(F.pad, x, (1, 0)),
            lambda: call(torch.transpose, x, dim, rng.randrange(len(shape))),
            lambda: call(torch.movedim, x, *rng.choice([(1, -1), (-1, 1)])),
            lambda: call(torch.flatten, x, dim),
            lambda: call(torch.unsqueeze, x, dim),
            lambda: call(torch.reshape, x, self.values[other].shape),
            lambda: call(torch.select, x, dim, -1),
            lambda: call(operator.getitem, call(torch.chunk, x, 2, dim), rng.choice([0, -1])),
        ]
        self.tensors.append(rng.choice(steps)())


def random_program(rng, device):
    program = Program(rng, device)
    while len(program.tensors) < 14:
        try:
            program.step()
        except (RuntimeError, IndexError, ValueError):
            continue
    program.graph.output([program.tensors[-1], *rng.sample(program.tensors, 3)])
    return fx.GraphModule(nn.Module(), program.graph), program.inputs


def observed(module, inputs):
    torch.manual_seed(0)
    inputs = [tensor.clone() for tensor in inputs]
    results = [*module(*inputs), inputs[-1]]
    strides = [[s for s, n in zip(y.stride(), y.shape, strict=True) if n > 1] for y in results]
    memories = [y.untyped_storage().data_ptr() for y in results]
    return results, strides, [a == b for a, b in itertools.combinations(memories, 2)]


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_a_rewritten_program_is_the_same(device, monkeypatch):
    monkeypatch.delattr(Runner, "_in_pytorch")
    seeds, parts = range(int(os.environ.get("CONVOY_TEST_PROBLEMS", 40))), 0
    for seed in seeds:
        torch.manual_seed(seed)
        module, inputs = random_program(random.Random(seed), device)
        code, (expected, strides, aliases) = module.code, observed(module, inputs)
        mode = FakeTensorMode()
        FakeTensorProp(module, mode).propagate(*inputs)
        owned = {
            node.meta["val"].untyped_storage()._cdata
            for node in module.graph.find_nodes(op="placeholder")
            if node.name != "t0"
        }
        rewrite(module.graph, lambda _: (Options(), Scope(Report(), None)), owned=owned)
        module.recompile()
        parts += len(module.graph.find_nodes(op="call_function", target=GRAPH))
        results, new_strides, new_aliases = observed(module, inputs)
        for y, wanted in zip(results, expected, strict=True):
            assert (y - wanted).abs().max() <= 1e-4 * (1 + wanted.abs().max()), (seed, code)
        assert new_aliases == aliases, (seed, code)
        # The stride of a batch of 1 can decide a layout, and PyTorch's fakes may give it another.
        assert new_strides == strides or len(inputs[-1]) == 1, (seed, code)
    assert parts > len(seeds) / 2
