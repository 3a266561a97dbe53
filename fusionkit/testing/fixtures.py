"""Small seeded inputs, and one way to put any kind of component to work on them."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar
from unittest import SkipTest

import attrs
import numpy as np
from scipy import sparse, special

from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.component import Component
from fusionkit.interfaces.task import Task, all_tasks
from fusionkit.optimize.decision import measure
from fusionkit.optimize.problem import Problem

N_TRAIN, N_NEW = 60, 30  # Enough for five folds of each class, and quick to fit.
N_ROWS = N_TRAIN + N_NEW
N_CLASSES = 3  # The fewest that get no special treatment as two classes.
ROUNDING = 1e-12  # The tolerance where the same arithmetic is only repeated.

Check = Callable[[Any], None]
TaskCheck = Callable[[Any, "TaskFixtures"], None]


@attrs.frozen
class TaskFixtures(abc.ABC):
    """A task's inputs for the checks. The task names its subclass in ``extensions["fixtures"]``."""

    task: Task

    checks: ClassVar[Mapping[str, Sequence[TaskCheck]]] = {}
    """By kind, the checks that are this task's own."""
    group_size: ClassVar[int] = 1
    """How many neighbouring rows must stay together."""

    @abc.abstractmethod
    def samples(self, n_classes: int = N_CLASSES) -> tuple[Views, np.ndarray]:
        """``N_ROWS`` easy rows and their target, which differs between neighbouring rows."""

    def labels(self, X: Views, y: np.ndarray) -> Labels:
        return self.task.read(X, y)

    def without_gaps(self, X: Views) -> Views:
        """The samples as a component gets them if it can't handle missing scores."""
        return X

    def groups(self, X: Views) -> np.ndarray:
        """(groups, ``group_size``): the numbers of the rows that stay together."""
        return np.arange(len(X)).reshape(-1, self.group_size)

    def predicted(self) -> tuple[Labels, np.ndarray]:
        """Labels and one view's predictions. Classes are two, which nearly any metric measures."""
        X, y = self.samples(2)
        return self.labels(X, y), X.scores[:, 0]

    def inputs(self, component: Any) -> Any:
        """Fresh input for :meth:`fit` and :func:`output`."""
        match component.kind:
            case "loss" if component.is_pointwise:
                X, y = self.samples()
                labels = self.task.prepare(self.without_gaps(X), self.labels(X, y))
                truth = labels.task.loss_targets(labels)[0][:N_NEW].T.astype(float)
                return truth + np.random.default_rng(0).normal(0, 2, truth.shape), truth
            case "loss":
                return sides(7)
            case "metric":
                labels, predictions = self.predicted()
                return labels.truth, labels.weight, predictions, self
            case "solver":
                return (small_problem("infinite-push", loss_weight=0),)
            case "distance":
                features = samples()[0].features
                return features["a"], features["b"]
        X, y = self.samples()
        if component.kind == "learner":
            X = X.only(["a"])
        elif not getattr(component, "handles_missing", False):
            X = self.without_gaps(X)
        return X[:N_TRAIN], y[:N_TRAIN], X[N_TRAIN:]

    def fit(self, component: Any, given: Any) -> Any:
        if component.kind == "distance":
            return component.fit(given[0])
        if not hasattr(component, "fit"):
            return component
        X, y = given[:2]
        component.task_ = self.task
        return component.fit(X, self.labels(X, y) if isinstance(y, np.ndarray) else y)

    def result(self, component: Any, given: Any = None) -> np.ndarray:
        """Fit the component and return its output, by default for :meth:`inputs`."""
        given = self.inputs(component) if given is None else given
        return output(self.fit(component, given), given)


def all_fixtures() -> list[TaskFixtures]:
    """Those of every registered task that has some."""
    return [cls(task) for task in all_tasks() if (cls := task.extension("fixtures"))]


def fixtures_for(component: Any) -> list[TaskFixtures]:
    """Those of the tasks that it serves. One that declares no tasks is checked on the first.

    So is a ranking loss, which gets the same input in every task.
    """
    if component.tasks is Component.tasks or (
        component.kind == "loss" and not component.is_pointwise
    ):
        return [one for one in all_fixtures() if one.task.name == Component.tasks[0]]
    return [one for one in all_fixtures() if _serves(component, one.task)]


def _serves(component: Any, task: Task) -> bool:
    """A part that it was given may rule out a task that its class serves."""
    try:
        component.for_task(task).check_task(task)
    except ValueError:
        return False
    return bool({task.name, *task.served_by} & set(component.tasks))


def for_each_task(check: TaskCheck, among: Collection[str] = ()) -> Check:
    """Make a check run for each task that the component serves, or each ``among`` some."""

    @functools.wraps(check)
    def run(component: Any) -> None:
        served = [one for one in fixtures_for(component) if not among or one.task.name in among]
        skip_unless(served, f"it is not checked for {' or '.join(among) or 'any task'}")
        for fixtures in served:
            try:
                check(component.for_task(fixtures.task), fixtures)
            except AssertionError as error:
                raise AssertionError(f"for {fixtures.task.name}, {error}") from error

    return run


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
    scores = special.softmax(2 * truth[:, None] + random.normal(size=(N_ROWS, 3, n_classes)), -1)
    features = {name: random.random((N_ROWS, 4)) + np.eye(4)[y] for name in "abc"}
    return Views(scores, features), y


def noise() -> tuple[Views, np.ndarray, np.ndarray]:
    """Each group is three near copies with one random label, which only a leak could reveal."""
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    rows = random.random((60, 30))[groups] + 1e-3 * random.random((180, 30))
    return Views(features={"noise": rows}), random.integers(N_CLASSES, size=60)[groups], groups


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


def output(component: Any, given: Any) -> np.ndarray:
    """What a fitted component is there to compute. Trainable ones get the new rows."""
    match component.kind:
        case "loss" if component.is_pointwise:
            return np.hstack([part.ravel() for part in component.value_and_gradient(*given)])
        case "loss":
            moves = [component.prox(*given, 0.5)] if hasattr(component, "prox") else []
            moves += [component.gradient(*given)] if hasattr(component, "gradient") else []
            return np.hstack([component.value(*given), *(side for m in moves for side in m)])
        case "metric":
            y = attrs.evolve(given[3].predicted()[0], truth=given[0], weight=given[1])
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
