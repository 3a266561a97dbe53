"""Turn whatever a user calls a metric into a :class:`Metric`."""

from __future__ import annotations

import re
from typing import Any

import attrs
from sklearn.metrics import get_scorer, get_scorer_names

from fusionkit.data.labels import Labels
from fusionkit.interfaces.metric import Metric
from fusionkit.interfaces.metric_adapter import MetricAdapter
from fusionkit.interfaces.task import Task
from fusionkit.registry.names import create, plain_spelling, registry, resolve

_ALIASES = {
    "average-precision": "ap",
    "macro-f1": "f1-macro",
    "matthews-corrcoef": "mcc",
    "neg-brier-score": "brier",
    "neg-log-loss": "log-loss",
    "neg-mean-absolute-error": "mae",
    "neg-mean-absolute-percentage-error": "mape",
    "neg-root-mean-squared-error": "rmse",
    "neg-root-mean-squared-log-error": "rmsle",
    "r²": "r2",
    "roc-auc-ovr": "roc-auc",
}
"""Other names for registered metrics, in plain spelling."""


def read_metric(choice: Any, y: Labels) -> Metric:
    """A metric for these labels, from a name, an instance, a scikit-learn scorer or a function."""
    if isinstance(choice, str):
        metric = _by_name(choice, y.task)
    elif isinstance(choice, Metric | type) or not callable(choice):
        metric = resolve("metric", choice)
    else:
        metric = _adapted(choice, y.task)
    return metric.check_labels(y)


def with_metric(y: Labels, choice: Any) -> Labels:
    """The labels, to be fitted for a metric. One that names a positive class names it for all."""
    metric = read_metric(choice, y)
    if (pos_label := getattr(metric, "pos_label", None)) is not None:
        y = attrs.evolve(y, positive_column=y.task.positive_column(y.truth, y.classes, pos_label))
    return attrs.evolve(y, metric=metric)


def metric_of(y: Labels) -> Any:
    """The metric that the user fits ``y`` for, or else the task's first."""
    return read_metric(y.task.metrics(y)[0], y) if y.metric is None else y.metric


def _by_name(text: str, task: Task) -> Metric:
    """A registered name comes first, then an alias, then a scorer. ``name@10`` sets ``k``.

    A task gives a name a meaning of its own with a default such as ``{"map_metric": "query-map"}``.
    Such a name also takes its ``k`` as trec_eval writes it, as in ``P_10`` or ``ndcg_cut.10``.
    """
    cut = re.fullmatch(r"(.+)[._](\d+)", text)
    if cut and f"{plain_spelling(cut[1])}_metric" in task.defaults:
        text = f"{cut[1]}@{cut[2]}"
    name, at, cutoff = text.partition("@")
    if at and not cutoff.isdecimal():
        raise ValueError(f"In the metric {text!r}, a whole number must follow the @.")
    name = task.defaults.get(f"{plain_spelling(name)}_metric", name)
    plain = plain_spelling(name)
    if all(plain != plain_spelling(entry.name) for entry in registry().of_kind("metric")):
        scorer = plain.replace("-", "_")
        if plain not in _ALIASES and not at and scorer in get_scorer_names():
            return _adapted(get_scorer(scorer), task, scorer)
        name = _ALIASES.get(plain, name)
    return create("metric", name, **({"k": int(cutoff)} if at else {}))


def _adapted(source: Any, task: Task, name: str | None = None) -> Metric:
    if (adapter := task.extension("metric_adapter", MetricAdapter)) is None:
        raise ValueError(
            f"The task {task.name} takes no function or scikit-learn scorer as a metric; got "
            f"{MetricAdapter(source, name).title}. Name a registered metric."
        )
    return adapter(source, name)
