"""The views' votes as a sparse matrix, and the sums over it that EM needs."""

from __future__ import annotations

import functools

import attrs
import numpy as np
from scipy import sparse

import fusionkit as fk

_CONFUSION_COPIES = 8
"""EM holds about this many arrays of the size of all confusion matrices."""


@attrs.frozen(eq=False, slots=False)
class Panel:
    """Rows that have labels come first."""

    ballots: sparse.csr_array
    """(rows, views · classes): 1 for each view's vote."""
    truth: np.ndarray
    """(labelled rows, classes)."""
    label_weight: np.ndarray
    """(labelled rows,)."""

    @classmethod
    def of(cls, X: fk.Views, y: fk.Labels | None, *unlabeled: fk.Views) -> Panel:
        n_views, n_classes = X.score_shape
        fk.require_memory(
            8 * _CONFUSION_COPIES * n_views * n_classes**2,
            f"A confusion matrix for each of {n_views} views and {n_classes} classes",
            "Use the strategy average.",
        )
        ballots = sparse.vstack([_ballots(part) for part in (X, *unlabeled)], format="csr")
        if y is None:
            return cls(ballots, np.empty((0, n_classes)), np.empty(0))
        return cls(ballots, y.truth, y.weight)

    def __len__(self) -> int:
        return int(self.ballots.shape[0])

    @property
    def n_classes(self) -> int:
        return self.truth.shape[1]

    @functools.cached_property
    def by_class(self) -> np.ndarray:
        """(views, classes): how often each view names each class."""
        return self.ballots.sum(axis=0).reshape(-1, self.n_classes)

    @property
    def n_votes(self) -> np.ndarray:
        return self.by_class.sum(axis=1)

    @functools.cached_property
    def variety(self) -> np.ndarray:
        """The Gini impurity of each view's votes over that of all votes, up to 1."""
        own = 1 - np.sum(fk.shares(self.by_class, axis=1) ** 2, axis=1)
        overall = 1 - np.sum(fk.shares(self.by_class.sum(axis=0)) ** 2)
        return np.minimum(fk.ratio(own, overall, 0.0), 1.0)

    def informative(self) -> np.ndarray:
        """Each row's weight. A lone vote only agrees with itself, so it has none, unless it comes
        from a rule: that no other rule fired against it is then evidence.
        """
        by_lone_vote = self.ballots @ np.repeat(1 - self.variety, self.n_classes)
        return np.where(np.diff(self.ballots.indptr) > 1, 1.0, by_lone_vote)

    def add_up(self, table: np.ndarray) -> np.ndarray:
        """(rows, classes): the sum of ``table[view, its vote]`` over each row's views."""
        return self.ballots @ table.reshape(-1, self.n_classes)

    def vote(self, weights: np.ndarray) -> np.ndarray:
        """Each class's share of each row's votes, under (views, 1, 1) ``weights``."""
        return fk.shares(self.add_up(weights * np.eye(self.n_classes)), axis=1)

    def counts(self, soft_labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected count of each (view, vote, class), and of each class.

        The true labels take the place of their rows' ``soft_labels``.
        """
        known = self.truth * self.label_weight[:, None]
        weighted = np.vstack([known, soft_labels[len(known) :]])
        counts = (self.ballots.T @ weighted).reshape(-1, self.n_classes, self.n_classes)
        return counts, weighted.sum(axis=0)


def _ballots(X: fk.Views) -> sparse.csr_array:
    votes, (n_views, n_classes) = X.votes, X.score_shape
    rows, views = np.nonzero(votes >= 0)
    places = rows, views * n_classes + votes[rows, views]
    return sparse.csr_array((np.ones(len(rows)), places), shape=(len(X), n_views * n_classes))
