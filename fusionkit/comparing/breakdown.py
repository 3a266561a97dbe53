"""A comparison's metric for each category of a context column, such as each series or horizon."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np

from fusionkit.data import frames
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.metric import Metric
from fusionkit.runtime.text_table import TextTable, printable

_MOST_LINES = 30
"""A longer table is no longer read."""


@attrs.frozen(eq=False, repr=False)
class Breakdown:
    """The tested metric on the test rows of each category. It comes with no test."""

    column: str
    categories: list[str]
    n_rows: np.ndarray
    """For each category, how many of its rows were tested."""
    values: dict[str, np.ndarray]
    """For each method, the metric in each category."""
    best: str
    baseline: str
    metric: Metric
    format: Callable[[float], str]
    """Writes a value of the metric."""

    @property
    def gains(self) -> np.ndarray:
        """In each category, by what share of the baseline's value the best strategy beats it."""
        ours, theirs = self.values[self.best], self.values[self.baseline]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(ours == theirs, 0, self.metric.sign * (ours - theirs) / np.abs(theirs))

    @property
    def finding(self) -> str:
        """How often the best strategy is ahead, and what a long table leaves out."""
        text = (
            f"{self.best} has a better {self.metric.title} than {self.baseline} for "
            f"{np.sum(self.gains > 0):,} of the {len(self.categories):,} values of {self.column}."
        )
        if len(self.categories) > _MOST_LINES:
            text += f" The table has the {_MOST_LINES // 2} least and greatest gains."
        return printable(text)

    def table(self) -> TextTable:
        """A row for each category; or if they are many, for those with the extreme gains."""
        gains, shown = self.gains, np.arange(len(self.categories))
        if len(shown) > _MOST_LINES:
            ranked, half = np.argsort(np.nan_to_num(gains), kind="stable"), _MOST_LINES // 2
            shown = np.append(ranked[:half], ranked[-half:])
        rows = [[self.column, "rows", *self.values, "gain"]]
        for n in shown:
            figures = [self.format(values[n]) for values in self.values.values()]
            rows.append([self.categories[n], f"{self.n_rows[n]:,}", *figures, f"{gains[n]:+.1%}"])
        return TextTable(rows)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for every category."""
        import pandas

        index = pandas.Index(self.categories, name=self.column)
        return pandas.DataFrame({"rows": self.n_rows, **self.values}, index)

    def __repr__(self) -> str:
        return f"{self.table().text()}\n\n{self.finding}"


def categorical_columns(X: Views, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Those rows of each named context column that holds text, or whole numbers that repeat."""
    found: dict[str, np.ndarray] = {}
    for table in (X.features[name] for name in X.context if name in X.features):
        if names := frames.column_names(table):
            columns = frames.to_columns(frames.take_rows(table, rows))
            for name, column, dtype in zip(names, columns, nw.from_native(table).schema.values()):
                if not dtype.is_temporal() and _is_categorical(column):
                    found[str(name)] = column
    return found


def _is_categorical(column: np.ndarray) -> bool:
    if column.dtype.kind != "f":
        return True
    values = np.unique(column[~np.isnan(column)])
    return bool((values == np.rint(values)).all()) and 2 * len(values) <= len(column)


def by_category(
    column: np.ndarray, y: Labels, outputs: Mapping[str, np.ndarray], metric: Metric
) -> tuple[list[str], np.ndarray, dict[str, np.ndarray]]:
    """The categories, their numbers of rows, and the metric of each method's outputs in each."""
    categories, codes, sizes = np.unique(column, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    values = np.empty((len(outputs), len(categories)))
    for number, rows in enumerate(members):
        labels = y[rows]
        values[:, number] = [metric.value(labels, output[rows]) for output in outputs.values()]
    return [frames.as_text(one) for one in categories.tolist()], sizes, dict(zip(outputs, values))
