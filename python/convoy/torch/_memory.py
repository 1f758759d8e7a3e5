"""Memory for packed weights and workspaces."""

import mmap
import weakref

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20


def allocate(size: int, device: torch.device) -> Tensor:
    """On a CPU it asks for huge pages: a run reads far more memory than the TLB covers."""
    if device.type != "cpu" or size < _HUGE_PAGE:
        return torch.empty(size, dtype=torch.uint8, device=device)
    pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    try:
        pages.madvise(mmap.MADV_HUGEPAGE)
    except OSError:  # a kernel without them
        return torch.empty(size, dtype=torch.uint8, device=device)
    memory = torch.frombuffer(pages, dtype=torch.uint8)
    return memory[-memory.data_ptr() % _HUGE_PAGE :][:size]


class Workspaces:
    """The CPU's: one for each concurrent run, kept because fresh pages are slow to touch.

    All models share them, and they go with the last one's packed weights.
    """

    _current: "weakref.ref[Workspaces] | None" = None

    def __init__(self) -> None:
        self._free: list[Tensor] = []

    @classmethod
    def shared(cls) -> "Workspaces":
        found = cls._current and cls._current()
        if not found:
            found = cls()
            cls._current = weakref.ref(found)
        return found

    def take(self, size: int) -> Tensor:
        try:
            memory = self._free.pop()
            if memory.numel() >= size:
                return memory
            del memory
        except IndexError:
            pass
        return allocate(size, torch.device("cpu"))

    def give_back(self, memory: Tensor) -> None:
        self._free.append(memory)
