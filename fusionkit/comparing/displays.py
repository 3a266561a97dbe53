"""The base of all displays, and those that serve every task.

A task lists its own in ``extensions["displays"]``, which puts them in ``fusionkit.plots`` and in
the report.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import attrs
import numpy as np

from fusionkit.comparing.scoring import Difference
from fusionkit.data.labels import Labels
from fusionkit.errors import missing_extra, unknown
from fusionkit.runtime.text_table import printable

try:
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.figure import Figure as Figure
except ImportError:
    raise missing_extra("Plotting", "plot") from None

_MOST_TIMES, _MOST_LINES = 100, 10  # More would hide each other.


class ComparisonLike(Protocol):
    """The figures of a :class:`fusionkit.Comparison`."""

    @property
    def metrics(self) -> Mapping[str, Mapping[str, float]]: ...
    @property
    def per_class_ap(self) -> Mapping[str, np.ndarray]: ...
    @property
    def differences(self) -> Mapping[str, Difference]: ...
    @property
    def strategies(self) -> Mapping[str, Any]: ...
    @property
    def scores(self) -> Mapping[str, np.ndarray]: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def pos_label(self) -> Any: ...
    @property
    def best(self) -> str: ...
    @property
    def baseline(self) -> str: ...
    @property
    def metric(self) -> str: ...
    @property
    def definitions(self) -> Mapping[str, Any]: ...
    @property
    def predictions(self) -> Mapping[str, np.ndarray]: ...
    @property
    def shortlist(self) -> Any: ...
    @property
    def wanted_coverage(self) -> float | None: ...
    @property
    def regions(self) -> Mapping[str, np.ndarray]: ...
    @property
    def weights(self) -> Mapping[str, np.ndarray]: ...
    @property
    def coverage(self) -> Mapping[str, float]: ...


class Display(abc.ABC):
    """Holds what it shows. After :meth:`plot`, ``ax_`` and ``figure_`` are matplotlib's."""

    caption: ClassVar[str] = ""
    """What describes it in a report."""
    is_wide: ClassVar[bool] = False
    """Whether it takes a report's whole width."""

    @classmethod
    def is_reported(cls, result: ComparisonLike) -> bool:
        """Whether the report of this comparison includes it."""
        return hasattr(cls, "from_comparison")

    def plot(self, ax: Any = None, methods: Iterable[str] = ()) -> Self:
        """Draw on ``ax``, or on a new figure.

        If it shows only some ``methods`` of a comparison, name them, and a report will say so.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_, self.figure_, self.methods_ = ax, ax.figure, list(methods)
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(ax)
        return self

    @abc.abstractmethod
    def _draw(self, ax: Any) -> None: ...


def literal(name: Any) -> str:
    """A name that matplotlib won't take for mathematics, hide from a legend, or let overflow."""
    text = str(name) if len(str(name)) <= 32 else f"{str(name)[:15]}…{str(name)[-16:]}"
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")


def chosen_methods(result: ComparisonLike, methods: Sequence[str] | None) -> list[str]:
    """By default the strategies, best first and as many as have a colour, and the baseline."""
    others = [name for name in result.strategies if name not in (result.best, result.baseline)]
    default = [result.best, *others[: _MOST_LINES - 2], result.baseline]
    for name in methods or ():
        if name not in result.metrics:
            raise ValueError(unknown("method", name, result.metrics))
    return list(dict.fromkeys(methods or default))


@attrs.define(slots=False, eq=False)
class DifferenceDisplay(Display):
    """Each method's difference from the baseline, with its interval; filled where significant.

    ``differences`` are in ``metric``, against the method named ``baseline``. ``is_share`` shows
    them in per cent.
    """

    differences: Mapping[str, Difference]
    metric: str
    baseline: str
    is_share: bool = True

    @classmethod
    def from_comparison(cls, result: ComparisonLike, ax: Any = None) -> Self:
        is_share = result.definitions[result.metric].is_share
        return cls(result.differences, result.metric, result.baseline, is_share).plot(ax)

    def _draw(self, ax: Any) -> None:
        scale, unit = (100, " (points)") if self.is_share else (1, "")
        for place, change in enumerate(self.differences.values()):
            colour, face = ("C0", "C0") if change.is_significant else ("grey", "white")
            ax.hlines(place, scale * change.low, scale * change.high, colour)
            ax.plot(scale * change.estimate, place, "o", color=colour, markerfacecolor=face)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_yticks(range(len(self.differences)), [literal(name) for name in self.differences])
        ax.set(
            xlabel=f"Difference in {literal(self.metric)}{unit}",
            ylim=(len(self.differences) - 0.5, -0.5),
        )
        ax.set_title(f"Against {literal(self.baseline)}")


