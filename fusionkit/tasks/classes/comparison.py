"""What a comparison needs to know of classes and of many labels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from fusionkit.comparing.task_comparison import TaskComparison, read_views
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.strategy import Strategy
from fusionkit.interfaces.task import MANY_VALUES
from fusionkit.model.training import Training, read_training
from fusionkit.optimize.decision import decide
from fusionkit.optimize.objective import objective_of
from fusionkit.optimize.ranking import Ranking
from fusionkit.tasks.classes import leaks

_CALIBRATION_ROWS = 5_000
"""Plenty for a temperature and a bias for each class."""
_PRIOR_PRECISION = 1.0
"""The precision of a normal prior at "change nothing". It keeps a rare class's bias finite."""


class Recalibrated(Strategy):
    """The first view alone, with a temperature and a bias for each class."""

    needs_labels = gives_probabilities = needs_probabilities = True

    slope_: float
    biases_: np.ndarray

    def learn(self, X: Views, y: Labels) -> None:
        rows, sample = y.sample(_CALIBRATION_ROWS)
        logits = np.ascontiguousarray(y.task.to_additive(X.scores[rows, 0]).T)
        loss, unchanged = objective_of(None, sample), np.append(1.0, np.zeros(y.n_classes))

        def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(line[0] * logits + line[1:, None])
            slopes = np.append(np.einsum("ci,ci->", gradient, logits), gradient.sum(axis=1))
            change = line - unchanged
            return (
                value + _PRIOR_PRECISION * change @ change / 2,
                slopes + _PRIOR_PRECISION * change,
            )

        line = optimize.minimize(cost, unchanged, jac=True, method="L-BFGS-B").x
        self.slope_, self.biases_ = float(line[0]), line[1:]

    def fuse(self, X: Views) -> np.ndarray:
        logits = self.task_.to_additive(X.scores[:, 0])
        return self.task_.from_additive(self.slope_ * logits + self.biases_)


class ClassComparison(TaskComparison):
    proxy = "weighted"
    recalibration = Recalibrated

    def read(self, X: Any, y: Any, *, is_inferred: bool, cv: Any, **options: Any) -> Training:
        X = read_views(X, options.pop("views", None), options.pop("learner", None))
        if is_inferred and X.scores is not None and X.scores.ndim == 2:
            _refuse_amounts(np.asarray(y), X.scores)
        return read_training(self.task, X, y, **options)

    def fallback(self, y: Labels) -> dict[str, np.ndarray]:
        shares = y.frequency[None]
        return {"scores": shares, "probabilities": shares, "decisions": decide(shares, y.task)}

    def in_sample_views(self, X: Views, y: Labels, new: Views | None = None) -> dict[str, str]:
        return leaks.in_sample_views(X, y, new)

    def common_metric(self, targets: Sequence[Any]) -> str:
        are_binary = all(np.ndim(y) == 1 and len(set(np.asarray(y))) == 2 for y in targets)
        return "AP" if are_binary else "mAP"

    def by_column(self, y: Labels, scores: np.ndarray) -> np.ndarray:
        """Each class's average precision."""
        rankings = (Ranking(*column, y.weight) for column in zip(scores.T, y.positive.T))
        return np.array([ranking.average_precision()[0] for ranking in rankings])

    def metric_phrases(self, y: Labels, titles: Iterable[str]) -> dict[str, str]:
        phrases = super().metric_phrases(y, titles)
        if y.positive_column is not None:
            phrases.pop("mAP", None)  # The easy class would lift it far above the AP that matters.
            if "AP" in phrases:
                phrases["AP"] = f"AP (class {y.classes.tolist()[y.positive_column]})"
        return phrases


def _refuse_amounts(target: np.ndarray, scores: np.ndarray) -> None:
    n_distinct = len(np.unique(target)) if target.dtype.kind in "iuf" else 0
    # A fraction is no vote, and as a score it can part only two classes.
    if n_distinct > max(MANY_VALUES, scores.shape[1]) or (
        n_distinct > 2 and (scores % 1 > 0).any()
    ):
        raise ValueError(
            f"y holds {n_distinct:,} different whole numbers, and each view gives one number "
            "a row. If they are amounts, pass task='regression'. If they are classes, pass "
            "task='classification', with a score for each class."
        )
