"""The C library: its calls, its errors and its contexts. cffi releases the GIL around each call."""

import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from convoy._declarations import ffi as _ffi


def _share_pytorchs_openmp() -> None:
    """The first OpenMP runtime of that name serves the whole process, so one that is older than
    PyTorch's could break a later `import torch`. Two runtimes would compete for the cores."""
    package = None if "torch" in sys.modules else importlib.util.find_spec("torch")
    if package and package.origin:
        runtime = Path(package.origin).with_name("lib") / "libgomp.so.1"
        if runtime.exists() and not _is_loaded(runtime.name):
            ctypes.CDLL(str(runtime))


def _is_loaded(name: str) -> bool:
    try:
        return bool(ctypes.CDLL(name, os.RTLD_NOLOAD))
    except OSError:
        return False


_share_pytorchs_openmp()
ffi: Any = _ffi
# Never unloaded, since plans are still destroyed while the interpreter shuts down.
_file = min(Path(__file__).with_name("lib").glob("libconvoy.so*"))
lib: Any = ffi.dlopen(str(_file), ffi.RTLD_NOW | ffi.RTLD_NODELETE)

CPU = -1  # in place of a CUDA device's index


class Error(RuntimeError):
    """The library refused or failed. The message is its own."""


class InvalidError(Error, ValueError):
    """An argument, a problem or a file is wrong."""


class DeclinedError(Error):
    """The problem is valid, but no permitted solver takes it."""


class DeviceError(Error):
    """A device or a module is absent, or reported a fault."""


_ERRORS: dict[int, type[Exception]] = {
    lib.CONVOY_ERROR_INVALID: InvalidError,
    lib.CONVOY_ERROR_DECLINED: DeclinedError,
    lib.CONVOY_ERROR_DEVICE: DeviceError,
    lib.CONVOY_ERROR_MEMORY: MemoryError,
}


def text(characters: Any) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def check(status: int) -> None:
    if status:
        raise _ERRORS.get(status, Error)(text(lib.convoy_last_error()))


def struct(name: str, **fields: object) -> Any:
    """A public struct, with its size set."""
    made = ffi.new(f"{name} *", {"size": ffi.sizeof(name)})
    for field, value in fields.items():
        try:
            setattr(made, field, value)
        except OverflowError:
            raise InvalidError(f"{field}={value} is out of range") from None
        except TypeError:
            raise InvalidError(f"{field}={value!r} is not an integer") from None
    return made


def created(kind: str, *arguments: object) -> Any:
    """Calls convoy_KIND_create(), for a handle that destroys itself."""
    handle = ffi.new(f"convoy_{kind} **")
    check(getattr(lib, f"convoy_{kind}_create")(*arguments, handle))
    return ffi.gc(handle[0], getattr(lib, f"convoy_{kind}_destroy"))


class Settings:
    """What every new plan depends on. Changing it outdates the plans that layers hold."""

    threads = 0
    tuning = b""
    generation = 0
    forked = False


@functools.cache
def _context(device: int, threads: int, tuning: bytes) -> Any:
    options = struct("convoy_context_options", threads=threads)
    if device != CPU:
        options.device, options.device_index = lib.CONVOY_DEVICE_CUDA, device
    made = created("context", options)
    if tuning:
        check(lib.convoy_tuning_import(made, tuning))
    ffi.gc(made, None)  # at exit, a plan may be collected after its context
    return made


def context(device: int = CPU, threads: int = 0) -> Any:
    """Contexts live as long as the process, and so outlive their plans."""
    return _context(device, 1 if Settings.forked else Settings.threads or threads, Settings.tuning)


def set_threads(threads: int) -> None:
    """Sets the CPU threads. 0 takes PyTorch's count for its tensors, else one for each core."""
    _context(CPU, threads, b"")
    Settings.threads = threads
    Settings.generation += 1


def load_tuning(path: str | os.PathLike[str]) -> None:
    """Makes layers follow a file from `convoy tune`, in place of any loaded before."""
    tuning = Path(path).read_bytes()
    _context(CPU, 0, tuning or b"\n")
    Settings.tuning = tuning
    Settings.generation += 1


def _after_fork() -> None:
    """OpenMP's threads do not survive a fork, and waiting for them would hang the child."""
    Settings.forked = True
    Settings.generation += 1


os.register_at_fork(after_in_child=_after_fork)
