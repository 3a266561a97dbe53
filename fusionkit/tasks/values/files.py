"""Files of predicted numbers: their intervals, and signs that a view is on another scale."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import polars as pl
from scipy.stats import rankdata

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.optimize.robust import median_of_views
from fusionkit.tables.blueprint import Blueprint
from fusionkit.tables.checks import (
    AT_CHANCE,
    FEWEST_ROWS,
    MOST_ROWS,
    is_correlated,
    scored_in_sample,
)
from fusionkit.tables.dataset import Dataset
from fusionkit.tables.files import Files, Given
from fusionkit.tables.inputs import Inputs
from fusionkit.tables.options import Options
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Holders, Target
from fusionkit.tasks.values.leaks import in_sample_views

Usual = dict[Any, list[list[float]]]
"""For each view and output: its low and high ends, and its typical gap to the other views."""
_ENDS = [0.05, 0.95]
"""The quantiles that bound the usual values. The extremes would follow one outlier."""
_OUTLIER_GAPS = 4.0
"""In typical gaps: how far from the other views an outlier lies."""
_LEAST_GAP = 0.01
"""As a share of the usual range, for views that all but coincide."""
_FEWEST_OUTLIERS = 5
"""Fewer outliers are accidents of their rows, however short the file."""


class ValueFiles(Files):
    """Each view predicts the target in its own units, so views can be checked by each other."""

    def task_of_target(
        self, holders: dict[str, Holders], sheets: list[Sheet], options: Options
    ) -> str | None:
        has_fractions = not all(
            any(sheet.table.is_discrete(column) for sheet, column in its.items())
            for its in holders.values()
        )
        return "regression" if has_fractions and not options.implies_classes else None

    def remember(
        self, blueprint: Blueprint, values: dict[Any, np.ndarray], target: Target
    ) -> Blueprint:
        if not values:
            return blueprint
        X = Views(self.stack(blueprint, values, None), view_names=list(values))
        return attrs.evolve(blueprint, usual=_usual_values(X, target))

    def check_columns(
        self, inputs: Inputs, blueprint: Blueprint, X: Views, target: Target
    ) -> Iterator[str]:
        yield from _rescaled_at_fit(X, target, blueprint.usual)
        yield from super().check_columns(inputs, blueprint, X, target)

    def check_scores(self, X: Views, y: Labels, new: Views | None) -> Iterator[str]:
        yield from list(_all_at_chance(X.scores, y.truth)) or scored_in_sample(
            in_sample_views(X, y, new)
        )

    def check_new(
        self, blueprint: Blueprint, values: dict[Any, np.ndarray], X: Views
    ) -> Iterator[str]:
        return _rescaled_views(X, blueprint.usual)

    def settings(self, data: Dataset, given: Given) -> dict[str, Any]:
        if given.get("normalizer", "identity") != "identity":
            raise ValueError(
                "A regression takes no normalizer: its views are in the target's units."
            )
        return {"normalizer": None}

    def predict(self, model: Any, rows: Dataset, given: Given) -> pl.DataFrame:
        if model.coverage is None:
            return super().predict(model, rows, given)
        X, alone = rows.X, model.predict(rows.X)
        answers = model.unlabeled_scores_ if "joint" in given else alone
        shape = len(X), len(model.classes_)
        ends = model.predict_interval(X).reshape(*shape, 2)
        if "joint" in given:  # An interval moves with its prediction.
            ends = ends + (answers.reshape(shape) - alone.reshape(shape))[..., None]
        return pl.DataFrame([rows.ids, *self.output_columns(model, answers, ends)])


def _all_at_chance(scores: np.ndarray, truth: np.ndarray) -> Iterator[str]:
    """From (rows, views, outputs) predictions and (rows, outputs) truth."""
    rows = slice(None, None, 1 + len(truth) // MOST_ROWS)
    ranks = rankdata(truth[rows], axis=0)
    if len(truth) >= FEWEST_ROWS and not is_correlated(scores[rows], ranks):
        yield AT_CHANCE


def _usual_values(X: Views, target: Target) -> Usual:
    """Where each view lies in the rows that are learned from."""
    scores, usual = _learned(X, target)[0], {}
    for view, name in enumerate(X.names):
        own = scores[:, view]
        others = median_of_views(np.delete(scores, view, 1))[:, 0] if len(X.names) > 1 else own
        usual[name] = np.vstack([_quantiles(own, _ENDS), _typical(own - others)]).tolist()
    return usual


def _rescaled_at_fit(X: Views, target: Target, usual: Usual) -> Iterator[str]:
    """Views that are far from the target, or whose rows to predict are unlike their others."""
    if X.scores is None:
        return
    scores, truth = _learned(X, target)
    gaps = _typical(scores - truth[:, None])
    if not target.is_known.any():  # The middle of two views is as far from each, however far.
        widths = np.ptp(_quantiles(scores, _ENDS), axis=0)
        gaps = np.fmin(gaps, np.where(widths > 0, widths, np.nan))
    low, high = _quantiles(truth, _ENDS)
    yield from _mostly_outliers(X.names, scores, low, high, np.fmin.reduce(gaps))
    if target.is_known.any() and not target.is_known.all():
        yield from _rescaled_views(X[~target.is_known], usual)


def _rescaled_views(X: Views, usual: Usual) -> Iterator[str]:
    """Views with most values both outside their usual range and far from the other views."""
    if X.scores is not None and usual:
        low, high, gap = np.array([usual[name] for name in X.names]).swapaxes(0, 1)
        yield from _mostly_outliers(X.names, np.atleast_3d(X.scores), low, high, gap)


def _mostly_outliers(
    names: list[Any], scores: np.ndarray, low: np.ndarray, high: np.ndarray, gap: np.ndarray
) -> Iterator[str]:
    scores = scores[:: 1 + len(scores) // MOST_ROWS]
    is_outside = (scores < low) | (scores > high)
    middle: np.ndarray = median_of_views(np.where(is_outside, np.nan, scores))
    # Where a trend has carried all the views out, they may differ by as much as it moved them.
    middle = np.where(np.isnan(middle), median_of_views(scores), middle)
    moved = np.abs(middle - np.clip(middle, low, high))
    radius = _OUTLIER_GAPS * np.fmax(gap, _LEAST_GAP * (high - low)) + moved
    n_outliers = np.sum(is_outside & (np.abs(scores - middle) > radius), axis=0)
    is_rescaled = (2 * n_outliers > np.sum(~np.isnan(scores), axis=0)) & (
        n_outliers >= _FEWEST_OUTLIERS
    )
    for view in np.flatnonzero(is_rescaled.any(axis=1)):
        own, theirs = (
            np.nanmedian(a[..., is_rescaled[view].argmax()]) for a in (scores[:, view], middle)
        )
        yield (
            f"View {names[view]!r} seems to be on another scale, such as logs or other units: most "
            f"of its values are wild, around {own:.3g} where {theirs:.3g} is expected."
        )


def _learned(X: Views, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Some labelled rows' predictions and truth. With no labels, the views' middle stands in."""
    rows = np.flatnonzero(target.is_known | ~target.is_known.any())
    rows = rows[:: 1 + len(rows) // MOST_ROWS]
    scores = np.atleast_3d(X.scores[rows])
    return scores, target.matrix[rows] if target.is_known.any() else median_of_views(scores)[:, 0]


def _quantiles(values: np.ndarray, levels: Any) -> np.ndarray:
    """Over the rows, of the finite values; 0 where there are none."""
    is_finite = np.isfinite(values)
    empty = np.where(is_finite.any(axis=0), np.nan, 0)
    return np.nanquantile(np.where(is_finite, values, empty), levels, axis=0)


def _typical(differences: np.ndarray) -> np.ndarray:
    return _quantiles(np.abs(differences), 0.5)
