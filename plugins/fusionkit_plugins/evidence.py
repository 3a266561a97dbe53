"""Probabilities as additive evidence, which is the scale that views are pooled and compared on."""

from __future__ import annotations

import numpy as np
from scipy import special

import fusionkit as fk
from fusionkit_plugins.distances.l2 import Euclidean

_SQUARED = Euclidean(squared=True)

FLOOR = 1e-6
"""No view is believed when it calls a class less likely than this."""


def to_evidence(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """Log probabilities centred over the classes; for multi-label scores, log odds."""
    evidence = np.maximum(probabilities, FLOOR)
    if multilabel:
        evidence /= np.maximum(1 - probabilities, FLOOR)
    np.log(evidence, out=evidence)
    if not multilabel:
        evidence -= np.einsum("...c->...", evidence)[..., None] / evidence.shape[-1]
    return evidence


def to_probabilities(evidence: np.ndarray, multilabel: bool) -> np.ndarray:
    return special.expit(evidence) if multilabel else fk.softmax(evidence)


def with_evidence(X: fk.Views, spaces: dict[str, np.ndarray]) -> fk.Views:
    """``X`` with some evidence as further feature views, so that rows have distances by it."""
    features = {name: evidence.reshape(len(X), -1) for name, evidence in spaces.items()}
    metrics = dict.fromkeys(spaces, _SQUARED)
    return X.replace(features=X.features | features, metrics=X.metrics | metrics)


def placed(X: fk.Views, multilabel: bool) -> fk.Views:
    """What says how alike two rows are: their features, or without any, their scores."""
    if not X.feature_views:
        X = with_evidence(X, {"scores": fk.shared(to_evidence, X.scores, multilabel)})
    return X.only(X.feature_views)


def skill(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """For each view, a z-statistic for its scores being higher at the true classes.

    It is about standard normal for a view that knows nothing. Missing scores count for nothing.
    """
    truth = (y.positive - y.frequency) * y.weight[:, None]
    statistics = np.zeros(scores.shape[1])
    for view in range(scores.shape[1]):
        known = ~np.isnan(scores[:, view])
        mean = np.sum(scores[:, view], axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
        agreement = np.einsum("ic,ic->i", truth, np.where(known, scores[:, view] - mean, 0))
        statistics[view] = agreement.sum() / (np.linalg.norm(agreement) or 1)
    return statistics
