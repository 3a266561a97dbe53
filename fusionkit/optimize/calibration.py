"""Monotone maps from scores to probabilities, fitted by log loss."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import optimize, special

from fusionkit.data.labels import Labels
from fusionkit.data.state import Record
from fusionkit.runtime.threads import single_threaded_blas
from fusionkit.tasks.log_loss import log_loss_of_logits, softmax

_LEAST_SLOPE = 1e-3
"""In standard units. It keeps the order of scores that say next to nothing."""
_LOG_FLOOR = 1e-6
"""Below this, the logarithm of a score turns into a straight line through zero."""


@attrs.frozen(slots=False)
class Link(Record):
    """``slope · scores + offset``, through a softmax over the classes or a sigmoid for each."""

    saved_as = "link"

    slope: float
    offset: float = 0.0
    per_class: bool = False
    """Whether each class gets a sigmoid of its own."""
    logarithmic: bool = False
    """Whether the scores' logarithms are taken first."""

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        logits = self.slope * (_log(scores) if self.logarithmic else scores) + self.offset
        return special.expit(logits) if self.per_class else softmax(logits)

    @classmethod
    def fit(cls, scores: np.ndarray, y: Labels | None) -> Link:
        """A temperature for single-label rows; Platt's sigmoid for multi-label ones.

        The slope may be negative. Rows with NaN are passed over. Without labels, the scores are
        only standardised.
        """
        return _fit(scores, y, least_slope=None)[1]

    @classmethod
    def fit_increasing(cls, scores: np.ndarray, y: Labels | None) -> Link:
        """As :meth:`fit`, but keeping the order, and through logarithms if that fits better."""
        loss, link = _fit(scores, y, _LEAST_SLOPE)
        if y is not None and scores.min() >= 0:
            other_loss, other = _fit(_log(scores), y, _LEAST_SLOPE)
            if other_loss < loss:
                return attrs.evolve(other, logarithmic=True)
        return link


def _log(scores: np.ndarray) -> np.ndarray:
    return np.arcsinh(scores / _LOG_FLOOR)


def _fit(scores: np.ndarray, y: Labels | None, least_slope: float | None) -> tuple[float, Link]:
    per_class = scores.shape[1] == 1 or (y is not None and y.multilabel)
    known = ~np.isnan(scores).any(axis=1)
    scores = scores[known]
    if not len(scores):
        return 0.0, Link(1.0, 0.0, per_class)
    centre = scores.mean() if per_class else scores.mean(axis=1, keepdims=True)
    unit = float(np.std(scores - centre)) or 1.0
    loss, slope, offset = 0.0, 1.0, 0.0
    if y is not None:
        loss, slope, offset = _fit_line((scores - centre) / unit, y[known], per_class, least_slope)
    offset = float(offset - slope * centre / unit) if per_class else 0.0
    return loss, Link(slope / unit, offset, per_class)


def _fit_line(z: np.ndarray, y: Labels, per_class: bool, least: float | None) -> list[float]:
    # One imagined uninformative row keeps the slope finite when the classes separate.
    log_loss = log_loss_of_logits(y, per_class, smoothing=1 / (y.weight.sum() + 1))
    z = np.ascontiguousarray(z.T)

    def cost(line: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = log_loss(line[0] * z + line[1])
        slopes = [np.einsum("ci,ci->", gradient, z), gradient.sum()]
        return loss / y.weight.sum(), np.array(slopes) / y.weight.sum()

    bounds = [(least, None), (None, None)]
    with single_threaded_blas():
        found = optimize.minimize(cost, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-11)
    return [float(found.fun), *found.x.tolist()]
