"""The default normalizer, which decides for each view what its scores are."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.normalizers.scale import ROUNDING, Range, Scale, are_distributions
from fusionkit_plugins.normalizers.scaling import MinMax
from fusionkit_plugins.skill import rank_association

_FITTING_ROWS = 1_000
"""Far more than a slope and an offset need."""
_TESTING_ROWS = 2_000
"""Enough to tell which way a view runs."""
_SURE = 3.0
"""In standard errors: how clearly the labels must show that a view runs backwards."""
_TOO_SMALL = 0.01
"""Scores that sum to less than this share of what probabilities would are likelihoods."""
_OPPOSITE = -0.5
"""Mean agreement with the labels, from -1 to 1, under which a score is for the other class."""


class Automatic(fk.PerViewNormalizer):
    """Keeps probabilities as they are, and calibrates any other view by log loss.

    A view in [0, 1] gives probabilities, and must stay in [0, 1]. If the labels show it to be
    reversed, it is turned round. Any other view gets a temperature (Platt's sigmoid, for one score
    a row or many labels), whose sign also handles distances; extreme values are compressed first.
    Without labels it is standardised, and higher is taken to be better.
    """

    records = (Scale, Range)
    state_version = 2

    def fit_view(self, scores: np.ndarray, y: fk.Labels | None) -> Scale:
        is_bounded = bool(scores.min() >= -ROUNDING and scores.max() <= 1 + ROUNDING)
        if is_bounded and not _are_too_small(scores, y):
            scale = Scale(is_probability=True)
            if y is None or not _are_reversed(scores, y):
                return scale
        elif is_bounded and scores.max() > 0:
            scale = Scale(least_positive=float(scores[scores > 0].min()))
        else:
            scale = Scale()
        if y is None:
            scores = scores[fk.sample_rows(scores, _FITTING_ROWS)]
        else:
            rows, y = y.sample(_FITTING_ROWS)
            scores = scores[rows]
        return _calibrated(scale, scores, y)

    def for_task(self, task: fk.Task) -> fk.Normalizer:
        return MinMax() if task.by_query else self

    def describe(self, view: int) -> str:
        return "" if self.maps_[view] is None else self.maps_[view].describe()

    def transform_view(self, scores: np.ndarray, fitted: Scale) -> np.ndarray:
        return fitted(scores)

    def transform(self, scores: np.ndarray) -> np.ndarray:
        for scale in self.maps_:
            if scale is None or scale.link is not None:
                return super().transform(scores)
        return scores if scores.ndim == 3 and _are_fractions(scores) else super().transform(scores)

    @staticmethod
    def upgrade_from_1(state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 took -1 or less for missing in a view that had never been negative."""
        if "links_" not in state:
            return state
        links, maps = state["links_"], []
        for view, flag in enumerate(state["is_never_negative_"]):
            old: dict[str, Any] = {"slack": 1e-3, "missing_up_to": -1.0 if flag else None}
            maps.append(Scale(is_probability=view not in links, link=links.get(view), **old))
        return {"maps_": maps, "names_": state["names_"], "task_": state["task_"]}


def _calibrated(scale: Scale, scores: np.ndarray, y: fk.Labels | None) -> Scale:
    is_exclusive = scores.shape[1] > 1 and (y is None or y.task.is_exclusive)
    scale = attrs.evolve(scale, is_relative=is_exclusive)
    values = scale.straighten(scores)
    usual = Range.fit(values)
    is_measured = is_exclusive and not scale.is_probability and (scores != np.rint(scores)).any()
    return attrs.evolve(
        scale,
        usual=usual,
        link=fk.Link.fit(usual.compress(values), y),
        refuses_distributions=bool(is_measured and not are_distributions(scores).any()),
    )


@fk.compiled
def _are_fractions(scores: np.ndarray) -> bool:
    all_inside = True
    for score in scores.flat:
        all_inside &= (score >= 0) & (score <= 1)
    return all_inside


def _are_too_small(scores: np.ndarray, y: fk.Labels | None) -> bool:
    expected = float(scores.shape[1] > 1) if y is None else np.count_nonzero(y.truth) / len(y)
    return scores.sum() / len(scores) < _TOO_SMALL * expected


def _are_reversed(scores: np.ndarray, y: fk.Labels) -> bool:
    """By a rank test, or where a class is too rare for one, by their plain disagreement."""
    if np.einsum("ic,ic->", scores, y.deviations) >= 0:
        return False
    rows, y = y.sample(_TESTING_ROWS)
    agreement = np.mean((2 * scores[rows] - 1) * (2.0 * y.truth - 1))
    return bool(rank_association(scores[rows], y) < -_SURE or agreement < _OPPOSITE)
