"""The methods of one comparison, and what they have scored so far."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from fusionkit.comparing.cross_validation import CrossValidation, Method
from fusionkit.comparing.scoring import Predictions, Scorer
from fusionkit.interfaces.metric import Metric


class Study:
    """``methods`` are the user's strategies, the task's plain rules, and the single views."""

    def __init__(
        self, validation: CrossValidation, strategies: dict[str, Any], metric: Metric, alpha: float
    ) -> None:
        self.validation, self.strategies, self.alpha = validation, strategies, alpha
        y = validation.y.without_class_weight()  # It shapes the fit, and not the world.
        tests, unit = (
            [test for _, test in validation.splits],
            validation.of_task.metric_unit(metric, y),
        )
        self.scorer = Scorer(y, tests, metric, unit)
        self.present = validation.of_task.presence(validation.X)[self.scorer.rows]
        self.answered = validation.of_task.answered(validation.X)[self.scorer.rows]
        noun = validation.of_task.view_noun
        self.views = [
            f"{v} ({noun})" if str(v) in strategies else str(v) for v in validation.X.names
        ]
        self.references = {
            f"{name} (rule)" if name in self.views else name: Method(name)
            for name in validation.of_task.references
            if name not in strategies
        }
        self.methods = {name: Method(one, keeps_models=True) for name, one in strategies.items()}
        self.methods |= self.references
        self.methods |= {view: validation.alone(n) for n, view in enumerate(self.views)}
        self.predictions: dict[str, Predictions] = {}
        self.replicates: dict[str, np.ndarray] = {}

    @property
    def best(self) -> str:
        """The name of the best strategy."""
        return self.best_of(self.strategies)

    def best_of(self, names: Iterable[str]) -> str:
        return max(names, key=lambda name: self.scorer.merit(self.replicates[name]))

    def run(self, methods: dict[str, Method], title: str) -> None:
        """Run methods, and remember their results by name."""
        for name, found in zip(methods, self.validation.run(list(methods.values()), title)):
            self.predictions[name], self.replicates[name] = found, self.scorer.replicates(found)

    def measure(self, methods: list[Method], title: str) -> list[np.ndarray]:
        """Run methods for their replicates alone."""
        return [self.scorer.replicates(found) for found in self.validation.run(methods, title)]
