"""The softmax and the log loss, which the two tasks with classes share."""

from __future__ import annotations

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.optimize.objective import Objective, sum_over_rows
from fusionkit.runtime.arrays import Array, namespace

_LEAST_LOGIT = -60
"""Lower ones add nothing to a sum, and give subnormal numbers, which are slow."""


def softmax(logits: Array) -> Array:
    """The softmax of ``logits`` over their last axis."""
    xp = namespace(logits)
    exps = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return exps / xp.sum(exps, axis=-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    """``1 / (1 + exp(-logits))``, in a form that can't overflow."""
    xp = namespace(logits)
    odds = xp.exp(-xp.abs(logits))
    return xp.where(logits > 0, 1.0, odds) / (1 + odds)


def softmax_log_loss(logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log loss and its gradient, for (classes, rows) ``logits`` and ``truth``."""
    logits = logits - logits.max(axis=0)
    of_truth = np.einsum("ci,ci->i", truth, logits)
    slopes = np.exp(logits.clip(_LEAST_LOGIT, 0, out=logits), out=logits)
    totals = slopes.sum(axis=0)
    slopes /= totals
    slopes -= truth
    return np.log(totals) - of_truth, slopes


def sigmoid_log_loss(logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's log loss and its gradient, for ``logits`` and ``truth`` of yes or no."""
    odds = np.exp(-np.abs(logits))
    losses = np.maximum(logits, 0) + np.log1p(odds) - truth * logits
    return losses, np.where(logits > 0, 1, odds) / (1 + odds) - truth


def log_loss_of_logits(y: Labels, per_class: bool, smoothing: float = 0.0) -> Objective:
    """A function from (classes, rows) logits to their log loss against ``y``, and its gradient.

    The loss is summed over the weighted rows.

    ``per_class`` takes a sigmoid for each class in place of a softmax. ``smoothing`` is the share
    of each target that is spread evenly.
    """
    loss, uniform = (sigmoid_log_loss, 0.5) if per_class else (softmax_log_loss, 1 / y.n_classes)
    return sum_over_rows(loss, y.truth * (1 - smoothing) + smoothing * uniform, y.weight[:, None])
