"""The result of a comparison, and the ways to show it."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.text_table import Grid, printable
from fusionkit.evaluation.coverage import SharedRows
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
    coverage: dict[str, float]
    """For each view, the share of the test rows that have it."""
    shared: SharedRows | None
    """If gaps could flatter fusion, its test on the rows that views share."""
    in_sample: dict[str, str]
    """The views that look scored on their own training rows, each with the reason."""
    pos_label: Any
    """Of two classes, the one that AP is for. Otherwise None."""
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
        """Whether the best strategy is significantly better than the baseline.

        With gaps, that must hold on the shared rows too. No view may look in-sample.
        """
        holds = self.shared is None or self._is_better(self.shared.difference)
        return self._is_better(self.differences.get(self.best)) and holds and not self.in_sample

    @property
    def is_coverage_gain(self) -> bool:
        """Whether fusion wins on all rows, but not on those that views share."""
        is_ahead = self._is_better(self.differences.get(self.best))
        return is_ahead and not self.is_gain and not self.in_sample

    @property
    def verdict(self) -> str:
        """The finding in a sentence or two."""
        if self.in_sample:
            reasons = "; ".join(
                f"{view} looks scored on its own training rows ({reason})"
                for view, reason in self.in_sample.items()
            )
            return printable(f"These figures can't be trusted: {reasons}. Use out-of-fold scores.")
        if self.best == self.baseline:
            return printable(f"No strategy beats the baseline, {self.best}, in {self._measure}.")
        change = self.differences[self.best]
        if self.is_gain:
            finding = "is significantly better than"
        elif self.is_coverage_gain:
            finding = "covers gaps in the views, and so scores above"
        elif change.is_significant:
            finding = "is significantly worse than"
        else:
            finding = "shows no significant gain over"
        ours, theirs = (
            self._figure(self.metrics[n][self.metric]) for n in (self.best, self.baseline)
        )
        return printable(
            f"Fusion with {self.best} {finding} the baseline, {self.baseline}: "
            f"{self._measure} {ours} against {theirs} ({self._in_words(change)})."
            f"{self._on_shared_rows()}"
        )

    @property
    def method(self) -> str:
        """How the figures were obtained."""
        positive = "" if self.pos_label is None else f"AP is for class {self.pos_label}. "
        return printable(
            f"{self.n_rows:,} held-out rows in {self.n_splits} split{'s' * (self.n_splits > 1)}. "
            f"{positive}* marks a significant difference, allowing for the number of comparisons."
        )

    def table(self, metrics: Sequence[str] | None = None, tested: bool = True) -> Grid:
        """A row for each method, with all or some of the metrics, and its test if wanted.

        If any view has gaps, a column gives each view's coverage.
        """
        if metrics is None:
            # Of two classes, the easy one would lift the mean far above the AP that matters.
            hidden = set() if self.pos_label is None else {"mAP"} - {self.metric}
            metrics = [metric for metric in self.metrics[self.best] if metric not in hidden]
        rows = [["method", *metrics, f"{self.metric} difference", self._interval_title, "p"]]
        for name, values in self.metrics.items():
            change = self.differences.get(name)
            test = self._cells(change) if change else ["baseline", "", ""]
            rows.append([name, *(self._figure(values[m], m) for m in metrics), *test])
        if min(self.coverage.values()) < 1:
            cells = {view: self._figure(share, "coverage") for view, share in self.coverage.items()}
            for row, cell in zip(rows, ["coverage", *(cells.get(n, "") for n in self.metrics)]):
                row.insert(1, cell)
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
        for view, share in self.coverage.items():
            rows[view]["coverage"] = share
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

    def _is_better(self, change: Difference | None) -> bool:
        if change is None:
            return False
        return change.high < 0 if self.metric in LOWER_IS_BETTER else change.low > 0

    def _on_shared_rows(self) -> str:
        """The verdict's second sentence, where gaps could explain a gain."""
        if self.shared is None or not (self.is_gain or self.is_coverage_gain):
            return ""
        if self.shared.difference is None:
            return " The views share too few rows to tell whether combining them helps."
        finding = "it also beats" if self.is_gain else "it shows no significant gain over"
        return (
            f" On the {self.shared.n_rows:,} rows that views share, {finding} a single view "
            f"({self._in_words(self.shared.difference)})."
        )

    def _in_words(self, change: Difference) -> str:
        estimate, interval, p_value = self._cells(change)
        p_value = p_value if "<" in p_value else f"= {p_value}"
        return f"{estimate.rstrip(' *')}, {self._interval_title} {interval}, p {p_value}"

    @property
    def _measure(self) -> str:
        return f"AP (class {self.pos_label})" if self.metric == "AP" else self.metric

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
