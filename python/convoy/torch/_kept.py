"""Values that are kept between calls for as long as a parameter's memory lives."""

import operator
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

_shelves: dict[int, dict[Any, Any]] = {}
_version = operator.attrgetter("_version")


def shelf(owner: Tensor) -> dict[Any, Any]:
    """It goes with the storage, which outlives the aliases that compilers pass for a parameter."""
    storage = owner.untyped_storage()
    found = _shelves.get(id(storage))
    if found is None:
        found = _shelves[id(storage)] = {}
        weakref.finalize(storage, _shelves.pop, id(storage), None)
    return found


def identity(tensors: Sequence[Tensor]) -> list[int]:
    """What a frozen part looks at in place of the contents. It still notices ordinary writes."""
    addresses = [*map(Tensor.data_ptr, tensors)]
    try:
        return [*addresses, *map(_version, tensors)]
    except RuntimeError:  # one that was made under inference_mode() has no version
        return [*addresses, *(t.is_inference() or t._version for t in tensors)]


def is_capturing(tensor: Tensor) -> bool:
    """Work that a CUDA graph captures does not run, so nothing that it makes can be kept."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def hold_for_replays(owner: Tensor, value: Tensor) -> None:
    """A CUDA graph reads the value for as long as it reads its owner, even once it is replaced."""
    shelf(owner)["replayed", value.data_ptr()] = value


def lasting_copy(value: Tensor) -> Tensor:
    """A value that any later call may read, on any stream.

    While mode="reduce-overhead" warms up, the calling thread's allocations come from the graph's
    private pool, which every replay overwrites. Another thread's do not.
    """
    if not value.is_cuda:
        return value
    with ThreadPoolExecutor(1) as thread:
        lasting = thread.submit(torch.empty, value.shape, dtype=value.dtype, device=value.device)
    torch.cuda.synchronize(value.device)  # for the block's last user, and for the value it replaces
    lasting.result().copy_(value)
    torch.cuda.synchronize(value.device)
    return lasting.result()
