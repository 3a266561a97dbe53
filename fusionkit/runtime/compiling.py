"""Compile numerical loops with numba."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile ``function`` as ``numba.njit`` does, with any ``options``, and release the GIL.

    The machine code is kept on disk if some folder can be written to. Otherwise, as in a read-only
    install, each process compiles it on first use.
    """
    if function is None:
        return functools.partial(compiled, **options)
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    except RuntimeError:  # How numba says that it found no folder.
        return numba.njit(function, nogil=True, **options)
