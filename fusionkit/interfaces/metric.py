from __future__ import annotations

import abc
from typing import Any, ClassVar, Literal

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.interfaces.component import Component
from fusionkit.optimize.decision import Decision
from fusionkit.optimize.offsets import search_offsets, with_offsets

_MOVES = (np.arange(-6.0, 7.0), np.arange(-4, 5) / 5)
"""Offsets to try, coarse and then fine. They are few, since each costs a call of the metric."""


class Metric(Component):
    """How good some predictions are. Only :meth:`value` is required."""

    kind = "metric"

    reads: Literal["scores", "probabilities", "decisions"] = "probabilities"
    """What the (rows, classes) predictions are: ranking scores, of which only the order within a
    column matters; probabilities; or True for what was predicted."""
    greater_is_better: bool = True
    is_share: ClassVar[bool] = True
    """Whether tables show it in per cent."""

    @abc.abstractmethod
    def value(self, y: Labels, predictions: np.ndarray) -> float:
        """The metric under ``y.weight``, which may hold zeros. NaN where it is undefined."""

    @property
    def title(self) -> str:
        """Its name in tables and in the results of :func:`compare`."""
        return type(self).__name__

    @property
    def sign(self) -> int:
        """The factor that makes higher values better."""
        return 1 if self.greater_is_better else -1

    @property
    def task_settings(self) -> dict[str, Any]:
        """For a regression: the fields of its task that make the fit aim at this metric."""
        return {}

    def check_labels(self, y: Labels) -> Metric:
        """Itself, ready for such labels; or an error that says why it can't measure them."""
        self.check_task(y.task)
        return self

    def replicates(
        self, y: Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        """The value on all rows, and then without each block. Override this with a shortcut."""
        parts = [slice(None), *(blocks != block for block in range(n_blocks))]
        return np.array([self.value(y[rows], predictions[rows]) for rows in parts])

    @property
    def sets_decision(self) -> bool:
        """Whether :meth:`decide` may return a rule, so that held-out predictions are needed."""
        return self.reads == "decisions"

    def decide(self, y: Labels, probabilities: np.ndarray) -> Decision | None:
        """The best rule for this metric, from held-out probabilities. None is the likeliest class.

        This searches for offsets by calling :meth:`value`. Override it with a shortcut.
        """
        if not self.sets_decision:
            return None

        def merits(offsets: np.ndarray, q: int, outcome: int, tried: np.ndarray) -> np.ndarray:
            trials = np.repeat(offsets[None], len(tried), axis=0)
            trials[:, q, outcome] = tried
            decided = (with_offsets(y, trial)(probabilities, y.task) for trial in trials)
            return self.sign * np.array([self.value(y, decisions) for decisions in decided])

        return search_offsets(y, merits, _MOVES)
