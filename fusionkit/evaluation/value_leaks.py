"""Find regressors whose predictions seem to be for their own training rows."""

from __future__ import annotations

import numpy as np

from fusionkit.data.labels import Labels
from fusionkit.data.ranking import defined_mean, ratio
from fusionkit.data.views import Views

_NEARLY_EXACT = 0.002
"""The largest error of a suspect, as a share of the error of guessing the median."""
_HARD = 0.1
"""If another view errs by less than this share, the problem may just be easy."""


def in_sample_views(X: Views, y: Labels, new: Views | None = None) -> dict[str, str]:
    """The views that repeat the target where all the others err, each with the reason.

    A value carries no confidence that could fall on ``new`` rows, so those settle nothing.
    """
    if X.scores is None:
        return {}
    counts = y.weight > 0
    truth = y.truth[counts]
    by_guessing = np.abs(truth - np.median(truth, axis=0)).mean(axis=0)
    sizes = [defined_mean(np.abs(view[counts] - truth), axis=0) for view in X.scores.swapaxes(0, 1)]
    errors = np.array([defined_mean(ratio(size, by_guessing), axis=0) for size in sizes])
    rivals = errors[errors > _NEARLY_EXACT]
    if not len(rivals) or rivals.min() <= _HARD:
        return {}
    reason = "it is nearly exact on the labelled rows, yet the other views are far off"
    return {str(X.names[view]): reason for view in np.flatnonzero(errors <= _NEARLY_EXACT)}
