"""The classifier of both papers: a support vector machine for each class against the rest."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np
from sklearn.svm import SVC

import fusionkit as fk


@fk.component
class OneVsRestSvm(fk.Learner):
    """SVMs on the kernel exp(-d / mean d), with Platt's sigmoid fitted on held-out margins.

    Parameters
    ----------
    C
        The cost of a margin violation.
    """

    C: float = attrs.field(default=10.0, validator=attrs.validators.gt(0))

    points_: fk.Points
    coefficients_: Annotated[np.ndarray, "rows", "classes"]
    intercepts_: Annotated[np.ndarray, "classes"]
    link_: fk.Link

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.fit_held_out(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        points = fk.Points.of(X)
        kernel = points.kernel()
        margins = held_out_margins(kernel, y, self.C)
        self.link_ = fk.Link.fit_increasing(margins, y.one_vs_rest())
        self.coefficients_, self.intercepts_ = fit_svms(kernel, y, self.C)
        self.points_ = points.kept()
        return self.link_(margins)

    def predict(self, X: fk.Views) -> np.ndarray:
        kernel = self.points_.locate(X).kernel(self.points_)
        return self.link_(kernel @ self.coefficients_ + self.intercepts_)


def fit_svms(kernel: np.ndarray, y: fk.Labels, C: float) -> tuple[np.ndarray, np.ndarray]:
    """The (rows, classes) dual coefficients and the intercepts. A one-sided class gets ±1."""
    kernel, ordered = kernel[np.ix_(y.order, y.order)], y[y.order]
    coefficients = np.zeros(y.positive.shape)
    intercepts = np.where(y.positive.all(axis=0), 1.0, -1.0)

    def fit_class(one: slice) -> None:
        positive = ordered.positive[:, one.start]
        if positive.any() and not positive.all():
            svm = SVC(kernel="precomputed", C=C).fit(kernel, positive, ordered.weight)
            coefficients[y.order[svm.support_], one.start] = svm.dual_coef_[0]
            intercepts[one] = svm.intercept_

    fk.map_blocks(fit_class, y.n_classes, 1)
    return coefficients, intercepts


def held_out_margins(kernel: np.ndarray, y: fk.Labels, C: float) -> np.ndarray:
    margins = np.empty(y.positive.shape)
    for train, test in y.folds():
        coefficients, intercepts = fit_svms(kernel[np.ix_(train, train)], y[train], C)
        margins[test] = kernel[np.ix_(test, train)] @ coefficients + intercepts
    return margins
