"""Whole jobs on joblib's workers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import joblib
from sklearn.utils.parallel import Parallel, delayed

from fusionkit.registry.local import pack_local, unpack_local
from fusionkit.runtime.sharing import Cache, current_cache, sharing
from fusionkit.runtime.threads import as_worker, single_threaded_blas

T = TypeVar("T")


def map_jobs(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """Yield ``function(*job)`` for all ``jobs`` in order, on joblib's backend and ``n_jobs``."""
    if joblib.effective_n_jobs(None) == 1:
        yield from (function(*job) for job in jobs)
        return
    task, call = _Task(function, current_cache()), delayed(_Task.run)
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    # The multiprocessing backend can only return all the results at once.
    return_as = "generator" if backend.supports_return_generator else "list"
    with single_threaded_blas():
        yield from Parallel(prefer="threads", return_as=return_as)(call(task, *job) for job in jobs)


def using_jobs(n_jobs: int | None) -> contextlib.AbstractContextManager[Any]:
    """Make ``n_jobs`` the default of :func:`map_jobs`. None leaves joblib's own setting."""
    return contextlib.nullcontext() if n_jobs is None else joblib.parallel_config(n_jobs=n_jobs)


class _Task:
    """A function with its context: the cache on a thread, local components in another process."""

    def __init__(self, function: Callable[..., Any], cache: Cache | None) -> None:
        self.function, self.cache, self.on_thread = function, cache, True

    def run(self, *args: Any) -> Any:
        with (
            as_worker() if self.on_thread else contextlib.nullcontext(),
            sharing(self.cache),
            joblib.parallel_config(backend="sequential", n_jobs=1),
        ):
            return self.function(*args)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.function, pack_local()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.function, self.cache, self.on_thread = state[0], None, False
        unpack_local(state[1])
