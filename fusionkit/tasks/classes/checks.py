"""Signs that files were misread. Each check yields what it found, in words for the user."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.optimize.ranking import rank_association
from fusionkit.tables.blueprint import Scale
from fusionkit.tables.sheets import Sheet
from fusionkit.tables.target import Target, encode_predicted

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


def stop_on(doubts: Iterable[str]) -> None:
    if found := list(doubts):
        raise ValueError(f"{' '.join(found)} If the files are right as they are, give --trust.")


def functions_of_the_label(sheet: Sheet, columns: list[str], target: Target) -> Iterator[str]:
    """Columns that vary, but never within a class."""
    rows = np.flatnonzero(target.is_known & (sheet.places >= 0))[:MOST_ROWS]
    _, first, of_class = np.unique(target.codes[rows], return_index=True, return_inverse=True)
    if len(rows) - len(first) < FEWEST_ROWS or sheet.id_of_row is not None:
        return
    columns, places = sheet.found(columns), sheet.places[rows]
    cells = np.array([sheet.table.codes(column)[places] for column in columns])
    cells = np.nan_to_num(cells.reshape(len(columns), len(rows)), nan=np.inf)
    follows = (cells == cells[:, first[of_class]]).all(axis=1) & (cells != cells[:, :1]).any(axis=1)
    if found := list(itertools.compress(columns, follows)):
        yield (
            f"{sheet.source}: {examples(found)} is a function of the label, which new rows won't "
            "have. Leave it out with --ignore."
        )


def contradicted_join(sheet: Sheet, column: str, name: str, target: Target) -> Iterator[str]:
    """A score file's own column of labels, where it differs from the labels joined to it."""
    if count := target.n_differing(sheet, column, name):
        yield _contradiction(sheet, column, count)


def unnamed_labels(
    sheet: Sheet, scores: np.ndarray, classes: list[Any], target: Target
) -> Iterator[str]:
    """Unused columns of classes that the file's (rows, views, classes) scores were made to predict.

    A wrong join keeps the count of each class, or else parts the labels from the scores.
    """
    joined = np.array([classes.index(label) for label in target.classes])[target.codes]
    is_scored = target.is_known & np.isfinite(scores).any(axis=(1, 2))
    for column in filter(sheet.table.is_discrete, sheet.free):
        if sheet.table.columns[column].n_unique() > 2 * len(classes):
            continue  # Too many values, even with marks for a missing label.
        codes, unmatched = encode_predicted(sheet.table.text(column), classes)
        own = sheet.take(codes[:, None] == np.arange(len(classes)))
        rows = is_scored & (own == 1).any(axis=1)
        if unmatched or not rows.any():
            continue
        own, labels = own[rows] == 1, joined[rows, None] == np.arange(len(classes))
        if (own == labels).all() or _is_prediction(scores[rows], own):
            continue
        is_reordered = (own.sum(axis=0) == labels.sum(axis=0)).all()
        is_misjoined = is_reordered or not _beats_chance(scores[rows], labels)
        if is_misjoined and _beats_chance(scores[rows], own):
            yield _contradiction(sheet, column, (own != labels).any(axis=1).sum())


def _contradiction(sheet: Sheet, column: str, count: int) -> str:
    return (
        f"{sheet.source}: {column!r} differs from the labels in {count:,} rows. If the rows "
        "are joined wrongly, name the key with --id; if it holds predictions, --ignore it."
    )


def _is_prediction(scores: np.ndarray, predicted: np.ndarray) -> bool:
    """Whether some view's top class, or for two classes a threshold, gives the (rows, classes)."""
    for view in scores.transpose(1, 0, 2):
        if not (view[predicted] < view.max(axis=1)).any():
            return True
        if predicted.shape[1] == 2 and predicted.any(axis=0).all():
            below, above = (view[rows, 1] for rows in predicted.T)
            if not np.fmax.reduce(below) > np.fmin.reduce(above):
                return True
    return False


def unnoticed_repeats(sheet: Sheet, target: Target) -> Iterator[str]:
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


def all_at_chance(scores: np.ndarray, truth: np.ndarray) -> Iterator[str]:
    """From (rows, views, classes) scores and (rows, classes) truth."""
    has_enough = len(truth) - truth.sum(axis=0).max() >= FEWEST_ROWS
    if has_enough and not _beats_chance(scores, truth):
        yield AT_CHANCE


def _beats_chance(scores: np.ndarray, truth: np.ndarray) -> bool:
    # Each class is thinned by itself, so that a rare one keeps its rows.
    per_class = 1 + MOST_ROWS // truth.shape[1]
    members = map(np.flatnonzero, truth.T)
    rows = np.concatenate([its[:: 1 + len(its) // per_class] for its in members])
    return is_correlated(scores[rows], truth[rows])


def is_correlated(scores: np.ndarray, truth: np.ndarray) -> bool:
    """Whether any view's ranks are correlated with the truth."""
    return any(abs(rank_association(view, truth)) > _SIGNIFICANT for view in scores.swapaxes(0, 1))


def changed_scale(name: Any, values: np.ndarray, fitted: Scale) -> Iterator[str]:
    """Most values outside the fitted range, or all within [0, 1] where most used not to be."""
    finite = values[np.isfinite(values)]
    if len(values) < FEWEST_ROWS or not finite.size:
        return
    low, high = (0, 1) if fitted.is_probability else (fitted.low, fitted.high)
    has_left = np.mean((finite < low) | (finite > high)) > 0.5
    has_shrunk = fitted.share_in_unit < 0.5 and 0 <= finite.min() < finite.max() <= 1
    if has_left or has_shrunk:
        yield (
            f"View {name!r} has changed scale: it ran from {fitted.low:.3g} to {fitted.high:.3g}, "
            f"and now runs from {finite.min():.3g} to {finite.max():.3g}."
        )
