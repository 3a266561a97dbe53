"""Objects as JSON and arrays. Decoding builds only registered components and the records below."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fusionkit.data.labels import Labels
from fusionkit.data.layout import Layout
from fusionkit.data.square import Square
from fusionkit.data.views import Views
from fusionkit.errors import PluginError
from fusionkit.estimators.fusion_classifier import FusionClassifier
from fusionkit.estimators.score_fusion import ScoreFusion
from fusionkit.geometry import Neighbors, Points
from fusionkit.geometry.spaces import FeatureSpace, TableSpace
from fusionkit.interfaces.component import Component
from fusionkit.optimize.calibration import Link
from fusionkit.optimize.problem import Solution
from fusionkit.registry.names import LOCAL, registry
from fusionkit.saving import foreign

# These keys are part of the format, so that a class can move or be renamed.
_RECORDS: dict[str, type] = {
    "feature-space": FeatureSpace,
    "fusion-classifier": FusionClassifier,
    "labels": Labels,
    "layout": Layout,
    "link": Link,
    "neighbors": Neighbors,
    "points": Points,
    "score-fusion": ScoreFusion,
    "solution": Solution,
    "square": Square,
    "table-space": TableSpace,
    "views": Views,
}
_RECORD_NAMES = {cls: name for name, cls in _RECORDS.items()}
_SEQUENCES = {"tuple": tuple, "set": set}
_SPANS = {"slice": slice, "range": range}


class Encoder:
    """Turns an object into a tree of JSON values, and collects its arrays, each only once."""

    def __init__(self, trusted: Sequence[str]) -> None:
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
            params = value.get_params(deep=False)
            state = {name: item for name, item in vars(value).items() if name not in params}
            fields = [self._fields(part, path) for part in (params, state)]
            return {"component": [entry.kind, entry.name, entry.provider, *fields]}
        if kind in _RECORD_NAMES:
            return {"record": [_RECORD_NAMES[kind], self._fields(vars(value), path)]}
        if hasattr(value, "tolist"):  # Such as a pandas Index of column names.
            return self.encode(value.tolist(), path)
        data = foreign.dump(value, path, self.trusted)
        return {"skops": self._store(np.frombuffer(data, np.uint8))}

    def _fields(self, fields: dict[str, Any], path: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{path}.{name}") for name, value in fields.items()}

    def _store(self, array: np.ndarray) -> str:
        key = self._keys.setdefault(id(array), str(len(self.arrays)))
        self.arrays[key] = array
        return key


class Decoder:
    """The inverse of :class:`Encoder`."""

    def __init__(self, archive: Mapping[str, np.ndarray], trusted: Sequence[str]) -> None:
        self.arrays, self.trusted = dict(archive), trusted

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
                matrix.check_format()
                return matrix
            case "component":
                kind, name, provider, params, state = content
                return self._restore(_find(kind, name, provider)(**self._fields(params)), state)
            case "record":
                return self._restore(object.__new__(_RECORDS[content[0]]), content[1])
            case "skops":
                return foreign.restore(self.arrays[content].tobytes(), self.trusted)
            case "slice" | "range":
                return _SPANS[tag](*self.decode(content))
        return _SEQUENCES[tag](self.decode(content))

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in fields.items()}

    def _restore(self, blank: Any, state: dict[str, Any]) -> Any:
        vars(blank).update(self._fields(state))
        return blank


def _find(kind: str, name: str, provider: str) -> Any:
    """The class from its own provider: another's of the same name may be something else."""
    if entry := registry().entries.get((kind, name, provider)):
        return entry.load()
    if provider == LOCAL:  # It may have been packaged since.
        return registry().find(kind, name).load()
    reason = registry().failures.get(provider, "it is not installed, or is turned off")
    raise PluginError(f"it needs the {kind} {name!r} of the plugin {provider}, but {reason}.")
