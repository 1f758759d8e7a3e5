"""The one call for a whole model. It imports PyTorch or ONNX Runtime only when it needs to."""

from collections.abc import Mapping, Sequence
from typing import Any

from convoy._library import InvalidError
from convoy._whole.inspector import Inspector, ModelReport


def diagnose_model(
    model: Any, inputs: Any, *, math: str = "fp32", providers: Sequence[Any] | None = None
) -> ModelReport:
    """Runs a model, and diagnoses the first convolution or pooling whose result is wrong.

    `model` is a PyTorch module or function, or an ONNX file or ModelProto, which ONNX Runtime runs
    with `providers`. `inputs` is one array, a tuple of them, or a mapping by name. Each layer is
    judged on the input that it really got, so rounding in earlier layers does not add up.
    """
    inspector = Inspector(math)
    named = isinstance(inputs, Mapping)
    args = () if named else inputs if isinstance(inputs, tuple) else (inputs,)
    kwargs = dict(inputs) if named else {}
    if not callable(model):
        from convoy._whole import onnx_runtime

        onnx_runtime.inspect(model, args, kwargs, providers, inspector)
    elif providers is not None:
        raise InvalidError("providers are for an ONNX model, but this one is a Python callable")
    else:
        from convoy._whole import pytorch

        pytorch.inspect(model, args, kwargs, inspector)
    return inspector.report()
