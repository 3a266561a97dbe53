"""scikit-learn's prediction methods for classes and many labels."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from fusionkit.data.blocks import map_rows
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.model.conformal import conformal_quantile
from fusionkit.model.estimator import Estimator
from fusionkit.model.training import Training
from fusionkit.optimize.decision import Decision, decide
from fusionkit.tasks.classes.classification import task_of_classes

_LEAST_TIED = 10
"""Among this many equal rows, no single label has much say in their prediction."""
_ROUNDING = 1e-9
"""A row that ties with the sets' threshold must pass it, in whichever batch it comes."""


class Classifier(ClassifierMixin, Estimator):
    calibrated_margin_: bool = False
    """Whether :meth:`decision_function` compares probabilities. Models saved by 0.1 never do."""

    decision_: Decision | None = None
    least_in_set_: float | None = None
    """The probability from which a class is in the set."""

    def fit_training(self, training: Training, unlabeled: Any = None) -> Self:
        super().fit_training(training, unlabeled)
        # One number a row must order rows as the probabilities do, and a lead in scores may not.
        self.calibrated_margin_ = self.task_.margins(np.empty((0, len(self.classes_)))).ndim == 1
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class, or for multi-label targets an indicator of the labels.

        It is the most probable one, unless ``metric`` has set another rule.
        """
        return self._map(self._calibrated, X, finish=self._predictions)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (samples, classes) probabilities. A row's answer never depends on its batch."""
        return self._map(self._calibrated, X)

    def predict_set(self, X: Any) -> np.ndarray:
        """(samples, classes), True for the classes that can't be ruled out. Needs ``coverage``.

        The true class is in the set for that share of the rows, and the predicted one always is.
        """
        return self._map(self._calibrated, X, finish=self.sets)

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """From this model's probabilities: (samples, classes), True for what it predicts."""
        return decide(probabilities, self.task_, self._fuser.decision_)

    def sets(self, probabilities: np.ndarray) -> np.ndarray:
        """From this model's probabilities: what :meth:`predict_set` gives."""
        if (least := self._fuser.least_in_set_) is None:
            raise ValueError("Sets need a model that was fitted with coverage=, such as 0.9.")
        return self.decisions(probabilities) | (probabilities >= least)

    def decision_function(self, X: Any) -> np.ndarray:
        """:meth:`ranking_scores`; for two classes, the second's probability less the first's."""
        scores = self.predict_proba(X) if self.calibrated_margin_ else self.ranking_scores(X)
        return self.task_.margins(scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. As in ``fit``, pandas labels are matched to the rows by their index."""
        return super().score(*self._aligned(X, y, sample_weight))

    def _predictions(self, probabilities: np.ndarray) -> np.ndarray:
        return self.task_.predictions(self.decisions(probabilities), self.classes_)

    def _fit_on_held_out(self, X: Views, y: Labels, predictions: np.ndarray) -> None:
        predictions = self._with_ties_as_served(X, y, predictions)
        if y.metric is not None and y.metric.sets_decision:
            self.decision_ = y.metric.decide(y, predictions)
        if self.coverage is not None:
            misfits = y.task.misfits(predictions, self.decisions(predictions), y)
            least = -conformal_quantile(misfits, y.weight, self.coverage)
            self.least_in_set_ = least * (1 - _ROUNDING)

    def _with_ties_as_served(self, X: Views, y: Labels, predictions: np.ndarray) -> np.ndarray:
        """Give each large set of equal rows, as hard votes make, this model's own prediction.

        The folds' models scatter such a set. A threshold would split it, and new rows, which all
        get one value, would fall on either side together.
        """
        fuser = self._fuser
        cells = np.unique(fuser._used(X).row_keys(), return_inverse=True)[1]
        n_units = np.bincount(np.unique(cells * len(y) + y.units) // len(y))
        is_tied = (n_units[cells] >= _LEAST_TIED) & fuser.can_answer(X)
        if is_tied.any() and not fuser.strategy_.batch_only:
            predictions[is_tied] = map_rows(self._calibrated, X[is_tied])
        return predictions

    def _notes(self) -> dict[str, str]:
        decision, least = self._fuser.decision_, self._fuser.least_in_set_
        notes = {"Decision": "whatever is most probable" if decision is None else decision.rule}
        if least is not None:
            others = f", and any other with probability {least:.3g} or more" if least <= 1 else ""
            notes["Sets"] = f"for coverage {self.coverage:g}, the predicted class{others}"
        return notes

    def _task_for(self, y: Any) -> Any:
        return task_of_classes(y)
