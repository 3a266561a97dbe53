"""How much memory an object keeps alive."""

from __future__ import annotations

import gc
import mmap
import sys
import types
from collections.abc import Container, Iterable
from typing import Any

import numpy as np


def footprint(root: Any, counted: Container[int] = ()) -> tuple[int, dict[int, Any]]:
    """The bytes that ``root`` keeps alive, and the objects that hold them, by id.

    Each object counts once, and not at all if its id is in ``counted``.
    """
    n_bytes, pending = 0, [root]
    found: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        # Classes and modules live on anyway, and lead to the whole program.
        if id(value) in found or id(value) in counted or isinstance(value, type | types.ModuleType):
            continue
        found[id(value)] = value
        size, parts = _size_and_parts(value)
        n_bytes += size
        pending.extend(parts)
    return n_bytes, found


def _size_and_parts(value: Any) -> tuple[int, Iterable[Any]]:
    if isinstance(value, np.ndarray):
        # getsizeof includes the data only if the array owns it. Otherwise the base answers for
        # it, unless that is an opaque handle, as from numba or Arrow. A mapped file is on disk.
        is_opaque = not isinstance(value.base, np.ndarray | bytes | mmap.mmap | None)
        items = value.ravel().tolist() if value.dtype == object else []
        return sys.getsizeof(value) + (value.nbytes if is_opaque else 0), [value.base, *items]
    if isinstance(value, types.FunctionType):
        return sys.getsizeof(value), value.__closure__ or ()  # Its globals belong to its module.
    if hasattr(type(value), "estimated_size"):  # polars keeps its buffers outside Python.
        return int(value.estimated_size()), ()
    # A wrapper such as a pandas frame reports its parts' bytes too, which would count them twice.
    is_wrapper = hasattr(value, "__dict__") and not isinstance(value, str | bytes | int)
    size = type(value).__basicsize__ if is_wrapper else sys.getsizeof(value)
    return size, gc.get_referents(value)
