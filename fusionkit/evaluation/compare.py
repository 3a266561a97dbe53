"""The function that runs a comparison."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fusionkit.data.views import Views
from fusionkit.errors import PluginError, unknown
from fusionkit.evaluation.baseline import Recalibrated
from fusionkit.evaluation.comparison import Comparison
from fusionkit.evaluation.coverage import best_view_of_each_row, compare_on_shared_rows, presence
from fusionkit.evaluation.leaks import in_sample_views
from fusionkit.evaluation.scoring import Predictions, Scorer, difference, merit
from fusionkit.evaluation.trials import Method, Trials, make_splits
from fusionkit.interfaces.strategy import Strategy
from fusionkit.registry.names import registry, resolve
from fusionkit.runtime.workers import using_jobs
from fusionkit.tasks.classification import task_of_classes
from fusionkit.tasks.training import read_training


def compare(
    X: Any,
    y: Any,
    strategies: Iterable[Any] | Mapping[str, Any] = ("auto", "average"),
    *,
    cv: Any = 5,
    groups: Any = None,
    sample_weight: Any = None,
    baseline: str | None = None,
    metric: str | None = None,
    pos_label: Any = None,
    alpha: float = 0.05,
    leave_out: bool = True,
    joint: bool = False,
    learner: Any = "kernel-ridge",
    normalizer: Any = "auto",
    missing_values: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Run strategies and single views on the same held-out rows, and test their differences.

    Parameters
    ----------
    X, y
        A :class:`Views` or a score array, and the labels.
    strategies
        Names or instances, or a dict from the name to show to either.
    cv
        A number of stratified folds, a scikit-learn splitter, or (train, test) pairs.
    groups
        Rows of one group stay together, in the splits and in the tests.
    sample_weight
        Counts in both fitting and scoring.
    baseline
        The strategy or view that the others are tested against. By default the best single view,
        after each has had the chance to be recalibrated.
    metric
        What is tested: AP, mAP, accuracy, ROC AUC, log loss, top precision or EER. By default AP
        for two classes, and otherwise mAP.
    pos_label
        Which of two classes AP is for. By default 1 or True, and for other labels the rarer.
    alpha
        The chance of any false alarm among the differences, and likewise among the contributions.
    leave_out
        Whether to refit the best strategy without each view, to see what the view adds.
    joint
        Whether the test rows are given as ``unlabeled=``. They always are to a strategy that only
        ranks a whole batch.
    learner
        If ``X`` has no scores, what trains each view, as in :class:`FusionClassifier`.
    normalizer, missing_values
        As in :class:`ScoreFusion`.
    n_jobs
        joblib workers for the splits and methods.
    progress
        Whether to show progress. By default, long runs on a terminal do.
    """
    if y is None or not 0 < alpha < 1:
        raise ValueError("compare needs labels, and an alpha between 0 and 1.")
    X, named = Views.of(X), _name(strategies)
    training = read_training(
        task_of_classes(y), X, y, sample_weight, None, groups, missing_values=missing_values
    )
    X, labels = training.X, training.y
    assert labels is not None
    splits = make_splits(cv, X, labels)
    scorer = Scorer(labels, [test for _, test in splits], pos_label)
    metric = scorer.check(metric)
    views = [f"{name} (view)" if str(name) in named else str(name) for name in X.names]
    methods = {name: Method(strategy) for name, strategy in named.items()}
    methods |= {name: Method("average", (number,)) for number, name in enumerate(views)}
    if baseline is not None and baseline not in methods:
        raise ValueError(unknown("baseline", baseline, methods))
    trials = Trials(X, labels, splits, normalizer, joint, progress)

    present = presence(X)[scorer.rows]
    replicates: dict[str, np.ndarray] = {}

    def run(methods: dict[str, Method], title: str) -> dict[str, Predictions]:
        found = dict(zip(methods, trials.run(list(methods.values()), title)))
        replicates.update({name: scorer.replicates(one, metric) for name, one in found.items()})
        return found

    def best_of(names: Iterable[str]) -> str:
        return max(names, key=lambda name: merit(replicates[name], metric))

    with using_jobs(n_jobs):
        if X.scores is None:
            trials.train_views(learner)
        recalibrated = {
            f"{view} recalibrated": Method(Recalibrated(), (number,))
            for number, view in enumerate(views if baseline is None else [])
        }
        found = run(methods | recalibrated, "Comparing")
        best, n_tests, shown = best_of(named), len(methods) - 1, list(methods)
        shared, rivals = present.sum(axis=1) > 1, []
        if baseline is None:
            # What a strategy gains on one view alone is no gain from fusion. With gaps, any view
            # may be the best that some row has.
            leader = (methods | recalibrated)[best_of([*views, *recalibrated])]
            alone = {
                f"{best} on {view} alone": Method(named[best], (number,))
                for number, view in enumerate(views)
                if leader.views == (number,) or not present.all()
            }
            found |= run(alone, "One view")
            baseline = best_of([*views, *recalibrated, *alone])
            shown += [baseline] * (baseline not in methods)
            # Having been picked as the winner, the baseline has in effect met all its rivals.
            n_tests = len(named) + math.comb(len(shown) - len(named), 2)
            if not present.all():
                rivals = [
                    best_view_of_each_row([found[name] for name in names], present, scorer, metric)
                    for names in (views, recalibrated, alone)
                ]
        elif baseline in views and not (has_it := present[:, views.index(baseline)]).all():
            shared, rivals = shared & has_it, [found[baseline]]
        predictions = {name: found[name] for name in shown}
        numbers = range(len(views)) if leave_out and len(views) > 1 else range(0)
        others = [Method(named[best], (*numbers[:view], *numbers[view + 1 :])) for view in numbers]
        without = [scorer.replicates(one, metric) for one in trials.run(others, "Leaving out")]
    summaries = {name: scorer.summary(one) for name, one in predictions.items()}
    return Comparison(
        metrics={
            name: summaries[name][0] | {"seconds": predictions[name].seconds}
            for name in predictions
        },
        per_class_ap={name: summary[1] for name, summary in summaries.items()},
        differences={
            name: difference(replicates[name], replicates[baseline], n_tests, alpha)
            for name in predictions
            if name != baseline
        },
        contributions={
            view: difference(replicates[best], rest, len(views), alpha)
            for view, rest in zip(views, without)
        },
        coverage=dict(zip(views, present.mean(axis=0).tolist())),
        shared=compare_on_shared_rows(found[best], rivals, shared, scorer, metric, n_tests, alpha)
        if rivals
        else None,
        in_sample=in_sample_views(X, labels),
        pos_label=None if scorer.positive is None else labels.classes.tolist()[scorer.positive],
        strategies=named,
        best=best,
        baseline=baseline,
        metric=metric,
        alpha=alpha,
        n_rows=scorer.n_rows,
        n_splits=len(splits),
        labels=scorer.labels,
        scores={name: one.scores for name, one in predictions.items()},
    )


def _name(strategies: Any) -> dict[str, Any]:
    """The strategies as instances, by the names to show."""
    if isinstance(strategies, Mapping):
        named = {str(name): resolve("strategy", one) for name, one in strategies.items()}
    else:
        named = {}
        for choice in [strategies] if isinstance(strategies, str | Strategy) else strategies:
            strategy = resolve("strategy", choice)
            name = choice if isinstance(choice, str) else _registered_name(strategy)
            named[f"{name} #{len(named) + 1}" if name in named else name] = strategy
    if not named:
        raise ValueError("compare needs at least one strategy.")
    return named


def _registered_name(strategy: Any) -> str:
    try:
        return registry().name_of(type(strategy))
    except PluginError:
        return type(strategy).__name__
