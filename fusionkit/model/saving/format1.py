"""What it takes to read format 1, which release 0.1 wrote."""

from __future__ import annotations

from typing import Any

from fusionkit.interfaces.graph import Graph
from fusionkit.interfaces.trainable import Trainable
from fusionkit.model.task_upgrades import task_of_version_1
from fusionkit.runtime.state import is_fitted_name


def upgrade_component(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Steps that belong to the core's base classes. They run before a component's own."""
    if issubclass(cls, Trainable) and any(map(is_fitted_name, state)):
        state.setdefault("task_", task_of_version_1(state.get("multilabel_") is True))
        if issubclass(cls, Graph):
            state["follows_connect_"] = False
    return state


def component_node(content: list[Any]) -> dict[str, Any]:
    keys = ("kind", "name", "provider", "parameters", "attributes")
    return dict(zip(keys, content, strict=True)) | {"version": 1}


def record_node(content: list[Any]) -> dict[str, Any]:
    name, fields = content
    if name == "labels":
        fields = _labels_fields(fields)
    return {"name": name, "version": 1, "parameters": {}, "attributes": fields}


def _labels_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Labels, which a plugin may have kept, had a flag for the task and stored their caches."""
    task = task_of_version_1(fields["multilabel"])
    kept = {name: fields[name] for name in ("weight", "keys", "classes", "groups", "n_folds")}
    return kept | {"truth": fields["positive"], "task": {"record": [task.saved_as, vars(task)]}}
