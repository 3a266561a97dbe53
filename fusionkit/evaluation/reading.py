"""Tell whether the table given to a comparison holds scores or features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fusionkit.data import tables
from fusionkit.data.views import Views
from fusionkit.data.wide import split_columns


def read_views(X: Any, views: Mapping[str, Any] | None, learner: Any) -> Views:
    if views is not None and isinstance(X, Views | Mapping):
        raise ValueError("views= divides one wide table, and X is already divided into views.")
    has_features = views is not None or learner is not None or _has_unlike_columns(X)
    return split_columns(X, views) if has_features else Views.of(X)


def _has_unlike_columns(X: Any) -> bool:
    """Under two levels of names, scores have the same lower names in every view."""
    if not (tables.is_pandas(X) and X.ndim == 2 and X.columns.nlevels == 2):
        return False
    return len({frozenset(X[view].columns) for view in X.columns.unique(0)}) > 1
