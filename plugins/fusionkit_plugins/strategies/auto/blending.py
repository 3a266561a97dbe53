"""Add to the weighter's result the experts that help on held-out rows."""

from __future__ import annotations

import itertools

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.linear import Fit, Prior, fit_linear
from fusionkit_plugins.pooling.predictor import Blend
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.strategies.auto.experts import Trained

_BASE_PENALTY, _EXPERT_PENALTY = 2.0, 3.0
"""On the exponents. The weighter's may move more freely than an expert's."""
_BIAS_PENALTY, _MIXING_PENALTY = 0.3, 4.0
"""On the squares of those terms, before they grow with the classes and with few rows."""
_EXPERTS_SHARE = 0.4
"""Once they have earned their place, the experts are expected to carry this much."""
_LEAST_GAIN, _LEAST_SHARE, _AMPLE_SHARE = 1.0, 0.003, 0.05
"""Together they must save one nat and 0.3% of the loss; or 5%, where little loss is left."""
_LEAST_EXPONENT = 0.02
"""An expert with less changes no answer, and would only slow prediction down."""


def helpful(base: np.ndarray, trained: list[Trained], y: fk.Labels) -> list[Trained]:
    """The experts whose held-out scores improve on ``base``, the weighter's."""
    if not trained:
        return []
    alone, together = _fits(base, trained, y, 0)
    bar = max(min(_LEAST_GAIN, _AMPLE_SHARE * alone.cost), _LEAST_SHARE * alone.cost)
    if alone.cost - together.cost < bar:
        return []
    return list(itertools.compress(trained, together.linear.exponents[1:] > _LEAST_EXPONENT))


def share_saved_by_last(base: np.ndarray, trained: list[Trained], y: fk.Labels) -> float:
    """How much of the loss the last expert saves, beside the others."""
    without, together = _fits(base, trained, y, len(trained) - 1)
    return 1 - together.cost / without.cost


def fit_blend(base: np.ndarray, trained: list[Trained], y: fk.Labels) -> Blend:
    members = _members(base, trained, y.task)
    prior = attrs.evolve(_prior(len(trained), _EXPERTS_SHARE, y), mixing_penalty=_MIXING_PENALTY)
    return Blend(y.task, pooling_rule(y.task).fit_blend(members, y, prior))


def _fits(base: np.ndarray, trained: list[Trained], y: fk.Labels, n_first: int) -> list[Fit]:
    """Plain blends of ``base`` with the first few experts, and with all."""
    values = y.task.to_additive(_members(base, trained, y.task))
    counts = n_first, len(trained)
    return [fit_linear(values[:, : 1 + n], y, _prior(n, 0.0, y)) for n in counts]


def _members(base: np.ndarray, trained: list[Trained], task: fk.Task) -> np.ndarray:
    with_expert = pooling_rule(task).with_expert
    return np.stack([base, *(with_expert(task, base, one.held_out) for one in trained)], axis=1)


def _prior(n_experts: int, share: float, y: fk.Labels) -> Prior:
    return Prior(
        centre=np.array([1 - share, *[share / max(1, n_experts)] * n_experts]),
        exponent_penalty=np.array([_BASE_PENALTY, *[_EXPERT_PENALTY] * n_experts]),
        bias_penalty=pooling_rule(y.task).bias_penalty_for(y, _BIAS_PENALTY),
        sums_to_one=pooling_rule(y.task).SUMS_TO_ONE,
    )
