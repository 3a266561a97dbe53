"""Fox and Shaw, "Combination of Multiple Searches" (1994)."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.strategies.fixed_rules import Max
from fusionkit_plugins.strategies.given_weights import read_weights


@fk.component
class CombSum(fk.Strategy):
    """The sum of a document's normalised scores.

    Parameters
    ----------
    run_weights
        A dict from each run's name to its weight. By default 1 for all.
    """

    tasks = ("ranking",)

    run_weights: Any = None

    weights_: np.ndarray

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.weights_ = read_weights(self.run_weights, X.names)

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.einsum("v,ivc->ic", self.weights_, X.scores)


class CombMnz(CombSum):
    """That sum, times the number of runs that retrieved the document."""

    def fuse(self, X: fk.Views) -> np.ndarray:
        return super().fuse(X) * np.sum(~np.isnan(X.ranks), axis=1)


class CombMax(Max):
    """The max rule, under its name in search."""
