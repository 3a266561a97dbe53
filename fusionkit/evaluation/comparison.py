"""The result of a comparison, and the ways to show it."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.evaluation.grid import Grid, printable
from fusionkit.evaluation.scoring import LOWER_IS_BETTER, Difference


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Comparison:
    """What :func:`compare` found. Values are fractions here, and per cent in the tables."""

    metrics: dict[str, dict[str, float]]
    """For each strategy and single view, every metric and its ``seconds``."""
    per_class_ap: dict[str, np.ndarray]
    """For each of them, the average precision of each of ``labels.classes``."""
    differences: dict[str, Difference]
    """For each but the baseline, its ``metric`` less the baseline's."""
    contributions: dict[str, Difference]
    """For each view, the best strategy's ``metric`` with the view less that without it."""
    strategies: dict[str, Any]
    best: str
    """The name of the best strategy."""
    baseline: str
    metric: str
    alpha: float
    n_rows: int
    n_splits: int
    labels: Labels
    """The test rows' labels, one split after another."""
    scores: dict[str, np.ndarray]
    """Each method's ranking scores for those rows."""

    @property
    def is_gain(self) -> bool:
        """Whether the best strategy is significantly better than the baseline."""
        change = self.differences.get(self.best)
        is_better = change is not None and (change.estimate < 0) == (self.metric in LOWER_IS_BETTER)
        return is_better and self.differences[self.best].is_significant

    @property
    def verdict(self) -> str:
        """The finding in one sentence."""
        if self.best == self.baseline:
            return printable(f"No strategy beats the baseline, {self.best}, in {self.metric}.")
        change = self.differences[self.best]
        finding = (
            "is significantly worse than"
            if change.is_significant
            else "shows no significant gain over"
        )
        finding = "is significantly better than" if self.is_gain else finding
        ours, theirs = (
            self._figure(self.metrics[n][self.metric]) for n in (self.best, self.baseline)
        )
        estimate, interval, p_value = self._cells(change)
        return printable(
            f"Fusion with {self.best} {finding} the baseline, {self.baseline}: "
            f"{self.metric} {ours} against {theirs} ({estimate.rstrip(' *')}, "
            f"{self._interval_title} {interval}, p {'= ' * ('<' not in p_value)}{p_value})."
        )

    @property
    def method(self) -> str:
        """How the figures were obtained."""
        return (
            f"{self.n_rows:,} held-out rows in {self.n_splits} split{'s' * (self.n_splits > 1)}. "
            f"* marks a significant difference, allowing for the number of comparisons."
        )

    def table(self, metrics: Sequence[str] | None = None, tested: bool = True) -> Grid:
        """A row for each method, with all or some of the metrics, and its test if wanted."""
        metrics = list(self.metrics[self.best]) if metrics is None else metrics
        rows = [["method", *metrics, f"{self.metric} difference", self._interval_title, "p"]]
        for name, values in self.metrics.items():
            change = self.differences.get(name)
            test = self._cells(change) if change else ["baseline", "", ""]
            rows.append([name, *(self._figure(values[m], m) for m in metrics), *test])
        return Grid(rows if tested else [row[:-3] for row in rows])

    def contribution_table(self) -> Grid:
        """A row for each view, with what it adds to the best strategy."""
        header = ["view", f"{self.metric} added to {self.best}", self._interval_title, "p"]
        return Grid([header, *([view, *self._cells(d)] for view, d in self.contributions.items())])

    def to_markdown(self) -> str:
        return self.table().markdown()

    def to_latex(self) -> str:
        return self.table().latex()

    def to_dataframe(self) -> Any:
        """A pandas DataFrame: a row for each method, with its metrics, test and per-class AP."""
        import pandas

        rows = {name: dict(values) for name, values in self.metrics.items()}
        for name, change in self.differences.items():
            rows[name] |= dict(zip(("difference", "low", "high", "p"), attrs.astuple(change)))
        for name, values in self.per_class_ap.items():
            rows[name] |= {f"AP {label}": ap for label, ap in zip(self.labels.classes, values)}
        return pandas.DataFrame(list(rows.values()), index=pandas.Index(rows, name="method"))

    def write_report(self, path: str | os.PathLike[str], command: str = "") -> None:
        """Write one self-contained HTML page. ``command`` is shown as the way to repeat it."""
        from fusionkit.evaluation.report import write_report

        write_report(self, path, command)

    def __repr__(self) -> str:
        tables = [self.table(), *[self.contribution_table()] * bool(self.contributions)]
        return "\n\n".join([*(table.text() for table in tables), f"{self.method}\n{self.verdict}"])

    def _repr_html_(self) -> str:
        return f"{self.table().html()}<p>{html.escape(self.verdict)}</p>"

    @property
    def _interval_title(self) -> str:
        return f"{100 - 100 * self.alpha:g}% interval"

    def _figure(self, value: float, metric: str | None = None, sign: str = "") -> str:
        scale, digits = {"log loss": (1, 4), "seconds": (1, 2)}.get(metric or self.metric, (100, 2))
        return f"{scale * value:{sign}.{digits}f}"

    def _cells(self, change: Difference) -> list[str]:
        estimate, low, high = (self._figure(v, sign="+") for v in attrs.astuple(change)[:3])
        p_value = "< 0.001" if change.p_value < 0.001 else f"{change.p_value:.3f}"
        return [estimate + (" *" if change.is_significant else "  "), f"{low} to {high}", p_value]
