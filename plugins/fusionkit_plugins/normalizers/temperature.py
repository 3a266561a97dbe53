"""Temperature scaling: Guo et al., "On Calibration of Modern Neural Networks" (2017)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk
from fusionkit_plugins.evidence import to_evidence
from fusionkit_plugins.normalizers.per_view import PerView


class Temperature(PerView):
    """A softmax with a fitted temperature. Scores in [0, 1] are first turned into logits."""

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> tuple[bool, fk.Link]:
        is_bounded = bool(scores.min() >= 0 and scores.max() <= 1)
        return is_bounded, fk.Link.fit(
            to_evidence(scores, y.multilabel) if is_bounded else scores, y
        )

    def transform_view(self, scores: np.ndarray, fitted: tuple[bool, fk.Link]) -> np.ndarray:
        is_bounded, link = fitted
        return link(to_evidence(scores, link.per_class) if is_bounded else scores)
