"""Plots of what a fitted model did."""

from __future__ import annotations

from typing import Any, Self

import attrs
import numpy as np

from fusionkit.data.views import Views
from fusionkit.geometry import Points
from fusionkit.optimize.problem import Solution
from fusionkit.plots.display import Display, literal


@attrs.define(slots=False, eq=False)
class WeightsDisplay(Display):
    """A heat map of each view's weight in each sample's predicted class."""

    weights: np.ndarray
    view_names: list[Any]

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, ax: Any = None) -> Self:
        best = estimator.predict_proba(X).argmax(axis=1)
        weights = estimator.fusion_weights(X)[np.arange(len(best)), :, best]
        return cls(weights, estimator.view_names_).plot(ax)

    def _draw(self, ax: Any) -> None:
        order = np.lexsort((-self.weights.max(axis=1), self.weights.argmax(axis=1)))
        image = ax.imshow(self.weights[order].T, aspect="auto", interpolation="nearest", vmin=0)
        ax.set_yticks(range(len(self.view_names)), [literal(name) for name in self.view_names])
        ax.set(xlabel="Samples, by their leading view")
        ax.figure.colorbar(image, ax=ax, label="Weight in the predicted class")


@attrs.define(slots=False, eq=False)
class ConvergenceDisplay(Display):
    """A solver's residuals at each iteration."""

    solution: Solution

    @classmethod
    def from_solution(cls, solution: Solution, ax: Any = None) -> Self:
        return cls(solution).plot(ax)

    def _draw(self, ax: Any) -> None:
        for name, values in self.solution.residuals.items():
            if np.any(values):
                ax.semilogy(np.arange(len(values)) + 1, values, ".-", label=literal(name))
        state = "Converged" if self.solution.converged else "Not converged"
        ax.set(xlabel="Iteration", ylabel="Residual", title=f"{state} after {self.solution.n_iter}")
        ax.locator_params(axis="x", integer=True)
        if ax.lines:
            ax.legend(frameon=False)


@attrs.define(slots=False, eq=False)
class DominantSetDisplay(Display):
    """A kernel with its rows in the order of their dominant sets, each set outlined."""

    kernel: np.ndarray
    sets: np.ndarray
    title: str = ""

    @classmethod
    def from_weighter(cls, weighter: Any, X: Views, view: str, ax: Any = None) -> Self:
        """For one view of the rows that a ``dominant-set`` weighter was fitted on."""
        kernel = Points.of(X[weighter.rows_].only([view])).kernel()
        number = X.names.index(view)
        title = f"{literal(view)}: accuracy {weighter.accuracies_[number]:.3f}"
        return cls(kernel, weighter.sets_[number], title).plot(ax)

    def _draw(self, ax: Any) -> None:
        order, sizes = np.argsort(self.sets, kind="stable"), np.bincount(self.sets)
        image = ax.imshow(self.kernel[np.ix_(order, order)], interpolation="nearest")
        starts = np.cumsum(sizes) - sizes - 0.5
        ax.bar(starts, sizes, sizes, starts, align="edge", fill=False, edgecolor="white", lw=0.6)
        ax.set(xlim=(-0.5, len(order) - 0.5), ylim=(len(order) - 0.5, -0.5), title=self.title)
        ax.set(xlabel="Rows, by dominant set")
        ax.figure.colorbar(image, ax=ax, label="Kernel value")
