"""What tells how far a view can be trusted for a sample, beside the columns of context."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.context import numeric_columns
from fusionkit_plugins.pooling.places import N_CUES, Place, fit_place
from fusionkit_plugins.pooling.rules import pooling_rule


@attrs.frozen(eq=False, slots=False)
class ScoreCues(fk.Record):
    """How strong a view's evidence is, and how well it agrees with the other views'."""

    saved_as = "score-cues"

    mean: Annotated[np.ndarray, "views", "classes"]
    deviation: float
    faint: float = 0.1
    """A squared length, in standard units, under which evidence has no clear direction."""

    @property
    def names(self) -> list[str]:
        return ["the scores"]

    @classmethod
    def fit(cls, evidence: np.ndarray) -> ScoreCues:
        mean = evidence.mean(axis=0)
        return cls(mean, float(np.std(evidence - mean)) or 1.0)

    def cues(self, X: fk.Views, evidence: fk.Array) -> fk.Array:
        """The log length of each view's evidence, and its cosine with the others' directions."""
        xp = fk.namespace(evidence)
        standard = (evidence - xp.asarray(self.mean)) / self.deviation
        lengths = xp.sqrt(xp.vecdot(standard, standard) + self.faint)
        directions = standard / lengths[:, :, None]
        others = xp.sum(directions, axis=1, keepdims=True) - directions
        cosines = xp.vecdot(directions, others) / xp.sqrt(xp.vecdot(others, others) + self.faint)
        return xp.stack([xp.log(lengths), cosines], axis=2)


@attrs.frozen(eq=False, slots=False)
class GapCues(fk.Record):
    """Whether a view is missing, since what stands in for it may deserve another weight."""

    saved_as = "gap-cues"

    @property
    def names(self) -> list[str]:
        return ["which views are missing"]

    def cues(self, X: fk.Views, evidence: fk.Array) -> fk.Array:
        xp = fk.namespace(evidence)
        return xp.mean(xp.astype(xp.isnan(X.scores), evidence.dtype), axis=2, keepdims=True)


@attrs.frozen(eq=False, slots=False)
class Space(fk.Record):
    """Where a place lies: in a feature view, or some of its columns."""

    saved_as = "cue-space"

    views: list[int]
    """The views whose skill is measured there."""
    name: Any
    columns: list[int] | None = None

    def of(self, X: fk.Views) -> fk.Views:
        return X.only([self.name]) if self.columns is None else X.select(self.name, self.columns)


@attrs.frozen(eq=False, slots=False)
class SkillCues(fk.Record):
    """How well each view did on the labelled rows near a sample."""

    saved_as = "skill-cues"
    avoided_by = 'strategy=fk.create("strategy", "auto", weighter__graph=None)'

    spaces: list[Space]
    places: list[Place]

    @property
    def names(self) -> list[str]:
        return [str(space.name or "the scores") for space in self.spaces]

    def cues(self, X: fk.Views, evidence: np.ndarray) -> np.ndarray:
        found = (place.cues(space.of(X)) for space, place in zip(self.spaces, self.places))
        return _by_view(self.spaces, found, X.shape)


@attrs.frozen(eq=False, slots=False)
class Cue(fk.Record):
    """An effect on each view's weight, linear in a source's standardised cues."""

    saved_as = "cue"

    source: ScoreCues | GapCues | SkillCues
    mean: Annotated[np.ndarray, "views", "cues"]
    deviation: Annotated[np.ndarray, "cues"]
    coefficients: Annotated[np.ndarray, "cues"]
    limit: float = 4.0
    """In deviations. A sample unlike any labelled one is not extrapolated further."""

    @classmethod
    def of(
        cls, source: ScoreCues | GapCues | SkillCues, cues: np.ndarray
    ) -> tuple[Cue, np.ndarray]:
        """Without coefficients yet, and with the labelled rows' ``cues`` in standard units."""
        mean = cues.mean(axis=0)
        deviation = np.std(cues - mean, axis=(0, 1)) + np.sqrt(np.finfo(float).eps)
        cue = cls(source, mean, deviation, np.zeros(len(deviation)))
        return cue, cue.standard(cues)

    def standard(self, cues: fk.Array) -> fk.Array:
        xp = fk.namespace(cues)
        standard = (cues - xp.asarray(self.mean)) / xp.asarray(self.deviation)
        return xp.clip(standard, -self.limit, self.limit)

    def __call__(self, X: fk.Views, values: fk.Array) -> fk.Array:
        coefficients = fk.namespace(values).asarray(self.coefficients)
        return self.standard(self.source.cues(X, values)) @ coefficients


def standard_skill(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """(rows, views): how well each view did, against its own mean and deviation."""
    skill = pooling_rule(y.task).skill(scores, y)
    skill -= np.average(skill, axis=0, weights=y.weight)
    return skill / (skill.std(axis=0) + np.finfo(float).eps)


def skill_cues(
    new_graph: Callable[[], fk.Graph], X: fk.Views, y: fk.Labels, skill: np.ndarray, max_rows: int
) -> Iterator[tuple[Cue, np.ndarray]]:
    """Each cue that a graph on ``max_rows`` of these rows gives, with its held-out values."""
    rows, sample = y.sample(max_rows)
    if not (candidates := list(_candidates(X))) or not sample.units.any():
        return
    some, rest = X if len(rows) == len(X) else X[rows], np.setdiff1d(np.arange(len(X)), rows)
    for spaces in candidates:
        fitted = [
            fit_place(new_graph(), s.of(some), skill[rows][:, s.views], sample) for s in spaces
        ]
        places, held_out = zip(*fitted)
        source, cues = SkillCues(spaces, list(places)), np.empty((*X.shape, N_CUES))
        cues[rows] = _by_view(spaces, held_out, some.shape)
        if len(rest):
            cues[rest] = fk.map_rows(functools.partial(source.cues, evidence=skill), X[rest])
        yield Cue.of(source, cues)


def _candidates(X: fk.Views) -> Iterator[list[Space]]:
    """The views' own features together, and each context in which rows can be near or far."""
    everyone = list(range(len(X.names)))
    if own := [Space([v], name) for v, name in enumerate(X.names) if name in X.feature_views]:
        yield own
    for name in X.context:
        if name not in X.features:
            yield [Space(everyone, name)]
        elif len(columns := numeric_columns(X.features[name])) > 1:
            yield [Space(everyone, name, columns if fk.has_categories(X.features[name]) else None)]


def _by_view(spaces: list[Space], found: Any, shape: tuple[int, ...]) -> np.ndarray:
    cues = np.zeros((*shape, N_CUES))
    for space, its_cues in zip(spaces, found):
        cues[:, space.views] = its_cues
    return cues
