"""Signs that files of predicted numbers were misread."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.optimize.robust import median_of_views
from fusionkit.tables.sheets import Sheet
from fusionkit.tasks.classes import checks
from fusionkit.tasks.values.columns import Values

Usual = dict[Any, list[list[float]]]
"""For each view and output: its low and high ends, and its typical gap to the other views."""

_ENDS = [0.05, 0.95]
"""The quantiles that bound the usual values. The extremes would follow one wild value."""
_WILD = 4.0
"""In typical gaps: how far from the other views a wild value lies."""
_LEAST_GAP = 0.01
"""As a share of the usual range, for views that all but coincide."""
_FEWEST_WILD = 5
"""Fewer wild values are accidents of their rows, however short the file."""
_FEWEST_VARYING = 10
"""A column that is constant but for fewer rows may follow the target by luck."""


def functions_of_the_target(sheet: Sheet, columns: list[str], target: Values) -> Iterator[str]:
    """Columns that only rise, or only fall, with an output."""
    rows = np.flatnonzero(target.is_known)[: checks.MOST_ROWS]
    found = []
    for column in filter(sheet.table.is_numeric, sheet.found(columns)):
        cells = sheet.take(sheet.table.numbers(column))[rows]
        if any(_is_monotone(cells, truth) for truth in target.values[rows].T):
            found.append(column)
    if found:
        yield (
            f"{sheet.source}: {examples(found)} is a copy or function of the target, which new "
            "rows won't have. Leave it out with --ignore."
        )
    else:
        yield from checks.functions_of_the_label(sheet, columns, target)


def _is_monotone(cells: np.ndarray, truth: np.ndarray) -> bool:
    cells, truth = cells[np.isfinite(cells)], truth[np.isfinite(cells)]
    if len(cells) < checks.FEWEST_ROWS:
        return False
    commonest = max(np.unique(one, return_counts=True)[1].max() for one in (cells, truth))
    return len(cells) - commonest >= _FEWEST_VARYING and any(
        (np.diff(signed[np.lexsort((signed, truth))]) >= 0).all() for signed in (cells, -cells)
    )


def all_at_chance(scores: np.ndarray, truth: np.ndarray) -> Iterator[str]:
    """From (rows, views, outputs) predictions and (rows, outputs) truth."""
    rows = slice(None, None, 1 + len(truth) // checks.MOST_ROWS)
    ranks = rankdata(truth[rows], axis=0)
    if len(truth) >= checks.FEWEST_ROWS and not checks.is_correlated(scores[rows], ranks):
        yield checks.AT_CHANCE


def usual_values(X: Views, target: Values) -> Usual:
    """Where each view lies in the rows that are learned from."""
    if X.scores is None:
        return {}
    scores, usual = _learned(X, target)[0], {}
    for view, name in enumerate(X.names):
        own = scores[:, view]
        others = median_of_views(np.delete(scores, view, 1))[:, 0] if len(X.names) > 1 else own
        usual[name] = np.vstack([_quantiles(own, _ENDS), _typical(own - others)]).tolist()
    return usual


def wild_at_fit(X: Views, target: Values, usual: Usual) -> Iterator[str]:
    """Views that are wild against the target, or whose rows to predict are unlike their others."""
    if X.scores is None:
        return
    scores, truth = _learned(X, target)
    gaps = _typical(scores - truth[:, None])
    if not target.is_known.any():  # The middle of two views is as far from each, however far.
        widths = np.ptp(_quantiles(scores, _ENDS), axis=0)
        gaps = np.fmin(gaps, np.where(widths > 0, widths, np.nan))
    low, high = _quantiles(truth, _ENDS)
    yield from _wild(X.names, scores, low, high, np.fmin.reduce(gaps))
    if target.is_known.any() and not target.is_known.all():
        yield from wild_views(X[~target.is_known], usual)


def wild_views(X: Views, usual: Usual) -> Iterator[str]:
    """Views with most values both outside their usual range and far from the other views."""
    if X.scores is not None and usual:
        low, high, gap = np.array([usual[name] for name in X.names]).swapaxes(0, 1)
        yield from _wild(X.names, np.atleast_3d(X.scores), low, high, gap)


def _wild(
    names: list[Any], scores: np.ndarray, low: np.ndarray, high: np.ndarray, gap: np.ndarray
) -> Iterator[str]:
    scores = scores[:: 1 + len(scores) // checks.MOST_ROWS]
    is_outside = (scores < low) | (scores > high)
    middle = median_of_views(np.where(is_outside, np.nan, scores))
    # Where a trend has carried all the views out, they may differ by as much as it moved them.
    middle = np.where(np.isnan(middle), median_of_views(scores), middle)
    moved = np.abs(middle - np.clip(middle, low, high))
    reach = _WILD * np.fmax(gap, _LEAST_GAP * (high - low)) + moved
    n_wild = np.sum(is_outside & (np.abs(scores - middle) > reach), axis=0)
    is_wild = (2 * n_wild > np.sum(~np.isnan(scores), axis=0)) & (n_wild >= _FEWEST_WILD)
    for view in np.flatnonzero(is_wild.any(axis=1)):
        own, theirs = (
            np.nanmedian(a[..., is_wild[view].argmax()]) for a in (scores[:, view], middle)
        )
        yield (
            f"View {names[view]!r} seems to be on another scale, such as logs or other units: most "
            f"of its values are wild, around {own:.3g} where {theirs:.3g} is expected."
        )


def _learned(X: Views, target: Values) -> tuple[np.ndarray, np.ndarray]:
    """Some labelled rows' predictions and truth. With no labels, the views' middle stands in."""
    rows = np.flatnonzero(target.is_known | ~target.is_known.any())
    rows = rows[:: 1 + len(rows) // checks.MOST_ROWS]
    scores = np.atleast_3d(X.scores[rows])
    return scores, target.values[rows] if target.is_known.any() else median_of_views(scores)[:, 0]


def _quantiles(values: np.ndarray, levels: Any) -> np.ndarray:
    """Over the rows, of the finite values; 0 where there are none."""
    is_finite = np.isfinite(values)
    empty = np.where(is_finite.any(axis=0), np.nan, 0)
    return np.nanquantile(np.where(is_finite, values, empty), levels, axis=0)


def _typical(differences: np.ndarray) -> np.ndarray:
    return _quantiles(np.abs(differences), 0.5)
