"""The cosine distance."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fusionkit_plugins.distances.l2 import Euclidean
from fusionkit_plugins.distances.termwise import Prepared

_SQUARES = Euclidean(squared=True)


def unit_rows(A: Any) -> Any:
    """Each row scaled to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt((A * A).sum(axis=1))
    scaled = A * (1 / np.where(lengths > 0, lengths, 1))[:, None]
    return scaled.tocsr() if sparse.issparse(scaled) else scaled


class Cosine(Prepared):
    """One minus the cosine of the angle. A row of zeros is at a right angle to every other row."""

    def prepare(self, A: Any) -> Any:
        is_zero = (abs(A).sum(axis=1) == 0).astype(A.dtype)[:, None]
        if sparse.issparse(A):
            return sparse.hstack([unit_rows(A), sparse.csr_array(is_zero)], format="csr")
        return np.hstack([unit_rows(A), is_zero])

    def between(self, A: Any, B: Any) -> np.ndarray:
        return _SQUARES.between(A, B) / 2

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        return _SQUARES.among(A, B, candidates) / 2

    def embed(self, A: np.ndarray) -> np.ndarray:
        return A
