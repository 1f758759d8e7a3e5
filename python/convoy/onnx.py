"""Prints an ONNX model's convolutions and poolings as problem lines: python -m convoy.onnx MODEL"""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

from convoy._onnx import inputs
from convoy._onnx.files import MALFORMED, read_model
from convoy._onnx.graph import Graph, UnknownShape
from convoy._onnx.layers import lacking_shapes, layers

__all__ = ["main"]


def _size(text: str) -> int:
    (size,) = inputs.assignment(f"size={text}")[1]
    return size


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m convoy.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    inputs.add_flags(parser, "the shape of an input, or of any other tensor")
    parser.add_argument(
        "--unknown",
        type=_size,
        metavar="SIZE",
        help="instead of a run: the size of axes that depend on the data, at a batch of 1",
    )
    return parser


def _fill_in_from_a_run(graph: Graph, options: argparse.Namespace) -> None:
    if not importlib.util.find_spec("onnxruntime"):
        graph.notes.append("with onnxruntime installed, a run would give the missing shapes")
        return
    from convoy._onnx.observe import observed_shapes

    model = read_model(options.model)
    try:
        arrays, made_up = inputs.feed(model, options)
        graph.fill_in(observed_shapes(model, options.model, arrays))
    except UnknownShape as why:
        graph.notes.append(str(why))
    else:
        invented = f", with made-up {' '.join(made_up)}" if made_up else ""
        graph.notes.append(f"took shapes from a run{invented}")


def _read(options: argparse.Namespace) -> Graph:
    model = read_model(options.model)
    names = [value.name for value in inputs.required(model)]
    given = {n: list(a.shape) for n, a in inputs.given_values(model, dict(options.input)).items()}
    graph = Graph(model)
    graph.set_sizes(dict(options.dim), dict(options.shape) | given)
    sized = options.dim or options.shape or given or all(map(graph.knows, names))
    if sized and not options.unknown and lacking_shapes(graph):
        _fill_in_from_a_run(graph, options)
    return graph


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives 1 if some layers are missing for want of their shapes, and 2 if all are."""
    options = _parser().parse_args(arguments)
    try:
        graph = _read(options)
        lines, skipped = layers(graph, options.unknown)
    except (OSError, UnknownShape, *MALFORMED) as error:
        print(f"convoy.onnx: {options.model}: {error}", file=sys.stderr)
        return 2
    for line in lines:
        print(line)
    for note in graph.notes:
        print(f"convoy.onnx: {note}", file=sys.stderr)
    for name, why in skipped:
        print(f"convoy.onnx: skipped {name}: {why}", file=sys.stderr)
    if not lines and not skipped:
        print(f"convoy.onnx: {options.model} has no convolution or pooling", file=sys.stderr)
    if lines and (lacking := lacking_shapes(graph)):
        print(f"convoy.onnx: the list lacks {lacking} layers of unknown shape", file=sys.stderr)
        return 1
    return 0 if lines else 2


if __name__ == "__main__":
    sys.exit(main())
