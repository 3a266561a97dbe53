"""Cohen's kappa with quadratic weights."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.confusion import soft_targets
from fusionkit_plugins.metrics.replicated import FromReplicates

_MAX_ROUNDS = 20
"""The iteration converges faster than linearly, and seldom takes five."""
_LARGEST_SHARE = 0.9
"""Where one grade wins every row, the share is 1, and the stretch would be infinite."""


@fk.component
class QuadraticKappa(FromReplicates):
    """One less the squared distance between decided and true grades, as a share of chance's.

    Parameters
    ----------
    order
        The classes from lowest to highest. Numbers need none.
    """

    tasks = ("classification",)
    title = "quadratic kappa"
    reads = "decisions"
    is_share = False

    order: list[Any] | None = None

    def check_labels(self, y: fk.Labels) -> fk.Metric:
        super().check_labels(y)
        self._costs(y)
        return self

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        confusion = np.zeros((n_blocks, y.n_classes, y.n_classes))
        np.add.at(confusion, (blocks, y.codes, predictions.argmax(axis=1)), y.weight)
        return 1 - _share_of_chance(fk.leaving_out(confusion), self._costs(y))

    def decide(self, y: fk.Labels, probabilities: np.ndarray) -> fk.Decision | None:
        """Dinkelbach's iteration: at the best ratio r, each row minimises cost - r · chance's."""
        costs, targets = self._costs(y), soft_targets(y, probabilities)[:, 0]
        by_chance = fk.shares(targets.sum(axis=0)) @ costs
        best, least, share = None, np.inf, 0.0
        for _ in range(_MAX_ROUNDS):
            rule = f"the grade nearest the expected one, stretched {1 / (1 - share):.3g} times"
            decision = fk.Decision((share * by_chance - costs)[None], f"{rule} from the mean")
            share = float(_share_of_chance(targets.T @ decision(probabilities, y.task), costs))
            if not share < least:
                break
            best, least, share = decision, share, min(share, _LARGEST_SHARE)
        return best

    def _costs(self, y: fk.Labels) -> np.ndarray:
        """(classes, classes): the squared number of grades between them."""
        classes = y.classes.tolist()
        if self.order is None and len(classes) > 2 and isinstance(classes[0], str):
            raise ValueError(
                f"Quadratic kappa needs the order of the classes {classes}. Give it, lowest "
                'first, with fusionkit.create("metric", "quadratic-kappa", order=[...]).'
            )
        order = sorted(classes) if self.order is None else list(self.order)
        if absent := [name for name in classes if name not in order]:
            raise ValueError(f"The order of quadratic kappa lacks the classes {absent}.")
        grades = np.array([order.index(name) for name in classes], float)
        return np.square(grades[:, None] - grades)


def _share_of_chance(confusion: np.ndarray, costs: np.ndarray) -> np.ndarray:
    actual, decided = confusion.sum(axis=-1), confusion.sum(axis=-2)
    own = np.sum(confusion * costs, axis=(-2, -1)) * actual.sum(axis=-1)
    return fk.ratio(own, np.sum(actual @ costs * decided, axis=-1))
