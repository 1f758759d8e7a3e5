"""What the user may choose for a model."""

import dataclasses
import math as numbers

MATHS = ("fp32", "direct", "tf32")


@dataclasses.dataclass(frozen=True)
class Options:
    math: str = "fp32"
    frozen: bool = False
    packed_cap: float = 0.0  # in multiples of the weights' own bytes; 0 means none

    def __post_init__(self) -> None:
        if self.math not in MATHS:
            raise ValueError(f"math is {self.math!r}, not 'fp32', 'direct' or 'tf32'")
        if not isinstance(self.frozen, bool):
            raise TypeError(f"frozen is {self.frozen!r}, not True or False")
        cap = self.packed_cap
        if not isinstance(cap, int | float) or not (cap == 0 or 1 <= cap < numbers.inf):
            raise ValueError(
                f"packed_cap is {cap!r}, but must be 0 for no cap, or a multiple of the "
                "weights' own size that is at least 1"
            )
