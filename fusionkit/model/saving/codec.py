"""Objects as JSON and arrays. Decoding builds only registered components and known records."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from fusionkit.errors import ModelFileError, PluginError
from fusionkit.interfaces.component import Component
from fusionkit.model.saving import foreign, upgrades
from fusionkit.model.saving.bounds import check_sparse
from fusionkit.model.saving.declared import check_state, stored_attributes
from fusionkit.model.saving.rebuild import rebuild
from fusionkit.model.saving.records import known_records
from fusionkit.registry.names import LOCAL, registry
from fusionkit.runtime.state import Record

_SEQUENCES = {"tuple": tuple, "set": set}
_SPANS = {"slice": slice, "range": range}


class _Walker:
    """Knows which records may stand at the current place in a model."""

    def __init__(self) -> None:
        self.records = known_records() | upgrades.RETIRED

    @contextlib.contextmanager
    def _inside(self, component: type[Component]) -> Iterator[None]:
        """A component's own records win, so that a new name in the core can't break it."""
        outer = self.records
        self.records = outer | {record.saved_as: record for record in component.records}
        try:
            yield
        finally:
            self.records = outer


class Encoder(_Walker):
    """Turns an object into a tree of JSON values, and collects its arrays, each only once."""

    def __init__(self, trusted: Sequence[str]) -> None:
        super().__init__()
        self.trusted = trusted
        self.arrays: dict[str, np.ndarray] = {}
        self._keys: dict[int, str] = {}

    def encode(self, value: Any, path: str) -> Any:
        """``path`` says where in the model the value stands, for errors."""
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return [self.encode(item, path) for item in value]
        if kind in _SEQUENCES.values():
            return {kind.__name__: self.encode(list(value), path)}
        if kind in _SPANS.values():
            return {kind.__name__: self.encode([value.start, value.stop, value.step], path)}
        if kind is dict:
            return {"dict": self.encode([list(pair) for pair in value.items()], path)}
        if isinstance(value, np.generic):
            return {"scalar": self._store(np.asarray(value))}
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return {"objects": self.encode([value.ravel().tolist(), value.shape], path)}
            return {"array": self._store(value)}
        if sparse.issparse(value):
            csr = value.tocsr()
            return {"csr": self.encode([(csr.data, csr.indices, csr.indptr), csr.shape], path)}
        if isinstance(value, Component):
            entry = registry().find(value.kind, registry().name_of(kind))
            origin = {"kind": entry.kind, "name": entry.name, "provider": entry.provider}
            with self._inside(kind):
                return {"component": origin | self._state(value, path)}
        for name, record in self.records.items():
            if kind is record:
                return {"record": {"name": name} | self._state(value, path)}
        if isinstance(value, Record):
            raise ModelFileError(
                f"{path} can't be saved: list {kind.__name__} in the records of the component "
                "that holds it, and give it a saved_as of its own."
            )
        if hasattr(value, "tolist"):  # Such as a pandas Index of column names.
            return self.encode(value.tolist(), path)
        data = foreign.dump(value, path, self.trusted)
        return {"skops": self._store(np.frombuffer(data, np.uint8))}

    def _state(self, owner: Any, path: str) -> dict[str, Any]:
        try:
            check_state(owner)  # Refuse now what would not load, while the model is still there.
        except ValueError as error:
            title = f"{path}, a {type(owner).__name__},"
            raise ModelFileError(f"{title} can't be saved: {str(error).rstrip('.')}.") from error
        parameters = owner.get_params(deep=False) if isinstance(owner, BaseEstimator) else {}
        stored = stored_attributes(owner)
        attributes = {name: value for name, value in stored.items() if name not in parameters}
        return {
            "version": owner.state_version,
            "parameters": self._fields(parameters, path),
            "attributes": self._fields(attributes, path),
        }

    def _fields(self, fields: dict[str, Any], path: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{path}.{name}") for name, value in fields.items()}

    def _store(self, array: np.ndarray) -> str:
        key = self._keys.setdefault(id(array), str(len(self.arrays)))
        self.arrays[key] = array
        return key


class Decoder(_Walker):
    """The inverse of :class:`Encoder`."""

    def __init__(
        self, archive: Mapping[str, np.ndarray], trusted: Sequence[str], file_format: int
    ) -> None:
        super().__init__()
        self.arrays, self.trusted, self.format = dict(archive), trusted, file_format

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        match tag:
            case "array":
                return self.arrays[content]
            case "scalar":
                return self.arrays[content][()]
            case "dict":
                return dict(self.decode(content))
            case "objects":
                items, shape = self.decode(content)
                return np.fromiter(items, object).reshape(shape)
            case "csr":
                matrix = sparse.csr_array(*self.decode(content))
                check_sparse(matrix)
                return matrix
            case "component":
                return self._component(upgrades.upgrade_node(tag, content, self.format))
            case "record":
                return self._record(upgrades.upgrade_node(tag, content, self.format))
            case "skops":
                return foreign.restore(self.arrays[content].tobytes(), self.trusted)
            case "slice" | "range":
                return _SPANS[tag](*self.decode(content))
        return _SEQUENCES[tag](self.decode(content))

    def _component(self, node: dict[str, Any]) -> Any:
        cls = _find(node["kind"], node["name"], node["provider"])
        with self._inside(cls):
            state = self._state(node)
        state = upgrades.upgrade_component(cls, state, self.format, self.records)
        title = f"the {node['kind']} {node['name']!r}"
        return rebuild(cls, title, node["version"], state, state.keys() - node["parameters"])

    def _record(self, node: dict[str, Any]) -> Any:
        title = f"the record {node['name']!r}"
        if node["name"] not in self.records:
            raise ModelFileError(
                f"{title} is unknown. The file is damaged, is from a newer release, or needs a "
                "task from a plugin that is not installed."
            )
        cls = self.records[node["name"]]
        state, version = upgrades.upgrade_record(
            cls, self._state(node), node["version"], self.format, self.records
        )
        return rebuild(cls, title, version, state, node["attributes"])

    def _state(self, node: dict[str, Any]) -> dict[str, Any]:
        fields = node["parameters"] | node["attributes"]
        return {name: self.decode(child) for name, child in fields.items()}


def _find(kind: str, name: str, provider: str) -> Any:
    """The class from its own provider: another's of the same name may be something else."""
    if entry := registry().entries.get((kind, name, provider)):
        return entry.load()
    if provider == LOCAL:  # It may have been packaged since.
        return registry().find(kind, name).load()
    reason = registry().failures.get(provider, "it is not installed, or is turned off")
    raise PluginError(f"it needs the {kind} {name!r} of the plugin {provider}, but {reason}.")
