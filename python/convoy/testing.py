"""An assertion for other projects' tests."""

from typing import Any

from convoy._arrays import Array
from convoy._checking import diagnose


def assert_conv_close(x: Array, w: Array | None, y: Array, *arguments: Any, **keys: Any) -> None:
    """Fails with the diagnosis unless y is right. The arguments are those of convoy.diagnose()."""
    __tracebackhide__ = True
    report = diagnose(x, w, y, *arguments, **keys)
    if not report.ok:
        raise AssertionError(report.text)
