"""What the two estimators share: scikit-learn's prediction methods, in chunks of rows."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from fusionkit.data.layout import Layout
from fusionkit.data.targets import per_row
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.interfaces.component import Composite
from fusionkit.registry.names import pack_local, unpack_local
from fusionkit.runtime.memory import require_memory
from fusionkit.runtime.sharing import sharing
from fusionkit.runtime.threads import block_rows, map_blocks
from fusionkit.runtime.workers import map_jobs, using_jobs


class Classifier(ClassifierMixin, Composite, abc.ABC):
    """A subclass computes one chunk; this class checks and splits the input."""

    n_jobs: int | None
    classes_: np.ndarray
    view_names_: list[Any]
    multilabel_: bool
    layout_: Layout

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class; for multi-label targets, an indicator of those above 1/2."""
        if _is_dask(X):
            return self._map_dask(self.predict, X)
        probabilities = self.predict_proba(X)
        if self.multilabel_:
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (samples, classes) probabilities. A row's answer never depends on its batch."""
        if _is_dask(X):
            return self._map_dask(self.predict_proba, X)
        return self._map(self._probabilities, X)

    def ranking_scores(self, X: Any) -> np.ndarray:
        """The strategy's own (samples, classes) scores, which may leave [0, 1]."""
        if _is_dask(X):
            return self._map_dask(self.ranking_scores, X)
        return self._map(self._scores, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """:meth:`ranking_scores`; for two classes, the second's lead over the first."""
        scores = self.ranking_scores(X)
        return (
            scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self.multilabel_ else scores
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. As in ``fit``, pandas labels are matched to the rows by their index."""
        X = self._views(X)
        weights = None if sample_weight is None else per_row(X, sample_weight, "sample_weight")
        return super().score(X, per_row(X, y, "y"), weights)

    def fusion_weights(self, X: Any) -> np.ndarray:
        """What each view counted for: (samples, views, classes), views as in ``view_names_``."""
        if _is_dask(X):
            return self._map_dask(self.fusion_weights, X)
        return self._map(self._weights, X, per_view=True)

    @abc.abstractmethod
    def _scores(self, X: Views, first_row: int) -> np.ndarray: ...

    @abc.abstractmethod
    def _probabilities(self, X: Views, first_row: int) -> np.ndarray: ...

    @abc.abstractmethod
    def _weights(self, X: Views, first_row: int) -> np.ndarray: ...

    def _views(self, X: Any) -> Views:
        return Views.of(X)

    def _map(self, method: Callable[..., np.ndarray], X: Any, per_view: bool = False) -> np.ndarray:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        X = self._views(X)
        n_rows, n_views, n_classes = len(X), len(self.view_names_), len(self.classes_)
        size = block_rows(n_views * n_classes)
        if 0 < n_rows <= size:
            return self._chunk(method, X, 0)
        shape = (n_rows, n_views, n_classes) if per_view else (n_rows, n_classes)
        require_memory(
            8.0 * np.prod(shape), f"A result of shape {shape}", "Pass fewer rows a call."
        )
        result = np.empty(shape)

        def fill(rows: slice) -> None:
            result[rows] = self._chunk(method, X[rows], rows.start)

        with using_jobs(self.n_jobs):
            if joblib.effective_n_jobs(None) > 1:
                starts = range(0, n_rows, size)
                jobs = ((method, X[start : start + size], start) for start in starts)
                for part, start in zip(map_jobs(self._chunk, jobs), starts, strict=True):
                    result[start : start + size] = part
            elif n_rows:
                map_blocks(fill, n_rows, size)
        return result

    def _chunk(self, method: Callable[..., np.ndarray], X: Views, first_row: int) -> np.ndarray:
        X = self.layout_.conform(X, type(self).__name__)
        if not self.layout_.matrices:
            return method(X, first_row)
        with sharing():
            return method(X, first_row)

    def _map_dask(self, method: Callable[..., np.ndarray], scores: Any) -> Any:
        """A lazy result, computed block by block wherever Dask keeps the rows."""
        import dask.array

        empty = method(np.empty((0, *scores.shape[1:])))
        blocks = scores.rechunk(dict.fromkeys(range(1, scores.ndim), -1))
        new_axes = dict(zip("yz", empty.shape[1:]))
        given, returned = "iab"[: scores.ndim], "i" + "".join(new_axes)
        return dask.array.blockwise(
            method, returned, blocks, given, new_axes=new_axes, concatenate=True, meta=empty
        )

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def __sklearn_is_fitted__(self) -> bool:
        return "layout_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # Components registered in a notebook must follow the model into worker processes.
        return super().__getstate__() | {"_local_components": pack_local()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        unpack_local(state.pop("_local_components"))
        super().__setstate__(state)


def _is_dask(X: Any) -> bool:
    return hasattr(X, "map_blocks")


def refuse_empty_rows(empty: np.ndarray, X: Views, first_row: int) -> None:
    """Raise an error naming the rows that have no view at all."""
    if empty.any():
        rows = np.flatnonzero(empty) + first_row if X.index is None else X.index[empty]
        raise ValueError(f"Every view is missing (NaN) in row {examples(rows)}: nothing to fuse.")
