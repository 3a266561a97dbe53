"""From saved state to an object: upgrade, build, validate."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import attrs
from sklearn.base import BaseEstimator

from fusionkit.errors import ModelFileError
from fusionkit.model.saving.declared import check_state, without_cached
from fusionkit.runtime.state import is_fitted_name

State = dict[str, Any]


def upgrade_steps(cls: Any, version: int) -> list[Callable[[State], State]]:
    """The steps from a state version to the class's. A ``ValueError`` if there is no way."""
    current = cls.state_version
    if version > current:
        raise ValueError(
            f"it has state version {version}, which is newer than the installed version "
            f"{current}. Upgrade the package that provides it"
        )
    steps = []
    for older in range(version, current):
        if not hasattr(cls, name := f"upgrade_from_{older}"):
            raise ValueError(f"its class has state version {current}, but no {name}")
        steps.append(getattr(cls, name))
    return steps


def rebuild(cls: type, title: str, version: int, state: State, attributes: Collection[str]) -> Any:
    """``attributes`` names what was saved as no parameter; ``title`` names the object in errors."""
    try:
        for step in upgrade_steps(cls, version):
            state = _run_step(step, state)
        state = without_cached(cls, state)
        if issubclass(cls, BaseEstimator):
            built = _build_estimator(cls, state, attributes)
        else:
            built = _build_record(cls, state)
        check_state(built)
    except ValueError as error:
        raise ModelFileError(f"{title} can't be restored: {str(error).rstrip('.')}.") from error
    return built


def _run_step(step: Callable[[State], State], state: State) -> State:
    try:
        upgraded = step(state)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{step.__name__} failed with {error!r}") from error
    if not isinstance(upgraded, dict):
        raise ValueError(f"{step.__name__} must return the new state")
    return upgraded


def _build_estimator(cls: Any, state: State, attributes: Collection[str]) -> Any:
    parameters = set(cls._get_param_names())
    rest = {name: value for name, value in state.items() if name not in parameters}
    for name in rest:
        if not (name in attributes or is_fitted_name(name) or name.startswith("_")):
            raise ValueError(f"it has no parameter {name}")
    built = cls(**{name: value for name, value in state.items() if name in parameters})
    vars(built).update(rest)
    return built


def _build_record(cls: type, state: State) -> Any:
    """Without the constructor, which may convert what is already converted."""
    record: Any = object.__new__(cls)
    vars(record).update(state)
    for field in attrs.fields(cls) if attrs.has(cls) else ():
        default = field.default
        if field.name in state or default is attrs.NOTHING:
            continue
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            default = default.factory(record) if default.takes_self else default.factory()
        vars(record)[field.name] = default
    return record
