"""What it takes to read format 1, which release 0.1 wrote."""

from __future__ import annotations

from typing import Any

# Format 1 stored whatever these records had cached.
_CACHED = {"labels": {"codes", "order", "units", "_digest"}}


def upgrade_component(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Steps that belong to the core's base classes. They run before a component's own."""
    return state


def component_node(content: list[Any]) -> dict[str, Any]:
    keys = ("kind", "name", "provider", "parameters", "attributes")
    return dict(zip(keys, content, strict=True)) | {"version": 1}


def record_node(content: list[Any]) -> dict[str, Any]:
    name, fields = content
    attributes = {key: node for key, node in fields.items() if key not in _CACHED.get(name, ())}
    return {"name": name, "version": 1, "parameters": {}, "attributes": attributes}
