"""The city-block distance."""

from __future__ import annotations

import numpy as np

from fusionkit_plugins.distances.termwise import Loops, Termwise, vectorized


@vectorized
def _term(a: float, b: float) -> float:
    return abs(a - b)


class CityBlock(Termwise):
    """The sum of absolute differences."""

    loops = Loops(_term)

    def embed(self, A: np.ndarray) -> np.ndarray:
        return A
