"""The χ² distance."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusionkit_plugins.distances.termwise import Loops, Termwise, vectorized

_TINY = np.float32(1e-37)  # Makes 0/0 zero without a branch, in either precision.


@vectorized
def _term(a: Any, b: Any) -> Any:
    return (a - b) * (a - b) / max(a + b, _TINY)


@vectorized
def _pair(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Two terms over one denominator, since division takes most of the time."""
    if isinstance(a, np.float32):  # The product of the denominators would underflow.
        return _term(a, b) + _term(c, d)
    first, second = max(a + b, _TINY), max(c + d, _TINY)
    return ((a - b) * (a - b) * second + (c - d) * (c - d) * first) / (first * second)


class ChiSquared(Termwise):
    """The sum of (a - b)² / (a + b), for histograms."""

    loops = Loops(_term, _pair)

    def prepare(self, A: Any) -> Any:
        if A.size and (least := A.min()) < 0:
            raise ValueError(f"The chi2 distance takes no negative values, and found {least:g}.")
        return A

    def embed(self, A: np.ndarray) -> np.ndarray:
        return np.sqrt(A)  # The squared Hellinger distance is within a factor of 2 of χ².
