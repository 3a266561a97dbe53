"""The softmax and the log loss, which the two tasks with classes share."""

from __future__ import annotations

import functools

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.runtime.compiling import compiled
from fusionkit.tasks.base import Objective

_LEAST_LOGIT = -60
"""Lower ones add nothing to a sum, and give subnormal numbers, which are slow."""


def softmax(logits: np.ndarray) -> np.ndarray:
    """The softmax of ``logits`` over their last axis."""
    logits = np.asarray(logits)
    rows = logits.astype(np.float32 if logits.dtype == np.float32 else float, "C")
    rows = rows.reshape(-1, logits.shape[-1])
    _subtract_largest(rows)
    _divide_by_sum(np.exp(rows, out=rows))
    return rows.reshape(logits.shape)


def normalise(scores: np.ndarray) -> np.ndarray:
    """Floating-point ``scores`` divided by their sums over the last axis, perhaps in place."""
    _divide_by_sum(rows := scores.reshape(-1, scores.shape[-1]))
    return rows.reshape(scores.shape)


# NumPy's reductions are slow along a short axis, and on a single row.
@compiled
def _subtract_largest(rows: np.ndarray) -> None:
    for i in range(len(rows)):
        largest = -np.inf
        for j in range(rows.shape[1]):
            largest = max(largest, rows[i, j])
        for j in range(rows.shape[1]):
            rows[i, j] -= largest


@compiled(error_model="numpy")
def _divide_by_sum(rows: np.ndarray) -> None:
    for i in range(len(rows)):
        total = 0.0
        for j in range(rows.shape[1]):
            total += rows[i, j]
        for j in range(rows.shape[1]):
            rows[i, j] /= total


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
