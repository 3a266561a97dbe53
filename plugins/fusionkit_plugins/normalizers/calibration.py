"""Normalizers that learn probabilities from the labels."""

from __future__ import annotations

import attrs
import numpy as np
from sklearn.isotonic import IsotonicRegression

import fusionkit as fk

_TAIL, _MARGIN = 0.01, 1.0
"""A score is wild if it lies beyond both sides' 1% tails by the whole span between them."""


class Temperature(fk.PerViewNormalizer):
    """A softmax with a fitted temperature. Scores in [0, 1] are first turned into logits.

    Guo et al., "On Calibration of Modern Neural Networks" (2017).
    """

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> tuple[bool, fk.Link]:
        is_bounded = bool(scores.min() >= 0 and scores.max() <= 1)
        return is_bounded, fk.Link.fit(y.task.to_additive(scores) if is_bounded else scores, y)

    def transform_view(self, scores: np.ndarray, fitted: tuple[bool, fk.Link]) -> np.ndarray:
        is_bounded, link = fitted
        task = self.task_.one_vs_rest() if link.per_class else self.task_
        return link(task.to_additive(scores) if is_bounded else scores)


class Platt(fk.PerViewNormalizer):
    """A sigmoid fitted by log loss. It falls, for a view where lower is better.

    The targets are Platt's: (n + 1) / (n + 2) for n positives, and 1 / (m + 2) for m negatives.
    See his "Probabilistic Outputs for Support Vector Machines" (1999).
    """

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> fk.Link:
        n_pos, n_neg = (np.sum(y.weight @ side) for side in (y.positive, ~y.positive))
        targets = np.where(y.positive, (n_pos + 1) / (n_pos + 2), 1 / (n_neg + 2))
        values = _winsorised(scores, y.positive)
        centre, unit = values.mean(), values.std() or 1.0
        z, y = (values - centre) / unit, attrs.evolve(y, truth=targets)
        slope, offset, _ = fk.fit_line(z, y, per_class=True, start=0.0, smoothing=0.0)
        return fk.Link(float(slope / unit), float(offset - slope * centre / unit), per_class=True)

    def transform_view(self, scores: np.ndarray, fitted: fk.Link) -> np.ndarray:
        return fitted(scores)


def _winsorised(values: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """No target is 0 or 1, so a single wild score would otherwise flatten the sigmoid."""
    sides = [values[side & np.isfinite(values)] for side in (positive, ~positive)]
    tails = [
        (np.quantile(side, _TAIL, method="higher"), np.quantile(side, 1 - _TAIL, method="lower"))
        for side in sides
        if len(side)
    ]
    low, high = np.min(tails), np.max(tails)
    margin = _MARGIN * (high - low)
    return values.clip(low - margin, high + margin) if margin else values


class Isotonic(fk.PerViewNormalizer):
    """The best monotone map from score to probability, rising or falling. It needs many labels.

    Zadrozny and Elkan (2002).
    """

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> np.ndarray:
        scores, positive = scores.ravel(), y.positive.ravel().astype(float)
        is_rising = bool((scores - scores.mean()) @ positive >= 0)
        curve = IsotonicRegression(increasing=is_rising)
        curve.fit(scores, positive, np.repeat(y.weight, y.n_classes))
        return np.array([curve.X_thresholds_, curve.y_thresholds_])

    def transform_view(self, scores: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return np.interp(scores, fitted[0], fitted[1])
