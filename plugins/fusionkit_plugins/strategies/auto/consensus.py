"""What the unlabelled rows add to a model that was fitted on the labelled ones."""

from __future__ import annotations

import copy
from typing import Any

import attrs
import numpy as np
from scipy import optimize

import fusionkit as fk
from fusionkit_plugins.strategies.auto.experts import shrunk_step

_PENALTY = 1.5
"""On the square of each coefficient's distance from its prior, as for the experts."""


@attrs.frozen(eq=False, slots=False)
class Consensus(fk.Record):
    """``scale · prior + coefficient · weighter``, on the additive scale.

    The weighter has learned from the agreement on all rows. Before the labels are asked, it has
    the share of the rows that lack one. So with no labels it stands alone, and with many it fades.
    """

    saved_as = "consensus"

    weighter: fk.Weighter
    scale: float
    coefficient: float

    @classmethod
    def fit(
        cls, weighter: Any, X: fk.Views, y: fk.Labels, unlabeled: fk.Views, prior: np.ndarray
    ) -> tuple[Consensus, np.ndarray]:
        """From the held-out ``prior`` of the labelled rows. Also gives the held-out result."""
        held_out = fk.map_rows(copy.copy(weighter).fit_jointly(X, None, unlabeled).prior, X)
        members = np.array([y.task.to_additive(one).T for one in (prior, held_out)])
        centre = fk.shares(np.array([len(X), len(unlabeled)], float))
        objective = fk.objective_of(None, y)

        def cost(terms: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slopes = objective(np.tensordot(terms, members, 1))
            pull = _PENALTY * (terms - centre)
            return loss + pull @ (terms - centre), np.tensordot(members, slopes, 2) + 2 * pull

        terms = optimize.minimize(cost, centre, jac=True, bounds=[(0, None)] * 2).x
        terms = shrunk_step(centre, terms, lambda terms: np.tensordot(terms, members, 1), y)
        found = y.task.from_additive(np.tensordot(terms, members, 1).T)
        return cls(weighter.fit_jointly(X, y, unlabeled), *terms.tolist()), found

    def __call__(self, prior: fk.Array, X: fk.Views) -> fk.Array:
        task = self.weighter.task_
        own = task.to_additive(self.weighter.prior(X))
        return task.from_additive(self.scale * task.to_additive(prior) + self.coefficient * own)

    @property
    def share(self) -> float:
        return float(fk.shares(np.array([self.scale, self.coefficient]))[1])

    def attribute(self, weights: np.ndarray, X: fk.Views) -> np.ndarray:
        return (1 - self.share) * weights + self.share * self.weighter.full_weights(X)
