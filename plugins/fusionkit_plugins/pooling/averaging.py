"""The pool for views that are averaged, as predicted numbers are. Its unit is a typical error."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.linear import Linear, Prior, fit_linear
from fusionkit_plugins.pooling.taming import FITTING_ROWS, Tamer, usual_distances

_REACH = 3.0
"""In deviations: of a view's usual distance from the median, or of the row's own views."""
_MAD_TO_DEVIATION = 1.48
_SAMPLE_ROWS = 10_000
"""Enough for each view's bias and error."""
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
_ENOUGH_ROWS, _DENSE_SHARE = 30, 1 / 3
"""A sum is trusted once this many rows carry it, or this share. Normal errors have twice that."""
_LEAST_TRUST = 1e-6
"""Keeps a penalty finite where no row carries the sum."""
_PINNED = 1e12
"""A penalty that holds the bias at zero."""


def fit_tamer(values: np.ndarray, y: fk.Labels) -> Tamer | None:
    n_views = values.shape[1]
    if n_views == 1:
        return None
    some = values[y.sample(FITTING_ROWS)[0]]
    offsets = np.median(some - fk.median_of_views(some), axis=0)
    # With two views, neither can tell that the other is wrong, so only the plainly wild is cut.
    reach = _REACH * usual_distances(some - offsets) * (1 if n_views > 2 else _REACH)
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

    Its calm rows set the reach, and its spikes may be too few to object or to show how high they
    go. It is then the short reach that needs proof.
    """
    truth, trust = y.task.to_additive(y.truth), _trust_in_target(y)

    def error(tried: Tamer) -> float:
        return float(np.sum(y.weight @ np.square(tried(values).mean(axis=1) - truth)))

    widest = np.abs(truth).max() * (trust + (1 - trust) * _REACH)
    wide = attrs.evolve(tamer, reach=np.maximum(tamer.reach, widest))
    return wide if trust * error(wide) < (1 - _CLEAR_GAIN) * error(tamer) else tamer


def mixture_weights(scores: np.ndarray, values: np.ndarray, y: fk.Labels) -> np.ndarray:
    rows, y = y.sample(_SAMPLE_ROWS)
    errors = np.abs(_errors(values[rows], y))
    sizes = np.einsum("ivc,ic->v", errors, y.task.error_weights(y)) + np.finfo(float).tiny
    merits = (sizes.min() / sizes) ** _trust(errors.mean(axis=(1, 2)), y)
    return (1 - _EQUAL_SHARE) * fk.shares(merits**_SHARPNESS) + _EQUAL_SHARE * fk.shares(merits)


def members(
    task: fk.Task, mixture: np.ndarray, scores: np.ndarray, values: np.ndarray, gates: Any
) -> np.ndarray:
    """The views and then their median. A gate draws its view to the gated mean of them all."""
    if gates is not None:
        shares = fk.shares(mixture * gates, axis=1)
        mean = np.einsum("iv,ivc->ic", shares, values)[:, None]
        values = mean + (shares / mixture)[:, :, None] * (values - mean)
    return np.concatenate([values, fk.median_of_views(values)], axis=1)


def evidence(values: np.ndarray) -> np.ndarray:
    """What changes when a view gets more weight."""
    return values - values.mean(axis=1, keepdims=True)


def fit(pool: Any, scores: np.ndarray, members: np.ndarray, y: fk.Labels) -> Linear:
    """Weights that sum to 1, and then a bias and a slope where the labels show one."""
    n_views = scores.shape[1]
    penalty = pool.exponent_penalty * _FIRMNESS * (1 + y.weight.sum() / _DRIFT_ROWS)
    # Only rows on which the views differ say anything about weights, and they may be few.
    rows, some = y.sample(_SAMPLE_ROWS)
    spread = np.abs(evidence(members[rows])).mean(axis=(1, 2))
    penalty *= fk.ratio(np.mean(spread**2), np.mean(spread) ** 2, 1.0) / _trust(spread, some)
    median_share = _MEDIAN_SHARE * _trust_in_target(some)  # It misses a spike that few views see.
    prior = Prior(
        centre=np.append((1 - median_share) * pool.mixture_, median_share),
        exponent_penalty=penalty * np.append(np.full(n_views, n_views), 1),
        bias_penalty=_PINNED,
    )
    loss = None if pool.loss is None else pool.part("loss")
    return _corrected(fit_linear(members, y, prior, loss=loss).linear, members, y)


def fit_blend(scores: np.ndarray, y: fk.Labels, prior: Prior) -> Linear:
    values = y.task.to_additive(scores)
    return _corrected(fit_linear(values, y, prior).linear, values, y)


def bias_penalty_for(y: fk.Labels, penalty: float) -> float:
    return penalty


def _corrected(linear: Linear, members: np.ndarray, y: fk.Labels) -> Linear:
    """With a slope and a bias, each shrunk to nothing unless it stands out from the noise."""
    task, weights = y.task, y.task.error_weights(y)
    fused = linear.exponents @ members
    residuals = task.to_additive(y.truth) - fused
    tame = task.winsorised(residuals)
    mean = np.average(fused, axis=0, weights=weights)
    levers = (fused - mean) * weights
    moment = np.vdot(levers, fused - mean) + np.finfo(float).tiny
    slope = np.vdot(levers, tame) / moment
    left = tame - np.average(tame, axis=0, weights=weights) - slope * (fused - mean)
    slope = float(_shrunk(slope, _CHANCE * np.sum(np.square(levers * left / moment))))
    slope *= _trust_in_target(y)
    residuals -= slope * (fused - mean)
    bias = np.array([task.location(*output) for output in zip(residuals.T, weights.T)])
    bias = _shrunk(bias, (_CLEAR_SHIFT + _CHANCE / y.weight.sum()) * left.var(axis=0))
    return attrs.evolve(
        linear, exponents=linear.exponents * max(0, 1 + slope), bias=bias - max(-1, slope) * mean
    )


def _trust(sizes: np.ndarray, y: fk.Labels) -> float:
    """From 0 to 1: whether enough rows carry the sum of these sizes, by Kish's effective number.

    Of a hundred rows with three spikes, only those three say how the views do when it matters.
    """
    n_carrying = fk.ratio((y.weight @ sizes) ** 2, y.weight @ np.square(sizes), 0.0)
    n_wanted = min(_ENOUGH_ROWS, _DENSE_SHARE * y.weight.sum())
    return float(np.clip((n_carrying / n_wanted) ** 2, _LEAST_TRUST, 1))


def _trust_in_target(y: fk.Labels) -> float:
    truth = y.task.to_additive(y.truth)
    return _trust(np.abs(truth - np.median(truth, axis=0)).mean(axis=1), y)


def _errors(values: np.ndarray, y: fk.Labels) -> np.ndarray:
    """Each view's errors, without the extreme hundredth at either end."""
    errors = values - y.task.to_additive(y.truth)[:, None]
    return np.clip(errors, *np.quantile(errors, [0.01, 0.99], axis=0))


def _shrunk(estimate: Any, noise: Any) -> np.ndarray:
    """The positive-part James-Stein estimate, given the square that noise would have."""
    return estimate * (
        1 - np.minimum(noise, np.square(estimate)) / (np.square(estimate) + np.finfo(float).tiny)
    )
