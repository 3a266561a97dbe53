from __future__ import annotations

import abc
from typing import Any, Self

import numpy as np

from fusionkit.interfaces.component import Component


class Distance(Component):
    """How far apart two samples of one view are. Only :meth:`pairwise` is required.

    Distances are non-negative and symmetric, and zero from a row to itself. Their unit does not
    matter: each view's are scaled to mean 1. Matrices are dense arrays or CSR arrays.
    """

    kind = "distance"

    @property
    def euclidean_power(self) -> int | None:
        """1 if :meth:`between` is the Euclidean distance, or 2 if it is its square.

        Neighbours among narrow rows are then found by a quicker way.
        """
        return None

    @abc.abstractmethod
    def pairwise(self, A: Any, B: Any = None) -> np.ndarray:
        """The (len(A), len(B)) distances. ``B`` defaults to ``A``."""

    def fit(self, A: Any) -> Self:
        """Learn from the training rows whatever :meth:`prepare` needs."""
        return self

    def prepare(self, A: Any) -> Any:
        """Check and transform rows once, ahead of many calls of :meth:`between`."""
        return A

    def between(self, A: Any, B: Any) -> np.ndarray:
        """:meth:`pairwise` for prepared rows."""
        return self.pairwise(A, B)

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        """The distances from each prepared row ``A[i]`` to the rows ``B[candidates[i]]``."""
        return np.vstack([self.between(A[[i]], B[rows]) for i, rows in enumerate(candidates)])

    def embed(self, A: np.ndarray) -> np.ndarray | None:
        """Dense prepared rows as vectors whose Euclidean neighbours are about the right ones.

        Large inputs use these to look up candidates in an index. None means an exact search.
        """
        return None
