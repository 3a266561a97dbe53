"""The result of reading files: views, labels, keys, and what each column means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import polars as pl

from fusionkit.data.views import Views
from fusionkit.tables.blueprint import Blueprint, ScoreColumns


@attrs.frozen(eq=False, repr=False)
class Dataset:
    """The rows of some files, joined."""

    X: Views
    """The views."""
    ids: pl.Series
    """Each row's id as text, or its number if no file has ids; named as the column was."""
    y: np.ndarray
    """The labels of the rows ``X[is_labeled]``."""
    is_labeled: np.ndarray
    """True for each row that has a label."""
    groups: np.ndarray | None
    """The groups of those same rows."""
    origin: Blueprint
    """What each column means. Kept on a model as ``origin_``, it governs later reading."""
    account: list[str]
    """A line for each file, on what became of its rows and columns."""
    has_ids: bool = True
    """False if ``ids`` only numbers the rows."""
    time: np.ndarray | None = None
    """The labelled rows' times, as numbers or dates."""
    known: np.ndarray | None = None
    """When their outcomes were known, on the same clock."""
    keys: pl.DataFrame | None = None
    """Each row's key, in the columns that it came in."""

    def __repr__(self) -> str:
        return f"Dataset({self.task}, X={self.X!r}, {len(self.y)} labelled)"

    @property
    def task(self) -> str:
        """The name of the task that the files pose."""
        return self.origin.task

    def beside_keys(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        """A table of each row's key, and then these ``columns``."""
        return pl.DataFrame([*([self.ids] if self.keys is None else self.keys), *columns])

    def for_fit(self) -> dict[str, Any]:
        """The arguments of ``fit``: the labelled rows, or all the rows if none has a label."""
        if not self.is_labeled.any():
            return {"X": self.X, "y": None}
        more = {"groups": self.groups, "time": self.time, "known": self.known}
        given = {name: value for name, value in more.items() if value is not None}
        return {"X": self.X[self.is_labeled], "y": self.y, **given}

    def unlabeled(self) -> Dataset:
        """The rows without a label."""
        rows = ~self.is_labeled
        X, ids, is_labeled = self.X[rows], self.ids.filter(rows), self.is_labeled[rows]
        keys = None if self.keys is None else self.keys.filter(rows)
        account, has_ids = self.account, self.has_ids
        return Dataset(
            X, ids, self.y[:0], is_labeled, None, self.origin, account, has_ids, keys=keys
        )


def blueprint_of(like: Any) -> Blueprint:
    """That of a dataset, or of a fitted model."""
    return like.origin if isinstance(like, Dataset) else like.origin_ or _as_fitted_on_arrays(like)


def _as_fitted_on_arrays(model: Any) -> Blueprint:
    layout, shape = model.layout_, model.layout_.score_shape or ()
    views = {name: ScoreColumns("unsettled", []) for name in model.view_names_ if shape}
    features = {v: list(map(str, names)) if names else None for v, names in layout.columns.items()}
    classes = np.asarray(layout.classes or model.classes_).tolist()
    options = {"missing_values": [*layout.score_columns.missing, *layout.missing_words]}
    return Blueprint(
        classes,
        views,
        len(shape) == 1,
        features,
        options=options,
        task=model.task_.name,
        is_panel=layout.score_columns.votes is not None,
    )
