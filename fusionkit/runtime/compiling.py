"""Compile numerical loops with numba, which is imported only once one of them runs."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

_LOCK = threading.Lock()


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile ``function`` as ``numba.njit`` does, with any ``options``, and release the GIL.

    numba is imported at the first call. The machine code is kept on disk where it can be. With a
    read-only install, a full disk or a damaged cache, the process compiles it on first use.
    """
    if function is None:
        return functools.partial(compiled, **options)
    return _LazyDispatcher(function, options)


class _LazyDispatcher:
    """Stands for numba's dispatcher, in Python and in other compiled functions.

    numba types a global by its ``_numba_type_``, and inlines it by its ``targetoptions`` and
    ``py_func``, so forwarding attributes is enough.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, {"nogil": True, **options}
        self._dispatcher: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self._dispatcher or self._load())(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Introspection is no reason to import numba.
            raise AttributeError(name)
        return getattr(self._dispatcher or self._load(), name)

    def __reduce__(self) -> str:
        """By name, as for a function. numba's cache knows a closure by its pickled contents."""
        return self._function.__qualname__

    def _load(self) -> Any:
        import numba

        from fusionkit.runtime.code_cache import OptionalCache

        with _LOCK:
            if self._dispatcher is None:
                dispatcher: Any = numba.njit(self._function, **self._options)
                with contextlib.suppress(RuntimeError):  # How numba says that it found no folder.
                    dispatcher._cache = OptionalCache(self._function)  # As cache=True does.
                self._dispatcher = dispatcher
        return self._dispatcher
