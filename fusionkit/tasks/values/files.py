"""Files of predicted numbers: their intervals, and signs that a view is on another scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np
import polars as pl
from scipy.stats import rankdata

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.optimize.robust import median_of_views
from fusionkit.tables.blueprint import Blueprint, ScoreColumns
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
from fusionkit.tasks.values.forecasts.backtests import QUANTILE, Backtest
from fusionkit.tasks.values.forecasts.base import LEVEL_DIGITS, Format
from fusionkit.tasks.values.forecasts.hubs import Hub, hub_files
from fusionkit.tasks.values.leaks import in_sample_views

FORMATS: dict[str, type[Format]] = {one.name: one for one in (Backtest, Hub)}
_OF_PLAIN_TABLES = ("id_column", "by_position", "repeats", "time", "known", "groups")
"""Whoever gives one of these describes the table, and it is read as they say."""

Usual = dict[Any, list[list[float]]]
"""For each view and output: its low and high ends, and its typical gap to the other views."""
_ENDS = [0.05, 0.95]
"""The quantiles that bound the usual values. The extremes would follow one outlier."""
_OUTLIER_GAPS = 4.0
"""In typical gaps: how far from the other views an outlier lies."""
_LEAST_GAP = 0.01
"""As a share of the usual range, for views that all but coincide."""
_BIAS = 1.0
"""As a share of the smaller value. Honest views differ this much, by a bias or along a trend."""
_FEWEST_OUTLIERS = 5
"""Fewer outliers are accidents of their rows, however short the file."""


class ValueFiles(Files):
    """Each view predicts the target in its own units, so views can be checked by each other."""

    task: ClassVar[str] = "regression"

    def is_long(self, columns: Sequence[str]) -> bool:
        return any(_matches(one, columns) for one in FORMATS.values())

    def files_in(self, folder: Path) -> list[Path]:
        return hub_files(folder)

    def task_of_long(self, inputs: Inputs, options: Options, given: Given) -> str | None:
        found = find_format(inputs, options, given)
        return self.task if found and not asks_for_quantiles(found, given) else None

    def read_long(
        self, inputs: Inputs, options: Options, given: Given, like: Any = None
    ) -> Dataset | None:
        found = find_format(inputs, options, given)
        if like is None:
            return None if found is None else found.read(self.task, self.levels(found, given))
        settled = dict((like.origin if isinstance(like, Dataset) else like.origin_).long)
        if found is None or found.name != settled["format"]:
            raise ValueError(
                f"The model was fitted on a {settled['format']} table, and takes only those, with "
                "no other files and no flags for their keys."
            )
        found.settled = settled
        return found.read(self.task, settled["levels"], like)

    def levels(self, found: Format, given: Given) -> list[float]:
        """Those of the quantiles to read; none for point forecasts."""
        return []

    def check_frame(self, columns: dict[Any, Any], y: Any) -> None:
        strays = [name for name in columns if _is_no_view(str(name)) or name == "unique_id"]
        if "y" in columns and np.array_equal(columns["y"], y):
            strays.append("y")
        if strays:
            raise ValueError(
                f"The columns {examples(strays)} are no views. Drop them, or pass the whole "
                "backtest, with unique_id, ds, cutoff and y, as the only argument."
            )

    def find_views(
        self, sheet: Sheet, target: Target, options: Options, is_lone: bool
    ) -> dict[str, ScoreColumns]:
        if not options.score_columns:
            sheet.set_aside(filter(_is_no_view, sheet.free), "a cutoff or a quantile")
        return super().find_views(sheet, target, options, is_lone)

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
        if rows.origin.long:
            return self._long_table(model, rows, given)
        if model.coverage is None:
            return super().predict(model, rows, given)
        return rows.beside_keys(self.output_columns(model, *_intervals(model, rows, given)))

    def _long_table(self, model: Any, rows: Dataset, given: Given) -> pl.DataFrame:
        assert rows.keys is not None
        write = FORMATS[rows.origin.long["format"]].table
        if model.coverage is None:
            points = model.unlabeled_scores_ if "joint" in given else model.predict(rows.X)
            return write(rows.keys, np.ravel(points), {})
        points, ends = _intervals(model, rows, given)
        levels = [round(0.5 + side * model.coverage / 2, LEVEL_DIGITS) for side in (-1, 1)]
        return write(rows.keys, np.ravel(points), dict(zip(levels, ends[:, 0].T)))


def find_format(inputs: Inputs, options: Options, given: Given) -> Format | None:
    """The reading of the inputs as long tables of forecasts, if that is what they are."""
    is_described = options.implies_classes or any(given.get(name) for name in _OF_PLAIN_TABLES)
    if is_described or any(inputs.parts[1:]):
        return None
    for one in FORMATS.values():
        if sheets := [s for s in inputs.scores.values() if _matches(one, list(s.table.columns))]:
            is_backtest = given.get("target") in ("y", ["y"]) and sheets[0].found(["cutoff"])
            if "target" in given and not is_backtest:
                return None
            return one(sheets, [sheet for sheet in inputs.sheets if sheet not in sheets], options)
    return None


def asks_for_quantiles(found: Format, given: Given) -> bool:
    """A coverage or a metric is for points."""
    if given.keys() & {"coverage", "metric"}:
        return False
    return "levels" in given or found.prefers_quantiles()


def _matches(one: type[Format], columns: Sequence[str]) -> bool:
    return one.matches([column.lower() for column in columns])


def _is_no_view(column: str) -> bool:
    found = QUANTILE.fullmatch(column)
    return column.lower() == "cutoff" or bool(found and found["end"])


def _intervals(model: Any, rows: Dataset, given: Given) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and the (rows, outputs, 2) ends of their intervals."""
    X, alone = rows.X, model.predict(rows.X)
    answers = model.unlabeled_scores_ if "joint" in given else alone
    shape = len(X), len(model.classes_)
    ends = model.predict_interval(X).reshape(*shape, 2)
    if "joint" in given:  # An interval moves with its prediction.
        ends = ends + (answers.reshape(shape) - alone.reshape(shape))[..., None]
    return answers, ends


def _all_at_chance(scores: np.ndarray, truth: np.ndarray) -> Iterator[str]:
    """From (rows, views, outputs) predictions and (rows, outputs) truth."""
    rows = slice(None, None, 1 + len(truth) // MOST_ROWS)
    ranks = rankdata(truth[rows], axis=0)
    if len(truth) >= FEWEST_ROWS and not is_correlated(scores[rows], ranks):
        yield AT_CHANCE


def _usual_values(X: Views, target: Target) -> Usual:
    """Where each view lies in the rows that are learned from, unless it has few of them."""
    scores, usual = _learned(X, target)[0], {}
    for view, name in enumerate(X.names):
        own = scores[:, view]
        if np.isfinite(own[:, 0]).sum() < min(FEWEST_ROWS, len(own) / 2):
            continue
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
        unknown = np.full_like(next(iter(usual.values())), np.nan)
        low, high, gap = np.array([usual.get(name, unknown) for name in X.names]).swapaxes(0, 1)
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
    is_far = np.abs(scores - middle) > np.fmax(radius, _BIAS * np.fmin(abs(scores), abs(middle)))
    n_outliers = np.sum(is_outside & is_far, axis=0)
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
