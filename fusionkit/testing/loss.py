"""Checks of a loss against its own value, by finite differences and numerical minimisation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import optimize

from fusionkit.optimize.terms import loss_terms, takes_weights
from fusionkit.testing.fixtures import (
    TaskFixtures,
    expect,
    expect_close,
    for_each_task,
    sides,
    skip_unless,
)

_DIFFERENCE = 1e-6  # The step of a central difference: it balances rounding against curvature.
_PROX_STEPS = (0.3, 10.0)  # One that barely moves the scores, and one that reaches the kinks.

_Objective = Callable[[np.ndarray], float]
"""A function of all the scores: for a ranking loss, the positives' and then the negatives'."""


def _flat_value(loss: Any, n_pos: int) -> _Objective:
    return lambda x: loss.value(x[:n_pos], x[n_pos:])


def can_be_minimised(loss: Any) -> None:
    expect(hasattr(loss, "prox") or hasattr(loss, "gradient"), "it needs prox or gradient")


def value_is_convex(loss: Any) -> None:
    if loss.is_pointwise:
        for_each_task(_check_pointwise_convexity)(loss)
    else:
        _check_midpoints(_flat_value(loss, 2), np.random.default_rng(0).normal(0.5, 1, (200, 2, 5)))


def _check_pointwise_convexity(loss: Any, fixtures: TaskFixtures) -> None:
    """Row by row, since a sum over many would hide a dent."""
    for truth in fixtures.inputs(loss)[1].T[:3, :, None]:
        ends = truth + np.random.default_rng(0).normal(0, 3, (200, 2, *truth.shape))
        _check_midpoints(functools.partial(_total, loss, truth), ends)


def _total(loss: Any, truth: np.ndarray, prediction: np.ndarray) -> float:
    return float(np.sum(loss.value(prediction.reshape(truth.shape), truth)))


def _check_midpoints(value: _Objective, ends: np.ndarray) -> None:
    for a, b in ends:
        chord = (value(a) + value(b)) / 2
        expect(
            value((a + b) / 2) <= chord + 1e-9 * (1 + abs(chord)), "a midpoint is above its chord"
        )


def prefers_the_right_order(loss: Any) -> None:
    skip_unless(not loss.is_pointwise, "it is pointwise")
    high, low = np.array([0.9, 1.0]), np.array([0.0, 0.1])
    expect(loss.value(high, low) < loss.value(low, high), "positives on top should cost less")


def gives_each_row_its_own_value(loss: Any) -> None:
    skip_unless(loss.is_pointwise, "it is not pointwise")
    for_each_task(_check_rows)(loss)


def _check_rows(loss: Any, fixtures: TaskFixtures) -> None:
    prediction, truth = fixtures.inputs(loss)
    values = loss.value(prediction, truth)
    expect(np.shape(values) in (truth.shape, truth.shape[1:]), "value must not sum over the rows")
    alone = loss.value(prediction[:, :1], truth[:, :1])
    expect_close(alone, values[..., :1], "a row's value depends on the other rows")
    both = loss.value_and_gradient(prediction, truth)
    for found, wanted in zip(both, (values, loss.gradient(prediction, truth))):
        expect_close(found, wanted, "value_and_gradient differs from value and gradient")


def gradient_matches_differences(loss: Any) -> None:
    skip_unless(hasattr(loss, "gradient"), "it has no gradient")
    if loss.is_pointwise:
        for_each_task(_check_pointwise_gradient)(loss)
    else:
        for pos, neg in map(sides, range(8)):
            _check_gradient(loss, pos, neg)


def _check_pointwise_gradient(loss: Any, fixtures: TaskFixtures) -> None:
    prediction, truth = fixtures.inputs(loss)
    slopes = _differences(functools.partial(_total, loss, truth), prediction.ravel())
    wanted = slopes.reshape(truth.shape)
    expect_close(loss.gradient(prediction, truth), wanted, "gradient is wrong", 1e-5)


def _check_gradient(loss: Any, pos: np.ndarray, neg: np.ndarray) -> None:
    slopes = _differences(_flat_value(loss, len(pos)), np.concatenate([pos, neg]))
    expect_close(np.concatenate(loss.gradient(pos, neg)), slopes, "gradient is wrong", 1e-5)


def _differences(value: _Objective, x: np.ndarray) -> np.ndarray:
    steps = _DIFFERENCE * np.eye(len(x))
    return np.array([value(x + h) - value(x - h) for h in steps]) / (2 * _DIFFERENCE)


def prox_is_the_minimiser(loss: Any) -> None:
    _check_prox(loss, "prox", -np.inf)


def nonnegative_prox_is_the_minimiser(loss: Any) -> None:
    _check_prox(loss, "prox_nonnegative", 0.0)


def _check_prox(loss: Any, method: str, floor: float, seeds: Iterable[int] = range(6)) -> None:
    skip_unless(hasattr(loss, method), f"it has no {method}")
    for seed, step in itertools.product(seeds, _PROX_STEPS):
        pos, neg = sides(seed)
        target = np.concatenate([pos, neg])
        claimed = np.concatenate(getattr(loss, method)(pos, neg, step))
        expect(claimed.shape == target.shape, f"{method} must return (pos, neg)")
        expect(claimed.min() >= floor, f"{method} gave a negative score")
        cost = _prox_objective(_flat_value(loss, len(pos)), target, step, floor)
        # Any lower point refutes the claim, so a search that stalls at a kink does no harm.
        for start in (target, claimed):
            found = optimize.minimize(cost, np.maximum(start, floor), method="SLSQP", tol=1e-10)
            gap = cost(claimed) - cost(found.x)
            expect(gap <= 1e-6, f"{method} with step {step} is {gap:.2g} above the minimum")


def _prox_objective(value: _Objective, target: np.ndarray, step: float, floor: float) -> _Objective:
    def cost(x: np.ndarray) -> float:
        x = np.maximum(x, floor)
        return step * value(x) + np.square(x - target).sum() / 2

    return cost


def weights_count_as_repeated_rows(loss: Any) -> None:
    skip_unless(takes_weights(loss), "it takes no weights")
    for seed in range(4):
        pos, neg = sides(seed)
        counts = np.random.default_rng(seed).integers(1, 5, len(pos) + len(neg))
        positive = np.arange(len(counts)) < len(pos)
        weighted = loss_terms(loss, positive[:, None], counts)[0].loss
        repeated = loss.value(pos.repeat(counts[positive]), neg.repeat(counts[~positive]))
        expect_close(weighted.value(pos, neg), repeated, "weights differ from repeats", 1e-9)
        if hasattr(loss, "gradient"):
            _check_gradient(weighted, pos, neg)
        for method, floor in (("prox", -np.inf), ("prox_nonnegative", 0.0)):
            if hasattr(loss, method):
                _check_prox(weighted, method, floor, [seed])


CHECKS = [
    can_be_minimised,
    value_is_convex,
    prefers_the_right_order,
    gives_each_row_its_own_value,
    gradient_matches_differences,
    prox_is_the_minimiser,
    nonnegative_prox_is_the_minimiser,
    weights_count_as_repeated_rows,
]
