"""Monotone maps from scores to probabilities, fitted by log loss."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import special

from fusionkit.data.labels import Labels
from fusionkit.optimize.log_loss import log_loss_of_logits, softmax
from fusionkit.runtime.state import Record

_LEAST_SLOPE = 1e-3
"""In standard units. It keeps the order of scores that say next to nothing."""
_MOST_STEPS, _TOLERANCE = 100, 1e-8
"""A handful of Newton steps is usual. They end when a row's loss would fall by less than this."""
_LEAST_CURVATURE = 1e-12
"""Keeps a step finite for constant scores."""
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
    """The mean loss, the slope and the offset, by Newton's method with a halving step."""
    # One imagined uninformative row keeps the slope finite when the classes separate.
    log_loss = log_loss_of_logits(y, per_class, smoothing=1 / (y.weight.sum() + 1))
    z, total = np.ascontiguousarray(z.T, float), y.weight.sum()
    line, least = np.array([1.0, 0.0]), -np.inf if least is None else least
    loss, by_logit = log_loss(z)
    for _ in range(_MOST_STEPS):
        gradient = np.array([np.einsum("ci,ci->", by_logit, z), by_logit.sum() * per_class])
        centre, of_slope, of_offset = _curvatures(line[0] * z + line[1], z, y.weight, per_class)
        turn = max(least - line[0], (centre * gradient[1] - gradient[0]) / of_slope)
        step = np.array([turn, -gradient[1] / of_offset - centre * turn])
        if -gradient @ step < _TOLERANCE * total:
            line += step
            break
        while (tried := log_loss((line[0] + step[0]) * z + (line[1] + step[1])))[0] > loss:
            step /= 2
        line, (loss, by_logit) = line + step, tried
    return [loss / total, *line.tolist()]


def _curvatures(
    logits: np.ndarray, z: np.ndarray, weight: np.ndarray, per_class: bool
) -> tuple[float, float, float]:
    """A centre for ``z``, about which the loss's Hessian is diagonal; and that diagonal."""
    least = _LEAST_CURVATURE * weight.sum()
    if per_class:
        by_cell = weight / 4 * (1 - np.square(np.tanh(logits / 2)))
        of_offset = by_cell.sum() + least
        centre = np.einsum("ci,ci->", by_cell, z) / of_offset
        return centre, np.einsum("ci,ci->", by_cell, np.square(z - centre)) + least, of_offset
    chances = softmax(logits.T).T
    spread = np.square(z - np.sum(chances * z, axis=0))
    return 0.0, np.sum(weight * chances * spread) + least, 1.0  # A softmax ignores the offset.
