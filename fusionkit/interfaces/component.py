"""What all components have in common: parameters, nested parts, and fitting."""

from __future__ import annotations

import abc
import copy
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import attrs
from sklearn.base import BaseEstimator

from fusionkit.data.labels import Labels
from fusionkit.data.targets import read_targets
from fusionkit.data.views import Views
from fusionkit.errors import unknown
from fusionkit.registry.names import KINDS, create, interface
from fusionkit.runtime.sharing import shared

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(attrs.field,))
def component(cls: type[T]) -> type[T]:
    """Turn a class's annotated attributes into parameters that clone, pickle and grid-search."""
    return attrs.define(cls, slots=False, eq=False, repr=False, kw_only=True)


def kind_of_parameter(name: str) -> str | None:
    """A parameter holds a component if it is named ``graph``, say, or ends in ``_graph``."""
    kind = name.rpartition("_")[2]
    return kind if kind in KINDS else None


def resolve(kind: str, choice: Any) -> Any:
    """A component that the caller may fit, from a name or from an instance."""
    if isinstance(choice, str):
        return create(kind, choice)
    if not isinstance(choice, interface(kind)):
        raise TypeError(f"Expected a {kind}, by name or as an instance; got {choice!r}.")
    return copy.deepcopy(choice)


class Composite(BaseEstimator):
    """An object whose parameters may be components, each given by name or as an instance."""

    def part(self, name: str) -> Any:
        """A fresh copy of the component in the parameter ``name``."""
        return resolve(str(kind_of_parameter(name)), getattr(self, name))

    def fit_part(self, name: str, X: Views, y: Labels | None = None) -> Any:
        """That component, fitted. Strategies in one comparison may share it, so don't change it."""
        return shared(fit_component, self.part(name), X, y)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, resolving a component's name before descending into it."""
        valid = self.get_params(deep=False) if params else {}
        nested: dict[str, dict[str, Any]] = {}
        for path, value in params.items():
            name, _, rest = path.partition("__")
            if name not in valid:
                raise ValueError(unknown(f"{type(self).__name__} parameter", name, valid))
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                setattr(self, name, value)
        for name, inner in nested.items():
            if isinstance(getattr(self, name), str) and kind_of_parameter(name):
                setattr(self, name, self.part(name))
            if not hasattr(getattr(self, name), "set_params"):
                raise ValueError(f"{name} is {getattr(self, name)!r}, which has no parameters.")
            getattr(self, name).set_params(**inner)
        return self


class Component(Composite, abc.ABC):
    """The base of every kind. All parameters need defaults; fitted attributes end in ``_``."""

    kind: ClassVar[str]

    def __str__(self) -> str:
        return f"the {self.kind} {type(self).__name__}"

    def recipe(self) -> str:
        """This component and all its parts as TOML, which :func:`parse_recipe` reads back."""
        from fusionkit.registry.recipes import write_recipe

        return write_recipe(self)

    def require(self, other: Component, *methods: str) -> None:
        """Raise an error that names both sides, unless ``other`` has one of ``methods``."""
        if not any(hasattr(other, method) for method in methods):
            raise TypeError(f"To work with {self}, {other} needs {' or '.join(methods)}.")

    def _shared_as(self) -> Any:
        is_fitted = any(name.endswith("_") for name in vars(self))
        return id(self) if is_fitted else (type(self), vars(self))


class Trainable(Component):
    """A component that learns from data. Implement :meth:`learn`; callers use :meth:`fit`."""

    needs_labels: bool = False
    """Whether it can only be fitted with labels. Otherwise ``y`` may be None."""
    needs_scores: bool = False
    needs_features: bool = False
    """Whether it needs at least one view given as features, distances or a kernel."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check that the input is what this component needs, and learn from it."""
        X = Views.of(X)
        self.check_input(X, y)
        if y is not None and not isinstance(y, Labels):
            y = read_targets(X, y).labels
        self.learn(X, y)
        return self

    def learn(self, X: Views, y: Any) -> None:
        """Set the fitted attributes from ``X`` and its :class:`Labels`. By default, none."""

    def check_input(self, X: Views, y: Any) -> None:
        """Raise an error that names what is missing."""
        if self.needs_labels and y is None:
            raise ValueError(f"Fitting {self} requires y to be passed, but the target y is None.")
        if self.needs_scores and X.scores is None:
            raise ValueError(
                f"There are no scores for {self}. To start from features, use FusionClassifier."
            )
        if self.needs_features and not X.feature_views:
            raise ValueError(f"X has only scores, and {self} needs features, distances or kernels.")


def fit_component(unfitted: Trainable, X: Views, y: Labels | None) -> Any:
    return unfitted.fit(X, y)
