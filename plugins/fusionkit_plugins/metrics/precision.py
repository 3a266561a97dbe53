"""Precision, at a recall or of the decisions as they are."""

from __future__ import annotations

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.metrics.operating_point import AtOperatingPoint
from fusionkit_plugins.metrics.replicated import FromReplicates


@fk.component
class Precision(FromReplicates, AtOperatingPoint):
    """The share of positives among the rows that are called positive.

    Parameters
    ----------
    recall
        The share of the positives to find. None measures the decisions, and sets no threshold.
    """

    recall: float | None = attrs.field(
        default=None,
        validator=attrs.validators.optional([attrs.validators.gt(0), attrs.validators.le(1)]),
    )

    @property
    def wanted(self) -> float:
        assert self.recall is not None
        return self.recall

    @property
    def reads(self) -> str:  # type: ignore[override]
        return "decisions" if self.recall is None else "scores"

    @property
    def sets_decision(self) -> bool:
        return self.recall is not None

    @property
    def title(self) -> str:
        return "precision" if self.recall is None else f"precision at {100 * self.recall:g}% recall"

    def measure(self, ranking: fk.Ranking) -> np.ndarray:
        return self.at_point(ranking, ranking.precision())

    def replicates(
        self, y: fk.Labels, predictions: np.ndarray, blocks: np.ndarray, n_blocks: int
    ) -> np.ndarray:
        if self.recall is not None:
            return super().replicates(y, predictions, blocks, n_blocks)
        by_class = []
        for column in self.columns(y):
            called = y.weight * predictions[:, column]
            hits, decided = (
                fk.leaving_out(np.bincount(blocks, amounts, n_blocks))
                for amounts in (called * y.positive[:, column], called)
            )
            by_class.append(fk.ratio(hits, decided, 0.0))
        return np.mean(by_class, axis=0)

    def decide(self, y: fk.Labels, probabilities: np.ndarray) -> fk.Decision | None:
        return super().decide(y, probabilities) if self.sets_decision else None
