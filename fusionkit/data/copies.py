"""Tell rows that were copied from rows that are equal by chance.

A copy must be held out with its original, or validation would reward remembering it. Equal rows
of categories must not be: new rows will repeat them too, and that is how they are learned.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.data.sampling import row_keys, spread

_LEAST_CHANCE = 1e-3
"""A repeat is a copy if chance would give fewer repeats of that row than this."""
_REFERENCE_ROWS = 2_000
"""The distinct rows on which each value's frequency is counted."""
_COLUMNS_AT_ONCE = 64
"""Of a sparse matrix, made dense together."""


def find_copies(
    keys: np.ndarray, matrices: list[Any], truth: np.ndarray, strata: np.ndarray
) -> np.ndarray | None:
    """For each row, the number of the first row that it is a copy of, or else its own.

    Equal rows are copies unless their labels differ, they make up most of their class, or their
    values are so common that they would meet by chance. None if there are no copies.
    """
    if np.diff(np.sort(keys)).all():
        return None
    _, first, sets, sizes = np.unique(keys, True, True, True)
    truth_keys = row_keys(truth)
    n_conflicts = np.bincount(sets, truth_keys != truth_keys[first][sets])
    is_copied = (sizes > 1) & (n_conflicts == 0) & (2 * sizes <= np.bincount(strata)[strata[first]])
    chances = _chances(matrices, first[is_copied], spread(first, _REFERENCE_ROWS), len(keys))
    is_copied[is_copied] = chances < _LEAST_CHANCE
    return np.where(is_copied[sets], first[sets], np.arange(len(keys))) if is_copied.any() else None


def _chances(
    matrices: list[Any], rows: np.ndarray, reference: np.ndarray, n_rows: int
) -> np.ndarray:
    """How often each of ``rows`` would turn up among ``n_rows`` if the columns were independent."""
    chances = np.full(len(rows), float(n_rows))
    for column in _columns(matrices, np.concatenate([rows, reference])):
        if not (chances >= _LEAST_CHANCE).any():
            break
        values, seen = column[: len(rows)], np.sort(column[len(rows) :])
        counts = np.searchsorted(seen, values, "right") - np.searchsorted(seen, values)
        # A fraction that no other distinct row has is a measurement, and never comes twice.
        is_measured = (counts <= 1) & (values != np.rint(values)) & ~np.isnan(values)
        chances *= np.where(is_measured, 0, np.maximum(counts, 1) / len(seen))
    return chances


def _columns(matrices: list[Any], rows: np.ndarray) -> Iterator[np.ndarray]:
    for matrix in matrices:
        some = matrix[rows].reshape(len(rows), -1)
        for start in range(0, some.shape[1], _COLUMNS_AT_ONCE):
            block = some[:, start : start + _COLUMNS_AT_ONCE]
            yield from (block.toarray() if sparse.issparse(block) else block).T
