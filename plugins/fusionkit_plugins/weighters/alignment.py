"""Cortes et al., "Algorithms for Learning Kernels Based on Centered Alignment" (2012)."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import optimize

import fusionkit as fk


@fk.component
class Alignment(fk.FixedWeighter):
    """The weights whose sum of centred kernels is best aligned with the labels' kernel.

    Parameters
    ----------
    max_rows
        Above this many rows, a sample of them is used.
    """

    tasks = ("classification", "multilabel", "regression")
    needs_features = True

    max_rows: int = attrs.field(default=1_500, validator=attrs.validators.ge(2))

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        names = X.paired_feature_views("The weighter alignment")
        rows, y = y.sample(self.max_rows)
        points = fk.Points.of(X if len(rows) == len(X) else X[rows])
        share = y.weight / y.weight.sum()
        kernels = np.array([_centred(points.view(name).kernel(), share) for name in names])
        target = y.truth - y.frequency
        target /= np.abs(target).max() or 1.0
        ideal = _centred(target @ target.T, share)
        gram = kernels @ kernels.T
        # A small ridge lets equal or zero kernels be factored.
        root = np.linalg.cholesky(gram + (1e-10 * gram.trace() + 1e-300) * np.eye(len(gram)))
        self.weights_ = fk.shares(optimize.nnls(root.T, np.linalg.solve(root, kernels @ ideal))[0])


def _centred(kernel: np.ndarray, share: np.ndarray) -> np.ndarray:
    means = kernel @ share
    centred = kernel - means - means[:, None] + means @ share
    return (centred * np.sqrt(np.outer(share, share))).ravel()
