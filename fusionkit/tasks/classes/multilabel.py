"""A row may have any number of labels."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from scipy import special
from sklearn.utils.class_weight import compute_sample_weight

from fusionkit.data import arrays, frames
from fusionkit.data.rows import per_row
from fusionkit.data.views import Views
from fusionkit.tasks.classes.categorical import Categorical


class Multilabel(Categorical):
    """The target is an indicator matrix. Views add up as log odds, label by label."""

    name = saved_as = "multilabel"
    is_multilabel = True
    extensions: ClassVar = {
        **Categorical.extensions,
        "files": "fusionkit.tasks.classes.files:MultilabelFiles",
        "fixtures": "fusionkit.tasks.classes.fixtures:MultilabelFixtures",
    }

    def encode(self, X: Views, y: Any) -> tuple[np.ndarray, np.ndarray]:
        names, truth = frames.column_names(y), per_row(X, y, "y")
        if not np.isin(truth, (0, 1)).all():
            raise ValueError("A multi-label y must be an indicator matrix of 0 and 1.")
        if X.scores is not None and X.scores.shape[2:] != truth.shape[1:]:
            raise ValueError(
                f"y has {truth.shape[1]} labels, so scores must be (samples, views, "
                f"{truth.shape[1]}); got {X.scores.shape}."
            )
        if names and X.classes is not None:
            truth = truth[:, arrays.positions(names, X.classes, "The columns of y and the classes")]
        known = X.classes if X.classes is not None else names
        return truth.astype(bool), np.asarray(range(truth.shape[1]) if known is None else known)

    def to_target(self, truth: np.ndarray) -> np.ndarray:
        return truth.astype(np.intp)

    def class_weights(self, class_weight: Any, truth: np.ndarray, names: np.ndarray) -> np.ndarray:
        return compute_sample_weight(class_weight, self.to_target(truth))

    def strata(self, truth: np.ndarray) -> np.ndarray:
        """Each row's rarest label."""
        by_rarity = np.argsort(truth.sum(axis=0), kind="stable")
        return by_rarity[truth[:, by_rarity].argmax(axis=1)]

    def to_additive(self, scores: np.ndarray) -> np.ndarray:
        return self.floored_log(scores) - self.floored_log(1 - scores)

    def from_additive(self, values: np.ndarray) -> np.ndarray:
        return special.expit(values)

    def one_vs_rest(self) -> Multilabel:
        return self

    def to_outcomes(self, scores: np.ndarray) -> np.ndarray:
        return np.stack([~scores if scores.dtype == bool else 1 - scores, scores], axis=-1)

    def from_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes[..., 1]

    def votes(self, scores: np.ndarray) -> np.ndarray:
        return scores > 0.5

    def as_predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores.clip(0, 1)

    def predictions(self, decided: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return decided.astype(int)

    def estimator_classes(self, names: np.ndarray) -> list[np.ndarray]:
        return [np.arange(2)] * len(names)
