"""Diagnoses layers in the order that they ran, until one is wrong."""

import dataclasses
from typing import Any

from convoy import _problem
from convoy._arrays import Array, geometry_of
from convoy._checking import Report, diagnose
from convoy._library import InvalidError
from convoy._problem import Keys


@dataclasses.dataclass(frozen=True)
class ModelReport:
    """It is true where every layer that was checked is right, and prints as its text."""

    ok: bool
    layer: str | None  # the first that is wrong
    diagnosis: Report | None  # of that layer
    checked: tuple[str, ...]  # in order, up to that layer
    skipped: tuple[tuple[str, str], ...]  # names and reasons
    text: str

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.text


@dataclasses.dataclass(frozen=True)
class Call:
    """One run of a layer. `keys` are those that its arrays do not decide."""

    keys: Keys
    x: Array
    y: Array
    w: Array | None = None
    bias: Array | None = None
    scale: Array | None = None
    residual: Array | None = None


class Inspector:
    def __init__(self, math: str) -> None:
        _problem.parse(_problem.words({"x": (1, 1, 1), "w": (1, 1, 1), "math": math}))
        self._math = math
        self._checked: list[str] = []
        self._skipped: list[tuple[str, str]] = []
        self._wrong: tuple[str, Report] | None = None

    @property
    def done(self) -> bool:
        return self._wrong is not None

    def skip(self, name: str, why: str) -> None:
        self._skipped.append((name, why))

    def check(self, name: str, call: Call) -> None:
        try:
            keys: dict[str, Any] = call.keys | {"math": self._math}
            x = geometry_of("x", call.x)
            decided: Keys = {"x": x.shape, "dtype": x.dtype, "bias": call.bias is not None}
            decided["w"] = None if call.w is None else tuple(call.w.shape)
            terms: dict[str, Any] = {"scale": call.scale, "residual": call.residual}
            decided |= {key: term is not None for key, term in terms.items()}
            problem = _problem.parse(_problem.words(keys | decided))
            wanted, found = _problem.output_shape(problem), tuple(call.y.shape)
            if wanted == found:
                report = diagnose(call.x, call.w, call.y, call.bias, **terms, **keys)
            else:
                text = f"WRONG: y is shaped {found}, but the layer gives {wanted}\n"
                report = Report(False, ("unexplained",), float("inf"), 0, text)
        except InvalidError as why:
            self.skip(name, str(why))
            return
        self._checked.append(name)
        if not report.ok:
            self._wrong = (_problem.canonical(problem), report)

    def report(self) -> ModelReport:
        checked, skipped = tuple(self._checked), tuple(self._skipped)
        notes = "".join(f"Not checked: {name}: {why}\n" for name, why in skipped)
        if not checked:
            raise InvalidError(f"the model ran no convolution or pooling to check\n{notes}".strip())
        if self._wrong is None:
            text = f"ok: the {len(checked)} layers that were checked are right\n"
            return ModelReport(True, None, None, checked, skipped, text + notes)
        problem, diagnosis = self._wrong
        text = f"The first wrong layer is {checked[-1]}, after {len(checked) - 1} right ones.\n"
        text += f"{notes}\n{problem}\n{diagnosis.text}"
        return ModelReport(False, checked[-1], diagnosis, checked, skipped, text)
