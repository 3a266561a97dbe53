"""The pool for views that are averaged, as predicted numbers are.

It starts at the plain mean, and moves towards a weighted one and then ever freer ridge
regressions, as far as their held-out predictions are better. Errors count in units of the
row's own size.
"""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.aligning import (
    Alignment,
    MedianClipping,
    as_cells,
    mean_errors,
    weights_by,
)
from fusionkit_plugins.pooling.linear import Linear

SUMS_TO_ONE = True
LEARNS_FROM_SCORES = False
"""Rows with like forecasts share their errors, which flatters cues on the scores."""

_ROWS = 20_000
"""Enough for a few coefficients a view."""
_FOLDS = 20
_PASSES, _TOLERANCE = 30, 0.02
"""Reweighting stops once the fit moves by less than this share of its errors."""
_LEAST_SIZE = 0.01
"""Of the mean size, so that rows without error don't take all the weight."""
_CLEAR_RANGE = 50.0
"""In errors. A slope is carried beyond the labelled range the further that range exceeds this."""
_CHANCE = 2.0
"""The squared standard errors of a gain that chance may account for."""
_DRIFT_ROWS = 1_000
"""Penalties double over this many rows. Errors come in runs, so each row says less."""


@attrs.frozen(eq=False, slots=False)
class Remainder(fk.Record):
    """The part of the result that is no non-negative weight on a member."""

    saved_as = "remainder"

    negative: Annotated[np.ndarray, "members"]
    """The weights below zero."""
    excess: Annotated[np.ndarray, "views"]
    """On what clipping took off each view."""
    gap_line: np.ndarray
    """A bias and a slope, in proportion to the part of the mixture that a row lacks."""
    mixture: Annotated[np.ndarray, "views"]
    slope: float
    low: float
    high: float
    """The weights sum to 1 + slope. Where the mixture leaves this range, the slope is undone."""

    def __call__(self, values: fk.Array, members: fk.Array) -> fk.Array:
        xp, clipped = fk.namespace(values), members[:, :-1, :]
        mean = xp.asarray(self.mixture) @ clipped
        held = xp.minimum(xp.maximum(mean, self.low), self.high)
        total = xp.asarray(self.negative) @ members - self.slope * (mean - held)
        total = total + xp.asarray(self.excess) @ _excess(values, clipped)
        if not fk.may_hold(gaps := xp.isnan(values)):
            return total
        bias, slope = self.gap_line.tolist()
        return total + xp.asarray(self.mixture) @ xp.astype(gaps, xp.float64) * (
            bias + slope * held
        )


def members(task: fk.Task, mixture: fk.Array, scores: fk.Array, values: fk.Array) -> fk.Array:
    """The views and then their median."""
    return fk.namespace(values).concat([values, fk.median_of_views(values)], axis=1)


