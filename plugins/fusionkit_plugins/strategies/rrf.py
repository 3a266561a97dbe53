"""Reciprocal rank fusion, of Cormack, Clarke and Büttcher (2009)."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.strategies.given_weights import read_weights


@fk.component
class ReciprocalRank(fk.Strategy):
    """The sum over the views of 1 / (k + rank). A missing score adds nothing.

    A search ranks within each query. Otherwise each class ranks the rows of the batch.

    Parameters
    ----------
    k
        The larger it is, the less the very top ranks stand out.
    run_weights
        A dict from each view's name to its weight. By default 1 for all.
    """

    tasks = ("classification", "multilabel", "ranking")
    batch_only = True
    handles_missing = True

    k: float = attrs.field(default=60.0, validator=attrs.validators.ge(0))
    run_weights: Any = None

    weights_: Any = 1.0

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.weights_ = read_weights(self.run_weights, X.names)[:, None]

    def fuse(self, X: fk.Views) -> np.ndarray:
        ranks = fk.ranks_within(X.scores, np.array([0, len(X)])) if X.ranks is None else X.ranks
        return np.fmax(self.weights_ / (self.k + ranks), 0).sum(axis=1)
