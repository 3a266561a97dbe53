"""Signs that files were misread. Each check yields what it found, in words for the user."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import rankdata

from fusionkit.errors import examples
from fusionkit.files.blueprint import Scale
from fusionkit.files.sheets import Sheet
from fusionkit.files.target import Target, encode

_FEWEST_ROWS = 30
"""Fewer rows show any of these patterns by accident."""
_MOST_ROWS = 20_000
_SIGNIFICANT = 3.0
"""Standard errors from chance."""


def stop_on(doubts: Iterable[str]) -> None:
    if found := list(doubts):
        raise ValueError(f"{' '.join(found)} If the files are right as they are, give --trust.")


def functions_of_the_label(sheet: Sheet, columns: list[str], target: Target) -> Iterator[str]:
    """Columns that vary, but never within a class."""
    rows = np.flatnonzero(target.is_known & (sheet.places >= 0))[:_MOST_ROWS]
    _, first, of_class = np.unique(target.codes[rows], return_index=True, return_inverse=True)
    if len(rows) - len(first) < _FEWEST_ROWS or sheet.id_of_row is not None:
        return
    cells = pl.DataFrame({c: sheet.table.columns[c] for c in sheet.found(columns)})
    if cells.is_empty():
        return
    found = cells.columns
    # A few rows clear nearly all the columns of a wide table.
    for count in (_FEWEST_ROWS, len(rows)):
        own, of_first = (
            cells[found][sheet.places[some[:count]]].to_numpy()
            for some in (rows, rows[first[of_class]])
        )
        if not (found := [c for c, same in zip(found, (own == of_first).all(axis=0)) if same]):
            return
    if found := [c for c in found if cells[c].gather(sheet.places[rows]).n_unique() > 1]:
        yield (
            f"{sheet.source}: {examples(found)} is a function of the label, which new rows won't "
            "have. Leave it out with --ignore."
        )


def contradicted_join(sheet: Sheet, column: str, target: Target) -> Iterator[str]:
    """A score file's own column of labels, where it differs from the labels joined to it."""
    codes, _ = encode(sheet.text(column), target.classes)
    if count := np.count_nonzero((codes != target.codes) & (codes >= 0) & target.is_known):
        yield (
            f"{sheet.source}: {column!r} differs from the labels in {count:,} rows. If the rows "
            "are joined wrongly, name the key with --id; if it holds predictions, --ignore it."
        )


def unnoticed_repeats(sheet: Sheet, target: Target) -> Iterator[str]:
    """With no key, an unused column whose values each come equally often, with one label."""
    for column in filter(sheet.table.is_discrete, [] if sheet.key else sheet.free):
        pairs = pl.DataFrame({"cell": sheet.text(column), "label": target.codes})
        counts = pairs["cell"].unique_counts()
        repeats = len(counts) >= _FEWEST_ROWS and counts.n_unique() == 1 and counts[0] > 1
        if repeats and pairs.n_unique() == len(counts):
            yield (
                f"{sheet.source} has {counts[0]} rows for each {column!r}, which would leak across "
                f"folds. Average them with --id {column} --repeats, or give --groups {column}."
            )


def all_at_chance(scores: np.ndarray, truth: np.ndarray) -> Iterator[str]:
    """From (rows, views, classes) scores and (rows, classes) truth, by rank correlation."""
    step = 1 + len(truth) // _MOST_ROWS
    scores, truth = scores[::step], truth[::step]
    if len(truth) - truth.sum(axis=0).max() < _FEWEST_ROWS:
        return
    ranks = rankdata(scores, axis=0, nan_policy="omit")
    ranks = np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2)
    terms = np.einsum("rvc,rc->rv", ranks, truth - truth.mean(axis=0))
    if (np.abs(terms.sum(axis=0)) <= _SIGNIFICANT * np.linalg.norm(terms, axis=0)).all():
        yield (
            "No view does better than chance, so the labels may be joined to the wrong rows. "
            "Check the key (--id) and the target (--target)."
        )


def changed_scale(name: Any, values: np.ndarray, fitted: Scale) -> Iterator[str]:
    """Most values outside the fitted range, or all within [0, 1] where most used not to be."""
    finite = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS or not finite.size:
        return
    low, high = (0, 1) if fitted.is_probability else (fitted.low, fitted.high)
    has_left = np.mean((finite < low) | (finite > high)) > 0.5
    has_shrunk = fitted.share_in_unit < 0.5 and 0 <= finite.min() < finite.max() <= 1
    if has_left or has_shrunk:
        yield (
            f"View {name!r} has changed scale: it ran from {fitted.low:.3g} to {fitted.high:.3g}, "
            f"and now runs from {finite.min():.3g} to {finite.max():.3g}."
        )
