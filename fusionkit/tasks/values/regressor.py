"""scikit-learn's prediction methods for numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from fusionkit.data import arrays, frames
from fusionkit.data.labels import Labels
from fusionkit.data.rows import per_row
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.interfaces.choosing import task_of
from fusionkit.model.estimator import Estimator
from fusionkit.tasks.values.intervals import Intervals
from fusionkit.tasks.values.per_output import PerOutput
from fusionkit.tasks.values.task import Regression


class Regressor(RegressorMixin, Estimator):
    intervals_: Intervals | None = None

    def predict(self, X: Any) -> np.ndarray:
        """The fused values, in the shape of ``y``. A row's answer never depends on its batch."""
        return self._map(self._scores, X, finish=self._shaped)

    def predict_interval(self, X: Any) -> np.ndarray:
        """The lower and upper ends: (samples, 2), or (samples, outputs, 2). Needs ``coverage``.

        The true value lies within them for that share of the rows.
        """
        self._check_fitted()
        if self._fuser.intervals_ is None:
            raise ValueError("Intervals need a model that was fitted with coverage=, such as 0.9.")
        return self._map(self._intervals, X, row_shape=(len(self.classes_), 2), finish=self._shaped)

    def _intervals(self, X: Views) -> np.ndarray:
        fuser, X = self._fuser, self._for_fuser(X)
        return fuser.intervals_(fuser._used(X).scores, fuser._scores(X))

    def _check_input(self, X: Views, y: Any) -> None:
        super()._check_input(X, y)  # type: ignore[safe-super]
        names, outputs = frames.column_names(y) or [], [] if X.classes is None else list(X.classes)
        if list(names) != outputs and set(names) == set(outputs):
            raise ValueError(
                f"The columns of y are {examples(names)}, but the views predict "
                f"{examples(outputs)}. Put them in one order, which predictions will then have."
            )

    def _shaped(self, result: np.ndarray) -> np.ndarray:
        return self.task_.to_target(result)

    def _fit_on_held_out(self, X: Views, y: Labels, predictions: np.ndarray) -> None:
        if self.coverage is not None:
            scores, has = self._fuser._used(X).scores, self._fuser.can_answer(X)
            self.intervals_ = Intervals.fit(scores[has], predictions[has], y[has], self.coverage)

    def _new_strategy(self) -> Any:
        strategy, n_outputs = super()._new_strategy(), len(self.classes_)
        return strategy if n_outputs == 1 else PerOutput.of(strategy, n_outputs)

    def _notes(self) -> dict[str, str]:
        notes = {}
        if (shift := self._fuser.shift_) is not None:
            amounts = ", ".join(f"{one:+.3g}" for one in shift)
            notes["Shift"] = f"{amounts}, to the metric's quantile"
        if (intervals := self._fuser.intervals_) is not None:
            reach = ", ".join(f"±{fixed:.3g}" for fixed in intervals.fixed)
            reach += " and more as views disagree"
            notes["Intervals"] = f"for coverage {self.coverage:g}, {reach}"
        return notes

    def _task_for(self, y: Any) -> Any:
        return task_of(y, Regression.name)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², with ``y`` matched to the predictions as in :meth:`aligned_target`."""
        X = self._views(X)
        return super().score(*self._aligned(X, self.aligned_target(X, y), sample_weight))

    def aligned_target(self, X: Any, y: Any) -> np.ndarray:
        """``y`` as an array in the order of ``predict(X)``.

        As in ``fit``, pandas targets are matched to the rows by index, and outputs by name.
        """
        self._check_fitted()
        names, outputs = frames.column_names(y) or [], self.classes_.tolist()
        target = per_row(self._views(X), y, "y")
        if len(names) > 1 and set(names) == set(outputs):
            return target[:, arrays.positions(names, outputs, "The columns of y and the outputs")]
        return target
