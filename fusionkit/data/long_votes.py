"""Votes with a row for each (item, judge, label), as a table with a column for each judge."""

from __future__ import annotations

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fusionkit.data import arrays, frames
from fusionkit.errors import examples, unknown

ITEM_NAMES, JUDGE_NAMES = ("item", "task"), ("judge", "worker", "annotator", "rater")
"""What a table of votes usually calls those two columns, with or without ``_id``."""


class Pivot(NamedTuple):
    """Items and judges stand in the order of their first appearance."""

    items: np.ndarray
    judges: np.ndarray
    votes: np.ndarray
    """(items, judges) floats, with NaN for no vote."""
    words: list[str] | None
    """If the labels are text: the sorted words, whose places ``votes`` holds."""


def pivot_votes(items: np.ndarray, judges: np.ndarray, labels: np.ndarray) -> Pivot:
    """From three columns of equal length. A label of NaN, None or ``""`` is no vote.

    A repeated row counts once. Two different labels from one judge for one item are an error.
    """
    (item_names, rows), (judge_names, columns) = _number(items, "item"), _number(judges, "judge")
    values, words = arrays.numbers_or_words(labels[:, None], "The labels")
    values = values[:, 0]
    is_vote = ~np.isnan(values)
    rows, columns, values = rows[is_vote], columns[is_vote], values[is_vote]
    is_small = np.array_equal(values, values.astype(np.float32))
    votes = np.full((len(item_names), len(judge_names)), np.nan, np.float32 if is_small else float)
    votes[rows, columns] = values
    if len(clashes := np.flatnonzero(votes[rows, columns] != values)):
        row, column = rows[clashes[0]], columns[clashes[0]]
        both = np.unique(values[(rows == row) & (columns == column)]).tolist()
        named = [frames.as_text(one) if words is None else words[int(one)] for one in both]
        raise ValueError(
            f"Judge {examples(judge_names[[column]])} gives item {examples(item_names[[row]])} "
            f"different labels: {examples(named)}. Keep one vote for each item and judge, or give "
            "each round of a judge a name of its own."
        )
    return Pivot(item_names, judge_names, votes, words)


def pivot_table(table: Any, item: Any, judge: Any, label: Any) -> Pivot:
    """From three named columns of a frame. For pandas, the items come as an index."""
    if (names := frames.column_names(table)) is None or not len(table):
        raise ValueError("The votes must be a data frame with a row for each vote.")
    columns = []
    for role, name in {"item": item, "judge": judge, "label": label}.items():
        if name not in names:
            raise ValueError(f"{unknown('column', name, map(str, names))} Name it with {role}=.")
        column = frames.take_columns(table, names.index(name))
        columns.append(np.fromiter(nw.from_native(column, series_only=True).to_list(), object))
    found = pivot_votes(*columns)
    if not frames.is_pandas(table):
        return found
    index = nw.get_native_namespace(table).Index(found.items.tolist(), name=item)
    return found._replace(items=index)


def _number(names: np.ndarray, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names, and each row's place among them."""
    places: dict[object, int] = {}
    numbers = np.array([places.setdefault(name, len(places)) for name in names.tolist()], np.intp)
    firsts = np.unique(numbers, return_index=True)[1]
    if len(gaps := [row for row in firsts if not arrays.spelling(names[row])]):
        raise ValueError(f"Row {gaps[0]} of the votes names no {what}.")
    return names[firsts], numbers