@attrs.define(slots=False, eq=False)
class ViewCountDisplay(Display):
    """The score with the most useful views, with its interval. A line marks how many to keep.

    That number is ``n_kept``, and ``metric`` names the score.
    """

    scores: dict[str, np.ndarray]
    """For each strategy, rows of the number of views, the score, and its interval's two ends."""
    n_kept: int
    metric: str

    @classmethod
    def from_comparison(cls, result: ComparisonLike, ax: Any = None) -> Self:
        if result.shortlist is None:
            raise ValueError("This plot needs a comparison of several views, with leave_out=True.")
        scale, unit = (100, " (%)") if result.definitions[result.metric].is_share else (1, "")
        rows: dict[str, list[list[float]]] = {}
        for size in result.shortlist.sizes:
            score = [scale * value for value in attrs.astuple(size.score)]
            rows.setdefault(size.strategy, []).append([size.n_views, *score])
        scores = {name: np.array(values) for name, values in rows.items()}
        return cls(scores, len(result.shortlist.views), result.metric + unit).plot(ax, scores)

    def _draw(self, ax: Any) -> None:
        for name, rows in self.scores.items():
            counts, score, low, high = rows.T
            ax.errorbar(counts, score, [score - low, high - score], fmt="o-", label=literal(name))
        ax.axvline(self.n_kept, color="grey", linestyle=":", label=f"Keep {self.n_kept}")
        ticks = sorted({int(count) for rows in self.scores.values() for count in rows[:, 0]})
        ax.set(xscale="log", xlabel="Number of views", ylabel=literal(self.metric))
        ax.set_xticks(ticks, map(str, ticks))
        ax.minorticks_off()
        ax.legend(frameon=False, loc="best")


@attrs.define(slots=False, eq=False)
class WeightsOverTimeDisplay(Display):
    """What each view counted for as a backtest went on. Of many views, it names the heaviest.

    ``weights`` has each view's mean weight at each of ``times``, under ``strategy``.
    """

    caption = "The views' weights over time"
    is_wide = True

    times: np.ndarray
    weights: dict[str, np.ndarray]
    strategy: str

    @classmethod
    def is_reported(cls, result: ComparisonLike) -> bool:
        return bool(result.weights)

    @classmethod
    def from_comparison(
        cls, result: ComparisonLike, method: str | None = None, ax: Any = None
    ) -> Self:
        """By default, of the best strategy if it learns weights, or else of the first that does."""
        if not result.weights or result.labels.issued is None:
            raise ValueError("This plot needs a comparison with time=, of a strategy with weights.")
        name = method or max(
            result.weights, key=lambda n: (result.strategies[n].uses_labels, n == result.best)
        )
        if name not in result.weights:
            raise ValueError(unknown("strategy with weights", name, result.weights))
        is_answered = ~np.isnan(result.weights[name]).any(axis=1)
        times, ranks = np.unique(result.labels.issued[is_answered], return_inverse=True)
        bins = ranks * min(len(times), _MOST_TIMES) // len(times)
        columns = [times[ranks], *result.weights[name][is_answered].T]
        times, *means = (np.bincount(bins, column) / np.bincount(bins) for column in columns)
        if result.labels.has_dates:
            times = times.astype("datetime64[s]")
        return cls(times, dict(zip(result.coverage, means)), name).plot(ax, [name])

    def _draw(self, ax: Any) -> None:
        views = sorted(self.weights, key=lambda view: -np.abs(self.weights[view]).mean())
        for view in views[:_MOST_LINES]:
            ax.plot(self.times, self.weights[view], label=literal(view))
        if rest := [self.weights[view] for view in views[_MOST_LINES:]]:
            lines = ax.plot(self.times, np.transpose(rest), "lightgrey", linewidth=0.6, zorder=0)
            lines[0].set_label(f"{len(rest)} more")
        if self.times.dtype.kind == "M":
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        ax.set(xlabel="Time", ylabel=f"Mean weight in {literal(self.strategy)}")
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
