"""The stages and the steps of a fit that are particular to numbers."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from fusionkit.data.folds import with_weight
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.strategy import Strategy
from fusionkit.model.fitting import Fit, Fitting
from fusionkit.model.stages import FillGaps, Fuse, Normalize, Select, Stage, run
from fusionkit.model.summary import Summary
from fusionkit.optimize.robust import median_of_rows
from fusionkit.runtime.arrays import Array, namespace
from fusionkit.tasks.values.error_quantiles import Shift
from fusionkit.tasks.values.intervals import Intervals, NonNegative
from fusionkit.tasks.values.online_intervals import OnlineIntervals

_OFFSET_ROWS = 5_000
"""Enough for each view's median error."""
_SHIFT_ROWS = 50_000
"""Enough for a quantile far out in the tail."""


@attrs.frozen(eq=False, slots=False)
class FuseEachOutput(Fuse):
    """A strategy for each output, since a view may be good at only some of them."""

    saved_as = "fuse-each-output"

    others: list[Strategy]
    """For the outputs after the first."""

    def __call__(self, X: Views) -> Array:
        fused = [stage(_output(X, k)) for k, stage in enumerate(self._by_output)]
        return namespace(X.scores).concat(fused, axis=1)

    def weights(self, X: Views) -> np.ndarray:
        return np.dstack([stage.weights(_output(X, k)) for k, stage in enumerate(self._by_output)])

    def learn(self, X: Views, y: Labels) -> tuple[Fuse, np.ndarray]:
        by_output = enumerate(self._by_output)
        stages, issued = zip(
            *(stage.learn(_output(X, k), y.columns([k])) for k, stage in by_output)
        )
        first, *others = (stage.strategy for stage in stages)
        return FuseEachOutput(first, others), np.hstack(issued)

    def take_issued(self) -> np.ndarray | None:
        issued = [one for stage in self._by_output if (one := stage.take_issued()) is not None]
        return np.hstack(issued) if issued else None

    def findings(self, view_names: list[Any]) -> tuple[dict[int, str], dict[str, str]]:
        reasons, notes = zip(*(stage.findings(view_names) for stage in self._by_output))
        common = {v: why for v, why in reasons[0].items() if all(v in one for one in reasons)}
        return common, {
            f"{topic} of output {output}": text
            for output, its_notes in enumerate(notes)
            for topic, text in its_notes.items()
        }

    @property
    def _by_output(self) -> list[Fuse]:
        return [Fuse(strategy) for strategy in (self.strategy, *self.others)]


class ValueFitting(Fitting):
    def fit(
        self, X: Views, y: Labels | None, unlabeled: Views | None
    ) -> tuple[list[Stage], Summary, np.ndarray | None]:
        stages, summary, jointly = super().fit(X, y, unlabeled)
        if jointly is not None and unlabeled is not None and len(unlabeled):
            revising = [one for one in stages if one.output == "scores" and "scores" in one.inputs]
            jointly = run(revising, {"views": stages[0](unlabeled), "scores": jointly})["scores"]
        return stages, summary, jointly

    def select(self, X: Views, y: Labels | None) -> tuple[Select, Views, Labels | None]:
        """A row that no view forecast teaches nothing."""
        if y is not None and not (has := Select(X.names).can_answer(X)).all():
            X, y = X[has], y[has]
        return super().select(X, y)

    def normalize(self, X: Views, y: Labels | None) -> list[Stage]:
        strategy = self.new_strategy()
        if y is None or strategy.handles_missing or not strategy.uses_labels:
            return super().normalize(X, y)
        # A strategy that learns expects a view's median error of it in a gap too.
        rows, some = y.sample(_OFFSET_ROWS)
        offsets = median_of_rows(X.scores[rows] - some.truth[:, None])
        return [Normalize(self.fit_normalizer(X, y)), FillGaps(offsets)]

    def fuse(
        self, X: Views, y: Labels | None, unlabeled: Views | None
    ) -> tuple[Fuse, np.ndarray | None]:
        if (n_outputs := X.scores.shape[2]) == 1:
            return super().fuse(X, y, unlabeled)
        first, *others = (
            self.new_strategy().fit(_output(X, k), None if y is None else y.columns([k]))
            for k in range(n_outputs)
        )
        stage = FuseEachOutput(first, others)
        if unlabeled is None:
            return stage, None
        return stage, stage(unlabeled) if len(unlabeled) else np.empty((0, n_outputs))

    def decide(self, fit: Fit, X: Views, y: Labels | None) -> list[Stage]:
        if y is None or fit.y is None:
            return []
        level = None if y.metric is None else y.metric.task_settings.get("quantile")
        is_shifted = level not in (None, 0.5)
        # A strategy that learns errs too little on its own rows.
        learns = fit.fuse.strategy.uses_labels and y.units.any() and with_weight(y.splits(), y)
        floor = NonNegative() if (fit.y.truth >= 0).all() else None
        stages: list[Stage] = [] if floor is None else [floor]
        issued = fit.issued if self.cv is None else None
        if issued is not None:
            X, y, predictions = fit.X, fit.y.without_class_weight(), issued
        elif self.coverage is not None or (is_shifted and learns):
            X, y, predictions = self.held_out(X, y)
        elif is_shifted:
            rows, y = fit.y.sample(_SHIFT_ROWS)
            X, predictions = fit.X[rows], fit.fuse(fit.normalized[rows])
        else:
            return stages
        has = fit.select.can_answer(X)
        X, y, predictions = fit.select(X)[has], y[has], predictions[has]
        if level is not None and is_shifted:
            stages.insert(0, Shift.fit(X, predictions, y, level))
        predictions = run(stages, {"views": X, "scores": predictions})["scores"]
        if self.coverage is not None and issued is not None and not y.is_one_window:
            return [*stages, OnlineIntervals.fit(X, predictions, y, self.coverage)]
        if self.coverage is not None:
            stages.append(Intervals.fit(X.scores, predictions, y, self.coverage, floor))
            if fit.fuse.strategy.can_update:
                stages.append(OnlineIntervals.waiting(fit.X, fit.y, self.coverage))
        return stages


def _output(X: Views, output: int) -> Views:
    return X.replace(scores=X.scores[:, :, output : output + 1])
