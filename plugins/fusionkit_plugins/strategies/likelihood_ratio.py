"""Nandakumar et al., "Likelihood Ratio-Based Biometric Score Fusion" (2008)."""

from __future__ import annotations

import warnings
from typing import Annotated

import attrs
import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import fusionkit as fk
from fusionkit_plugins.strategies.held_out import held_out_scores
from fusionkit_plugins.upgrades import drop_multilabel_flag

_MAX_POINTS = 5_000
"""Ample for a mixture of three Gaussians."""
_POINTS_PER_VIEW = 10
"""A covariance needs about this many points for each dimension."""

Mixture = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each component's log weight, its mean, and the Cholesky factor of its precision."""


@fk.component
class LikelihoodRatio(fk.Strategy):
    """Each class's log odds, from Gaussian mixtures for its positives and for its negatives.

    The mixtures model the views' log scores. A class with fewer than ten rows a view on either
    side uses mixtures fitted on all the classes together.

    Parameters
    ----------
    max_components
        The number of components is chosen by BIC, up to this many.
    """

    needs_labels = True
    needs_probabilities = True

    max_components: int = attrs.field(default=3, validator=attrs.validators.ge(1))

    log_odds_: Annotated[np.ndarray, "classes"]
    mixtures_: list[tuple[Mixture, Mixture]]

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self.log_odds_ = special.logit(np.clip(y.frequency, 0.1 / len(y), 1 - 0.1 / len(y)))
        points = self.task_.to_additive(X.scores[y.order]).swapaxes(1, 2)
        positive, enough = y.positive[y.order], _POINTS_PER_VIEW * len(X.names)
        has_own = np.minimum(positive.sum(axis=0), (~positive).sum(axis=0)) >= enough
        weight = y.weight[y.order]
        common = None if has_own.all() else self._pair(points, positive, weight)
        self.mixtures_ = []
        for column, own in enumerate(has_own):
            if common is None or own:
                self.mixtures_.append(self._pair(points[:, column], positive[:, column], weight))
            else:
                self.mixtures_.append(common)

    def fuse(self, X: fk.Views) -> np.ndarray:
        by_class = zip(self.task_.to_additive(X.scores).transpose(2, 0, 1), self.mixtures_)
        ratios = [_log_density(z, pos) - _log_density(z, neg) for z, (pos, neg) in by_class]
        return np.column_stack(ratios) + self.log_odds_

    def calibration_scores(self, X: fk.Views, y: fk.Labels) -> tuple[np.ndarray, fk.Labels]:
        return held_out_scores(self, X, y)

    def _pair(
        self, points: np.ndarray, positive: np.ndarray, weight: np.ndarray
    ) -> tuple[Mixture, Mixture]:
        pos, neg = (
            _resampled(points[side], weight[side.nonzero()[0]]) for side in (positive, ~positive)
        )
        return self._mixture(pos), self._mixture(neg)

    def _mixture(self, points: np.ndarray) -> Mixture:
        if len(points) < 2:
            raise ValueError("likelihood-ratio needs at least two positives and two negatives.")
        most = min(self.max_components, 1 + len(points) // (_POINTS_PER_VIEW * points.shape[1]))
        options = {"reg_covar": 0.01 * points.var(axis=0).mean() + 1e-9, "random_state": 0}
        with warnings.catch_warnings(), fk.single_threaded_blas():
            warnings.simplefilter("ignore", ConvergenceWarning)  # BIC rejects a poor fit anyway.
            fits = [GaussianMixture(n + 1, **options).fit(points) for n in range(most)]
        best = min(fits, key=lambda fit: fit.bic(points))
        return np.log(best.weights_), best.means_, best.precisions_cholesky_


def _resampled(points: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """GaussianMixture takes no weights, so each point is drawn in proportion to its own."""
    if (weight == weight[:1]).all():
        return points[fk.sample_rows(points, _MAX_POINTS)]
    count = min(len(points), _MAX_POINTS)
    marks = (np.arange(count) + 0.5) * weight.sum() / count
    return points[np.searchsorted(np.cumsum(weight), marks)]


def _log_density(points: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Up to a constant that the ratio cancels."""
    log_weights, means, roots = mixture
    heights = log_weights + np.log(np.einsum("kvv->kv", roots)).sum(axis=1)
    distances = np.square((points - means[:, None]) @ roots).sum(axis=2)
    return np.logaddexp.reduce(heights[:, None] - distances / 2)
