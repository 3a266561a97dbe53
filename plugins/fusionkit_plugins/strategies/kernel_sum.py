"""Kernel combination: averaging (Gehler and Nowozin, 2009), or weighted as Hou et al. propose."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.learners.svm import fit_svms, held_out_margins


@fk.component
class KernelSum(fk.Strategy):
    """One-vs-rest SVMs on the weighted sum of the views' kernels. Scores serve only the weighter.

    Parameters
    ----------
    weighter
        Gives each kernel's weight. Weights that vary by sample or class are averaged.
    C
        The cost of a margin violation.
    """

    needs_labels = True
    needs_scores = False
    needs_features = True
    needs_probabilities = True

    weighter: Any = "uniform"
    C: float = attrs.field(default=10.0, validator=attrs.validators.gt(0))

    weighter_: fk.Weighter
    shares_: dict[Any, float]
    points_: fk.Points
    coefficients_: Annotated[np.ndarray, "rows", "classes"]
    intercepts_: Annotated[np.ndarray, "classes"]

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        if set(X.names) != set(X.feature_views):
            X = X.only(X.feature_views)
        self.weighter_ = self.fit_part("weighter", X, y)
        weights = np.asarray(self.weighter_.weights(X))
        if weights.ndim > 1:
            weights = weights.swapaxes(0, 1).reshape(len(X.names), -1).mean(axis=1)
        self.shares_ = dict(zip(X.names, weights.tolist()))
        self.points_ = fk.Points.of(X).kept()
        self.coefficients_, self.intercepts_ = fit_svms(self._kernel(X), y, self.C)

    def fuse(self, X: fk.Views) -> np.ndarray:
        return self._kernel(X) @ self.coefficients_ + self.intercepts_

    def calibration_scores(self, X: fk.Views, y: fk.Labels) -> tuple[np.ndarray, fk.Labels]:
        return held_out_margins(self._kernel(X), y, self.C), y

    def _kernel(self, X: fk.Views) -> np.ndarray:
        points, total = self.points_.locate(X), 0
        for name, share in self.shares_.items():
            total += share * points.view(name).kernel(self.points_.view(name))
        return np.asarray(total)
