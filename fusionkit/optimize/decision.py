"""How probabilities become a prediction when a metric wants other than the likeliest class."""

from __future__ import annotations

from typing import Annotated, Any

import attrs
import numpy as np

from fusionkit.runtime.arrays import namespace
from fusionkit.runtime.state import Record


@attrs.frozen(eq=False, slots=False)
class Decision(Record):
    """Each question gets the outcome with the highest expected gain.

    Diagonal gains are offsets on the log probabilities, and for two outcomes, a threshold.
    """

    saved_as = "decision"

    gains: Annotated[np.ndarray, "questions", "outcomes", "outcomes"]
    """What deciding on the last axis' outcome is worth, if the middle axis' is true."""
    rule: str
    """The same in words, for the model's summary."""

    def __call__(self, probabilities: np.ndarray, task: Any) -> np.ndarray:
        """(rows, classes), True for what is predicted."""
        xp = namespace(probabilities)
        by_question = xp.permute_dims(task.to_outcomes(probabilities), (1, 0, 2))
        # onnxruntime 1.20 would merge a transpose and a product into a step that it lacks.
        by_question = xp.reshape(by_question, (len(self.gains), -1, self.gains.shape[1]))
        expected = xp.permute_dims(by_question @ xp.asarray(self.gains), (1, 0, 2))
        return task.from_outcomes(_is_largest(xp.reshape(expected, (-1, *self.gains.shape[:2]))))


def decide(probabilities: np.ndarray, task: Any, decision: Decision | None = None) -> np.ndarray:
    """(rows, classes), True for what ``probabilities`` predict in ``task``.

    That is the choice of ``decision``, or without one the likeliest outcome.
    """
    if decision is not None:
        return decision(probabilities, task)
    return task.from_outcomes(_is_largest(task.to_outcomes(probabilities)))


def _is_largest(by_outcome: np.ndarray) -> np.ndarray:
    """(rows, questions, outcomes), True for the first of each question's largest values."""
    xp = namespace(by_outcome)
    return xp.argmax(by_outcome, axis=2, keepdims=True) == xp.arange(by_outcome.shape[2])


def measure(
    metric: Any, y: Any, predictions: np.ndarray, decision: Decision | None = None
) -> float:
    """The ``metric`` of ``predictions`` against ``y``.

    If the metric reads decisions, :func:`decide` first makes them with ``decision``.
    """
    is_decided = metric.reads == "decisions"
    return metric.value(y, decide(predictions, y.task, decision) if is_decided else predictions)
