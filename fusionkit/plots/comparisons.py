"""Plots of a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from fusionkit.errors import unknown
from fusionkit.plots.display import Display, literal
from fusionkit.plots.protocols import ComparisonLike, DifferenceLike

_MOST_BARS = 30  # More classes than this leave no room for their names.


def chosen_methods(result: ComparisonLike, methods: Sequence[str] | None) -> list[str]:
    """By default the best strategy, up to three others, and the baseline."""
    default = [result.best, *list(result.strategies)[:3], result.baseline]
    for name in methods or ():
        if name not in result.metrics:
            raise ValueError(unknown("method", name, result.metrics))
    return list(dict.fromkeys(methods or default))


@attrs.define(slots=False, eq=False)
class ClassAPDisplay(Display):
    """Bars of each class's average precision. Of more than 30 classes, the hardest are shown.

    For each method, ``average_precision`` has an entry for each of ``classes``.
    """

    classes: np.ndarray
    average_precision: dict[str, np.ndarray]

    @classmethod
    def from_comparison(
        cls, result: ComparisonLike, methods: Sequence[str] | None = None, ax: Any = None
    ) -> Self:
        chosen = {name: result.per_class_ap[name] for name in chosen_methods(result, methods)}
        return cls(result.labels.classes, chosen).plot(ax)

    def _draw(self, ax: Any) -> None:
        shown = np.sort(np.argsort(next(iter(self.average_precision.values())))[:_MOST_BARS])
        places, width = np.arange(len(shown)), 0.8 / len(self.average_precision)
        for number, (name, values) in enumerate(self.average_precision.items()):
            left = places - 0.4 + number * width
            ax.bar(left, 100 * values[shown], width, align="edge", label=literal(name))
        names = [literal(label) for label in self.classes[shown]]
        ax.set_xticks(places, names, rotation=90 * (sum(map(len, names)) > 60))
        title = "Class" if len(shown) == len(self.classes) else f"The {len(shown)} hardest classes"
        ax.set(xlabel=title, ylabel="Average precision (%)")
        ax.legend(frameon=False, ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1))


@attrs.define(slots=False, eq=False)
class DifferenceDisplay(Display):
    """Each method's difference from the baseline, with its interval; filled where significant.

    ``differences`` are in ``metric``, against the method named ``baseline``. ``is_share`` shows
    them in per cent.
    """

    differences: Mapping[str, DifferenceLike]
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
