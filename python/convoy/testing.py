"""Assertions for other projects' tests."""

from typing import Any

from convoy._arrays import Array
from convoy._checking import diagnose, diagnose_gradient


def assert_conv_close(x: Array, w: Array | None, y: Array, *arguments: Any, **keys: Any) -> None:
    """Fails with the diagnosis unless y is right. The arguments are those of convoy.diagnose()."""
    __tracebackhide__ = True
    report = diagnose(x, w, y, *arguments, **keys)
    if not report.ok:
        raise AssertionError(report.text)


def assert_gradient_close(
    x: Array, w: Array | None, dy: Array, *arguments: Any, **keys: Any
) -> None:
    """The same for dx, for dw and dbias, or for all, as convoy.diagnose_gradient() takes them."""
    __tracebackhide__ = True
    results = [{"dx": keys.pop("dx", None)}, {n: keys.pop(n, None) for n in ("dw", "dbias")}]
    for given in [r for r in results if any(t is not None for t in r.values())] or [{}]:
        report = diagnose_gradient(x, w, dy, *arguments, **keys | given)
        if not report.ok:
            raise AssertionError(report.text)
