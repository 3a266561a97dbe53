"""Fill in a missing view with what the other views would lead one to expect."""

from __future__ import annotations

from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk

_LEAST_ROWS, _SAMPLE_CELLS = 300, 200_000
"""The sample that the covariance is measured on, which is ample for a few dozen views."""
_LEAST_EIGENVALUE = 0.05
"""Of the correlations. It keeps near copies among the views from giving wild slopes."""
_LEAST_SPREAD = 1e-9
"""Stands in for the deviation of a constant view."""


@attrs.frozen(eq=False, slots=False)
class GapFiller(fk.Record):
    """A Gaussian model of the views on the additive scale, with one covariance for all classes."""

    saved_as = "gap-filler"

    mean: Annotated[np.ndarray, "views", "classes"]
    covariance: Annotated[np.ndarray, "views", "views"]

    @classmethod
    def fit(cls, values: np.ndarray) -> GapFiller:
        values = values[fk.sample_rows(values, _LEAST_ROWS + _SAMPLE_CELLS // values[0].size)]
        known = ~np.isnan(values)
        mean = np.sum(values, axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
        centred = np.where(known, values - mean, 0).swapaxes(0, 1).reshape(len(mean), -1)
        counted = known.swapaxes(0, 1).reshape(len(mean), -1).astype(float)
        covariance = centred @ centred.T / np.maximum(counted @ counted.T, 1)
        # Each pair was measured on its own rows, so together they may not be positive definite.
        spread = np.sqrt(np.diag(covariance)) + _LEAST_SPREAD
        sizes, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
        correlation = (axes * np.maximum(sizes, _LEAST_EIGENVALUE)) @ axes.T
        return cls(mean, correlation * np.outer(spread, spread))

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Replace each NaN by its regression on the views that the row has for that class."""
        n_views, covariance = len(self.mean), self.covariance
        centred = (values - self.mean).transpose(0, 2, 1).reshape(-1, n_views)
        missing = np.isnan(centred)
        cells = np.flatnonzero(missing.any(axis=1))
        patterns = np.packbits(missing[cells], axis=1)
        order = np.lexsort(patterns.T)
        changes = np.flatnonzero(np.diff(patterns[order], axis=0).any(axis=1)) + 1
        for alike in np.split(cells[order], changes):
            lacks, has = missing[alike[0]], ~missing[alike[0]]
            slopes = np.linalg.solve(covariance[np.ix_(has, has)], covariance[np.ix_(has, lacks)])
            centred[np.ix_(alike, lacks)] = centred[np.ix_(alike, has)] @ slopes
        return centred.reshape(len(values), -1, n_views).transpose(0, 2, 1) + self.mean


@attrs.frozen(eq=False, slots=False)
class MeanFiller(fk.Record):
    """For averaged views, whose near-perfect correlation would make a regression unstable."""

    saved_as = "mean-filler"

    mean: Annotated[np.ndarray, "views", "outputs"]
    """Each view's usual error."""
    error: Annotated[np.ndarray, "views", "outputs"]
    """Its usual distance from that."""
    limit: float = 6.0
    """In median errors of the worst view: no value counts as further from the row's median."""

    @classmethod
    def fit(cls, values: np.ndarray, y: fk.Labels) -> MeanFiller:
        by_view = (values - y.task.to_additive(y.truth)[:, None]).swapaxes(0, 1)
        mean = np.nan_to_num(fk.median_of_views(by_view))
        error = np.nan_to_num(fk.median_of_views(np.abs(by_view - mean)), nan=1.0)
        return cls(mean[:, 0], error[:, 0] + _LEAST_SPREAD)

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Replace each NaN by the mean of the row's other views, weighted by their precision."""
        aligned = values - self.mean
        median = fk.median_of_views(aligned)
        reach = self.limit * self.error.max(axis=0)
        weights = np.where(np.isnan(values), 0, self.error**-2.0)
        tamed = np.nan_to_num(np.clip(aligned, median - reach, median + reach))
        expected = np.sum(fk.shares(weights, axis=1) * tamed, axis=1, keepdims=True)
        return np.where(np.isnan(values), expected + self.mean, values)
