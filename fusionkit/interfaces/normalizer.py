"""Normalizers, and the base of those that treat each view on its own."""

from __future__ import annotations

import abc
import copy
import itertools
from typing import Any

import numpy as np

from fusionkit.data.columns import with_other_class
from fusionkit.data.labels import Labels
from fusionkit.data.views import Views
from fusionkit.interfaces.trainable import Trainable
from fusionkit.runtime.arrays import Array, may_hold, namespace


class Normalizer(Trainable):
    """Brings every view's raw scores to a common scale, on which higher is better.

    Scores are (samples, views, classes) and may hold NaN, which stays NaN. Two classes given as
    one score a view also arrive as two columns: ``X.scored`` is the given one, and the other is
    its mirror image.
    """

    kind = "normalizer"
    needs_scores = True

    bounded: bool = True
    """Whether the results lie in [0, 1]."""
    keeps_probabilities: bool = False
    """Whether, as fitted, it leaves every probability as it is. Votes then pass it by."""

    def describe(self, view: int) -> str:
        """A word or two on the scale of the view with this number, for the model's summary."""
        return type(self).__name__

    def within_queries(self, X: Views, starts: np.ndarray) -> np.ndarray:
        """A search's scores, with a copy fitted to each query. Override this with a shortcut."""
        queries = [X[start:end] for start, end in itertools.pairwise(starts)]
        parts = [copy.copy(self).fit(query).transform(query.scores) for query in queries]
        return np.concatenate([X.scores[:0], *parts])

    @abc.abstractmethod
    def transform(self, scores: np.ndarray) -> np.ndarray:
        """The normalised scores, in the same shape. Each row is treated on its own."""


class PerViewNormalizer(Normalizer):
    """Fits one map for each view, on the rows that have it. All classes share the map.

    Implement :meth:`fit_view` and :meth:`transform_view`. Where two classes were given as one
    score, only that score is mapped, and the other class gets its complement.
    """

    maps_: list[Any]
    """For each view, what :meth:`fit_view` returned. None if no row had the view."""
    names_: list[Any] | None = None
    scored_: int | None = None

    @abc.abstractmethod
    def fit_view(self, scores: np.ndarray, y: Any) -> Any:
        """The map's parameters, from (rows, columns) scores without gaps and their labels."""

    @abc.abstractmethod
    def transform_view(self, scores: np.ndarray, fitted: Any) -> np.ndarray:
        """Apply the map. A ``ValueError`` is passed on with the view's name in front."""

    def learn(self, X: Views, y: Labels | None) -> None:
        self.names_, self.scored_, self.maps_ = X.names, X.scored, []
        if y is not None and X.scored is not None:
            y = y.one_vs_rest().columns([X.scored])
        for scores in self._given(X.scores).swapaxes(0, 1):
            has = ~np.isnan(scores).any(axis=1)
            if has.all():
                self.maps_.append(self.fit_view(scores, y))
            elif has.any():
                self.maps_.append(self.fit_view(scores[has], None if y is None else y[has]))
            else:
                self.maps_.append(None)

    def transform(self, scores: Array) -> Array:
        xp, scores = namespace(scores), self._given(scores)
        views = [self._mapped(scores[:, view, :], view) for view in range(len(self.maps_))]
        mapped = xp.stack(views, axis=1)
        if may_hold(gaps := xp.isnan(scores)):
            mapped = xp.where(gaps, np.nan, mapped)
        if self.scored_ is None:
            return mapped
        return with_other_class(mapped[:, :, 0], self.scored_, 1.0 if self.bounded else 0.0)

    def _mapped(self, scores: Array, view: int) -> Array:
        xp = namespace(scores)
        if self.maps_[view] is None:
            return xp.full_like(scores, np.nan, dtype=xp.float64)
        try:
            return xp.asarray(self.transform_view(scores, self.maps_[view]), dtype=xp.float64)
        except ValueError as error:
            name = self.names_[view] if self.names_ else view
            raise ValueError(f"View {name!r} {error}") from None

    def _given(self, scores: Array) -> Array:
        if self.scored_ is None:
            return scores
        return (scores if scores.ndim == 2 else scores[:, :, self.scored_])[:, :, None]
