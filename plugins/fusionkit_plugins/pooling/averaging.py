"""The pool for views that are averaged, as predicted numbers are. Its unit is a typical error."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np
from scipy import special

import fusionkit as fk
from fusionkit_plugins.pooling.linear import Linear, Prior, fit_linear
from fusionkit_plugins.pooling.taming import FITTING_ROWS, Tamer, distances_from_middle, usual_size

SUMS_TO_ONE = True
LEARNS_FROM_SCORES = False
"""Rows with like forecasts share their errors, which flatters cues on the scores."""

_WINSOR_LIMIT = 6.0
"""In deviations: a residual counts towards a mean as no more than this."""
_REACH = 3.0
"""In deviations: of a view's usual distance from the median, or of the row's own views."""
_MAD_TO_DEVIATION = 1.48
_SAMPLE_ROWS = 10_000
"""Enough for each view's bias and error."""
_PSEUDO_ROWS = 15
"""A view with this many labels is judged half by them, and half by the other views."""
_CLEAR_BIAS = 0.5
"""A view's own bias is taken off once its square passes this share of the error's variance.

Smaller biases come and go with time, and mostly cancel among the views.
"""
_CLEAR_SHIFT, _CHANCE = 0.003, 2.0
"""The same for the result's bias; and the squared standard errors that chance may account for."""
_SHARPNESS, _EQUAL_SHARE, _MEDIAN_SHARE = 8, 0.5, 0.1
"""Weights start from the errors to this negative power, with shares for the mean and the median."""
_FIRMNESS, _DRIFT_ROWS = 3.0, 3_000
"""The penalty is this many times that for classes, and doubles over this many rows.

Errors come in runs and clusters, so more rows say less than their number suggests.
"""
_CLEAR_GAIN = 0.05
"""The share of the squared error that clipping must cost before it is loosened."""
_HEADROOM = 3.0
"""A loosened reach is this many times the largest label, since later spikes may go higher."""
_ROUNDING = 1e-9
"""A smaller share of a sum may be only the rounding error of a subtraction."""
_PINNED = 1e12
"""A penalty that holds the bias at zero."""


@attrs.frozen(eq=False, slots=False)
class MeanFill(fk.Record):
    """A missing view leaves its say to the mean of the others, weighted by their precision."""

    saved_as = "mean-fill"

    bias: Annotated[np.ndarray, "views", "outputs"]
    error: Annotated[np.ndarray, "views", "outputs"]
    radius: Annotated[np.ndarray, "outputs"]
    """No value counts as further than this from its row's median."""

    def __call__(self, scores: fk.Array, task: fk.Task) -> fk.Array:
        xp = fk.namespace(scores)
        if not fk.may_hold(gaps := xp.isnan(scores)):
            return scores
        bias, radius = xp.asarray(self.bias), xp.asarray(self.radius)
        aligned = task.to_additive(scores) - bias
        median = fk.median_of_views(aligned)
        clipped = xp.minimum(xp.maximum(aligned, median - radius), median + radius)
        weights = xp.where(gaps, 0.0, xp.asarray(self.error**-2.0))
        totals = xp.sum(weights, axis=1, keepdims=True)
        sums = xp.sum(xp.where(gaps, 0.0, weights * clipped), axis=1, keepdims=True)
        mean = sums / xp.where(totals > 0, totals, 1.0)
        return xp.where(gaps, task.from_additive(mean + bias), scores)


def fit_fill(scores: np.ndarray, y: fk.Labels) -> MeanFill:
    """Each view's median error and its spread, drawn to no bias and to the usual spread."""
    rows, y = y.sample(_SAMPLE_ROWS)
    errors = y.task.to_additive(scores[rows]).swapaxes(0, 1) - y.task.to_additive(y.truth)
    counts = np.sum(~np.isnan(errors), axis=1, keepdims=True)
    trust = counts / (counts + _PSEUDO_ROWS)
    bias = trust * np.nan_to_num(fk.median_of_views(errors))
    sizes = fk.median_of_views(np.abs(errors - bias))
    usual = np.nan_to_num(fk.median_of_views(sizes.swapaxes(0, 1)))
    error = (usual + trust * np.nan_to_num(sizes - usual))[:, 0] + _ROUNDING
    return MeanFill(bias[:, 0], error, _WINSOR_LIMIT * error.max(axis=0))


