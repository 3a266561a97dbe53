"""scikit-learn's prediction methods for classes and many labels."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fusionkit.data.rows import per_row
from fusionkit.estimators.base import Estimator
from fusionkit.tasks.classification import task_of_classes
from fusionkit.tasks.training import Training


class Classifier(ClassifierMixin, Estimator):
    calibrated_margin_: bool = False
    """Whether :meth:`decision_function` compares probabilities. Models saved by 0.1 never do."""

    def fit_training(self, training: Training, unlabeled: Any = None) -> Self:
        super().fit_training(training, unlabeled)
        # One number a row must order rows as the probabilities do, and a lead in scores may not.
        self.calibrated_margin_ = self.task_.margins(np.empty((0, len(self.classes_)))).ndim == 1
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class; for multi-label targets, an indicator of those above 1/2."""
        return self._map(self._calibrated, X, finish=self._predictions)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (samples, classes) probabilities. A row's answer never depends on its batch."""
        return self._map(self._calibrated, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """:meth:`ranking_scores`; for two classes, the second's probability less the first's."""
        scores = self.predict_proba(X) if self.calibrated_margin_ else self.ranking_scores(X)
        return self.task_.margins(scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. As in ``fit``, pandas labels are matched to the rows by their index."""
        X = self._views(X)
        weights = None if sample_weight is None else per_row(X, sample_weight, "sample_weight")
        return super().score(X, per_row(X, y, "y"), weights)

    def _predictions(self, probabilities: np.ndarray) -> np.ndarray:
        return self.task_.predictions(probabilities, self.classes_)

    def _task_for(self, y: Any) -> Any:
        return task_of_classes(y)
