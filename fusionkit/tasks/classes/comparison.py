"""What a comparison needs to know of classes and of many labels."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.strategy import Strategy
from fusionkit.optimize.decision import decide
from fusionkit.optimize.ranking import Ranking

_CALIBRATION_ROWS = 5_000
"""Plenty for a temperature and a bias for each class."""
_PULL = 1.0
"""The precision of a normal prior at "change nothing". It keeps a rare class's bias finite."""


class Recalibrated(Strategy):
    """The first view alone, with a temperature and a bias for each class."""

    needs_labels = gives_probabilities = needs_probabilities = True

    slope_: float
    biases_: np.ndarray

    def learn(self, X: Views, y: Labels) -> None:
        rows, sample = y.sample(_CALIBRATION_ROWS)
        logits = np.ascontiguousarray(y.task.to_additive(X.scores[rows, 0]).T)
        loss, unchanged = y.task.loss(sample), np.append(1.0, np.zeros(y.n_classes))

        def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(line[0] * logits + line[1:, None])
            slopes = np.append(np.einsum("ci,ci->", gradient, logits), gradient.sum(axis=1))
            change = line - unchanged
            return value + _PULL * change @ change / 2, slopes + _PULL * change

        line = optimize.minimize(cost, unchanged, jac=True, method="L-BFGS-B").x
        self.slope_, self.biases_ = float(line[0]), line[1:]

    def fuse(self, X: Views) -> np.ndarray:
        logits = self.task_.to_additive(X.scores[:, 0])
        return self.task_.from_additive(self.slope_ * logits + self.biases_)


def answers(model: Any, scores: np.ndarray) -> dict[str, np.ndarray]:
    probabilities = model.outputs_from(scores)["probabilities"]
    decisions = model.decisions(probabilities)
    return {"scores": scores, "probabilities": probabilities, "decisions": decisions}


def class_frequencies(y: Labels) -> dict[str, np.ndarray]:
    shares = y.frequency[None]
    return {"scores": shares, "probabilities": shares, "decisions": decide(shares, y.task)}


def average_precisions(y: Labels, scores: np.ndarray) -> np.ndarray:
    rankings = (Ranking(*column, y.weight) for column in zip(scores.T, y.positive.T))
    return np.array([ranking.average_precision()[0] for ranking in rankings])


def hidden_metrics(y: Labels) -> set[str]:
    """Of two classes, the easy one would lift the mean far above the AP that matters."""
    return set() if y.positive_column is None else {"mAP"}


def describe_metric(title: str, pos_label: Any) -> str:
    return f"AP (class {pos_label})" if title == "AP" else title


def share_in_sets(sets: np.ndarray, y: Labels) -> np.ndarray:
    """1 for a row whose set has all its true classes."""
    return np.all(sets | ~y.positive, axis=1).astype(float)


def common_metric(y: Any) -> str:
    return "AP" if np.ndim(y) == 1 and len(set(np.asarray(y))) == 2 else "mAP"
