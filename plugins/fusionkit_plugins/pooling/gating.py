"""From cues to a factor on each view's exponent, and which cues are worth it."""

from __future__ import annotations

import functools
from typing import Annotated, Any

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.cues import ScoreCues, SkillCues
from fusionkit_plugins.pooling.linear import Linear, Prior, fit_linear, gates
from fusionkit_plugins.pooling.places import N_CUES, N_GRAPH_CUES

CUE_PENALTY = 0.25
"""On the squared coefficients of standardised cues: a prior deviation of about 1.4."""
_CUE_LIMIT = 4.0
"""In standard deviations. A sample unlike any labelled one is not extrapolated further."""
_GAIN_A_CUE, _LEAST_SHARE = 1.5, 0.003
"""Cues must save this much loss each, three times what chance does, and this share of it."""
_FEW_ROWS = 70
"""Around this many rows, chance saves more than the test's theory says."""
_SCORES_ALONE = 2.0
"""They must save this many times as much if all come from the scores, which the pool also sees."""
_DOUBTFUL = 0.25
"""The score test can understate a gain severalfold. From this share of the bar, a fit decides."""
_SECOND_LOOK = 1.5
"""That fit looks at the same rows again, so its bar is this many times as high."""
_SEARCH_SHARE = 0.02
"""On many rows, a graph doubles the time or worse, so it must save this share of the loss."""

Source = tuple[ScoreCues | SkillCues, np.ndarray]
"""What gives some cues, with the (rows, views, cues) held-out cues of the labelled rows."""


@attrs.frozen(eq=False, slots=False)
class Gating(fk.Record):
    """From a sample's cues to a factor between 0 and 2 on each view's exponent."""

    saved_as = "gating"

    sources: list[ScoreCues | SkillCues]
    mean: Annotated[np.ndarray, "views", "cues"]
    deviation: Annotated[np.ndarray, "cues"]
    coefficients: Annotated[np.ndarray, "cues"]
    plain: Linear
    """The pool without gates. The gated one counts on them to mute a view, and is bolder."""
    limit: float = 4.0
    """Standardised cues are clipped to this size."""

    def __call__(self, X: fk.Views, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The (rows, views) factors. If any cue is unknown, also the (rows, 1) share that is."""
        cues = np.concatenate([source.cues(X, evidence) for source in self.sources], axis=2)
        cues = _standard(cues, self.mean, self.deviation, self.limit)
        if not fk.has_gaps(cues):
            return gates(cues, self.coefficients), None
        lost = np.isnan(cues) @ fk.shares(np.square(self.coefficients), axis=0)
        return gates(np.nan_to_num(cues), self.coefficients), lost.mean(axis=1, keepdims=True)


@attrs.frozen(eq=False, slots=False, kw_only=True)
class Trial:
    """The plain pool on some labelled rows, against which cues are judged."""

    y: fk.Labels
    values: np.ndarray
    """(rows, views, classes), on the additive scale."""
    evidence: np.ndarray
    """What more weight on each view would add to the logits."""
    logits: np.ndarray
    prior: Prior
    """Centred on the pool's exponents."""
    has_features: bool

    def is_telling(self, cues: np.ndarray) -> bool:
        """Whether the cues would lower the loss. Rao's score test mostly tells without a fit."""
        standard, n_cues = _standard(cues, *_moments(cues)), cues.shape[2]
        loss, by_gate = self._loss_and_slopes
        by_row = np.einsum("iv,ivq->iq", by_gate, standard)
        gradient, information = by_row.sum(axis=0), by_row.T @ by_row + CUE_PENALTY * np.eye(n_cues)
        gain = gradient @ np.linalg.solve(information, gradient) / 2
        bar = _GAIN_A_CUE * n_cues * (1 + (_FEW_ROWS / len(self.y)) ** 2) + _LEAST_SHARE * loss
        bar *= 1 if self.has_features else _SCORES_ALONE
        if not _DOUBTFUL * bar < gain < bar:
            return bool(gain > bar)
        return self._plain_cost - self._cost(cues) > _SECOND_LOOK * bar

    def quickest(self, sources: list[Source]) -> list[Source]:
        """The sources without their graphs, unless those save enough to repay their searches."""
        lean = [_without_graphs(*source) for source in sources]
        with_graphs, without = (self._cost(_joined(some)) for some in (sources, lean))
        return sources if with_graphs < (1 - _SEARCH_SHARE) * without else lean

    def fit(self, sources: list[Source], plain: Linear, loss: Any) -> tuple[Gating, Any] | None:
        """The gating and these rows' factors, unless the fit fails to bear the tests out."""
        cues = _joined(sources)
        mean, deviation = _moments(cues)
        cues = _standard(cues, mean, deviation)
        gated = fit_linear(self.values, self.y, self.prior, cues=cues)
        if self._plain_cost - gated.cost < _GAIN_A_CUE * N_CUES:
            return None
        if loss is not None:
            gated = fit_linear(self.values, self.y, self.prior, loss=loss, cues=cues)
        found = gated.cue_coefficients
        gating = Gating(
            [source for source, _ in sources], mean, deviation, found, plain, _CUE_LIMIT
        )
        return gating, gates(cues, found)

    def _cost(self, cues: np.ndarray) -> float:
        cues = _standard(cues, *_moments(cues))
        return fit_linear(self.values, self.y, self.prior, cues=cues).cost

    @functools.cached_property
    def _loss_and_slopes(self) -> tuple[float, np.ndarray]:
        """The pool's loss, and its (rows, views) slope in each gate."""
        loss, slope = fk.objective_of(None, self.y)(self.logits.T)
        return loss, np.einsum("ivc,ci->iv", self.evidence, slope) * self.prior.centre

    @functools.cached_property
    def _plain_cost(self) -> float:
        return fit_linear(self.values, self.y, self.prior).cost


def _joined(sources: list[Source]) -> np.ndarray:
    return np.concatenate([cues for _, cues in sources], axis=2)


def _without_graphs(source: ScoreCues | SkillCues, cues: np.ndarray) -> Source:
    if isinstance(source, ScoreCues):
        return source, cues
    places = [place.without_graph() for place in source.places]
    return SkillCues(source.spaces, places), cues * (np.arange(N_CUES) >= N_GRAPH_CUES)


def _moments(cues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = cues.mean(axis=0)
    return mean, np.std(cues - mean, axis=(0, 1)) + np.sqrt(np.finfo(float).eps)


def _standard(
    cues: np.ndarray, mean: np.ndarray, deviation: np.ndarray, limit: float = _CUE_LIMIT
) -> np.ndarray:
    return np.clip((cues - mean) / deviation, -limit, limit)
