"""The conformance checks' inputs for regression, and its own checks."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from fusionkit.data.views import Views
from fusionkit.tasks.values.estimators import RegressionFusion
from fusionkit.testing.fixtures import (
    N_CLASSES,
    N_NEW,
    N_ROWS,
    N_TRAIN,
    TaskFixtures,
    expect,
    expect_close,
    noise,
    samples,
)

# Guessing the mean errs by one deviation of the target.
_MOST_ERROR, _LEAST_ERROR_ON_NOISE = 0.8, 0.7


def beats_the_mean(component: Any, fixtures: TaskFixtures) -> None:
    given, truth = fixtures.inputs(component), fixtures.samples()[1][N_TRAIN:]
    values = fixtures.result(component, given)
    expect(values.shape == (N_NEW, 1), f"the values have shape {values.shape}")
    error = np.sqrt(np.square(values[:, 0] - truth).mean())
    expect(error < _MOST_ERROR * truth.std(), "it does badly on easy data")


def ignores_the_units(component: Any, fixtures: TaskFixtures) -> None:
    X, y, new = fixtures.inputs(component)

    def result(unit: float) -> np.ndarray:
        train, test = (
            v if v.scores is None else v.replace(scores=v.scores * unit) for v in (X, new)
        )
        given = train, fixtures.labels(train, y * unit), test
        return fixtures.result(component, given) / unit

    expect_close(result(2.0**-20), result(1.0), "other units give another result", 1e-4)


def works_in_the_regressor(strategy: Any, fixtures: TaskFixtures) -> None:
    X, y = fixtures.samples()
    X, y = X.replace(scores=X.scores * [1, 2]), y[:, None] * [1, 2]
    model = RegressionFusion(strategy).fit(X[:N_TRAIN], y[:N_TRAIN], unlabeled=X[N_TRAIN:])
    values = np.asarray(model.unlabeled_scores_)
    expect(values.shape == (N_NEW, 2), f"two outputs got shape {values.shape}")
    expect(np.isfinite(values).all(), "a value is not finite")


def held_out_values_do_not_leak(learner: Any, fixtures: TaskFixtures) -> None:
    X, y, groups = noise()
    values = learner.fit_held_out(X, fixtures.task.read(X, y, groups=groups))
    error = np.sqrt(np.square(values[:, 0] - y).mean())
    expect(error > _LEAST_ERROR_ON_NOISE * y.std(), "held-out values know their own targets")


class ValueFixtures(TaskFixtures):
    checks: ClassVar = {
        "strategy": [beats_the_mean, ignores_the_units, works_in_the_regressor],
        "weighter": [beats_the_mean, ignores_the_units],
        "learner": [beats_the_mean, held_out_values_do_not_leak],
    }

    def samples(self, n_classes: int = N_CLASSES) -> tuple[Views, np.ndarray]:
        """The values are far from 0, and from [0, 1]."""
        (X, y), random = samples(n_classes), np.random.default_rng(0)
        values = 50.0 + 10 * y + random.normal(size=N_ROWS)
        scores = values[:, None, None] + random.normal(0, 2, (N_ROWS, 3, 1))
        return X.replace(scores=scores), values
