"""Checks of a distance."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.testing.fixtures import expect, expect_close


def _rows() -> np.ndarray:
    """Non-negative rows, with a duplicate and a row of zeros among them."""
    rows = np.random.default_rng(0).uniform(-0.5, 1, (12, 5)).clip(0)
    rows[1], rows[2] = rows[0], 0
    return rows


def is_a_dissimilarity(distance: Any) -> None:
    matrix = distance.fit(_rows()).pairwise(_rows())
    expect(matrix.shape == (12, 12), f"12 rows gave shape {matrix.shape}")
    expect(np.isfinite(matrix).all() and matrix.min() >= 0, "a distance is negative or not finite")
    expect_close(matrix, matrix.T, "not symmetric")
    expect_close([*matrix.diagonal(), matrix[0, 1]], np.zeros(13), "equal rows are not 0 apart")


def blocks_agree_with_the_whole(distance: Any) -> None:
    rows = _rows()
    whole, prepared = distance.fit(rows).pairwise(rows), distance.prepare(rows)
    expect_close(distance.pairwise(rows[3:5], rows[4:]), whole[3:5, 4:], "pairwise(A, B) differs")
    expect_close(distance.between(prepared[3:5], prepared), whole[3:5], "between differs")
    found = distance.among(prepared[3:5], prepared, np.array([[0, 7], [9, 2]]))
    expect_close(found, [whole[3, [0, 7]], whole[4, [9, 2]]], "among differs")


def sparse_agrees_with_dense(distance: Any) -> None:
    rows = _rows()
    dense = distance.fit(rows).pairwise(rows)
    found = distance.fit(sparse.csr_array(rows)).pairwise(sparse.csr_array(rows))
    expect_close(found, dense, "sparse rows give other distances")


CHECKS = [is_a_dissimilarity, blocks_agree_with_the_whole, sparse_agrees_with_dense]
