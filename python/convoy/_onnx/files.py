"""Reads a model, and hands a changed one back to ONNX Runtime."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, helper, load_model
from onnx.checker import ValidationError
from onnx.parser import ParseError
from onnx.shape_inference import InferenceError

# The file's suffix chooses among four parsers, each with an error of its own.
MALFORMED = (
    DecodeError,
    json_format.ParseError,
    text_format.ParseError,
    ParseError,
    UnicodeDecodeError,
    ValidationError,
    InferenceError,
)

_RANDOM = ("RandomNormal", "RandomUniform", "Multinomial", "Bernoulli")


def read_model(path: Path) -> ModelProto:
    """Without its external data. Many short files parse, as a model that has no graph."""
    try:
        model = load_model(path, load_external_data=False)
    except DecodeError as error:
        raise DecodeError("this is no ONNX model, or only a part of one") from error
    if not model.HasField("graph"):
        raise DecodeError("this is no ONNX model: it has no graph")
    return model


def _all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def seed_random_nodes(model: ModelProto) -> int:
    """Makes two sessions draw the same numbers. Returns how many nodes had no seed."""
    nodes = [
        node
        for node in _all_nodes(model.graph)
        if node.op_type.startswith(_RANDOM) and all(a.name != "seed" for a in node.attribute)
    ]
    for index, node in enumerate(nodes):
        node.attribute.append(helper.make_attribute("seed", index + 1.0))
    return len(nodes)


def session_options(path: Path, threads: int = 0) -> Any:
    """For a model that is passed as bytes, and whose external data lies beside `path`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its errors are raised as well
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(path.absolute().parent)
    )
    return options


def runtime_errors() -> tuple[type[Exception], ...]:
    """ONNX Runtime's exceptions, which have no common base of their own."""
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    found = (v for v in vars(state).values() if isinstance(v, type) and issubclass(v, Exception))
    return (*found, RuntimeError, ValueError)
