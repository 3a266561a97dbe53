"""Fill in the evidence of missing views with what the other views would lead one to expect."""

from __future__ import annotations

import numpy as np

import fusionkit as fk

_SAMPLE_CELLS = 200_000


def moments(evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (views, classes) means, and the covariance between the views, pooled over classes."""
    evidence = evidence[fk.sample_rows(evidence, 300 + _SAMPLE_CELLS // evidence[0].size)]
    known = ~np.isnan(evidence)
    mean = np.sum(evidence, axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, evidence - mean, 0).swapaxes(0, 1).reshape(len(mean), -1)
    counted = known.swapaxes(0, 1).reshape(len(mean), -1).astype(float)
    covariance = centred @ centred.T / np.maximum(counted @ counted.T, 1)
    # Each pair was measured on its own rows, so together they may not be positive definite.
    spread = np.sqrt(np.diag(covariance)) + 1e-9
    values, vectors = np.linalg.eigh(covariance / np.outer(spread, spread))
    return mean, (vectors * np.maximum(values, 0.05)) @ vectors.T * np.outer(spread, spread)


def fill(evidence: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Replace each NaN by its linear regression on the views that the row has for that class."""
    centred = (evidence - mean).transpose(0, 2, 1).reshape(-1, len(mean))
    missing = np.isnan(centred)
    cells = np.flatnonzero(missing.any(axis=1))
    patterns = np.packbits(missing[cells], axis=1)
    order = np.lexsort(patterns.T)
    changes = np.flatnonzero(np.diff(patterns[order], axis=0).any(axis=1)) + 1
    for alike in np.split(cells[order], changes):
        lacks, has = missing[alike[0]], ~missing[alike[0]]
        slopes = np.linalg.solve(covariance[np.ix_(has, has)], covariance[np.ix_(has, lacks)])
        centred[np.ix_(alike, lacks)] = centred[np.ix_(alike, has)] @ slopes
    return centred.reshape(len(evidence), -1, len(mean)).transpose(0, 2, 1) + mean
