"""The default stack of a regression: non-negative ridge, shrunk towards the plain average."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np
from scipy import optimize

import fusionkit as fk
from fusionkit_plugins.pooling.averaging import fit_tamer
from fusionkit_plugins.pooling.taming import Tamer

_ROWS = 50_000
"""Plenty for one weight a view."""
_RIDGE = 20.0
"""In rows of a typical error. It also shares a weight out evenly among copies of a view."""
_FAR = 3.0
"""In widths of the middle 90%: values further outside it are pulled in."""


@attrs.frozen(eq=False, slots=False)
class LinearStack(fk.Record):
    """A weighted sum on the additive scale, in which no view strays far from its row's middle."""

    saved_as = "linear-stack"

    tamer: Tamer | None
    weights: Annotated[np.ndarray, "views", "outputs"]
    biases: Annotated[np.ndarray, "outputs"]

    @classmethod
    def fit(cls, scores: np.ndarray, y: fk.Labels) -> LinearStack:
        rows, y = y.sample(_ROWS)
        values, truth = y.task.to_additive(scores[rows]), y.task.to_additive(y.truth)
        tamer = fit_tamer(values, y)
        values = values if tamer is None else tamer(values)
        counts = y.task.error_weights(y)
        weights = np.column_stack([_ridge(*one) for one in zip(values.T, truth.T, counts.T)])
        residuals = truth - np.einsum("ivc,vc->ic", values, weights)
        residuals = residuals.clip(*_fences(residuals))
        biases = np.array([y.task.location(*one) for one in zip(residuals.T, counts.T)])
        return cls(tamer, weights, biases)

    def __call__(self, scores: np.ndarray, task: fk.Task) -> np.ndarray:
        values = task.to_additive(scores)
        values = values if self.tamer is None else self.tamer(values)
        return task.from_additive(np.einsum("ivc,vc->ic", values, self.weights) + self.biases)


def _fences(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    reach = _FAR * np.maximum(high - low, 1.0)  # No narrower than a typical error.
    return low - reach, high + reach


def _ridge(by_view: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> np.ndarray:
    average, n_views = by_view.mean(axis=0), len(by_view)
    errors = truth - average
    table = np.column_stack([*by_view, average + errors.clip(*_fences(errors))])
    table = (table - np.average(table, axis=0, weights=counts)) * np.sqrt(counts)[:, None]
    prior = np.sqrt(_RIDGE) * np.column_stack([np.eye(n_views), np.full(n_views, 1 / n_views)])
    small: Any = np.linalg.qr(np.vstack([table, prior]), mode="r")
    return optimize.nnls(small[:, :-1], small[:, -1])[0]
