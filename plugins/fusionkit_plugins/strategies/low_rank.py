"""Low-rank late fusion (LRLF): Ye et al., "Robust Late Fusion with Rank Minimization" (2012)."""

from __future__ import annotations

import math

import attrs
import numpy as np
from scipy import stats

import fusionkit as fk

MAX_ROWS = 10_000
"""Its matrices then take 2.6 GB."""
_BYTES_PER_PAIR = 26.0
"""The working memory for each pair of rows."""

_RANK_PER_FIDELITY = 4
"""T's rank reaches about twice the fidelity, and too small a basis never converges."""
_LEAST_BASIS = 48
"""Spare columns speed up the power steps."""
_FIDELITIES = (12.0, 4.0, 36.0)
"""Those that are tried. The first is taken without labels, and on a tie."""
_TUNING_ROWS, _TUNING_CLASSES = 300, 8
"""Tuning is quadratic too, so it sees only a sample."""


@fk.component
class LowRank(fk.Strategy):
    """For each class, the low-rank matrix T of pairwise orders that the views agree on.

    It minimises ``‖T‖_* + λ Σ ‖T_view - T‖₁``, with ``T_view[j, k] = sign(s_j - s_k)``, and scores
    the rows by the row means of T's best rank-2 part. Time and memory are quadratic in the rows of
    the batch, which may have up to 10,000.

    Parameters
    ----------
    fidelity
        λ times the numbers of rows and views; T's rank grows with it. None chooses on two
        halves of the labelled rows, and takes 12 where there are none.
    tol, max_iter
        The iteration stops when T's entries move by less than this, as a root mean square.
        It is an error if they still move after ``max_iter`` iterations.
    """

    batch_only = True

    fidelity: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.gt(0))
    )
    tol: float = 2e-3
    max_iter: int = attrs.field(default=1000, validator=attrs.validators.ge(1))

    fidelity_: float

    def fit_jointly(self, X: fk.Views, y: fk.Labels | None, unlabeled: fk.Views) -> np.ndarray:
        _require_room(len(unlabeled))
        return super().fit_jointly(X, y, unlabeled)

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.fidelity_ = self.fidelity or _FIDELITIES[0]
        if self.fidelity is None and y is not None:
            rows, y = y.sample(_TUNING_ROWS)
            largest = np.argsort(-y.frequency, kind="stable")[:_TUNING_CLASSES]
            scores, halves = X.scores[rows][:, :, largest], [half for _, half in y.folds(2)]
            labels = y.columns(largest)
            self.fidelity_ = max(
                _FIDELITIES,
                key=lambda fidelity: sum(
                    fk.mean_average_precision(labels[half], self._rank(scores[half], fidelity))
                    for half in halves
                ),
            )

    def fuse(self, X: fk.Views) -> np.ndarray:
        _require_room(len(X))
        return self._rank(X.scores, self.fidelity_)

    def calibration_scores(self, X: fk.Views, y: fk.Labels) -> tuple[np.ndarray, fk.Labels]:
        rows, sample = y.sample(_TUNING_ROWS)
        return self.fuse(X[rows]), sample

    def _rank(self, scores: np.ndarray, fidelity: float) -> np.ndarray:
        def one_class(column: slice) -> np.ndarray:
            basis, core = consensus(scores[:, :, column.start], fidelity, self.tol, self.max_iter)
            left, values, right = np.linalg.svd(core)
            return basis @ (left[:, :2] * values[:2]) @ (right[:2] @ basis.mean(axis=0))

        return np.column_stack(fk.map_blocks(one_class, scores.shape[2], 1)).astype(float)


def _require_room(n_rows: int) -> None:
    advice = "rrf also fuses ranks, for any number of rows."
    if n_rows > MAX_ROWS:
        raise fk.TooLargeError(f"low-rank takes up to {MAX_ROWS:,} rows; got {n_rows:,}. {advice}")
    fk.require_memory(_BYTES_PER_PAIR * n_rows**2, f"low-rank on {n_rows:,} rows", advice)


def consensus(
    scores: np.ndarray, fidelity: float, tol: float, max_iter: int
) -> tuple[np.ndarray, np.ndarray]:
    """T for (rows, views) scores, as Q and B with T = Q·B·Qᵀ, by an augmented Lagrangian.

    T is skew-symmetric, so one basis serves both sides of its SVD, and one power step an iteration
    keeps that basis up to date.
    """
    n_rows, n_views = scores.shape
    wins = np.zeros((n_rows, n_rows), np.uint16)
    for view in np.ascontiguousarray(scores.T):
        wins += view[:, None] > view
    losses = np.ascontiguousarray(wins.T)
    state, low_rank = np.subtract(wins, losses, dtype=np.float32), np.empty(wins.shape, np.float32)
    state /= n_views
    places = (stats.rankdata(scores.mean(axis=1)) - 0.5) / n_rows
    size = min(n_rows, max(_LEAST_BASIS, _RANK_PER_FIDELITY * math.ceil(fidelity)))
    image = np.cos(np.pi * np.outer(places, np.arange(size))).astype(np.float32)
    for _ in range(max_iter):
        basis = np.linalg.qr(image)[0]
        image = state @ basis
        left, values, right = np.linalg.svd(basis.T @ image)
        core = left * np.maximum(values - n_rows / fidelity, 0) @ right
        np.matmul(basis @ core, basis.T, out=low_rank)
        if _reflect(state, low_rank, wins, losses, n_views) < (tol * n_rows) ** 2:
            return basis, core
    raise ValueError(f"low-rank did not converge in {max_iter} iterations. Raise max_iter or tol.")


@fk.compiled(fastmath={"reassoc", "nsz"})
def _reflect(
    state: np.ndarray, low_rank: np.ndarray, wins: np.ndarray, losses: np.ndarray, n_views: int
) -> float:
    """A Douglas–Rachford step through the prox of the mean |T_view - t|, whose kinks are 0, ±1."""
    moved, share = 0.0, 2 / n_views
    for j in range(len(state)):
        for k in range(len(state)):
            target = 2 * low_rank[j, k] - state[j, k]
            t = min(target - 1 + share * wins[j, k], max(1.0, target - 1))
            t = min(target + 1 - share * losses[j, k], max(0.0, t))
            move = min(target + 1, max(-1.0, t)) - low_rank[j, k]
            state[j, k] += move
            moved += move * move
    return moved
