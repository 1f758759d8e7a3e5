"""Keeps memory alive for as long as a CUDA graph that reads it.

Neither PyTorch nor CuPy says when a graph dies, but the driver does: a graph and its executables
hold "user objects", and the last to go calls a destructor. That runs on the driver's own thread,
where waiting for the GIL could deadlock, so it is libc's sem_post(), and Python polls.
"""

import ctypes
import functools
import threading
from ctypes import byref, c_int, c_void_p

from convoy._library import DeviceError

_CAPTURE_ACTIVE, _NO_DESTRUCTOR_SYNC, _MOVE_REFERENCE = 1, 1, 1
_SEMAPHORE_BYTES = 32

_libc = ctypes.CDLL(None)
_libc.malloc.restype = c_void_p  # a graph may outlive the interpreter's memory
_kept: dict[int, object] = {}  # by the address of a semaphore
_lock = threading.Lock()


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DeviceError(f"{name} failed with CUDA error {status} while a graph was capturing")


def keep_for_graph(stream: int, owners: object) -> None:
    """Holds `owners` until the graph that is capturing the stream can no longer be replayed."""
    status, graph, holder = c_int(), c_void_p(), c_void_p()
    information = byref(status), None, byref(graph), None, None
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *information)
    if status.value != _CAPTURE_ACTIVE:
        return
    address = _libc.malloc(ctypes.c_size_t(_SEMAPHORE_BYTES))
    if not address:
        raise MemoryError
    semaphore = c_void_p(address)
    _libc.sem_init(semaphore, 0, 0)
    _kept[address] = owners
    _call("cuUserObjectCreate", byref(holder), semaphore, _libc.sem_post, 1, _NO_DESTRUCTOR_SYNC)
    _call("cuGraphRetainUserObject", graph, holder, 1, _MOVE_REFERENCE)


def release_for_dead_graphs() -> None:
    with _lock:
        for address in list(_kept):
            if _libc.sem_trywait(c_void_p(address)) == 0:
                del _kept[address]
                _libc.free(c_void_p(address))
