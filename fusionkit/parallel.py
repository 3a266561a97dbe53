"""Two ways to use more cores: row blocks on threads, and whole jobs through joblib."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import joblib
import threadpoolctl
from sklearn.utils.parallel import Parallel, delayed

from fusionkit import sharing
from fusionkit.registry import pack_local, unpack_local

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


def block_rows(scores_in_a_row: int) -> int:
    """How many rows to predict at a time."""
    return max(1, min(1024, 2_000_000 // scores_in_a_row))


def map_blocks(function: Callable[[slice], T], n_rows: int, block_rows: int) -> list[T]:
    """Call ``function`` on consecutive slices of the rows, on all cores if it releases the GIL."""
    size = max(1, block_rows)
    if n_rows <= size:
        return [function(slice(0, n_rows))]
    blocks = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    if n_threads() == 1:
        with sharing.using(None):
            return [function(block) for block in blocks]
    with single_threaded_blas():
        return list(_pool(n_threads(), os.getpid()).map(function, blocks))


@functools.cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """One for all callers, so that they don't oversubscribe. A forked child needs its own."""
    return ThreadPoolExecutor(size, initializer=setattr, initargs=(_thread, "is_worker", True))


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so only one caller sets and lifts it."""
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_lock.release()


def map_jobs(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """Yield ``function(*job)`` in order, on the backend and ``n_jobs`` that joblib is set to."""
    if joblib.effective_n_jobs(None) == 1:
        yield from (function(*job) for job in jobs)
        return
    task, call = _Task(function, sharing.current.get()), delayed(_Task.run)
    with single_threaded_blas():
        yield from Parallel(prefer="threads", return_as="generator")(
            call(task, *job) for job in jobs
        )


def using_jobs(n_jobs: int | None) -> contextlib.AbstractContextManager[Any]:
    """Make ``n_jobs`` the default of :func:`map_jobs`. None leaves joblib's own setting."""
    return contextlib.nullcontext() if n_jobs is None else joblib.parallel_config(n_jobs=n_jobs)


class _Task:
    """A function with its context: the memo on a thread, local components in another process."""

    def __init__(self, function: Callable[..., Any], memo: sharing.Memo | None) -> None:
        self.function, self.memo, self.on_thread = function, memo, True

    def run(self, *args: Any) -> Any:
        before = getattr(_thread, "is_worker", False)
        _thread.is_worker = before or self.on_thread
        try:
            with sharing.using(self.memo), joblib.parallel_config(backend="sequential", n_jobs=1):
                return self.function(*args)
        finally:
            _thread.is_worker = before

    def __getstate__(self) -> tuple[Any, ...]:
        return self.function, pack_local()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.function, self.memo, self.on_thread = state[0], None, False
        unpack_local(state[1])
