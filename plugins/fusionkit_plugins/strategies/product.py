"""The product rule of Kittler et al., "On Combining Classifiers" (1998)."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from scipy import optimize

import fusionkit as fk

_MAX_ROWS = 10_000
"""Plenty for one number a view and class."""
_MAX_STEPS, _TOLERANCE = 300, 1e-4
"""Of the search for a view's prior, which ends far inside the sampling error."""
_EXPONENTS = (1e-3, 10.0)
"""From views that say next to nothing, to views that are far too timid."""


class Product(fk.Strategy):
    """Bayes' rule for independent views: the prior, times each view's ratio to its own prior.

    A missing view has no factor, and scores are floored at 1e-6, so that no view has a veto. With
    labels, the prior is their weighted frequency, and the ratios get a common ``exponent_``, which
    is near 1 for independent, calibrated views. Without labels, the prior is the mean score.
    """

    needs_probabilities = True
    gives_probabilities = True
    handles_missing = True

    # On the task's additive scale. Models saved by 0.1 have none, and give the geometric mean.
    prior_: Annotated[np.ndarray, "classes"] | None = None
    view_priors_: Annotated[np.ndarray, "views", "classes"] | None = None
    exponent_: float = 1.0

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.exponent_ = 1.0
        if y is None:
            some = X.scores[fk.sample_rows(X.scores, _MAX_ROWS)]
            self.prior_ = self._additive(_mean_outcomes(self._outcomes(np.nanmean(some, axis=1))))
            self.view_priors_ = np.tile(self.prior_, (len(X.names), 1))
            return
        rows, y = y.sample(_MAX_ROWS)
        scores, truth = X.scores[rows], self.task_.to_outcomes(y.truth)
        self.prior_ = self._additive(_counts(truth, y.weight))
        priors = []
        for view in scores.swapaxes(0, 1):
            has = ~np.isnan(view).any(axis=1)
            priors.append(_assumed_prior(self._outcomes(view[has]), truth[has], y.weight[has]))
        self.view_priors_ = self._additive(np.array(priors))
        self.exponent_ = _best_exponent(self.prior_, self._evidence(scores), y)

    def fuse(self, X: fk.Views) -> np.ndarray:
        if self.prior_ is None:
            return np.exp(np.nanmean(np.log(np.maximum(X.scores, self.task_.floor)), axis=1))
        return self.task_.from_additive(self.prior_ + self.exponent_ * self._evidence(X.scores))

    def _evidence(self, scores: np.ndarray) -> np.ndarray:
        return np.nansum(self.task_.to_additive(scores) - self.view_priors_, axis=1)

    def _outcomes(self, scores: np.ndarray) -> np.ndarray:
        return _normalised(np.maximum(self.task_.to_outcomes(scores), self.task_.floor))

    def _additive(self, outcomes: np.ndarray) -> np.ndarray:
        return self.task_.to_additive(self.task_.from_outcomes(_normalised(outcomes)))


def _normalised(outcomes: np.ndarray) -> np.ndarray:
    return outcomes / outcomes.sum(axis=-1, keepdims=True)


def _counts(truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """With Laplace's extra row for each outcome, so that none is impossible."""
    return np.einsum("i,iqo->qo", weight, truth) + 1


def _mean_outcomes(outcomes: np.ndarray) -> np.ndarray:
    """Shrunk towards equal shares by as much as chance would explain (James and Stein)."""
    even = 1 / outcomes.shape[-1]
    excess, noise = outcomes.mean(axis=0) - even, (1 - even) / len(outcomes)
    signal = np.square(excess).sum(axis=-1, keepdims=True)
    return even + excess * (1 - noise / np.maximum(signal, noise))


def _assumed_prior(outcomes: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The prior that a view's probabilities build in, up to a factor, by maximum likelihood.

    It differs from the labels' frequency if the view or the labels have class weights.
    """
    counts = _counts(truth, weight)
    shift = np.ones(counts.shape)
    for _ in range(_MAX_STEPS):
        totals = np.einsum("iqo,qo->iq", outcomes, shift)
        expected = np.einsum("iq,iqo->qo", weight[:, None] / totals, outcomes) + 1
        previous, shift = shift, counts / expected
        if np.ptp(np.log(shift / previous), axis=-1).max() < _TOLERANCE:
            break
    return expected


def _best_exponent(prior: np.ndarray, evidence: np.ndarray, y: fk.Labels) -> float:
    # One imagined uninformative row keeps it moderate when the classes separate.
    loss = fk.log_loss_of_logits(y, y.multilabel, smoothing=1 / (y.weight.sum() + 1))
    evidence = np.ascontiguousarray(evidence.T)
    found = optimize.minimize_scalar(
        lambda exponent: loss(prior[:, None] + exponent * evidence)[0], bounds=_EXPONENTS
    )
    return float(found.x)
