"""What the tasks' tests for in-sample scores share. Errors are relative to those of guessing."""

from __future__ import annotations

import numpy as np

SIGNIFICANCE = 1e-6
"""A program stops on a finding, so luck must all but never cause one."""
MOST_ROWS = 20_000
"""More rows would change no finding."""
SMALL_ERROR = 0.1
"""If a view that is no suspect errs less than this, the problem may just be easy."""


def thinned(scores: np.ndarray) -> np.ndarray:
    """At most ``MOST_ROWS`` evenly spaced rows."""
    return scores[:: 1 + len(scores) // MOST_ROWS]


def weak_rival(errors: np.ndarray, nearly_perfect: float) -> int | None:
    """The best of the views that are not nearly perfect, if even it finds the problem hard."""
    imperfect = np.flatnonzero(errors > nearly_perfect).tolist()
    rival: int | None = min(imperfect, key=errors.__getitem__, default=None)
    return None if rival is None or errors[rival] <= SMALL_ERROR else rival
