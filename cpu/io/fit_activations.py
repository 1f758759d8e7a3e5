"""Prints the polynomials of 2^x and of the GELU in activation.h, from the highest power down."""

from math import erfc, sqrt

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def minimax(x: Array, y: Array, weight: Array, degree: int, at_zero: float) -> None:
    """Minimises the largest weighted error by Lawson's iteration, with a fixed value at zero."""
    powers = np.vander(x, degree + 1)[:, :-1] * weight[:, None]
    wanted = (y - at_zero) * weight
    emphasis = np.ones_like(x)
    for _ in range(300):
        root = np.sqrt(emphasis)
        fit = np.linalg.lstsq(powers * root[:, None], wanted * root, rcond=None)[0]
        error = np.abs(powers @ fit - wanted)
        emphasis *= error / (emphasis @ error)
    print(", ".join(f"{c:.9g}f" for c in fit), f", {at_zero}: {error.max() * 2**24:.2f} units")


if __name__ == "__main__":
    f = np.linspace(-0.5, 0.5, 1001)
    minimax(f, 2**f, 2**-f, 5, 1)
    minimax(f + 0.5, 2 ** (f + 0.5), 2 ** -(f + 0.5), 5, 1)
    a = np.linspace(0, 6, 1001)
    tail = np.array([erfc(v / sqrt(2)) / 2 for v in a])
    minimax(a, np.log2(tail), np.log(2) * np.maximum(tail, 1e-6), 7, -1)
