"""Compute a distance matrix, a graph or a fitted part once, however many strategies ask for it.

Results are remembered only inside a ``with sharing():`` block, and must not be changed.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_BUDGET_BYTES = 700_000_000


class Memo:
    """Results by call, up to a budget of memory."""

    def __init__(self) -> None:
        self.results: dict[Hashable, tuple[Any, Any]] = {}
        self.n_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()  # Results are known by identity, which means nothing in another process.


current: contextvars.ContextVar[Memo | None] = contextvars.ContextVar("memo", default=None)


@contextlib.contextmanager
def using(memo: Memo | None) -> Iterator[None]:
    token = current.set(memo)
    try:
        yield
    finally:
        current.reset(token)


def sharing() -> contextlib.AbstractContextManager[None]:
    """Remember the results of :func:`shared` until the outermost such block ends."""
    return using(current.get() or Memo())


def shared(function: Callable[..., T], *args: Any) -> T:
    """``function(*args)``, or its earlier result for the same arguments."""
    memo = current.get()
    if memo is None:
        return function(*args)
    key = (function, _identity(args))
    if key in memo.results:
        return memo.results[key][0]
    result = function(*args)
    if has_room(n_bytes := getattr(result, "nbytes", 0)):
        memo.n_bytes += n_bytes
        memo.results[key] = (result, args)  # Holding the arguments keeps their ids unique.
    return result


def has(function: Callable[..., Any], *args: Any) -> bool:
    """Whether :func:`shared` already knows this result."""
    memo = current.get()
    return memo is not None and (function, _identity(args)) in memo.results


def has_room(n_bytes: int) -> bool:
    """Whether :func:`shared` would remember results of this size."""
    memo = current.get()
    return memo is not None and memo.n_bytes + n_bytes <= _BUDGET_BYTES


def _identity(value: Any) -> Hashable:
    if value is None or isinstance(value, str | bytes | int | float | type):
        return value
    if isinstance(value, dict):
        return _identity(list(value.items()))
    if isinstance(value, list | tuple):
        return tuple(_identity(item) for item in value)
    if hasattr(value, "_shared_as"):
        return _identity(value._shared_as())
    return ("id", id(value))
