"""Signs that files were misread. Each check yields what it found, in words for the user."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.optimize.ranking import rank_association
from fusionkit.tables.blueprint import Blueprint
from fusionkit.tables.inputs import Inputs
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Target, n_differing

FEWEST_ROWS = 30
"""Fewer rows show any of these patterns by accident."""
MOST_ROWS = 20_000
"""More rows show them no better."""
_SIGNIFICANT = 3.0
"""Standard errors from chance."""
AT_CHANCE = (
    "No view does better than chance, so the labels may be joined to the wrong rows. "
    "Check the key (--id) and the target (--target)."
)
_FEWEST_VARYING = 10
"""A column that is constant but for fewer rows may follow the target by luck."""
_NEAR = 0.1
"""As a share of all the times. Two rows drawn at random are typically 0.29 apart."""


def stop_on(doubts: Iterable[str]) -> None:
    if found := list(doubts):
        raise ValueError(f"{' '.join(found)} If the files are right as they are, give --trust.")


def data_columns(inputs: Inputs, blueprint: Blueprint) -> Iterator[tuple[Sheet, list[str]]]:
    """Each file of scores or features, with the columns that a model will get from it."""
    for file, sheet in inputs.scores.items():
        views = (view for view in blueprint.scores.values() if view.file == file)
        yield sheet, [column for view in views for column in view.columns]
    for name, sheet in inputs.features.items():
        yield sheet, blueprint.features[name] or []


def functions_of_the_target(sheet: Sheet, columns: list[str], target: Target) -> Iterator[str]:
    """Columns that equal an output, or that only rise or only fall with it."""
    truth = target.matrix[target.is_known][:MOST_ROWS]
    times = np.arange(len(truth)) if target.time is None else target.time[:MOST_ROWS]
    found = []
    for column in filter(sheet.table.is_numeric, sheet.found(columns)):
        cells = sheet.take(sheet.table.numbers(column))[target.is_known][:MOST_ROWS]
        has = np.isfinite(cells)
        if any(_is_function(cells[has], output[has], times[has]) for output in truth.T):
            found.append(column)
    if found:
        yield (
            f"{sheet.source}: {examples(found)} is a copy or function of the target, which new "
            "rows won't have. Leave it out with --ignore."
        )


def _is_function(cells: np.ndarray, truth: np.ndarray, times: np.ndarray) -> bool:
    if len(cells) < FEWEST_ROWS:
        return False
    if np.array_equal(cells, truth):
        return bool(len(truth) - np.unique(truth, return_counts=True)[1].max() >= _FEWEST_VARYING)
    # A few levels, such as weekday and weekend, may part the target by themselves.
    if min(len(np.unique(cells)), len(np.unique(truth))) < FEWEST_ROWS:
        return False
    is_monotone = any(
        (np.diff(signed[np.lexsort((signed, truth))]) >= 0).all() for signed in (cells, -cells)
    )
    return is_monotone and not _follows_time(truth, times)


def _follows_time(truth: np.ndarray, times: np.ndarray) -> bool:
    """Whether neighbours in value are near in time. Any lag or trend is then monotone in it."""
    ranks = np.unique(times, return_inverse=True)[1]
    steps = np.abs(np.diff(ranks[np.unique(truth, return_index=True)[1]]))
    return bool(0 < np.median(steps) <= max(1, _NEAR * ranks.max()))


def misjoined(
    inputs: Inputs, copies: list[tuple[Sheet, str, str]], target: Target
) -> Iterator[str]:
    """Signs of a wrong key. ``copies`` are other columns with the name of one of the target's."""
    for sheet, column, name in copies:
        labels = target.columns[name]
        if count := n_differing(labels.read(sheet, column), labels.values):
            yield contradiction(sheet, column, count)
    for sheet in inputs.scores.values() if target.is_known.any() else ():
        yield from _unnoticed_repeats(sheet, target)


def contradiction(sheet: Sheet, column: str, count: int) -> str:
    return (
        f"{sheet.source}: {column!r} differs from the labels in {count:,} rows. If the rows "
        "are joined wrongly, name the key with --id; if it holds predictions, --ignore it."
    )


def _unnoticed_repeats(sheet: Sheet, target: Target) -> Iterator[str]:
    """With no key, an unused column whose values each come equally often, with one label."""
    for column in filter(sheet.table.is_discrete, [] if sheet.key else sheet.free):
        pairs = pl.DataFrame({"cell": sheet.text(column), "label": target.codes})
        counts = pairs["cell"].unique_counts()
        repeats = len(counts) >= FEWEST_ROWS and counts.n_unique() == 1 and counts[0] > 1
        if repeats and pairs.n_unique() == len(counts):
            yield (
                f"{sheet.source} has {counts[0]} rows for each {column!r}, which would leak across "
                f"folds. Average them with --id {column} --repeats, or give --groups {column}."
            )


def is_correlated(scores: np.ndarray, truth: np.ndarray) -> bool:
    """Whether any view's ranks are correlated with the truth."""
    return any(abs(rank_association(view, truth)) > _SIGNIFICANT for view in scores.swapaxes(0, 1))


def scored_in_sample(reasons: Mapping[str, str]) -> Iterator[str]:
    for name, reason in reasons.items():
        yield (
            f"View {name!r} looks scored on its own training rows: {reason.rstrip('.')}. "
            "Give it out-of-fold scores."
        )
