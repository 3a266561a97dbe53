"""ROC and calibration curves of a comparison's held-out predictions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

from fusionkit.data.ranking import Ranking
from fusionkit.plots.comparisons import chosen_classes, chosen_methods
from fusionkit.plots.display import Display, literal
from fusionkit.plots.protocols import ComparisonLike

_N_POINTS = 501  # About one for each pixel.


@attrs.define(slots=False, eq=False)
class RocCurveDisplay(Display):
    """A ROC curve for each method.

    ``true_positive_rate`` holds each method's values at the levels in ``false_positive_rate``.
    ``title`` heads the plot.
    """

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
        y, (columns, title) = result.labels, chosen_classes(result, label)
        rates = np.linspace(0, 1, _N_POINTS)

        def curve(scores: np.ndarray, column: int) -> np.ndarray:
            ranking = Ranking(scores[:, column], y.positive[:, column], y.weight)
            found = np.interp(rates * ranking.n_negative, ranking.false[0], ranking.found[0])
            return found / ranking.n_positive

        curves = {
            name: np.mean([curve(result.scores[name], column) for column in columns], axis=0)
            for name in chosen_methods(result, methods)
        }
        return cls(rates, curves, title).plot(ax)

    def _draw(self, ax: Any) -> None:
        for name, rates in self.true_positive_rate.items():
            ax.plot(
                np.append(0, self.false_positive_rate), np.append(0, rates), label=literal(name)
            )
        ax.set(xlabel="False positive rate", ylabel="True positive rate", title=literal(self.title))
        _finish(ax)


@attrs.define(slots=False, eq=False)
class CalibrationDisplay(Display):
    """How often a class was true, against the probability that each method gave it.

    For each method, ``predicted`` and ``observed`` hold those two for each bin. ``title`` heads the
    plot.
    """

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
        y, (columns, title) = result.labels, chosen_classes(result, label, "All classes")
        truth, weight = y.positive[:, columns].ravel(), y.weight.repeat(len(columns))
        predicted, observed = {}, {}
        for name in chosen_methods(result, methods):
            said = result.predictions[name][:, columns].ravel()
            bins = np.searchsorted(np.linspace(0, 1, n_bins + 1)[1:-1], said)
            totals = np.bincount(bins, weight)
            predicted[name], observed[name] = (
                np.bincount(bins, weight * values)[totals > 0] / totals[totals > 0]
                for values in (said, truth)
            )
        return cls(predicted, observed, title).plot(ax)

    def _draw(self, ax: Any) -> None:
        for name, predicted in self.predicted.items():
            ax.plot(predicted, self.observed[name], "o-", markersize=4, label=literal(name))
        ax.set(xlabel="Predicted probability", ylabel="Observed share", title=literal(self.title))
        _finish(ax)


def _finish(ax: Any) -> None:
    ax.plot([0, 1], [0, 1], ":", color="grey")
    ax.legend(frameon=False, loc="lower right")
