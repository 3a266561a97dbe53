from __future__ import annotations

import abc
from typing import Any, ClassVar, Literal

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.interfaces.component import Component
from fusionkit.registry.names import resolve
from fusionkit.tasks.decision import Decision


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
        """The best rule for this metric, from held-out probabilities. None is the likeliest class."""
        return None


def read_metric(choice: Any, y: Labels) -> Metric:
    """A metric for these labels, from a name, an instance or a function."""
    return resolve("metric", choice).check_labels(y)
