"""Scores as a space, in which rows have distances and neighbours."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.distances.l2 import Euclidean

_SQUARED = Euclidean(squared=True)
"""Under it, the kernel exp(-d) is Gaussian."""


def with_spaces(X: fk.Views, spaces: dict[str, np.ndarray]) -> fk.Views:
    """``X`` with some scores on the additive scale as further feature views."""
    features = {name: values.reshape(len(X), -1) for name, values in spaces.items()}
    metrics = dict.fromkeys(spaces, _SQUARED)
    return X.replace(features=X.features | features, metrics=X.metrics | metrics)


def features_or_scores(X: fk.Views, task: fk.Task) -> fk.Views:
    """What says how alike two rows are: their features, or without any, their scores."""
    if not X.feature_views:
        X = with_spaces(X, {"scores": fk.shared(task.to_additive, X.scores)})
    return X.only(X.feature_views)
