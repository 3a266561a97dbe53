"""Blocks of rows on threads."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib
import threadpoolctl

from fusionkit.runtime.sharing import sharing

T = TypeVar("T")

_thread = threading.local()
_cpu_count = functools.cache(joblib.cpu_count)
_blas = functools.cache(lambda: threadpoolctl.ThreadpoolController().select(user_api="blas"))
_blas_lock = threading.Lock()


def n_threads() -> int:
    """The threads that the caller may use. joblib and Dask set the variable in their workers."""
    if getattr(_thread, "is_worker", False):
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(limit)) if limit.isdigit() else _cpu_count()


@contextlib.contextmanager
def as_worker() -> Iterator[None]:
    """Mark this thread as one of several workers, so that it starts no threads of its own."""
    before = getattr(_thread, "is_worker", False)
    _thread.is_worker = True
    try:
        yield
    finally:
        _thread.is_worker = before


def map_blocks(function: Callable[[slice], T], n_rows: int, block_rows: int) -> list[T]:
    """Call ``function`` on consecutive slices of the rows, on all cores if it releases the GIL.

    The slices cover ``n_rows`` rows, ``block_rows`` at a time.
    """
    size = max(1, block_rows)
    if n_rows <= size:
        return [function(slice(0, n_rows))]
    blocks = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    if n_threads() == 1:
        with sharing(None):
            return [function(block) for block in blocks]
    with single_threaded_blas():
        return list(_pool(n_threads(), os.getpid()).map(function, blocks))


@functools.cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """One for all callers, so that they don't oversubscribe. A forked child needs its own."""
    return ThreadPoolExecutor(size, initializer=setattr, initargs=(_thread, "is_worker", True))


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, within a block or a decorated function.

    Use it around small matrices. They gain nothing from BLAS's threads, which then spin for a
    while and take the cores from other work.
    """
    # The limit is process-wide, so only one caller sets and lifts it.
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_lock.release()
