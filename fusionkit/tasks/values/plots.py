"""The residuals and the prediction intervals of a regression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

from fusionkit.comparing.displays import ComparisonLike, Display, chosen_methods, literal
from fusionkit.errors import unknown

_MOST_POINTS, _MOST_INTERVALS = 1_500, 150  # More would hide each other.


@attrs.define(slots=False, eq=False)
class ResidualDisplay(Display):
    """Each row's error against its prediction. A slope or a bend shows a bias.

    ``predicted`` holds each method's predictions of ``truth``.
    """

    caption = "Errors against predictions"

    truth: np.ndarray
    predicted: dict[str, np.ndarray]

    @classmethod
    def from_comparison(
        cls,
        result: ComparisonLike,
        methods: Sequence[str] | None = None,
        output: int = 0,
        ax: Any = None,
    ) -> Self:
        """For the output with this number. By default, the baseline and the best strategy."""
        names = chosen_methods(result, methods or [result.baseline, result.best])
        predicted = {name: result.predictions[name][:, output] for name in names}
        return cls(result.labels.truth[:, output], predicted).plot(ax, names)

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any, output: int = 0, ax: Any = None) -> Self:
        """For rows that the model was not fitted on."""
        truth, predicted = _truth_and_predictions(model, X, y, output)
        return cls(truth, {type(model).__name__: predicted}).plot(ax)

    def _draw(self, ax: Any) -> None:
        rows = _evenly(len(self.truth), _MOST_POINTS)
        for name, predicted in self.predicted.items():
            residuals = (self.truth - predicted)[rows]
            ax.scatter(predicted[rows], residuals, 9, alpha=0.5, lw=0, label=literal(name))
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set(xlabel="Predicted", ylabel="True less predicted")
        _legend_above(ax)


@attrs.define(slots=False, eq=False)
class IntervalDisplay(Display):
    """Some rows' intervals around their predictions, and where the true values fell.

    ``truth``, ``predicted`` and any ``weight`` have an entry for each row.
    """

    caption = "Prediction intervals and true values"

    truth: np.ndarray
    predicted: np.ndarray
    ends: np.ndarray
    """(rows, 2): the lower and the upper end."""
    coverage: float
    """The share of the rows that the intervals were meant to hold."""
    weight: np.ndarray | None = None

    @classmethod
    def is_reported(cls, result: ComparisonLike) -> bool:
        return bool(result.regions)

    @classmethod
    def from_comparison(
        cls, result: ComparisonLike, method: str | None = None, output: int = 0, ax: Any = None
    ) -> Self:
        """For the output with this number. By default, of the best strategy."""
        if result.wanted_coverage is None:
            raise ValueError("This plot needs a comparison with coverage=, such as 0.9.")
        if (name := method or result.best) not in result.regions:
            raise ValueError(unknown("strategy", name, result.regions))
        y, predicted, ends = result.labels, result.predictions[name], result.regions[name]
        truth, predicted, ends = (values[:, output] for values in (y.truth, predicted, ends))
        return cls(truth, predicted, ends, result.wanted_coverage, y.weight).plot(ax, [name])

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any, output: int = 0, ax: Any = None) -> Self:
        """For rows that the model was not fitted on."""
        truth, predicted = _truth_and_predictions(model, X, y, output)
        ends = model.predict_interval(X).reshape(len(truth), -1, 2)[:, output]
        return cls(truth, predicted, ends, model.coverage).plot(ax)

    def _draw(self, ax: Any) -> None:
        low, high = self.ends.T - self.predicted
        errors = self.truth - self.predicted
        is_held = (self.ends[:, 0] <= self.truth) & (self.truth <= self.ends[:, 1])
        rows = np.argsort(high - low)[_evenly(len(errors), _MOST_INTERVALS)]
        places = np.linspace(0, 100, len(rows))
        ax.fill_between(places, low[rows], high[rows], alpha=0.2, lw=0, label="Interval")
        for marked, colour, name in ((is_held, "C0", "Inside"), (~is_held, "C3", "Outside")):
            ax.scatter(places[marked[rows]], errors[rows][marked[rows]], 12, colour, label=name)
        held = np.average(is_held, weights=self.weight)
        ax.set(xlabel="Rows, from the narrowest interval to the widest (%)")
        ax.set(ylabel="True less predicted")
        _legend_above(ax, f"{100 * self.coverage:g}% intervals hold {held:.1%} of the rows")


DISPLAYS = (ResidualDisplay, IntervalDisplay)


def _truth_and_predictions(model: Any, X: Any, y: Any, output: int) -> list[np.ndarray]:
    both = model.aligned_target(X, y), model.predict(X)
    return [np.asarray(values, float).reshape(len(values), -1)[:, output] for values in both]


def _evenly(n_rows: int, most: int) -> np.ndarray:
    return np.linspace(0, n_rows - 1, min(n_rows, most)).round().astype(int)


def _legend_above(ax: Any, title: str | None = None) -> None:
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), title=title)
