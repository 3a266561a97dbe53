"""Scores as a space, in which rows have distances and neighbours."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.distances.l2 import Euclidean

_SQUARED = Euclidean(squared=True)
"""Under it, the kernel exp(-d) is Gaussian."""


def in_scores(X: fk.Views, name: str, values: np.ndarray) -> fk.Views:
    """The rows of ``X``, placed by nothing but some of their scores on the additive scale."""
    features, metrics = {name: values.reshape(len(values), -1)}, {name: _SQUARED}
    return X.replace(
        scores=None, view_names=None, features=features, metrics=metrics, distances={}, kernels={}
    )


def features_or_scores(X: fk.Views, task: fk.Task) -> fk.Views:
    """What says how alike two rows are: their features, or without any, their scores."""
    if names := X.feature_views:
        return X.only(names)
    return in_scores(X, "scores", fk.shared(task.to_additive, X.scores))
