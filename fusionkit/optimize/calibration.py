"""Monotone maps from scores to probabilities, fitted by log loss."""

from __future__ import annotations

import functools
from collections.abc import Callable

import attrs
import numpy as np
from scipy import optimize, special

from fusionkit.data.labels import Labels


@attrs.frozen(slots=False)
class Link:
    """``slope · scores + offset``, through a softmax over the classes or a sigmoid for each."""

    slope: float
    offset: float = 0.0
    per_class: bool = False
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
        loss, link = _fit(scores, y, least_slope=1e-3)
        if y is not None and scores.min() >= 0:
            other_loss, other = _fit(_log(scores), y, least_slope=1e-3)
            if other_loss < loss:
                return attrs.evolve(other, logarithmic=True)
        return link


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis. scipy's has ten times the overhead, which a single row would feel."""
    result = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
    result /= np.add.reduce(result, -1, keepdims=True)
    return result


def log_loss_of_logits(
    y: Labels, per_class: bool, smoothing: float = 0.0
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """A function from (classes, rows) logits to the summed, weighted log loss and its gradient.

    Classes come first because sums across a few long rows are much faster than along short ones.
    """
    uniform = 0.5 if per_class else 1 / y.n_classes

    @functools.cache
    def cast(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        target = y.positive.T * (1 - smoothing) + smoothing * uniform
        return np.ascontiguousarray(target, dtype), y.weight.astype(dtype)

    def evaluate(logits: np.ndarray) -> tuple[float, np.ndarray]:
        target, weight = cast(logits.dtype)
        if per_class:
            rise = np.exp(-np.abs(logits))
            losses = (np.maximum(logits, 0) + np.log1p(rise) - target * logits).sum(axis=0)
            probabilities = np.where(logits > 0, 1, rise) / (1 + rise)
        else:
            logits = logits - logits.max(axis=0)
            probabilities = np.exp(np.maximum(logits, -60))  # Subnormal numbers are slow.
            totals = probabilities.sum(axis=0)
            probabilities /= totals
            losses = np.log(totals) - np.einsum("ci,ci->i", target, logits)
        probabilities -= target
        probabilities *= weight
        return float(np.sum(losses * weight, dtype=float)), probabilities

    return evaluate


def _log(scores: np.ndarray) -> np.ndarray:
    return np.arcsinh(scores * 1e6)  # A logarithm that carries on through zero.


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
    found = optimize.minimize(cost, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-11)
    return [float(found.fun), *found.x.tolist()]
