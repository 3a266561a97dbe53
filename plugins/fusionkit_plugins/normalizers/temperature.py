"""Temperature scaling: Guo et al., "On Calibration of Modern Neural Networks" (2017)."""

from __future__ import annotations

import numpy as np

import fusionkit as fk


class Temperature(fk.PerViewNormalizer):
    """A softmax with a fitted temperature. Scores in [0, 1] are first turned into logits."""

    needs_labels = True

    def fit_view(self, scores: np.ndarray, y: fk.Labels) -> tuple[bool, fk.Link]:
        is_bounded = bool(scores.min() >= 0 and scores.max() <= 1)
        return is_bounded, fk.Link.fit(y.task.to_additive(scores) if is_bounded else scores, y)

    def transform_view(self, scores: np.ndarray, fitted: tuple[bool, fk.Link]) -> np.ndarray:
        is_bounded, link = fitted
        task = self.task_.one_vs_rest() if link.per_class else self.task_
        return link(task.to_additive(scores) if is_bounded else scores)
