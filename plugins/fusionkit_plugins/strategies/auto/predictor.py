"""What ``auto`` keeps after fitting. It predicts, and knows nothing of how it was trained."""

from __future__ import annotations

import math
from typing import Annotated

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.spaces import with_spaces
from fusionkit_plugins.strategies.auto.gaps import GapFiller


@attrs.frozen(eq=False, slots=False)
class Inputs(fk.Record):
    """Turns the given scores into those of the kept views, with no gaps."""

    saved_as = "inputs"

    task: fk.Task
    kept: np.ndarray
    """The numbers of the views that count."""
    filler: GapFiller

    def __call__(self, X: fk.Views) -> fk.Views:
        scores = X.scores
        if math.isnan(scores.max()):
            expected = self.task.from_additive(self.filler.fill(self.task.to_additive(scores)))
            scores = np.where(np.isnan(scores), expected, scores)
        if len(self.kept) == scores.shape[1]:
            return X if scores is X.scores else X.replace(scores=scores)
        return X.replace(scores=scores[:, self.kept], view_names=[X.names[v] for v in self.kept])


@attrs.frozen(eq=False, slots=False)
class Expert(fk.Record):
    """A learner whose scores join the views' own, as if it were one more view."""

    saved_as = "expert"

    learner: fk.Learner
    features: list[str] = attrs.Factory(list)
    """The feature views that it reads."""
    spaces: dict[str, list[int]] = attrs.Factory(dict)
    """Or the kept views whose scores it reads, under the name that the learner knows them by."""

    def reads(self, X: fk.Views, task: fk.Task) -> fk.Views:
        if not self.spaces:
            return X.only(self.features)
        values = fk.shared(task.to_additive, X.scores)
        spaces = {name: values[:, views] for name, views in self.spaces.items()}
        return with_spaces(X.only([]), spaces)


@attrs.frozen(eq=False, slots=False)
class Predictor(fk.Record):
    """The kept views and the experts, under one weighter."""

    saved_as = "predictor"

    inputs: Inputs
    experts: list[Expert]
    weighter: fk.Weighter
    credit: Annotated[np.ndarray, "views", "members"]
    """For each kept view and then each expert, the shares in which it speaks for the views."""

    def members(self, X: fk.Views) -> fk.Views:
        X, task = self.inputs(X), self.inputs.task
        return with_experts(X, [e.learner.predict(e.reads(X, task)) for e in self.experts])

    def predict(self, X: fk.Views) -> np.ndarray:
        return self.weighter.prior(self.members(X))

    def weights(self, X: fk.Views) -> np.ndarray:
        members = self.members(X)
        sizes = np.abs(self.inputs.task.to_additive(members.scores))
        by_view = self.credit @ (self.weighter.full_weights(members) * sizes) + np.finfo(float).tiny
        return fk.shares(np.where(np.isnan(X.scores), 0, by_view), axis=1)


def with_experts(X: fk.Views, scores: list[np.ndarray]) -> fk.Views:
    """The score views, followed by the experts' (rows, classes) scores."""
    if not scores:
        return X
    names = [*X.names, *(f"expert {number}" for number in range(len(scores)))]
    joined = np.concatenate([X.scores, np.stack(scores, axis=1)], axis=1)
    return X.replace(scores=joined, view_names=names)


def credit_of(
    experts: list[Expert], names: list[str], kept: np.ndarray, skill: np.ndarray
) -> np.ndarray:
    """An expert on one view counts for that view, and the others for all, by their skill."""
    alone = np.eye(len(skill))

    def shares(expert: Expert) -> np.ndarray:
        views = [names.index(name) for name in expert.features if name in names]
        views += [kept[view] for some in expert.spaces.values() for view in some]
        return alone[views[0]] if len(views) == 1 else fk.shares(skill)

    return np.transpose([*alone[kept], *map(shares, experts)])
