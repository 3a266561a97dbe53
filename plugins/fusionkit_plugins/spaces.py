"""Scores as a space, in which rows have distances and neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

import fusionkit as fk
from fusionkit_plugins.distances.l2 import Euclidean

_SQUARED = Euclidean(squared=True)
"""Under it, the kernel exp(-d) is Gaussian."""


def as_features(X: fk.Views, spaces: dict[str, np.ndarray], distance: fk.Distance) -> fk.Views:
    """The rows of ``X`` with nothing but these (rows, columns) features."""
    nothing: dict[str, Any] = {"scores": None, "view_names": None, "distances": {}, "kernels": {}}
    return X.replace(features=spaces, metrics=dict.fromkeys(spaces, distance), **nothing)


def in_scores(X: fk.Views, name: str, values: np.ndarray) -> fk.Views:
    """The rows of ``X``, placed by some of their scores on the additive scale."""
    return as_features(X, {name: values.reshape(len(values), -1)}, _SQUARED)


def features_or_scores(X: fk.Views, task: fk.Task) -> fk.Views:
    """What says how alike two rows are: their features, or without any, their scores."""
    if names := X.feature_views:
        return X.only(names)
    return in_scores(X, "scores", fk.shared(task.to_additive, X.scores))
