"""What tells how far a view can be trusted for a sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import attrs
import numpy as np
from scipy import stats

import fusionkit as fk
from fusionkit_plugins.neighborhoods import in_scores
from fusionkit_plugins.pooling.places import N_CUES, Place, fit_place
from fusionkit_plugins.pooling.rules import pooling_rule

_N_BINS, _MOST_LEVELS = 6, 32
"""A column of context is tested in this many quantiles, or by its values if they are few."""
_MOST_COLUMNS = 200
"""Wider context is an embedding, in which no single column means anything."""
_FALSE_ALARM = 0.01
"""The chance that any column of noise is taken to matter."""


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

    def cues(self, X: fk.Views, evidence: np.ndarray) -> np.ndarray:
        """The log length of each view's evidence, and its cosine with the others' directions."""
        standard = (evidence - self.mean) / self.deviation
        lengths = np.sqrt(_dots(standard, standard) + self.faint)
        directions = standard / lengths[:, :, None]
        others = np.einsum("ivc->ic", directions)[:, None] - directions
        cosines = _dots(directions, others) / np.sqrt(_dots(others, others) + self.faint)
        return np.stack([np.log(lengths), cosines], axis=2)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ivc,ivc->iv", first, second)


@attrs.frozen(eq=False, slots=False)
class Space(fk.Record):
    """Where a place lies: in a feature view or some of its columns, or with no name, the scores."""

    saved_as = "space"

    task: fk.Task
    views: list[int]
    """The views whose skill is measured there."""
    name: Any = None
    columns: list[int] | None = None

    def of(self, X: fk.Views) -> fk.Views:
        if self.name is None:
            return in_scores(X, "scores", fk.shared(self.task.to_additive, X.scores))
        return X.only([self.name]) if self.columns is None else X.select(self.name, self.columns)


@attrs.frozen(eq=False, slots=False)
class SkillCues(fk.Record):
    """How well each view did on the labelled rows near a sample."""

    saved_as = "skill-cues"

    spaces: list[Space]
    places: list[Place]

    @property
    def names(self) -> list[str]:
        return ["the scores" if space.name is None else str(space.name) for space in self.spaces]

    def cues(self, X: fk.Views, evidence: np.ndarray) -> np.ndarray:
        found = (place.cues(space.of(X)) for space, place in zip(self.spaces, self.places))
        return _by_view(self.spaces, found, evidence.shape[:2])


def skill_cues(
    new_graph: Callable[[], fk.Graph], X: fk.Views, y: fk.Labels
) -> Iterator[tuple[SkillCues, np.ndarray]]:
    """Each source of skill cues that ``X`` offers, with these rows' held-out cues."""
    skill = pooling_rule(y.task).skill(X.scores, y)
    skill -= np.average(skill, axis=0, weights=y.weight)
    skill /= skill.std(axis=0) + np.finfo(float).eps
    for spaces in _candidates(X, skill, y.task):
        fitted = [fit_place(new_graph(), s.of(X), skill[:, s.views], y) for s in spaces]
        places, held_out = zip(*fitted)
        yield SkillCues(spaces, list(places)), _by_view(spaces, held_out, skill.shape)


def _candidates(X: fk.Views, skill: np.ndarray, task: fk.Task) -> Iterator[list[Space]]:
    """The views' own features together, and each piece of context; without any, the scores."""
    everyone = list(range(len(X.names)))
    if own := [Space(task, [v], name) for v, name in enumerate(X.names) if name in X.feature_views]:
        yield own
    for name in X.context:
        yield [Space(task, everyone, name)]
        if name in X.features and (columns := _telling_columns(X.only([name]), skill)):
            yield [Space(task, everyone, name, columns)]
    if not X.feature_views:
        yield [Space(task, everyone)]


def _telling_columns(context: fk.Views, skill: np.ndarray) -> list[int]:
    """The columns along which some view's skill varies, if others would only blur the distances."""
    (matrix,) = context.matrices()
    n_columns = matrix.shape[1]
    if not (isinstance(matrix, np.ndarray) and 1 < n_columns <= _MOST_COLUMNS):
        return []
    telling = []
    for number, column in enumerate(matrix.T):
        bins = np.unique(column, return_inverse=True)[1]
        if bins.max() >= _MOST_LEVELS:
            bins = bins * _N_BINS // (bins.max() + 1)
        sums = np.array([np.bincount(bins, view) for view in skill.T])
        between = np.max(np.sum(np.square(sums) / np.bincount(bins), axis=1))
        if stats.chi2.sf(between, max(1, bins.max())) < _FALSE_ALARM / n_columns / len(sums):
            telling.append(number)
    return telling if len(telling) < n_columns else []


def _by_view(spaces: list[Space], found: Any, shape: tuple[int, ...]) -> np.ndarray:
    cues = np.zeros((*shape, N_CUES))
    for space, its_cues in zip(spaces, found):
        cues[:, space.views] = its_cues
    return cues
