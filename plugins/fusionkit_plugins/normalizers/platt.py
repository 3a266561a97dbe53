"""Platt, "Probabilistic Outputs for Support Vector Machines" (1999)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Platt(fk.PerViewNormalizer):
    """A sigmoid fitted by log loss. It falls, for a view where lower is better."""

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> fk.Link:
        return fk.Link.fit(scores, y.one_vs_rest())

    def transform_view(self, scores: np.ndarray, fitted: fk.Link) -> np.ndarray:
        return fitted(scores)
