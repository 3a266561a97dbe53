"""What all estimators share: reading the training data, checking new input, and chunks."""

from __future__ import annotations

import abc
import functools
import numbers
from collections.abc import Callable
from typing import Any, Self

import attrs
import numpy as np
from sklearn.exceptions import NotFittedError

from fusionkit.data.blocks import map_rows
from fusionkit.data.folds import with_time_of
from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.one_row import read_one_row
from fusionkit.data.rows import per_row
from fusionkit.data.views import Views
from fusionkit.interfaces.component import Composite
from fusionkit.interfaces.read_metric import with_metric
from fusionkit.model.conformal import check_coverage
from fusionkit.model.summary import Summary, size_in_words
from fusionkit.model.training import Training, read_training
from fusionkit.registry.local import pack_local, unpack_local
from fusionkit.runtime.footprint import footprint
from fusionkit.runtime.sharing import sharing
from fusionkit.runtime.state import fitted_state
from fusionkit.runtime.workers import using_jobs

_READING_OPTIONS = ("class_weight", "missing_values", "pos_label")
"""Parameters that say how to read the training data, in the estimators that have them."""

Step = Callable[[Views], np.ndarray]
"""A result for rows that already conform to the layout."""


class Estimator(Composite, abc.ABC):
    """A subclass learns from checked rows and answers for one chunk; this class does the rest."""

    strategy: Any
    metric: Any
    max_views: int | None
    coverage: float | None
    cv: Any
    n_jobs: int | None

    layout_: Layout
    task_: Any
    classes_: np.ndarray
    view_names_: list[Any]
    unlabeled_scores_: Any = None
    unlabeled_proba_: Any = None
    origin_: Any = None
    """For a model from the command line, how its files were read."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        unlabeled: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Learn from ``X`` and the target ``y``. Strategies that need no labels do without ``y``.

        Rows given as ``unlabeled`` are fused jointly with the labelled ones. Rows of one group
        never help to score each other. With each row's ``time``, validation only looks forwards.
        """
        self._forget()
        X = self._views(X)
        if not len(X):
            raise ValueError(f"X has 0 sample(s) (shape={X.shape}); a minimum of 1 is required.")
        self._check_input(X, y)
        self._check_requests(y)
        options = {name: getattr(self, name, None) for name in _READING_OPTIONS}
        options |= {"groups": groups, "time": time}
        training = read_training(self._task_for(y), X, y, sample_weight, **options)
        return self.fit_training(training, unlabeled)

    def fit_training(self, training: Training, unlabeled: Any = None) -> Self:
        """:meth:`fit`, for a caller that has already read the rows and their labels."""
        self._forget()
        self.task_, self.classes_ = training.task, training.classes
        self.view_names_ = training.X.names
        self.part("strategy").for_task(self.task_).check_task(self.task_)
        if unlabeled is not None:
            unlabeled = training.layout.conform(self._views(unlabeled), type(self).__name__)
        y = None if training.y is None else with_time_of(self.cv, training.X, training.y)
        if y is not None and self.metric is not None:
            y = with_metric(y, self.metric)
        with using_jobs(self.n_jobs):
            self._learn(training.X, y, unlabeled)
        self.layout_ = training.layout.needing(self.view_names_, self._fuser.used_)
        return self

    @property
    def used_views_(self) -> list[Any]:
        """Those of ``view_names_`` that prediction needs."""
        names, used = self.view_names_, self._fuser.used_
        return list(names) if used is None else [names[view] for view in used]

    def summary(self) -> Summary:
        """What was learned about each view, with the experts, the decision rule and the size."""
        self._check_fitted()
        summary = self._summary()
        size = {"Size": size_in_words(footprint(fitted_state(self))[0])}
        return attrs.evolve(summary, notes=summary.notes | self._notes() | size)

    def ranking_scores(self, X: Any) -> np.ndarray:
        """The strategy's own (samples, classes) scores, which may leave [0, 1]."""
        return self._map(self._scores, X)

    def fusion_weights(self, X: Any) -> np.ndarray:
        """What each view counted for: (samples, views, classes), views as in ``view_names_``."""
        return self._map(self._weights, X, self._shape_by_view)

    @property
    @abc.abstractmethod
    def _fuser(self) -> Any:
        """The estimator that fuses the scores: this one, or the one inside it."""

    @abc.abstractmethod
    def _summary(self) -> Summary: ...

    @abc.abstractmethod
    def _notes(self) -> dict[str, str]:
        """What the summary says about how a result is decided."""

    @abc.abstractmethod
    def _task_for(self, y: Any) -> Any: ...

    @abc.abstractmethod
    def _check_input(self, X: Views, y: Any) -> None: ...

    @abc.abstractmethod
    def _learn(self, X: Views, y: Labels | None, unlabeled: Views | None) -> None: ...

    @abc.abstractmethod
    def _scores(self, X: Views) -> np.ndarray: ...

    @abc.abstractmethod
    def _calibrated(self, X: Views) -> np.ndarray: ...

    @abc.abstractmethod
    def _weights(self, X: Views) -> np.ndarray: ...

    @property
    def _shape_by_view(self) -> tuple[int, int]:
        self._check_fitted()
        return len(self.view_names_), len(self.classes_)

    def _aligned(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        X = self._views(X)
        weights = None if sample_weight is None else per_row(X, sample_weight, "sample_weight")
        return X, per_row(X, y, "y"), weights

    def _for_fuser(self, X: Views) -> Views:
        """Conforming rows as :attr:`_fuser` takes them."""
        return X

    def _new_strategy(self) -> Any:
        strategy = self.part("strategy").for_task(self.task_)
        strategy.task_ = self.task_
        return strategy

    def _forget(self) -> None:
        for name in fitted_state(self):
            delattr(self, name)

    def _check_requests(self, y: Any) -> None:
        check_coverage(self.coverage)
        check_max_views(self.max_views)
        for name in ("metric", "max_views", "coverage"):
            if y is None and getattr(self, name) is not None:
                raise ValueError(f"{name}= requires y to be passed, but the target y is None.")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _views(self, X: Any) -> Views:
        return Views.of(X)

    def _map(self, step: Step, X: Any, row_shape: Any = None, finish: Any = None) -> Any:
        """``step`` over chunks of ``X``, and then ``finish``, if given, over the whole result."""
        self._check_fitted()
        if hasattr(X, "map_blocks"):
            return _map_dask(
                functools.partial(self._map, step, row_shape=row_shape, finish=finish), X
            )
        X = read_one_row(X, self.layout_, self.view_names_) or self._views(X)
        n_views, n_classes = len(self.view_names_), len(self.classes_)
        if not len(X):
            result = np.empty((0, *(row_shape or [n_classes])))
        elif len(X) == 1:
            result = self._chunk(step, X)
        else:
            # Numbered, so that an error can name its row whichever chunk that falls in.
            X = X.replace(index=np.arange(len(X))) if X.index is None else X
            with using_jobs(self.n_jobs):
                result = map_rows(functools.partial(self._chunk, step), X, n_views * n_classes)
        return result if finish is None else finish(result)

    def _chunk(self, step: Step, X: Views) -> np.ndarray:
        X = self.layout_.conform(X, type(self).__name__)
        if len(X) == 1 or not self.layout_.matrices:  # One row is quicker to measure again.
            return step(X)
        with sharing():  # Learners, experts and graphs measure the same distances.
            return step(X)

    def __sklearn_is_fitted__(self) -> bool:
        return "layout_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # Components registered in a notebook must follow the model into worker processes.
        return super().__getstate__() | {"_local_components": pack_local(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        unpack_local(state.pop("_local_components"))
        super().__setstate__(state)


def check_max_views(max_views: Any) -> None:
    if not (max_views is None or (isinstance(max_views, numbers.Integral) and int(max_views) > 0)):
        raise ValueError(f"max_views must be a whole number from 1; got {max_views!r}.")


def _map_dask(method: Callable[[Any], np.ndarray], scores: Any) -> Any:
    """A lazy result, computed block by block wherever Dask keeps the rows."""
    import dask.array

    empty = method(np.empty((0, *scores.shape[1:])))
    blocks = scores.rechunk(dict.fromkeys(range(1, scores.ndim), -1))
    new_axes = dict(zip("yz", empty.shape[1:]))
    given, returned = "iab"[: scores.ndim], "i" + "".join(new_axes)
    return dask.array.blockwise(
        method, returned, blocks, given, new_axes=new_axes, concatenate=True, meta=empty
    )
