"""The flags that describe a model's inputs, and values for the inputs that they leave open."""

import argparse
import re
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from convoy._onnx.graph import UnknownShape, spell

Arrays = dict[str, Any]

# The size of an open axis, by the rank of the input: a sequence, an image or a volume.
_SIZES = {4: 224, 5: 64}
_SEQUENCE, _SAMPLES = 128, 16000


def assignment(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    numbers = sizes.lower().replace(",", "x").split("x")
    if not name or not all(number.isdecimal() and 0 < int(number) < 1 << 40 for number in numbers):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=SIZE, such as batch=1 or input=1x3x224x224"
        )
    return name, [int(number) for number in numbers]


def _array(text: str) -> tuple[str, Any]:
    name, _, source = text.partition("=")
    if not name or not source:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FILE.npy or NAME=NUMBER,NUMBER...")
    try:
        return name, np.array([float(number) for number in source.split(",")])
    except ValueError:
        pass
    try:
        with open(source, "rb") as file:
            array = np.lib.format.read_array(file)
    except (OSError, ValueError, EOFError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {source}: {error}") from None
    if array.dtype.kind not in "biuf":
        raise argparse.ArgumentTypeError(f"{source} holds {array.dtype}, not real numbers")
    return name, array


def add_flags(parser: argparse.ArgumentParser, shape_help: str) -> None:
    for flag, kind, form, text in (
        ("--input", _array, "NAME=FILE.npy", "the value of an input: a file, or a list of numbers"),
        ("--dim", assignment, "NAME=SIZE", "the size of a dynamic axis"),
        ("--shape", assignment, "TENSOR=AxBxC", shape_help),
    ):
        parser.add_argument(flag, type=kind, action="append", default=[], metavar=form, help=text)


def required(model: ModelProto) -> list[ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in stored]


def _dtype(value: ValueInfoProto) -> Any:
    element = value.type.tensor_type.elem_type
    if element in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise UnknownShape(f"the input {value.name} is no tensor of numbers")
    return helper.tensor_dtype_to_np_dtype(element)


def given_values(model: ModelProto, given: Arrays) -> Arrays:
    """The values of --input in their inputs' types. A list takes its input's rank."""
    inputs = {value.name: value for value in required(model)}
    arrays = {}
    for name, array in given.items():
        if name not in inputs:
            raise UnknownShape(f"--input {name}: the model's inputs are {list(inputs)}")
        tensor = inputs[name].type.tensor_type
        rank = len(tensor.shape.dim)
        if tensor.HasField("shape") and array.ndim == 1 and (rank or array.size == 1):
            array = array.reshape([1] * (rank - 1) + [-1] if rank else [])
        arrays[name] = array.astype(_dtype(inputs[name]), order="C")
    return arrays


def _filter_channels(model: ModelProto, name: str) -> int | None:
    """Some exporters leave an image's channels open, although its first layer fixes them."""
    filters = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Conv" and node.input[0] == name and node.input[1] in filters:
            groups = next((a.i for a in node.attribute if a.name == "group"), 1)
            return int(filters[node.input[1]][1] * groups)
    return None


def _shape(model: ModelProto, value: ValueInfoProto, dims: dict[str, int]) -> list[int]:
    """Adds the sizes that it chooses to `dims`."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        raise UnknownShape(f"the input {value.name} has no rank; give --shape or --input")
    axes = tensor.shape.dim
    is_sound = _dtype(value).kind == "f" and all(axis.dim_value <= 2 for axis in axes)
    usual = _SIZES.get(len(axes), _SAMPLES if is_sound else _SEQUENCE)
    shape = []
    for index, axis in enumerate(axes):
        size = 1 if index == 0 else (index == 1 and _filter_channels(model, value.name)) or usual
        if axis.dim_value > 0:
            size = axis.dim_value
        elif axis.dim_param:
            size = dims.setdefault(axis.dim_param, size)
        shape.append(size)
    return shape


def _made_up(name: str, dtype: Any, shape: list[int], length: int, random: Any) -> Any:
    """Models say nothing about their inputs' ranges, so this goes by the usual names."""
    integer = dtype.kind in "iu"
    if dtype.kind == "b" or "mask" in name.lower():
        return np.ones(shape, dtype)
    if integer and len(shape) <= 1:
        return np.full(shape, length if re.search("len|size", name.lower()) else 0, dtype)
    if integer:
        return random.integers(0, 1 if "type" in name.lower() else 32, shape).astype(dtype)
    if len(shape) <= 1 and np.prod(shape) <= 4:  # such as a speed, or a temperature
        return np.ones(shape, dtype)
    return (0.25 * random.standard_normal(shape)).astype(dtype)


def feed(model: ModelProto, options: argparse.Namespace) -> tuple[Arrays, list[str]]:
    """A value for each input, and a description of those that were made up."""
    inputs, arrays = required(model), given_values(model, dict(options.input))
    named = {axis.dim_param for v in inputs for axis in v.type.tensor_type.shape.dim} - {""}
    dims = {name: sizes[0] for name, sizes in options.dim}
    for name, sizes in options.dim:
        if name not in named or len(sizes) != 1:
            raise UnknownShape(f"--dim {name} needs one size, and one of the axes {sorted(named)}")
    shapes = dict(options.shape) | {name: list(array.shape) for name, array in arrays.items()}
    for value in inputs:
        axes = value.type.tensor_type.shape.dim
        dims |= {a.dim_param: n for a, n in zip(axes, shapes.get(value.name, []), strict=False)}
    for value in inputs:
        if value.name not in shapes:
            shapes[value.name] = _shape(model, value, dims)
    length = next((shapes[v.name][-1] for v in inputs if len(shapes[v.name]) > 1), 1)
    random, made = np.random.default_rng(0), []
    for value in inputs:
        if value.name not in arrays:
            shape = shapes[value.name]
            array = arrays[value.name] = _made_up(value.name, _dtype(value), shape, length, random)
            shown = ",".join(map(str, array.flat)) if array.size <= 4 else spell(shape)
            made.append(f"{value.name}={shown}")
    return arrays, made
