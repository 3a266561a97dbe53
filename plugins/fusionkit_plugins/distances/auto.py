"""A distance chosen from what a view's features look like."""

from __future__ import annotations

from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

import fusionkit as fk
from fusionkit_plugins.distances.euclidean import Euclidean, unit_rows
from fusionkit_plugins.distances.termwise import ChiSquared, Prepared

_CENTRED_OFFSET = 0.01  # Of the variance: a mean within a tenth of the spread counts as zero.
_SAMPLING_ALLOWANCE = 3  # The mean of n centred rows has about 1/n of their variance by chance.
_MOST_COUNT_DENSITY = 0.3  # Counts of words or events are mostly zeros.
_EQUAL_SUMS = 0.995  # Allows for histograms that were rounded when saved.
_CONSTANT_VARIANCE = 1e-14  # Of the squared mean: less is rounding, and must not be magnified.
_BLOCK_ROWS = 4096  # Bounds the centred copy that the variance needs.


class Automatic(Prepared):
    """Chooses by the first rule that fits the training rows. ``rule_`` names it.

    - ``indicators``, rows of 0 and 1 with equal sums, as from one-hot encoding: Euclidean.
    - ``histograms``, other non-negative rows with equal sums: χ².
    - ``counts``, non-negative and over 70% zeros: Euclidean on the roots, in rows of length 1.
    - ``embedding``, columns that are already centred, as after PCA: Euclidean.
    - ``measurements``, anything else: Euclidean on standardised columns.

    Counts and embeddings must have no column that outweighs all the others, which would suggest
    mixed units.
    """

    rule_: str
    distance_: fk.Distance
    gain_: Annotated[np.ndarray, "features"] | None = None
    """For measurements, one over each column's standard deviation."""
    mean_: Annotated[np.ndarray, "features"] | None = None
    """For dense measurements, each column's mean. Sparse rows are not centred."""

    def validate(self) -> None:
        if not hasattr(self, "rule_"):
            return
        if self.rule_ not in ("indicators", "histograms", "counts", "embedding", "measurements"):
            raise ValueError(f"The auto distance has no rule {self.rule_!r}.")
        if self.rule_ == "measurements" and self.gain_ is None:
            raise ValueError("The rule 'measurements' needs gain_.")

    def pairwise(self, A: Any, B: Any = None) -> np.ndarray:
        if hasattr(self, "rule_"):
            return super().pairwise(A, B)
        rows = [M for M in (A, B) if M is not None]
        both = sparse.vstack(rows) if any(map(sparse.issparse, rows)) else np.vstack(rows)
        return Automatic().fit(self.checked(both)).pairwise(A, B)

    def fit(self, A: Any) -> Self:
        mean, variance = _moments(A)
        is_nonnegative = A.min() >= 0
        n_nonzero = A.count_nonzero() if sparse.issparse(A) else np.count_nonzero(A)
        is_mostly_zero = n_nonzero < _MOST_COUNT_DENSITY * np.prod(A.shape)
        allowed_offset = _CENTRED_OFFSET + _SAMPLING_ALLOWANCE / A.shape[0]
        is_centred = np.square(mean).sum() <= allowed_offset * variance.sum()
        if is_nonnegative and A.shape[1] > 1 and _have_equal_sums(A):
            entries = A.data if sparse.issparse(A) else A
            is_binary = ((entries == 0) | (entries == 1)).all()
            self.rule_ = "indicators" if is_binary else "histograms"
        elif is_nonnegative and is_mostly_zero and _has_no_dominant_column(mean):
            self.rule_ = "counts"
        elif is_centred and _has_no_dominant_column(variance):
            self.rule_ = "embedding"
        else:
            self.rule_ = "measurements"
            varies = variance > _CONSTANT_VARIANCE * np.square(mean)
            self.gain_ = np.divide(1, np.sqrt(variance), out=np.zeros_like(mean), where=varies)
            self.mean_ = None if sparse.issparse(A) else mean
        self.distance_ = ChiSquared() if self.rule_ == "histograms" else Euclidean()
        return self

    def prepare(self, A: Any) -> Any:
        if self.rule_ == "counts":
            return unit_rows(A.sign() * abs(A).sqrt() if sparse.issparse(A) else _signed_root(A))
        if self.rule_ != "measurements":
            return self.distance_.prepare(A)
        assert self.gain_ is not None
        xp = np if sparse.issparse(A) else fk.namespace(A)
        gain = xp.asarray(self.gain_, dtype=A.dtype)
        if self.mean_ is None:
            return (A * gain).tocsr() if sparse.issparse(A) else A * gain
        centred = A - xp.asarray(self.mean_, dtype=A.dtype)
        centred *= gain
        return centred

    @property
    def euclidean_power(self) -> int | None:
        return self.distance_.euclidean_power

    def between(self, A: Any, B: Any) -> np.ndarray:
        return self.distance_.between(A, B)

    def among(self, A: Any, B: Any, candidates: np.ndarray) -> np.ndarray:
        return self.distance_.among(A, B, candidates)

    def embed(self, A: np.ndarray) -> np.ndarray | None:
        return self.distance_.embed(A)


def _moments(A: Any) -> tuple[np.ndarray, np.ndarray]:
    mean = A.sum(axis=0, dtype=float) / A.shape[0]
    if sparse.issparse(A):
        return mean, np.maximum(A.astype(float).power(2).mean(axis=0) - np.square(mean), 0)
    squares = fk.map_blocks(lambda rows: np.square(A[rows] - mean).sum(axis=0), len(A), _BLOCK_ROWS)
    return mean, np.sum(squares, axis=0) / len(A)


def _have_equal_sums(A: Any) -> bool:
    sums = A.sum(axis=1)
    return bool(sums.max() > 0 and sums[sums > 0].min() > _EQUAL_SUMS * sums.max())


def _has_no_dominant_column(amounts: np.ndarray) -> bool:
    return bool(amounts.max() <= amounts.sum() / 2)


def _signed_root(A: np.ndarray) -> np.ndarray:
    xp = fk.namespace(A)
    return xp.sign(A) * xp.sqrt(xp.abs(A))
