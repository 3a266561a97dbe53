"""What the plots read of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from fusionkit.data.labels import Labels


class DifferenceLike(Protocol):
    """An estimate with its interval, as in :class:`fusionkit.Difference`."""

    @property
    def estimate(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...
    @property
    def is_significant(self) -> bool: ...


class ComparisonLike(Protocol):
    """The figures of a :class:`fusionkit.Comparison`."""

    @property
    def metrics(self) -> Mapping[str, Mapping[str, float]]: ...
    @property
    def per_class_ap(self) -> Mapping[str, np.ndarray]: ...
    @property
    def differences(self) -> Mapping[str, DifferenceLike]: ...
    @property
    def strategies(self) -> Mapping[str, Any]: ...
    @property
    def scores(self) -> Mapping[str, np.ndarray]: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def pos_label(self) -> Any: ...
    @property
    def best(self) -> str: ...
    @property
    def baseline(self) -> str: ...
    @property
    def metric(self) -> str: ...