def skill(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """How much smaller a view's log error is than the others': a hard row is no one's fault."""
    errors = y.task.to_additive(scores) - y.task.to_additive(y.truth)[:, None]
    errors -= fk.median_of_views(errors.swapaxes(0, 1)).swapaxes(0, 1)
    sizes = np.ma.masked_invalid(np.log1p(np.square(errors)).mean(axis=2))
    return np.ma.filled(sizes.mean(axis=1, keepdims=True) - sizes, 0.0)


def fit(pool: Any, scores: np.ndarray, y: fk.Labels) -> dict[str, Any]:
    """The fields of the pool's stage."""
    rows, y = y.sample(_ROWS)
    task, scores, n_views = y.task, scores[rows], scores.shape[1]
    alignment = Alignment.fit(scores, y)
    values = task.to_additive(alignment(scores, task))
    clipping = MedianClipping.fit(values, y)
    clipped, mixture = clipping(values), clipping.weights
    mean, lacking = (mixture @ clipped)[:, None], (mixture @ np.isnan(values))[:, None]
    parts = members(task, mixture, scores, clipped), _excess(values, clipped)
    design = as_cells(np.hstack([*parts, lacking, lacking * mean, np.ones_like(mean)]))
    given, loss = as_cells(values), None if pool.loss is None else pool.part("loss")
    search = _Search(design, clipping.size(given, mean.ravel()), y, loss)

    # Each of these is a row of coefficients for the design.
    ends = [n_views, n_views + 1, -3, -1]
    aligned, median, excess, gap_line, one = np.split(np.eye(design.shape[1]), ends)
    raw = alignment.slopes[:, None] * aligned + alignment.intercepts[:, None] * one
    level = mixture @ aligned

    # A view's own weight is the more in doubt, the more views there are and the rarer it is.
    seen = np.maximum(np.mean(~np.isnan(given), axis=0), np.finfo(float).eps)
    own, shared = pool.exponent_penalty * n_views / seen, pool.exponent_penalty
    line = [(one, 0.0), (level[None], shared), (gap_line, shared)]
    free = [(aligned - level, own), (median - level, shared), *line]
    search.start_at(fk.shares(seen) @ raw)
    search.move_towards(*search.weighted_mean(raw, np.isnan(given)))
    search.move_towards(*search.ridge(search.found, [(raw - search.found, own)]))
    search.move_towards(*search.ridge(level, free))
    search.move_towards(*search.ridge(level, [*free, (excess, own)]))

    weights, restored, for_gaps, bias = np.split(search.found, ends[1:])
    linear = Linear(weights.clip(0), np.repeat(bias, y.n_classes), np.empty((0, y.n_classes)))
    width, error = float(np.ptp(mean)), float(np.abs(search.errors).mean())
    margin = width * max(width / (_CLEAR_RANGE * error or 1.0) - 1, 0)
    limits = float(weights.sum() - 1), float(mean.min()) - margin, float(mean.max()) + margin
    remainder = Remainder(weights.clip(max=0), restored, for_gaps, mixture, *limits)
    return {
        "fill": alignment,
        "clipping": clipping,
        "mixture": mixture,
        "linear": linear,
        "remainder": remainder,
    }


def fit_line(fused: np.ndarray, y: fk.Labels) -> Linear:
    """A slope and a bias for (rows, outputs) fused values, as far as the labels show them."""
    centre, weight = fused.ravel(), np.repeat(y.weight, y.n_classes)
    values, truth = centre[:, None], y.task.to_additive(y.truth).ravel()
    size = fk.ErrorSize.fit(values, centre, truth, weight)(values, centre)
    search = _Search(np.column_stack([centre, np.ones(len(centre))]), size, y, None)
    level, one = np.eye(2)
    search.start_at(level)
    search.move_towards(*search.ridge(level, [(one[None], 0.0), (level[None], 1.0)]))
    slope, bias = search.found
    return Linear(np.array([max(slope, 0)]), np.full(y.n_classes, bias), np.empty((0, y.n_classes)))


def _excess(values: fk.Array, clipped: fk.Array) -> fk.Array:
    xp = fk.namespace(values)
    return xp.where(xp.isnan(values), 0.0, values - clipped)


class _Search:
    """Coefficients for a (cells, terms) design, under the loss ``Σ size · loss(error / size)``."""

    def __init__(self, design: np.ndarray, size: np.ndarray, y: fk.Labels, loss: Any) -> None:
        self.design, self.size = design, size + _LEAST_SIZE * np.median(size)
        self.size = np.maximum(self.size, _LEAST_SIZE**2 * size.mean())
        self.truth, self.n_columns = y.task.to_additive(y.truth).ravel(), y.n_classes
        self.total = y.weight.sum() * y.n_classes
        self.weight, self.objective = np.repeat(y.weight, y.n_classes), fk.objective_of(loss, y)
        # Units are dealt out by their labels, so that folds are alike, and the same in any units.
        units = np.repeat(y.units if y.units.any() else np.arange(len(y)), y.n_classes)
        counts = np.maximum(np.bincount(units), 1)
        means = [np.bincount(units, one) / counts for one in (design[:, 0], self.truth)]
        self.folds = (np.argsort(np.lexsort(means)) % _FOLDS)[units]
        self.by_fold = [np.flatnonzero(self.folds == k) for k in range(self.folds.max() + 1)]

    def start_at(self, coefficients: np.ndarray) -> None:
        self.found, self.errors = coefficients, self.truth - self.design @ coefficients

    def move_towards(self, coefficients: np.ndarray, errors: np.ndarray) -> None:
        """Search along the line to a candidate that has these held-out ``errors``.

        The step is shrunk by the James-Stein factor ``(1 - 2/t²)₊``, where t is the statistic of
        the folds' gains by it. A gain in a single fold has t = 1, and counts for nothing.
        """
        change, step = self.errors - errors, 1.0
        for _ in range(2):
            pulls = self._weights(self.errors - step * change) * change
            step = np.clip(fk.ratio(pulls @ self.errors, pulls @ change, 0.0), 0, 1)
        halfway = self.errors - step / 2 * change  # The midpoint rule gives each row's gain.
        gains = np.bincount(self.folds, self._weights(halfway) * change * halfway)
        if gains.sum() > 0 and len(gains) > 1:
            step *= max(0.0, 1 - _CHANCE * len(gains) * gains.var(ddof=1) / gains.sum() ** 2)
            self.found = self.found + step * (coefficients - self.found)
            self.errors = self.errors - step * change

    def weighted_mean(self, views: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and held-out errors of a mean whose views weigh by their errors."""
        errors = self.truth[:, None] - self.design @ views.T
        relative = np.where(gaps, np.nan, errors / self.size[:, None])
        is_used = self.folds != np.arange(len(self.by_fold) + 1)[:, None]  # The last has them all.
        weights = weights_by(mean_errors(relative, self.weight * is_used + np.finfo(float).tiny))
        return weights[-1] @ views, np.sum(errors * weights[self.folds], axis=1)

    def ridge(
        self, centre: np.ndarray, parts: list[tuple[np.ndarray, Any]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients by iteratively reweighted least squares, and their held-out errors.

        They may leave ``centre`` along the rows of each part, which comes with their penalties.
        """
        directions = np.vstack([rows for rows, _ in parts])
        penalty = np.concatenate([np.broadcast_to(amount, len(rows)) for rows, amount in parts])
        terms, target = self.design @ directions.T, self.truth - self.design @ centre
        errors = target
        for _ in range(_PASSES):
            weights = self._weights(errors)
            weighted = terms * weights[:, None]
            gram, moments = weighted.T @ terms, weighted.T @ target
            variance = weights @ errors**2 / self.total * (1 + self.total / _DRIFT_ROWS)
            gram += np.diag(variance * penalty + 1e-10 * gram.diagonal() + 1e-100)
            solution = np.linalg.solve(gram, moments)
            errors, before = target - terms @ solution, errors
            if weights @ (errors - before) ** 2 <= _TOLERANCE**2 * (weights @ errors**2):
                break
        # Leaving a fold out takes its part off both sides of the normal equations.
        grams = gram - [weighted[rows].T @ terms[rows] for rows in self.by_fold]
        sides = moments - [weighted[rows].T @ target[rows] for rows in self.by_fold]
        others = np.linalg.solve(grams + 1e-100 * np.eye(len(gram)), sides[:, :, None])[:, :, 0]
        return centre + solution @ directions, target - np.sum(terms * others[self.folds], axis=1)

    def _weights(self, errors: np.ndarray) -> np.ndarray:
        """Those under which least squares has the loss's own gradient at these errors."""
        relative = errors / self.size
        relative /= (self.weight @ np.abs(relative)) / self.total or 1.0
        relative = np.where(np.abs(relative) > 1e-4, relative, 1e-4)
        slopes = self.objective((self.truth - relative).reshape(-1, self.n_columns).T)[1]
        return np.maximum(-slopes.T.ravel() / relative, 0) / self.size
