"""Components as TOML: a name, its parameters, and a table for each nested component."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from fusionkit.errors import unknown
from fusionkit.registry.names import create, registry

_NONE = "none"
"""Stands for None, which TOML lacks."""


def read_recipe(path: str | os.PathLike[str], kind: str = "strategy") -> Any:
    """Build the component of this ``kind`` that the TOML file at ``path`` describes."""
    try:
        return parse_recipe(Path(path).read_text("utf-8-sig"), kind)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def parse_recipe(text: str, kind: str = "strategy") -> Any:
    """Build the component of this ``kind`` that the TOML in ``text`` describes."""
    try:
        return _build(tomllib.loads(text), kind)
    except RecursionError:
        raise ValueError("The recipe is nested too deeply to be read.") from None


def _build(table: dict[str, Any], kind: str) -> Any:
    if "name" not in table:
        raise ValueError(f'A recipe needs name = "..." to say which {kind}; found {list(table)}.')
    return configure(create(kind, table.pop("name")), table)


def configure(component: Any, table: dict[str, Any], path: str = "") -> Any:
    """Set the parameters in a recipe's table. A nested table without a name keeps its component."""
    valid = component.get_params(deep=False)
    for key, value in table.items():
        if key not in valid:
            raise ValueError(unknown("key", path + key, [path + name for name in valid]))
        kind = component.kind_of(key, value)
        if value == _NONE:
            value = None
        elif kind and isinstance(value, dict):
            value = dict(value)
            part = create(kind, value.pop("name")) if "name" in value else component.part(key)
            value = configure(part, value, f"{path}{key}.")
        elif kind:
            value = create(kind, value)
        if type(valid[key]) in (bool, int, float) and not _is_like(value, valid[key]):
            raise ValueError(f"{path}{key} takes a value like {valid[key]!r}; got {value!r}.")
        try:
            component.set_params(**{key: value})
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}{key} can't be {value!r}: {error}") from None
    return component


def _is_like(value: Any, default: Any) -> bool:
    allowed = (float, int) if type(default) is float else (type(default),)
    return value is None or type(value) in allowed


def write_recipe(component: Any) -> str:
    """See :meth:`Component.recipe`."""
    return tomli_w.dumps(_table(component))


def _table(component: Any) -> dict[str, Any]:
    table: dict[str, Any] = {"name": registry().name_of(type(component))}
    for key, value in component.get_params(deep=False).items():
        if value is None:
            table[key] = _NONE
        elif component.kind_of(key, value):
            nested = _table(component.part(key))
            table[key] = nested if len(nested) > 1 else nested["name"]
        elif np.asarray(value).dtype.kind in "biufU" and not hasattr(value, "get_params"):
            table[key] = np.asarray(value).tolist()
        else:
            raise ValueError(
                f"A recipe holds names and numbers, and {key} of {component} is {value!r}."
            )
    return table
