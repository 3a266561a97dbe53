"""One wide table as feature views."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from scipy import sparse

from fusionkit.data import arrays, frames
from fusionkit.data.views import Views
from fusionkit.errors import examples


def split_columns(table: Any, views: Mapping[str, Any] | None) -> Views:
    """A wide table as feature views. A ``Views`` passes through."""
    if isinstance(table, Views):
        return table
    if isinstance(table, Mapping) and not sparse.issparse(table):  # A DOK matrix is a dict.
        return Views(features=table)
    if views is None:
        return Views(features=frames.by_top_level(table) or {"features": table})
    names = frames.column_names(table)
    if names is None:
        table = arrays.read_features("table", table)
        return Views(features={name: table[:, columns] for name, columns in views.items()})
    places = {name: _places(name, columns, names) for name, columns in views.items()}
    return Views(features={name: _take(table, its) for name, its in places.items()})


def _places(view: str, columns: Any, names: list[Any]) -> list[int] | int:
    """Where a view's columns stand: one name, several, or a slice from one name to another."""
    place = {name: number for number, name in enumerate(names)}
    if isinstance(columns, slice):
        wanted = [end for end in (columns.start, columns.stop) if end is not None]
    else:
        wanted = [columns] if isinstance(columns, str) else list(columns)
    if absent := [column for column in wanted if column not in place]:
        raise ValueError(f"The table lacks columns of view {view!r}: {examples(absent)}.")
    has_repeats = len(place) < len(names)
    if has_repeats and (repeated := [column for column in wanted if names.count(column) > 1]):
        raise ValueError(f"The table has several columns called {examples(repeated)}.")
    if isinstance(columns, slice):
        first, last = place.get(columns.start, 0), place.get(columns.stop, len(names) - 1)
        return list(range(first, last + 1, columns.step or 1))
    return place[columns] if isinstance(columns, str) else [place[column] for column in wanted]


def _take(table: Any, places: list[int] | int) -> Any:
    """As in a ColumnTransformer, a lone name gives a column of text to a vectoriser as a series."""
    taken = frames.take_columns(table, places)
    if isinstance(places, int) and not frames.has_categories(taken):
        return frames.take_columns(table, [places])
    return taken