def fit_tamer(values: np.ndarray, y: fk.Labels) -> Tamer | None:
    n_views = values.shape[1]
    if n_views == 1:
        return None
    some = values[y.sample(FITTING_ROWS)[0]]
    offsets = np.median(some - fk.median_of_views(some), axis=0)
    # With two views, neither can tell that the other is wrong, so only the plainly wild is cut.
    reach = (
        _REACH * usual_size(distances_from_middle(some - offsets)) * (1 if n_views > 2 else _REACH)
    )
    # Errors grow with a skewed target. More views show that in each row; for two, its size must.
    by_row = {"row_reach": _REACH * _MAD_TO_DEVIATION} if n_views > 2 else {"size_reach": 1.0}
    tamer = Tamer(offsets, np.ones((n_views, 1)), reach, **by_row)
    rows, y = y.sample(_SAMPLE_ROWS)
    values = values[rows]
    tamer = _widened(tamer, values, y)
    errors = _errors(tamer(values), y)
    bias = np.average(errors, axis=0, weights=y.weight)
    noise = (_CLEAR_BIAS + _CHANCE / len(y)) * errors.var(axis=0)
    return attrs.evolve(tamer, bias=_shrunk(bias, noise))


def _widened(tamer: Tamer, values: np.ndarray, y: fk.Labels) -> Tamer:
    """With a longer reach if the labels side with the outliers, as they do for a sparse target.

    Its calm rows set the reach, and its spikes may be too few to object. The short reach must
    then win by a margin.
    """
    truth = y.task.to_additive(y.truth)

    def errors(tried: Tamer, truth: np.ndarray) -> np.ndarray:
        return y.weight * np.square(tried(values).mean(axis=1) - truth).sum(axis=1)

    wide = attrs.evolve(tamer, reach=np.maximum(tamer.reach, _HEADROOM * np.abs(truth).max()))
    # A label beyond every prediction is missed with any reach, so it casts no doubt on either.
    doubts = errors(tamer, truth.clip(values.min(), values.max()))
    margin = (_t_inflation(doubts) - 1) * np.linalg.norm(doubts)
    limit = (1 - _CLEAR_GAIN) * errors(tamer, truth).sum() + margin
    return wide if errors(wide, truth).sum() < limit else tamer


def mixture_weights(
    fill: MeanFill, scores: np.ndarray, values: np.ndarray, y: fk.Labels
) -> np.ndarray:
    """From each view's errors. Where it is missing, it is charged the error of a usual view."""
    rows, y = y.sample(_SAMPLE_ROWS)
    errors, gaps = np.abs(_errors(values[rows], y)), np.isnan(scores[rows])
    if gaps.any():
        counts = np.maximum(np.sum(~gaps, axis=1, keepdims=True), 1)
        usual = np.sum(errors / fill.error, axis=1, where=~gaps, keepdims=True) / counts
        errors = np.where(gaps, usual * fill.error, errors)
    errors = np.einsum("ivc,ic->iv", errors, _error_weights(y))
    sizes = errors.sum(axis=0) + np.finfo(float).tiny
    merits = (sizes.min() / sizes) ** _agreement(errors)
    return (1 - _EQUAL_SHARE) * fk.shares(merits**_SHARPNESS) + _EQUAL_SHARE * fk.shares(merits)


def members(task: fk.Task, mixture: fk.Array, scores: fk.Array, values: fk.Array) -> fk.Array:
    """The views and then their median."""
    return fk.namespace(values).concat([values, fk.median_of_views(values)], axis=1)


