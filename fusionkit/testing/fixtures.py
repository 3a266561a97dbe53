"""Small seeded inputs, and one way to put any kind of component to work on them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from unittest import SkipTest

import attrs
import numpy as np
from scipy import sparse

from fusionkit.data.groups import query_starts, ranks_within
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.component import Component
from fusionkit.optimize.calibration import softmax
from fusionkit.optimize.decision import measure
from fusionkit.optimize.problem import Problem
from fusionkit.tasks.classes.classification import Classification
from fusionkit.tasks.classes.multilabel import Multilabel
from fusionkit.tasks.search.queries import floor_gaps
from fusionkit.tasks.search.task import Retrieval
from fusionkit.tasks.values.task import Regression

N_TRAIN, N_NEW = 60, 30  # Enough for five folds of each class, and quick to fit.
N_ROWS = N_TRAIN + N_NEW
N_CLASSES = 3  # The fewest that get no special treatment as two classes.
N_DOCS = 10  # A query's rows. It divides both counts, so no query is cut.
_LEAST_RETRIEVED = 0.25  # Runs miss most other documents, and few relevant ones.
ROUNDING = 1e-12  # The tolerance where the same arithmetic is only repeated.
_TASKS: dict[str, Any] = {
    task.name: task for task in (Classification, Multilabel, Regression, Retrieval)
}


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


def search() -> tuple[Views, np.ndarray]:
    """Three runs as a strategy gets them, gaps and ranks included, and each row's grade."""
    X, y = samples(2)
    queries = np.arange(N_ROWS) // N_DOCS
    scores = X.scores[:, :, 1:].copy()
    scores[:, 1:][scores[:, 1:] < _LEAST_RETRIEVED] = np.nan  # The first run has every row.
    X = Views.by_query(scores, X.names, queries)
    return X.replace(ranks=ranks_within(scores, query_starts(queries))), y * (1.0 + queries % 2)


def units(X: Views) -> np.ndarray:
    """(units, rows of each): the row numbers that stay together, which are queries or lone rows."""
    return np.arange(len(X)).reshape(-1, 1 if X.queries is None else N_DOCS)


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


def served_tasks(component: Any) -> list[str]:
    """The tasks to check. A component that declares none is checked on classes alone.

    So is a loss, which gets the same input in every task.
    """
    if component.tasks is Component.tasks or component.kind == "loss":
        return [Classification.name]
    return [name for name in component.tasks if name in _TASKS and _accepts(component, name)]


def _accepts(component: Any, task: str) -> bool:
    """A part that it was given may rule out a task that its class serves."""
    try:
        component.for_task(_TASKS[task]()).check_task(_TASKS[task]())
    except ValueError:
        return False
    return True


def with_task(component: Any) -> Any:
    """The component with ``task_`` set, as an estimator sets it before a fit without labels."""
    tasks = served_tasks(component)
    skip_unless(tasks, "it serves no task that is checked")
    component.task_ = _TASKS[tasks[0]]()
    return component


def for_tasks(*names: str) -> Callable[[Callable[[Any, str], None]], Callable[[Any], None]]:
    """Make a check run for each of these tasks that the component serves; by default, for all."""

    def decorate(check: Callable[[Any, str], None]) -> Callable[[Any], None]:
        @functools.wraps(check)
        def run(component: Any) -> None:
            tasks = [task for task in served_tasks(component) if task in (names or _TASKS)]
            skip_unless(tasks, f"it is not checked for {' or '.join(names or _TASKS)}")
            for task in tasks:
                try:
                    check(component.for_task(_TASKS[task]()), task)
                except AssertionError as error:
                    raise AssertionError(f"for {task}, {error}") from error

        return run

    return decorate


def samples_of(task: str, n_classes: int = N_CLASSES) -> tuple[Views, np.ndarray]:
    """:func:`samples` with the target of this task. Values are far from 0, and from [0, 1]."""
    if task == Retrieval.name:
        return search()
    X, y = samples(n_classes)
    if task != Regression.name:
        return X, y if task == Classification.name else np.eye(n_classes, dtype=int)[y]
    random = np.random.default_rng(0)
    values = 50.0 + 10 * y + random.normal(size=N_ROWS)
    return X.replace(scores=values[:, None, None] + random.normal(0, 2, (N_ROWS, 3, 1))), values


def labels_of(task: str, X: Views, y: np.ndarray, **options: Any) -> Labels:
    if task == Retrieval.name:
        keys = X.queries.astype(np.uint64)
        return Labels(y[:, None], np.ones(len(y)), keys, np.arange(1), Retrieval(), X.queries)
    return _TASKS[task]().read(X, y, **options)


def predicted(task: str) -> tuple[Labels, np.ndarray]:
    """Labels and one view's predictions. Classes are two, which nearly every metric measures."""
    X, y = samples_of(task, 2)
    assert X.scores is not None
    # The last run of a search has gaps, which a metric gets as minus infinity.
    scores = X.scores[:, 0 if X.queries is None else -1]
    return labels_of(task, X, y), np.where(np.isnan(scores), -np.inf, scores)


def inputs(component: Any, task: str) -> Any:
    """Fresh input for :func:`fit` and :func:`output`."""
    X, y = samples_of(Classification.name if component.kind == "distance" else task)
    match component.kind:
        case "loss":
            return sides(7)
        case "metric":
            labels, predictions = predicted(task)
            return labels.truth, labels.weight, predictions, task
        case "solver":
            return (small_problem("infinite-push", loss_weight=0),)
        case "distance":
            return X.features["a"], X.features["b"]
        case "learner":
            X = X.only(["a"])
    if X.queries is not None and not getattr(component, "handles_missing", False):
        X = X.replace(scores=floor_gaps(X.scores, query_starts(X.queries)))
    return X[:N_TRAIN], y[:N_TRAIN], X[N_TRAIN:]


def fit(component: Any, given: Any) -> Any:
    if component.kind == "distance":
        return component.fit(given[0])
    if not hasattr(component, "fit"):
        return component
    X, y = given[:2]
    if X.queries is not None:
        component.task_ = Retrieval()
        y = None if y is None else labels_of(Retrieval.name, X, y)
    return component.fit(X, y)


def output(component: Any, given: Any) -> np.ndarray:
    """What a fitted component is there to compute. Trainable ones get the new rows."""
    match component.kind:
        case "loss":
            moves = [component.prox(*given, 0.5)] if hasattr(component, "prox") else []
            moves += [component.gradient(*given)] if hasattr(component, "gradient") else []
            return np.hstack([component.value(*given), *(side for m in moves for side in m)])
        case "metric":
            y = attrs.evolve(predicted(given[3])[0], truth=given[0], weight=given[1])
            return np.array(measure(component.check_labels(y), y, given[2]))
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
