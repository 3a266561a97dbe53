"""Settings and weights that must reach the estimators inside pipelines, searches and wrappers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

_INNER = ("best_estimator_", "final_estimator_", "estimator_", "estimator")
"""Where scikit-learn's wrappers keep the estimator that answers, fitted ones first."""
_GRIDS = ("param_grid", "param_distributions")


def layers(estimator: Any) -> Iterator[Any]:
    """The estimator, then each one inside it that its answer comes from."""
    while hasattr(estimator, "fit"):
        yield estimator
        if isinstance(estimator, Pipeline):
            estimator = estimator.steps[-1][1]
        else:
            estimator = next((vars(estimator)[n] for n in _INNER if n in vars(estimator)), None)


def needs_many_targets(estimator: Any) -> bool:
    return not all(get_tags(layer).target_tags.single_output for layer in layers(estimator))


def prepared_copy(estimator: Any, names: list[Any], seen: np.ndarray) -> Any:
    """A seeded copy with a margin for each class, to be told ``names[seen[k]]`` as k."""
    # A recipe's keys are always text.
    places = {key: place for place, name in enumerate(names) for key in (str(name), name)}
    codes = {place: code for code, place in enumerate(seen.tolist())}

    def encoded(weights: dict[Any, float]) -> dict[int, float]:
        if unknown := [label for label in weights if label not in places]:
            raise ValueError(f"class_weight in {estimator!r} names {unknown}; y has {names}.")
        return {codes[places[k]]: weight for k, weight in weights.items() if places[k] in codes}

    def adapted(path: str, value: Any) -> Any:
        name = path.rpartition("__")[2]
        if name.endswith("random_state") and value is None:
            return 0
        if name == "decision_function_shape":
            return "ovr"
        if name == "class_weight" and isinstance(value, dict):
            return encoded(value)
        if name in _GRIDS and isinstance(value, dict):
            return {key: candidates(key, options) for key, options in value.items()}
        return [adapted(path, grid) for grid in value] if name in _GRIDS else value

    def candidates(path: str, options: Any) -> Any:
        if not isinstance(options, list | tuple):
            return options
        return [copied(one) if _is_estimator(one) else adapted(path, one) for one in options]

    def copied(original: Any) -> Any:
        copy = clone(original)
        settings = copy.get_params().items()
        changes = {p: new for p, value in settings if (new := adapted(p, value)) is not value}
        return copy.set_params(**changes)

    return copied(estimator)


def fit_weighted(estimator: Any, data: Any, target: np.ndarray, weight: np.ndarray) -> Any:
    """Fit with the same result whether the user has metadata routing on or off."""
    if (weight == 1).all():
        return estimator.fit(data, target)
    last, prefix = estimator, ""
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        prefix += f"{name}__"
    unweighted = [one for one in _predictors(last) if not _takes_weights(one)]
    if not unweighted:
        with config_context(enable_metadata_routing=False):
            return estimator.fit(data, target, **{f"{prefix}sample_weight": weight})
    for one in unweighted:
        if len(_predictors(one)) == 1:
            raise TypeError(f"The rows have weights, and {one!r} takes no sample_weight.")
    # Only routing carries weights through a search or a wrapper, and on to its scorer.
    with config_context(enable_metadata_routing=True):
        for part in _parts(estimator):
            _request_weights(part, _is_like(part, last))
        return estimator.fit(data, target, sample_weight=weight)


def _request_weights(part: Any, predicts: bool) -> None:
    if _takes_weights(part):
        part.set_fit_request(sample_weight=predicts)
    if hasattr(part, "set_score_request"):
        part.set_score_request(sample_weight=True)
    if isinstance(scoring := getattr(part, "scoring", None), str):
        part.scoring = get_scorer(scoring)
    if hasattr(getattr(part, "scoring", None), "set_score_request"):
        part.scoring.set_score_request(sample_weight=True)


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _parts(estimator: Any) -> list[Any]:
    return [estimator, *filter(_is_estimator, estimator.get_params().values())]


def _predictors(estimator: Any) -> list[Any]:
    return [estimator, *(part for part in _parts(estimator)[1:] if _is_like(part, estimator))]


def _is_like(part: Any, whole: Any) -> bool:
    """Whether both are classifiers, or both regressors."""
    return get_tags(part).estimator_type == (get_tags(whole).estimator_type or "classifier")


def _takes_weights(estimator: Any) -> bool:
    return has_fit_parameter(estimator, "sample_weight")
