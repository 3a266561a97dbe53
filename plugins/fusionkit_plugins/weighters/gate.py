"""A pool whose weights vary with the sample, which is what Liu et al. set out to learn."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.context import Curve, Offsets, Term
from fusionkit_plugins.pooling.cues import (
    Cue,
    GapCues,
    ScoreCues,
    SkillCues,
    Space,
    skill_cues,
    standard_skill,
)
from fusionkit_plugins.pooling.gating import fit_gating
from fusionkit_plugins.pooling.places import Place
from fusionkit_plugins.pooling.rules import pooling_rule
from fusionkit_plugins.pooling.stage import Layers
from fusionkit_plugins.upgrades.pool import RETIRED
from fusionkit_plugins.weighters.pool import Pool, most_rows


@fk.component
class Gate(Pool):
    """The pool, with layers by which each view's weight follows the sample.

    Each category of the context has an offset for each view, and each number a smooth curve; both
    can also shift the result. A graph carries each view's held-out skill from the labelled rows to
    the samples near them: near in the view's own features, or in context of several numbers. For
    classes, further cues are how strong a view's scores are, and how well they agree with the
    others. The labels decide how far each layer is shrunk, and with no layer left this is the plain
    pool. A new category or a gap mutes only its own column. The other parameters are the pool's;
    the layers are always fitted by the task's own loss.

    Parameters
    ----------
    graph
        Joins a sample to the labelled rows. None leaves out its cues.
    max_rows
        The graph is built on at most this many labelled rows.
    """

    graph: Any = "knn-gaussian"
    max_rows: int = attrs.field(default=3_000, validator=attrs.validators.ge(2))

    records = (
        *Pool.records,
        *(Layers, Term, Offsets, Curve, Cue, ScoreCues, GapCues, SkillCues, Space, Place),
        *RETIRED,
    )
    state_version = 3

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        self._learn(X, y)

    def fit_held_out(self, X: fk.Views, y: fk.Labels) -> np.ndarray:
        """The rows' own labels are taken out of the graph's cues and the context's terms."""
        self.check_input(X, y)
        self.check_task(y.task)
        y = y.task.prepare(X, y)
        self.task_ = y.task
        rows, held_out = self._learn(X, y)
        prior = np.empty(y.truth.shape) if len(rows) == len(X) else fk.map_rows(self.prior, X)
        prior[rows] = y.task.from_additive(held_out)
        return prior

    def weights(self, X: fk.Views) -> np.ndarray:
        return self.stage_.weights(self.arranged(X))

    def describe(self) -> dict[str, str]:
        names = ", ".join(dict.fromkeys(self.stage_.varies_with()))
        return {"Weights": f"vary with {names}" if names else "the same for every sample"}

    @fk.single_threaded_blas()
    def _learn(self, X: fk.Views, y: fk.Labels) -> tuple[np.ndarray, np.ndarray]:
        """Fit. Returns the rows that it learned from, and their held-out additive values."""
        rows, y = y.sample(most_rows(X))
        X = X if len(rows) == len(X) else X[rows]
        super().learn(X, y)
        scores, members = self.stage_.members(X.scores)
        values, sources = members[:, :-1], list[ScoreCues | GapCues]()
        if pooling_rule(y.task).LEARNS_FROM_SCORES:
            sources.append(ScoreCues.fit(values))
        if fk.has_gaps(X.scores):
            sources.append(GapCues())
        cues = [Cue.of(source, source.cues(X, values)) for source in sources]
        skill = standard_skill(scores, y)
        if self.graph is not None:
            cues += skill_cues(lambda: self.part("graph"), X, y, skill, self.max_rows)
        self.stage_, held_out = fit_gating(
            self.stage_, X, y, scores, members, skill, cues, keeps_ratios=self.loss is not None
        )
        return rows, held_out