def skill(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """How much smaller a view's log error is than the others': a hard row is no one's fault."""
    errors = y.task.to_additive(scores) - y.task.to_additive(y.truth)[:, None]
    sizes = np.log1p(np.square(errors - np.median(errors, axis=0))).mean(axis=2)
    return sizes.mean(axis=1, keepdims=True) - sizes


def fit(
    pool: Any, mixture: np.ndarray, scores: np.ndarray, members: np.ndarray, y: fk.Labels
) -> Linear:
    """Weights that sum to 1, and then a bias and a slope where the labels show one."""
    n_views = scores.shape[1]
    penalty = pool.exponent_penalty * _FIRMNESS * (1 + y.weight.sum() / _DRIFT_ROWS)
    # Only rows on which the views differ say anything about weights, and they may be few.
    rows, some = y.sample(_SAMPLE_ROWS)
    spread = np.abs(members[rows] - members[rows].mean(axis=1, keepdims=True)).mean(axis=(1, 2))
    inflation = _t_inflation(some.weight * spread**2) ** 2
    penalty *= inflation * fk.ratio(np.mean(spread**2), np.mean(spread) ** 2, 1.0)
    median_share = _MEDIAN_SHARE / inflation  # It misses a spike that few views see.
    prior = Prior(
        centre=np.append((1 - median_share) * mixture, median_share),
        exponent_penalty=penalty * np.append(np.full(n_views, n_views), 1),
        bias_penalty=_PINNED,
        sums_to_one=True,
    )
    loss = None if pool.loss is None else pool.part("loss")
    return _corrected(fit_linear(members, y, prior, loss=loss).linear, members, y)


def fit_line(fused: np.ndarray, y: fk.Labels) -> Linear:
    """A slope and a bias for (rows, outputs) fused values."""
    n_outputs = fused.shape[1]
    plain = Linear(np.ones(1), np.zeros(n_outputs), np.empty((0, n_outputs)))
    return _corrected(plain, fused[:, None], y)


def _corrected(linear: Linear, members: np.ndarray, y: fk.Labels) -> Linear:
    """With a slope and a bias, each shrunk to nothing unless it stands out from the noise."""
    task, weights = y.task, _error_weights(y)
    fused = linear.exponents @ members
    residuals = task.to_additive(y.truth) - fused
    tame = _winsorised(residuals)
    mean = np.average(fused, axis=0, weights=weights)
    tame -= np.average(tame, axis=0, weights=weights)
    slope, variance = _slope(fused - mean, tame, weights)
    left = tame - slope * (fused - mean)
    slope = float(_shrunk(slope, _CHANCE * variance))
    residuals -= slope * (fused - mean)
    location = getattr(task, "location", lambda values, by: np.average(values, weights=by))
    bias = np.array([location(*output) for output in zip(residuals.T, weights.T)])
    bias = _shrunk(bias, (_CLEAR_SHIFT + _CHANCE / y.weight.sum()) * left.var(axis=0))
    return attrs.evolve(
        linear, exponents=linear.exponents * max(0, 1 + slope), bias=bias - max(-1, slope) * mean
    )


def _error_weights(y: fk.Labels) -> np.ndarray:
    """(rows, outputs): the rows' weights, unless the task has a view of its own."""
    if hasattr(y.task, "error_weights"):
        return y.task.error_weights(y)
    return np.broadcast_to(y.weight[:, None], y.truth.shape)


def _winsorised(residuals: np.ndarray) -> np.ndarray:
    middle, limit = np.median(residuals, axis=0), _WINSOR_LIMIT * residuals.std(axis=0)
    return np.clip(residuals, middle - limit, middle + limit)


def _slope(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The slope of centred ``y`` on centred ``x``, and its jackknife variance.

    The line passes through a lone spike, so only leaving that row out shows the doubt.
    """
    products, squares = weights * x * y, weights * x * x
    moment = squares.sum() + np.finfo(float).tiny
    slope = products.sum() / moment
    # Leaving a row out moves the means as well.
    recentring = 1 / np.maximum(1 - fk.shares(weights, axis=0), _ROUNDING)
    covariances = products.sum() - np.sum(recentring * products, axis=1)
    moments = np.maximum(moment - np.sum(recentring * squares, axis=1), _ROUNDING * moment)
    return slope, np.sum(np.square(covariances / moments - slope))


def _agreement(errors: np.ndarray) -> float:
    """From 0 to 1: how far the rows of (rows, views) errors rank the views as their totals do.

    A row of more than the mean size is scaled down to that, so three spikes are three votes, while
    the small rows of a skewed target can confirm its large ones. The fewer rows decide the totals,
    the clearer the vote must be; where many do, it hardly matters.
    """
    n_views, sizes = errors.shape[1], errors.mean(axis=1)
    support = errors @ (fk.shares(errors.sum(axis=0)) - 1 / n_views)
    votes = support / np.maximum(sizes, sizes.mean() + np.finfo(float).tiny)
    # The totals come from the same rows, so each further view is a further chance to agree.
    noise = _CHANCE * (n_views - 1) * (_t_inflation(support**2) ** 2 - 1) * np.vdot(votes, votes)
    signal = max(votes.sum(), 0.0) ** 2
    return float(1 - noise / signal) if signal > noise else 0.0


def _t_inflation(terms: np.ndarray) -> float:
    """Student's quantile over the normal one, for the effective number of rows in a sum."""
    n_rows = fk.ratio(terms.sum() ** 2, np.vdot(terms, terms), 0.0)
    normal = np.sqrt(_CHANCE)
    return float(special.stdtrit(max(n_rows - 1, 1), special.ndtr(normal)) / normal)


def _errors(values: np.ndarray, y: fk.Labels) -> np.ndarray:
    """Each view's errors, without the extreme hundredth at either end."""
    errors = values - y.task.to_additive(y.truth)[:, None]
    return np.clip(errors, *np.quantile(errors, [0.01, 0.99], axis=0))


def _shrunk(estimate: Any, noise: Any) -> np.ndarray:
    """The positive-part James-Stein estimate, given the square that noise would have."""
    return estimate * (
        1 - np.minimum(noise, np.square(estimate)) / (np.square(estimate) + np.finfo(float).tiny)
    )
