"""Plots of a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from fusionkit.data.ranking import Ranking
from fusionkit.errors import unknown
from fusionkit.plots.display import Display, literal
from fusionkit.plots.protocols import ComparisonLike, DifferenceLike

_MOST_BARS = 30  # More classes than this leave no room for their names.


def chosen_methods(result: ComparisonLike, methods: Sequence[str] | None) -> list[str]:
    """By default the best strategy, up to three others, and the baseline."""
    default = [result.best, *list(result.strategies)[:3], result.baseline]
    for name in set(methods or ()) - result.metrics.keys():
        raise ValueError(unknown("method", name, result.metrics))
    return list(dict.fromkeys(methods or default))


def chosen_classes(
    result: ComparisonLike, label: Any, several: str = "Mean over the classes"
) -> tuple[list[int], str]:
    """The columns to draw, and a title. By default the positive class, or all that have rows."""
    classes = result.labels.classes.tolist()
    label = result.pos_label if label is None else label
    if label is None:
        return np.flatnonzero(result.labels.frequency).tolist(), several
    if label not in classes:
        raise ValueError(unknown("class", label, map(str, classes)))
    return [classes.index(label)], f"Class {label}"


@attrs.define(slots=False, eq=False)
class PrecisionRecallDisplay(Display):
    """A precision-recall curve for each method.

    ``precision`` holds each method's values at the levels in ``recall``. ``title`` heads the plot.
    """

    recall: np.ndarray
    precision: dict[str, np.ndarray]
    title: str = ""

    @classmethod
    def from_comparison(
        cls,
        result: ComparisonLike,
        methods: Sequence[str] | None = None,
        label: Any = None,
        ax: Any = None,
    ) -> Self:
        """For the class ``label``. By default the positive one of two, or the mean over more."""
        y, (columns, title) = result.labels, chosen_classes(result, label)
        recall = np.linspace(0.002, 1, 500)

        def curve(scores: np.ndarray, column: int) -> np.ndarray:
            ranking = Ranking(scores[:, column], y.positive[:, column], y.weight)
            return ranking.precision()[
                0, np.searchsorted(ranking.found[0], recall * ranking.n_positive)
            ]

        precision = {
            name: np.mean([curve(result.scores[name], column) for column in columns], axis=0)
            for name in chosen_methods(result, methods)
        }
        return cls(recall, precision, title).plot(ax)

    def _draw(self, ax: Any) -> None:
        for name, precision in self.precision.items():
            ax.plot(self.recall, precision, label=literal(name))
        ax.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), title=literal(self.title))
        ax.legend(frameon=False, loc="lower left")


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
