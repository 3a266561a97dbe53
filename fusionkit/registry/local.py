"""Carry components that were registered in a notebook into other processes."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fusionkit.registry.names import LOCAL, Entry, registry


def pack_local(user: Any = None) -> list[Entry]:
    """What ``register`` added, pickled by value: all of it, or what ``user`` needs."""
    import cloudpickle

    entries = [entry for entry in registry().entries.values() if entry.provider == LOCAL]
    packed = []
    for entry in entries if user is None else _needed(user, entries):
        # A class that can't travel must not stop the models that don't use it.
        with contextlib.suppress(pickle.PicklingError, TypeError):
            target = entry.target
            pickled = target if isinstance(target, bytes) else cloudpickle.dumps(target)
            packed.append(dataclasses.replace(entry, target=pickled))
    return packed


def unpack_local(packed: list[Entry]) -> None:
    """Adopt the result of :func:`pack_local`, leaving this process's own classes in place."""
    for entry in packed:
        known = registry().entries.get((entry.kind, entry.name, LOCAL))
        if known is None or (isinstance(known.target, bytes) and known.target != entry.target):
            registry().put(entry)


def _needed(user: Any, entries: list[Entry]) -> Iterator[Entry]:
    """The entries that ``user`` names or holds, and those that their own defaults do."""
    mentioned = set(_mentions([user])) if entries else set()
    needed = [e for e in entries if mentioned & {e.name, f"{LOCAL}:{e.name}", e.target}]
    others = [entry for entry in entries if entry not in needed]
    for entry in needed:
        yield entry
        yield from _needed(entry.load()(), others)


def _mentions(values: Iterable[Any]) -> Iterator[str | type]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            yield from _mentions(value.values())
        elif hasattr(value, "get_params") and not isinstance(value, type):
            yield type(value)
            yield from _mentions(value.get_params(deep=False).values())
