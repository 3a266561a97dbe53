"""Precision-recall, ROC and calibration curves, and each class's AP, on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import attrs
import numpy as np

from fusionkit.comparing.displays import ComparisonLike, Display, chosen_methods, literal
from fusionkit.errors import unknown
from fusionkit.optimize.ranking import Ranking

_N_POINTS = 501  # About one for each pixel.
_MOST_BARS = 30  # More classes than this leave no room for their names.


@attrs.define(slots=False, eq=False)
class PrecisionRecallDisplay(Display):
    """A precision-recall curve for each method.

    ``precision`` holds each method's values at the levels in ``recall``. ``title`` heads the plot.
    """

    caption = "Precision against recall"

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
        recall = np.linspace(0.002, 1, 500)  # At a recall of 0, precision is undefined.

        def curve(ranking: Ranking) -> np.ndarray:
            places = np.searchsorted(ranking.found[0], recall * ranking.n_positive)
            return ranking.precision()[0, places]

        precision, title = _mean_curves(result, methods, label, curve)
        return cls(recall, precision, title).plot(ax, precision)

    def _draw(self, ax: Any) -> None:
        for name, precision in self.precision.items():
            ax.plot(self.recall, precision, label=literal(name))
        ax.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), title=literal(self.title))
        ax.legend(frameon=False, loc="lower left")


@attrs.define(slots=False, eq=False)
class RocCurveDisplay(Display):
    """A ROC curve for each method.

    ``true_positive_rate`` holds each method's values at the levels in ``false_positive_rate``.
    ``title`` heads the plot.
    """

    caption = "True against false positives"

    false_positive_rate: np.ndarray
    true_positive_rate: dict[str, np.ndarray]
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
        rates = np.linspace(0, 1, _N_POINTS)

        def curve(ranking: Ranking) -> np.ndarray:
            found = np.interp(rates * ranking.n_negative, ranking.false[0], ranking.found[0])
            return found / ranking.n_positive

        curves, title = _mean_curves(result, methods, label, curve)
        return cls(rates, curves, title).plot(ax, curves)

    def _draw(self, ax: Any) -> None:
        for name, rates in self.true_positive_rate.items():
            ax.plot(
                np.append(0, self.false_positive_rate), np.append(0, rates), label=literal(name)
            )
        ax.set(xlabel="False positive rate", ylabel="True positive rate", title=literal(self.title))
        _diagonal_and_legend(ax)


@attrs.define(slots=False, eq=False)
class CalibrationDisplay(Display):
    """How often a class was true, against the probability that each method gave it.

    For each method, ``predicted`` and ``observed`` hold those two for each bin. ``title`` heads the
    plot.
    """

    caption = "Observed against predicted probability"

    predicted: dict[str, np.ndarray]
    observed: dict[str, np.ndarray]
    title: str = ""

    @classmethod
    def from_comparison(
        cls,
        result: ComparisonLike,
        methods: Sequence[str] | None = None,
        label: Any = None,
        n_bins: int = 10,
        ax: Any = None,
    ) -> Self:
        """For the class ``label``. By default the positive one of two, or all of more together."""
        y, (columns, title) = result.labels, _chosen_classes(result, label, "All classes")
        truth, weight = y.positive[:, columns].ravel(), y.weight.repeat(len(columns))
        predicted, observed = {}, {}
        for name in chosen_methods(result, methods):
            given = result.predictions[name][:, columns].ravel()
            bins = np.searchsorted(np.linspace(0, 1, n_bins + 1)[1:-1], given)
            totals = np.bincount(bins, weight)
            predicted[name], observed[name] = (
                np.bincount(bins, weight * values)[totals > 0] / totals[totals > 0]
                for values in (given, truth)
            )
        return cls(predicted, observed, title).plot(ax, predicted)

    def _draw(self, ax: Any) -> None:
        for name, predicted in self.predicted.items():
            ax.plot(predicted, self.observed[name], "o-", markersize=4, label=literal(name))
        ax.set(xlabel="Predicted probability", ylabel="Observed share", title=literal(self.title))
        _diagonal_and_legend(ax)


@attrs.define(slots=False, eq=False)
class ClassAPDisplay(Display):
    """Bars of each class's average precision. Of more than 30 classes, the hardest are shown.

    For each method, ``average_precision`` has an entry for each of ``classes``.
    """

    caption = "Average precision of each class"
    is_wide = True

    classes: np.ndarray
    average_precision: dict[str, np.ndarray]

    @classmethod
    def from_comparison(
        cls, result: ComparisonLike, methods: Sequence[str] | None = None, ax: Any = None
    ) -> Self:
        chosen = {name: result.per_class_ap[name] for name in chosen_methods(result, methods)}
        return cls(result.labels.classes, chosen).plot(ax, chosen)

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


DISPLAYS = (PrecisionRecallDisplay, RocCurveDisplay, CalibrationDisplay, ClassAPDisplay)


def _chosen_classes(result: ComparisonLike, label: Any, several: str) -> tuple[list[int], str]:
    """The columns to draw, and a title. By default the positive class, or all that have rows."""
    classes = result.labels.classes.tolist()
    label = result.pos_label if label is None else label
    if label is None:
        return np.flatnonzero(result.labels.frequency).tolist(), several
    if label not in classes:
        raise ValueError(unknown("class", label, map(str, classes)))
    return [classes.index(label)], f"Class {label}"


def _mean_curves(
    result: ComparisonLike,
    methods: Sequence[str] | None,
    label: Any,
    curve: Callable[[Ranking], np.ndarray],
) -> tuple[dict[str, np.ndarray], str]:
    """Each method's ``curve``, averaged over the chosen classes; and a title."""
    columns, title = _chosen_classes(result, label, "Mean over the classes")
    y, curves = result.labels, {}
    for name in chosen_methods(result, methods):
        rankings = (Ranking(result.scores[name][:, c], y.positive[:, c], y.weight) for c in columns)
        curves[name] = np.mean([curve(ranking) for ranking in rankings], axis=0)
    return curves, title


def _diagonal_and_legend(ax: Any) -> None:
    ax.plot([0, 1], [0, 1], ":", color="grey")
    ax.legend(frameon=False, loc="lower right")
