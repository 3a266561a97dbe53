"""The softmax and the log loss, which the two tasks with classes share."""

from __future__ import annotations

import functools

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.optimize.objective import Objective
from fusionkit.runtime.arrays import Array, namespace

_LEAST_LOGIT = -60
"""Lower ones add nothing to a sum, and give subnormal numbers, which are slow."""


def softmax(logits: Array) -> Array:
    """The softmax of ``logits`` over their last axis."""
    xp = namespace(logits)
    heights = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return heights / xp.sum(heights, axis=-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    """``1 / (1 + exp(-logits))``, in a form that can't overflow."""
    xp = namespace(logits)
    rise = xp.exp(-xp.abs(logits))
    return xp.where(logits > 0, 1.0, rise) / (1 + rise)


def log_loss_of_logits(y: Labels, per_class: bool, smoothing: float = 0.0) -> Objective:
    """A function from (classes, rows) logits to their log loss against ``y``, and its gradient.

    The loss is summed over the weighted rows.

    ``per_class`` takes a sigmoid for each class in place of a softmax. ``smoothing`` is the share
    of each target that is spread evenly.
    """
    uniform = 0.5 if per_class else 1 / y.n_classes

    @functools.cache
    def cast(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        target = y.truth.T * (1 - smoothing) + smoothing * uniform
        return np.ascontiguousarray(target, dtype), y.weight.astype(dtype)

    def evaluate(logits: np.ndarray) -> tuple[float, np.ndarray]:
        target, weight = cast(logits.dtype)
        if per_class:
            rise = np.exp(-np.abs(logits))
            losses = (np.maximum(logits, 0) + np.log1p(rise) - target * logits).sum(axis=0)
            probabilities = np.where(logits > 0, 1, rise) / (1 + rise)
        else:
            logits = logits - logits.max(axis=0)
            probabilities = np.exp(np.maximum(logits, _LEAST_LOGIT))
            totals = probabilities.sum(axis=0)
            probabilities /= totals
            losses = np.log(totals) - np.einsum("ci,ci->i", target, logits)
        probabilities -= target
        probabilities *= weight
        return float(np.sum(losses * weight, dtype=float)), probabilities

    return evaluate
