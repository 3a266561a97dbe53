"""Any :class:`Loss` as a smooth objective, so that it can train weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.optimize.terms import LossTerm, loss_terms
from fusionkit.registry.names import resolve

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From (columns, rows) fused values on the additive scale, to a summed loss and its gradient.

Columns come first because sums across a few long rows are much faster than along short ones.
"""

_ROUNDED_WIDTH = 0.1
"""About how far from a kink, in logits, the smooth stand-in differs from the loss."""


def objective_of(loss: Any, y: Labels) -> Objective:
    """A function from (columns, rows) fused values to their ``loss`` on ``y``, and its gradient.

    ``loss`` is a name or an instance. None stands for the task's ``defaults["loss"]``, or else the
    squared loss. A pointwise loss is summed over the weighted rows. A ranking loss is averaged
    over the classes, and counts once for each row; in a search, for each query.
    """
    if loss is None:
        loss = resolve("loss", y.task.defaults.get("loss", "squared"))
    else:
        loss = resolve("loss", loss)
        loss.check_task(y.task)
    loss = loss.for_task(y.task)
    if loss.is_pointwise:
        return sum_over_rows(loss.value_and_gradient, *y.task.loss_targets(y))
    return _sum_over_rankings(loss, y)


def sum_over_rows(
    value_and_gradient: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    truth: np.ndarray,
    weight: np.ndarray,
) -> Objective:
    """A pointwise loss against (rows, columns) ``truth``, with weights that broadcast to it."""

    @functools.cache
    def cast(dtype: np.dtype) -> list[np.ndarray]:
        return [np.ascontiguousarray(array.T, dtype) for array in (truth, weight)]

    def evaluate(values: np.ndarray) -> tuple[float, np.ndarray]:
        targets, weights = cast(values.dtype)
        losses, slopes = value_and_gradient(values, targets)
        if np.shape(losses)[-1:] != values.shape[1:]:
            raise ValueError("A pointwise loss must give a value for each row, and not their sum.")
        return float(np.sum(losses * weights, dtype=float)), slopes * weights

    return evaluate


def _sum_over_rankings(loss: Any, y: Labels) -> Objective:
    if not (hasattr(loss, "gradient") or hasattr(loss, "prox")):
        raise TypeError(f"To train weights, {loss} needs gradient or prox.")
    sets = [
        (rows, loss_terms(loss, positive, y.weight[rows]), weight)
        for rows, positive, weight in y.contrasts()
    ]

    def evaluate(logits: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros(logits.shape)
        for rows, terms, weight in sets:
            values, slopes = logits[:, rows], gradient[:, rows]
            for column, term in terms.items():
                column %= len(logits)  # All of a query's grades are ranked by its one column.
                total += _add_smooth_term(term, values[column], weight / len(terms), slopes[column])
            gradient[:, rows] = slopes
        return total, gradient

    return evaluate


def _add_smooth_term(
    term: LossTerm, scores: np.ndarray, share: float, gradient: np.ndarray
) -> float:
    """Add ``share`` times the term's gradient to ``gradient``, and return that share of its value.

    A loss with only a prox is replaced by its Moreau envelope, whose gradient at v is
    ``(v - prox(v, t)) / t``.
    """
    pos, neg = scores[term.pos].astype(float), scores[term.neg].astype(float)
    if hasattr(term.loss, "gradient"):
        value, slopes = term.loss.value(pos, neg), term.loss.gradient(pos, neg)
    else:
        step = _ROUNDED_WIDTH * min(len(pos), len(neg))  # Losses are means over their rows.
        nearest = term.loss.prox(pos, neg, step)
        slopes = (pos - nearest[0]) / step, (neg - nearest[1]) / step
        value = term.loss.value(*nearest) + step / 2 * sum(side @ side for side in slopes)
    gradient[term.pos] += share * term.scale * slopes[0]
    gradient[term.neg] += share * term.scale * slopes[1]
    return share * term.scale * value
