"""What an optimized model runs: fused layers, and the forward() that leads to them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from convoy._problem import Keys, words
from convoy.torch._operator import layer_for, memory_format, output_shape, split_keys
from convoy.torch._state import Watch

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class Fused(nn.Module):
    """One convolution or pooling, with the batch norm, addition and activation that follow it."""

    def __init__(
        self,
        label: str,
        rank: int,
        keys: Keys,
        tensors: tuple[Tensor | None, Tensor | None, Tensor | None],
        apart: Callable[..., Tensor] | None,
        residual_leads: bool,
    ) -> None:
        """`apart` runs the same steps one by one. `residual_leads` is for `residual + y`."""
        super().__init__()
        self.label, self.rank, self.tensors = label, rank, tensors
        self.apart, self.residual_leads = apart, residual_leads
        self.is_global = keys.get("kernel") == "global"
        self.keys = words({k: v for k, v in keys.items() if (k, v) != ("kernel", "global")})
        self.parsed = split_keys(self.keys)

    def extra_repr(self) -> str:
        return self.keys

    def _keys_for(self, x: Tensor) -> str:
        if not self.is_global:
            return self.keys
        return f"{self.keys} kernel={'x'.join([str(int(size)) for size in x.shape[2:]])}"

    def _can_add(self, x: Tensor, residual: Any) -> bool:
        """An addition may also take a number, broadcast y, or change its type or its layout."""
        if not isinstance(residual, Tensor) or self.is_global:
            return False
        w = self.tensors[0]
        if self.residual_leads and not residual.is_contiguous(memory_format=memory_format(x, w)):
            return False
        alike = residual.dtype == x.dtype and residual.device == x.device
        return alike and list(residual.shape) == output_shape(
            x.shape, None if w is None else w.shape, self.parsed
        )

    def accepts(self, x: Tensor, residual: Any = None) -> bool:
        w, scale, _ = self.tensors
        if x.dtype not in DTYPES or (w is not None and w.dtype != x.dtype):
            return False
        if not (x.is_cpu or x.is_cuda) or x.layout != torch.strided or x.numel() == 0:
            return False
        if w is None and self.rank == 1 and not self.is_global and not x.is_contiguous():
            return False  # PyTorch's layout for y then depends on the kernel that it picks
        if x.dim() == self.rank + 2:
            return residual is None or self._can_add(x, residual)
        # Without a batch, the axis that a batch norm scales is not the channels.
        return x.dim() == self.rank + 1 and scale is None and residual is None

    def forward(self, x: Tensor, residual: Any = None) -> Tensor:
        if self.apart is not None and not self.accepts(x, residual):
            return self.apart(x, residual)
        batched = x.dim() == self.rank + 2
        x = x if batched else x[None]
        y: Tensor = torch.ops.convoy.layer.default(x, *self.tensors, residual, self._keys_for(x))
        return y if batched else y[0]

    def problem(self, x: Tensor, residual: Any = None) -> str:
        """The problem line of a call that it accepts."""
        x = x if x.dim() == self.rank + 2 else x[None]
        x = x.contiguous(memory_format=memory_format(x, self.tensors[0]))
        return layer_for(*self.tensors, self._keys_for(x)).problem(x, residual)


class Shortcut:
    """Its forward() is set on a module, which so keeps its class, children and attributes.

    It runs `fast`, a graph or one layer, where that is known to give what the class's forward()
    would: for tensors, without autocast, and while the module is as it was.
    """

    def __init__(self, module: nn.Module, fast: nn.Module) -> None:
        self.module, self.fast = module, fast
        self.layers = [m for m in (fast, *fast.children()) if isinstance(m, Fused)]

    def start_watching(self) -> None:
        """The operator sees writes to its own operands, but a graph's biases may be folded."""
        live = self.fast.tensors if isinstance(self.fast, Fused) else ()
        self.watch = Watch(self.module, [*live, *(layer.tensors[0] for layer in self.layers)])

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _is_unchanged(self) -> bool:
        return self.watch.holds()

    def forward(self, *arguments: Any, **named: Any) -> Any:
        values = (*arguments, *named.values())
        plain = all([isinstance(value, Tensor) for value in values])
        if plain and not torch._C._is_any_autocast_enabled() and self._is_unchanged():
            if not isinstance(self.fast, Fused):
                return self.fast(*arguments, **named)
            if len(values) == 1 and self.fast.accepts(values[0]):
                return self.fast(values[0])
        return type(self.module).forward(self.module, *arguments, **named)
