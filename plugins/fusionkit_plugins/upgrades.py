"""Upgrade steps that several built-ins share."""

from __future__ import annotations

from typing import Any


def drop_multilabel_flag(state: dict[str, Any]) -> dict[str, Any]:
    """From version 1, which had this flag where there is now ``task_``."""
    state.pop("multilabel_", None)
    return state
