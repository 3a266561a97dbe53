"""Equal rows as one point, so that a category's rows all count and their order does not."""

from __future__ import annotations

import numpy as np
from scipy import sparse

import fusionkit as fk

_STRAY_SHARE, _STRAY_ROWS = 0.05, 3
"""So few equal rows fit among each other's neighbours. Unmerged, they can share their distances."""


def merge_equal_rows(X: fk.Views) -> tuple[fk.Views, sparse.csr_array]:
    """The distinct rows of ``X``, and the (cells, rows) matrix that sums rows into their cells."""
    _, first, cells = np.unique(X.row_keys(), return_index=True, return_inverse=True)
    if len(X) - len(first) <= _STRAY_SHARE * len(X) and np.bincount(cells).max() <= _STRAY_ROWS:
        return X, sparse.eye_array(len(X), format="csr")
    members = sparse.csr_array((np.ones(len(X)), (cells, np.arange(len(X)))))
    return X[first].replace(is_merged=True), members
