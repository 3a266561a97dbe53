"""Fuse each output of a regression by itself, since a view may be good at only some."""

from __future__ import annotations

import copy
from typing import Any

import attrs
import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.runtime.state import Record


@attrs.define(eq=False, slots=False)
class PerOutput(Record):
    """Stands in for a strategy, with a copy of it for each output."""

    saved_as = "per-output"

    strategies: list[Any]

    @classmethod
    def of(cls, strategy: Any, n_outputs: int) -> PerOutput:
        return cls([copy.deepcopy(strategy) for _ in range(n_outputs)])

    def __getattr__(self, name: str) -> Any:
        """The flags are the same for all the copies."""
        if name not in ("handles_missing", "needs_probabilities", "batch_only", "check_input"):
            raise AttributeError(name)
        return getattr(self.strategies[0], name)

    def fit(self, X: Views, y: Labels | None) -> PerOutput:
        for output, strategy in enumerate(self.strategies):
            strategy.fit(_output(X, output), None if y is None else y.columns([output]))
        return self

    def fit_jointly(self, X: Views, y: Labels | None, unlabeled: Views) -> np.ndarray:
        return self.fit(X, y).fuse(unlabeled)

    def fuse(self, X: Views) -> np.ndarray:
        return np.hstack([one.fuse(_output(X, k)) for k, one in enumerate(self.strategies)])

    @property
    def weights(self) -> Any:
        methods = [strategy.weights for strategy in self.strategies]  # Or it has none either.
        return lambda X: np.dstack([method(_output(X, k)) for k, method in enumerate(methods)])

    def left_out(self) -> dict[int, str]:
        first, *others = (strategy.left_out() for strategy in self.strategies)
        return {view: why for view, why in first.items() if all(view in one for one in others)}

    def describe(self, view_names: list[Any]) -> dict[str, str]:
        return {
            f"{topic} of output {output}": text
            for output, strategy in enumerate(self.strategies)
            for topic, text in strategy.describe(view_names).items()
        }


def _output(X: Views, output: int) -> Views:
    return X.replace(scores=X.scores[:, :, [output]])
