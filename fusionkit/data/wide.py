"""One wide table as feature views."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fusionkit.data import arrays
from fusionkit.data.views import Views
from fusionkit.errors import examples


def split_columns(table: Any, views: Mapping[str, Any] | None) -> Views:
    """A wide table as feature views. A ``Views`` passes through."""
    if isinstance(table, Views):
        return table
    if isinstance(table, Mapping):
        return Views(features=table)
    if views is None:
        if arrays.is_pandas(table) and table.ndim == 2 and table.columns.nlevels == 2:
            return Views(features={name: table[name] for name in table.columns.unique(0)})
        return Views(features={"features": table})
    if not arrays.is_pandas(table):
        table = arrays.read_features("table", table)
        return Views(features={name: table[:, columns] for name, columns in views.items()})
    features = {}
    for name, columns in views.items():
        wanted = [columns] if isinstance(columns, str) else columns
        if isinstance(wanted, slice):
            wanted = table.loc[:, wanted].columns
        if absent := [column for column in wanted if column not in table.columns]:
            raise ValueError(f"The table lacks columns of view {name!r}: {examples(absent)}.")
        features[name] = table[list(wanted)]
    return Views(features=features)
