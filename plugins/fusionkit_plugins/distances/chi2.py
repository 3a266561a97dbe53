"""The χ² distance."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import register_jitable

from fusionkit_plugins.distances.termwise import Loops, Termwise

_TINY = np.float32(1e-37)  # Makes 0/0 zero without a branch, in either precision.


@register_jitable(error_model="numpy")
def _term(a: Any, b: Any) -> Any:
    return (a - b) * (a - b) / max(a + b, _TINY)


class ChiSquared(Termwise):
    """The sum of (a - b)² / (a + b), for histograms."""

    loops = Loops(_term)

    def prepare(self, A: Any) -> Any:
        if A.size and (least := A.min()) < 0:
            raise ValueError(f"The chi2 distance takes no negative values, and found {least:g}.")
        return A

    def embed(self, A: np.ndarray) -> np.ndarray:
        return np.sqrt(A)  # The squared Hellinger distance is within a factor of 2 of χ².
