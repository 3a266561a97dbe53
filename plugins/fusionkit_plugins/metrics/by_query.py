"""trec_eval's measures of a ranked list. A document is relevant if its grade is above 0."""

from __future__ import annotations

from typing import ClassVar

import attrs
import numpy as np

import fusionkit as fk


@fk.component
class _AtDepth(fk.QueryMetric):
    short_name: ClassVar[str]

    k: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.ge(1))
    )

    @property
    def title(self) -> str:
        return self.short_name if self.k is None else f"{self.short_name}@{self.k}"


def _places(grades: np.ndarray) -> np.ndarray:
    return np.arange(1, grades.shape[1] + 1)


class Ndcg(_AtDepth):
    """The grades, discounted by log2(1 + rank), as a share of the best possible list's."""

    short_name = "nDCG"

    def of_lists(self, grades: np.ndarray, ideal: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
        discounts = 1 / np.log2(1 + _places(grades))
        return fk.ratio(grades @ discounts, ideal @ discounts, 0.0)


class QueryMap(_AtDepth):
    """The precision at each relevant document, averaged over them; 0 for one that was not found."""

    short_name = "MAP"

    def of_lists(self, grades: np.ndarray, ideal: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
        hits = grades > 0
        return fk.ratio((hits * hits.cumsum(axis=1)) @ (1 / _places(grades)), n_relevant, 0.0)


class ReciprocalRank(_AtDepth):
    """One over the rank of the first relevant document."""

    short_name = "MRR"

    def of_lists(self, grades: np.ndarray, ideal: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
        return np.max((grades > 0) / _places(grades), axis=1)


@fk.component
class QueryPrecision(_AtDepth):
    """The share of the first ``k`` places that hold a relevant document."""

    short_name = "P"

    k: int = attrs.field(default=10, validator=attrs.validators.ge(1))

    def of_lists(self, grades: np.ndarray, ideal: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
        return np.count_nonzero(grades, axis=1) / self.k


class QueryRecall(_AtDepth):
    """The share of the relevant documents that the list holds."""

    short_name = "Recall"

    def of_lists(self, grades: np.ndarray, ideal: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
        return fk.ratio(np.count_nonzero(grades, axis=1), n_relevant, 0.0)
