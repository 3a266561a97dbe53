"""A progress bar for long evaluations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def with_progress(items: Iterable[Any], total: int, title: str, progress: bool | None) -> Any:
    """``items`` under a bar. If ``progress`` is None, only on a terminal and after a second."""
    hidden = None if progress is None else not progress
    return tqdm(items, title, total, leave=False, disable=hidden, delay=0 if progress else 1)
