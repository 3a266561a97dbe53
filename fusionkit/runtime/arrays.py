"""Help for code that is written against the array API, so that it can run or be traced."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = Any
"""A NumPy array, or while a model is traced, an array of another library that has no values."""


def namespace(array: Array) -> Any:
    """The library of ``array``, whose functions follow the array API standard."""
    return np if isinstance(array, np.ndarray | list | tuple) else array.__array_namespace__()


def may_hold(condition: Array) -> bool:
    """False if ``condition`` is true nowhere, so that the work for it can be skipped."""
    return not isinstance(condition, np.ndarray) or bool(np.count_nonzero(condition))


def is_found(fault: Array) -> bool:
    """True if ``fault`` is known to be true somewhere. A traced model can't refuse its input."""
    return isinstance(fault, np.ndarray) and bool(np.count_nonzero(fault))
