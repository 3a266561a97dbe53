"""What ``auto`` keeps after fitting. It predicts, and knows nothing of how it was trained."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.neighborhoods import in_scores
from fusionkit_plugins.pooling.gaps import GapFiller, MeanFiller
from fusionkit_plugins.pooling.linear import Linear
from fusionkit_plugins.pooling.rules import pooling_rule


@attrs.frozen(eq=False, slots=False)
class Inputs(fk.Record):
    """Turns the given scores into those of the kept views, with no gaps."""

    saved_as = "inputs"

    task: fk.Task
    kept: np.ndarray
    """The numbers of the views that count."""
    filler: GapFiller | MeanFiller

    def __call__(self, X: fk.Views) -> fk.Views:
        scores = X.scores
        if fk.has_gaps(scores):
            expected = self.task.from_additive(self.filler.fill(self.task.to_additive(scores)))
            scores = np.where(np.isnan(scores), expected, scores)
        if len(self.kept) == scores.shape[1]:
            return X if scores is X.scores else X.replace(scores=scores)
        names = X.names
        return X.replace(scores=scores[:, self.kept], view_names=[names[v] for v in self.kept])


@attrs.frozen(eq=False, slots=False)
class Expert(fk.Record):
    """A learner whose scores join the views' own, as if it were one more view."""

    saved_as = "expert"

    learner: fk.Learner
    features: list[str] = attrs.Factory(list)
    """The feature views that it reads."""
    spaces: dict[str, list[int]] = attrs.Factory(dict)
    """Or the kept views whose scores it reads, under the name that the learner knows them by."""

    def describe(self, kept: list[Any]) -> str:
        views = self.features or [kept[view] for some in self.spaces.values() for view in some]
        source = "scores" if self.spaces else "features"
        reads = f"the {source} of {views[0]}" if len(views) == 1 else f"all the {source}"
        return f"{type(self.learner).__name__} on {reads}"

    def reads(self, X: fk.Views, task: fk.Task) -> fk.Views:
        if not self.spaces:
            return X.only(self.features)
        values, ((name, views),) = fk.shared(task.to_additive, X.scores), self.spaces.items()
        return in_scores(X, name, values if len(views) == values.shape[1] else values[:, views])


@attrs.frozen(eq=False, slots=False)
class Blend(fk.Record):
    """A fixed weighted sum of its members on the additive scale."""

    saved_as = "blend"

    task: fk.Task
    linear: Linear

    def prior(self, members: fk.Views) -> np.ndarray:
        scores = members.scores
        return self.task.from_additive(self.linear(self.task.to_additive(scores), scores))


@attrs.frozen(eq=False, slots=False)
class Predictor(fk.Record):
    """The weighter fuses the kept views, and the blend joins its result with the experts'."""

    saved_as = "predictor"

    inputs: Inputs
    weighter: fk.Weighter | None
    """None if the views go into the blend as they are."""
    experts: list[Expert] = attrs.Factory(list)
    blend: Blend | fk.Weighter | None = None

    def predict(self, X: fk.Views) -> np.ndarray:
        X = self.inputs(X)
        if self.blend is None:
            assert self.weighter is not None
            return self.weighter.prior(X)
        return self.blend.prior(self._members(X))

    def weights(self, X: fk.Views) -> np.ndarray:
        kept, found = self.inputs(X), np.zeros(X.scores.shape)
        if self.weighter is not None:
            found[:, self.inputs.kept] = self.weighter.full_weights(kept)
        else:
            assert isinstance(self.blend, fk.Weighter)
            of_members = self.blend.full_weights(self._members(kept))
            found[:, self.inputs.kept] = of_members[:, : len(self.inputs.kept)]
        # The trace decides a row whose only views are ones that earned no weight.
        return fk.shares(np.where(np.isnan(X.scores), 0, found + np.finfo(float).tiny), axis=1)

    def _members(self, X: fk.Views) -> fk.Views:
        fused = X.scores if self.weighter is None else self.weighter.prior(X)[:, None]
        task = self.inputs.task
        members = [fused]
        for expert in self.experts:
            output = expert.learner.predict(expert.reads(X, task))
            members.append(pooling_rule(task).with_expert(task, fused[:, 0], output)[:, None])
        return X.replace(scores=np.concatenate(members, axis=1), view_names=None)
