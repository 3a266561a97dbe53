"""numba's cache of machine code, made optional: a failed read or write only costs time."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from numba.core.caching import FunctionCache


class OptionalCache(FunctionCache):
    """Drops a function's index after any failure, so that a later write starts afresh.

    numba writes the index before the code, so one that was kept could point to older code.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            self._drop_index()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # It reads the index too.
            self._drop_index()

    def _drop_index(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self._cache_file._index_path)
