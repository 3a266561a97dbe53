"""Small seeded inputs, and one way to put any kind of component to work on them."""

from __future__ import annotations

from typing import Any
from unittest import SkipTest

import attrs
import numpy as np
from scipy import sparse

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.optimize.calibration import softmax
from fusionkit.optimize.problem import Problem
from fusionkit.tasks.classification import Classification
from fusionkit.tasks.decision import decide
from fusionkit.tasks.multilabel import Multilabel

N_TRAIN, N_NEW = 60, 30  # Enough for five folds of each class, and quick to fit.
N_ROWS = N_TRAIN + N_NEW
N_CLASSES = 3  # The fewest that get no special treatment as two classes.
ROUNDING = 1e-12  # The tolerance where the same arithmetic is only repeated.


def skip_unless(applies: Any, reason: str) -> None:
    if not applies:
        raise SkipTest(reason)


def expect(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def expect_close(found: Any, wanted: Any, message: str, tolerance: float = 1e-6) -> None:
    found, wanted = np.asarray(found, float), np.asarray(wanted, float)
    expect(found.shape == wanted.shape, f"{message}: shape {found.shape}, not {wanted.shape}")
    gap = np.abs(found - wanted).max(initial=0)
    expect(gap <= tolerance * max(1, np.abs(wanted).max(initial=0)), f"{message}: off by {gap:.2g}")


def samples(n_classes: int = N_CLASSES) -> tuple[Views, np.ndarray]:
    """Rows in three views, with scores and non-negative features. The first ``N_TRAIN`` train."""
    random = np.random.default_rng(0)
    y = np.arange(N_ROWS) % n_classes
    truth = np.eye(n_classes)[y]
    scores = softmax(2 * truth[:, None] + random.normal(size=(N_ROWS, 3, n_classes)))
    features = {name: random.random((N_ROWS, 4)) + np.eye(4)[y] for name in "abc"}
    return Views(scores, features), y


def sides(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The fused scores of a few positives and negatives, some of them below zero."""
    random = np.random.default_rng(seed)
    return random.normal(0.4, 0.7, 1 + seed % 4), random.normal(0.1, 0.7, 1 + seed % 5)


def small_problem(loss: Any, loss_weight: float = 5.0) -> Problem:
    """Eight rows on a ring, five of them labelled, with a prior that makes f ≥ 0 bind."""
    random = np.random.default_rng(0)
    ring = np.roll(np.diag(random.uniform(0.5, 1, 8)), 1, axis=1)
    positive = np.eye(2, dtype=bool)[[0, 1, 1, 0, 1]]
    prior = random.uniform(-0.4, 1, (8, 2))
    return Problem(sparse.csr_array(ring + ring.T), prior, range(5), positive, loss, 2, loss_weight)


def predicted(metric: Any) -> tuple[Labels, np.ndarray]:
    """Labels of two classes, which nearly every metric measures, and one view's probabilities."""
    X, y = samples(2)
    if Classification.name in metric.tasks:
        labels = Classification().read(X, y)
    else:
        labels = Multilabel().read(X, np.eye(2)[y])
    assert X.scores is not None
    return labels, X.scores[:, 0]


def as_read(metric: Any, y: Labels, probabilities: np.ndarray) -> np.ndarray:
    return decide(probabilities, y.task) if metric.reads == "decisions" else probabilities


def inputs(component: Any) -> Any:
    """Fresh input for :func:`fit` and :func:`output`."""
    X, y = samples()
    match component.kind:
        case "loss":
            return sides(7)
        case "metric":
            labels, probabilities = predicted(component)
            return labels.truth, labels.weight, as_read(component, labels, probabilities)
        case "solver":
            return (small_problem("infinite-push", loss_weight=0),)
        case "distance":
            return X.features["a"], X.features["b"]
        case "learner":
            X = X.only(["a"])
    return X[:N_TRAIN], y[:N_TRAIN], X[N_TRAIN:]


def fit(component: Any, given: Any) -> Any:
    if component.kind == "distance":
        return component.fit(given[0])
    return component.fit(*given[:2]) if hasattr(component, "fit") else component


def output(component: Any, given: Any) -> np.ndarray:
    """What a fitted component is there to compute. Trainable ones get the new rows."""
    match component.kind:
        case "loss":
            moves = [component.prox(*given, 0.5)] if hasattr(component, "prox") else []
            moves += [component.gradient(*given)] if hasattr(component, "gradient") else []
            return np.hstack([component.value(*given), *(side for m in moves for side in m)])
        case "metric":
            y = attrs.evolve(predicted(component)[0], truth=given[0], weight=given[1])
            return np.array(component.check_labels(y).value(y, given[2]))
        case "solver":
            return component.solve(*given).scores
        case "distance":
            return component.pairwise(*given)
        case "graph":
            return component.attach(given[2]).toarray()
        case "learner":
            return component.predict(given[2])
        case "normalizer":
            return component.transform(given[2].scores)
        case "weighter":
            return component.prior(given[2])
    return component.fuse(given[2])
