"""Reciprocal rank fusion, of Cormack, Clarke and Büttcher (2009)."""

from __future__ import annotations

import attrs
import numpy as np
from scipy import stats

import fusionkit as fk


@fk.component
class ReciprocalRank(fk.Strategy):
    """The sum over the views of 1 / (k + rank), where each class ranks the rows of the batch.

    Parameters
    ----------
    k
        The larger it is, the less the very top ranks stand out.
    """

    batch_only = True

    k: float = attrs.field(default=60.0, validator=attrs.validators.ge(0))

    def fuse(self, X: fk.Views) -> np.ndarray:
        return np.sum(1 / (self.k + stats.rankdata(-X.scores, axis=0)), axis=1)
