"""Dempster's rule on discounted views: Shafer (1976); for classifiers, Xu et al. (1992)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk

_WITHOUT_LABELS = 0.9


class DempsterShafer(fk.Strategy):
    """Each view stakes its reliability on its probabilities, and leaves the rest uncommitted.

    The reliability is the view's smoothed accuracy on the labelled rows, or else 0.9. What is still
    uncommitted after combining is shared equally. A missing view commits nothing.
    """

    needs_probabilities = True
    gives_probabilities = True
    handles_missing = True

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.multilabel_ = y is not None and y.multilabel
        self.reliability_ = np.full(len(X.names), _WITHOUT_LABELS)
        if y is not None:
            if y.multilabel:
                is_right = np.mean((X.scores > 0.5) == y.positive[:, None], axis=2)
            else:
                is_right = X.scores.argmax(axis=2) == y.codes[:, None]
            weight = y.weight[:, None] * ~np.isnan(X.scores).any(axis=2)
            self.reliability_ = (np.sum(weight * is_right, axis=0) + 1) / (weight.sum(axis=0) + 2)

    def fuse(self, X: fk.Views) -> np.ndarray:
        if not self.multilabel_:
            return self._combine(X.scores)
        frames = np.stack([1 - X.scores, X.scores], axis=3).swapaxes(1, 2)
        return self._combine(frames)[:, :, 1]

    def _combine(self, scores: np.ndarray) -> np.ndarray:
        """Over the last two axes: views, then hypotheses."""
        shares = (scores + 1e-300) / np.nansum(scores + 1e-300, axis=-1, keepdims=True).clip(1e-300)
        odds = (self.reliability_ / (1 - self.reliability_))[:, None]
        # A hypothesis's mass plus the uncommitted mass, relative to the uncommitted mass.
        logs = np.nansum(np.log1p(odds * shares), axis=-2)
        top = logs.max(axis=-1, keepdims=True)
        masses = np.exp(logs - top) - np.exp(-top) * (1 - 1 / scores.shape[-1])
        return masses / masses.sum(axis=-1, keepdims=True)
