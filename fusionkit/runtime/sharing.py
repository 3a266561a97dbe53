"""Compute a distance matrix, a graph or a fitted part once, however many strategies ask for it.

Results are remembered only inside a ``with sharing(cache):`` block, and must not be changed.

Two calls are the same if their arguments are. Numbers, strings and plain containers are compared
by value. An object with a method ``cache_key()`` is compared by what that returns, and any other
by identity.
"""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Hashable, Iterator
from types import EllipsisType
from typing import Any, TypeVar

from fusionkit.runtime.footprint import footprint

T = TypeVar("T")

DEFAULT_BUDGET = 700_000_000
"""In bytes: room for the distances among 5,000 rows in three views, yet safe on a laptop."""


class Cache:
    """Results by call. With their arguments, they keep at most ``budget`` bytes alive.

    A result that does not fit is not remembered; nothing is evicted. Objects are measured as they
    enter. The default budget is ``DEFAULT_BUDGET``.
    """

    def __init__(self, budget: int | None = None) -> None:
        self.budget = DEFAULT_BUDGET if budget is None else budget
        self.n_bytes = 0
        self._results: dict[Hashable, Any] = {}
        self._held: dict[int, Any] = {}  # All that was counted, so that no id can be reused.
        self._lock = threading.Lock()

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """``function(*args)``, or its earlier result for the same arguments."""
        identified: list[Any] = []
        key = (function, _key(args, identified))
        if key in self._results:
            return self._results[key]
        result = function(*args)
        with self._lock:
            n_bytes, objects = footprint((key, identified, args, result), self._held)
            if key not in self._results and self.has_room(n_bytes):
                self.n_bytes += n_bytes
                self._held |= objects
                self._results[key] = result
        return result

    def has(self, function: Callable[..., Any], *args: Any) -> bool:
        """Whether the result of this call is known."""
        return (function, _key(args, [])) in self._results

    def has_room(self, n_bytes: int) -> bool:
        """Whether this many more bytes fit in the budget."""
        return self.n_bytes + n_bytes <= self.budget

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.budget,)  # Identity means nothing in another process: start empty.


_current: contextvars.ContextVar[Cache | None] = contextvars.ContextVar("cache", default=None)


def current_cache() -> Cache | None:
    """The cache of the innermost :func:`sharing` block."""
    return _current.get()


@contextlib.contextmanager
def sharing(cache: Cache | EllipsisType | None = ...) -> Iterator[Cache | None]:
    """Make :func:`shared` use ``cache`` within the block, or no cache if it is None.

    With no argument, keep the current cache, or else open a new one.
    """
    if isinstance(cache, EllipsisType):
        cache = current_cache() or Cache()
    token = _current.set(cache)
    try:
        yield cache
    finally:
        _current.reset(token)


def shared(function: Callable[..., T], *args: Any) -> T:
    """``function(*args)``, or its earlier result for the same arguments."""
    cache = _current.get()
    return function(*args) if cache is None else cache.call(function, *args)


def _key(value: Any, identified: list[Any]) -> Hashable:
    """The key of a value. Objects whose id it may hold are added to ``identified``."""
    if value is None or isinstance(value, str | bytes | int | float | type):
        return type(value), value  # 1, 1.0 and True are equal, but are different arguments.
    if isinstance(value, dict):
        return dict, _key(list(value.items()), identified)
    if isinstance(value, list | tuple):
        return tuple(_key(item, identified) for item in value)
    identified.append(value)
    cache_key = getattr(value, "cache_key", None)
    if cache_key is None:
        return id(value)
    return _key((type(value), cache_key()), identified)
