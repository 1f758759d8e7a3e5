"""Prints an ONNX model's convolutions and poolings as problem lines: python -m convoy.onnx MODEL"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import load_model
from onnx.checker import ValidationError
from onnx.parser import ParseError
from onnx.shape_inference import InferenceError

from convoy._onnx.graph import Graph, UnknownShape
from convoy._onnx.layers import layers

__all__ = ["main"]

# The file's suffix chooses among four parsers, each with an error of its own.
_MALFORMED = (
    DecodeError,
    json_format.ParseError,
    text_format.ParseError,
    ParseError,
    UnicodeDecodeError,
    ValidationError,
    InferenceError,
)


def _assignment(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    numbers = sizes.lower().replace(",", "x").split("x")
    if not name or not all(number.isdecimal() and 0 < int(number) < 1 << 40 for number in numbers):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=SIZE, such as batch=1 or input=1x3x224x224"
        )
    return name, [int(number) for number in numbers]


def _size(text: str) -> int:
    (size,) = _assignment(f"size={text}")[1]
    return size


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m convoy.onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "--dim",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="the size of a dynamic axis",
    )
    parser.add_argument(
        "--shape",
        type=_assignment,
        action="append",
        default=[],
        metavar="TENSOR=AxBxC",
        help="the shape of an input, or of any other tensor",
    )
    parser.add_argument(
        "--unknown",
        type=_size,
        metavar="SIZE",
        help="the size of spatial axes that depend on the data; such a layer's batch is 1",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        graph = Graph(load_model(options.model, load_external_data=False))
        graph.set_sizes(dict(options.dim), dict(options.shape))
        lines, skipped = layers(graph, options.unknown)
    except (OSError, UnknownShape, *_MALFORMED) as error:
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
    return 0 if lines else 2


if __name__ == "__main__":
    sys.exit(main())
