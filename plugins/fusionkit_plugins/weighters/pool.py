"""An opinion pool that shrinks towards a sound rule, not towards zero."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

import attrs
import numpy as np

import fusionkit as fk
from fusionkit_plugins.pooling.linear import Linear, Prior, fit_linear
from fusionkit_plugins.pooling.taming import Tamer

_MOST_ROWS, _MOST_CELLS = 100_000, 100_000_000
"""More labelled rows no longer move the few coefficients, and more scores take gigabytes."""
_FIRST_STAGE_ROWS = 3_000
"""The first stage only supplies a centre."""
_RULE = (0.6, 0.4)
"""Before any label is seen: the exponents of the geometric and of the arithmetic mean."""
_PSEUDO_ROWS, _EM_STEPS = 15, 30
"""Each view starts with the credit for this many rows, so few labels give nearly equal weights."""
_FEW_ROWS = 100
"""With fewer, biases and mixing terms say more about the sampling than about the classes."""
_positive = attrs.validators.gt(0.0)


def most_rows(X: fk.Views) -> int:
    """How many labelled rows are worth fitting on."""
    return min(_MOST_ROWS, _MOST_CELLS // X.scores[0].size)


def bias_penalty_for(y: fk.Labels, penalty: float) -> float:
    """More classes have more biases to overfit with."""
    return penalty * np.sqrt(max(1, y.n_classes - 1)) * (1 + (_FEW_ROWS / 2 / y.weight.sum()) ** 2)


def mixing_penalty_for(y: fk.Labels, penalty: float) -> float:
    return penalty * (1 + (2 * _FEW_ROWS / y.weight.sum()) ** 2)


@fk.component
class Pool(fk.FixedWeighter):
    """``softmax(Σ exponent·log(view) + exponent·log(mixture) + bias + probabilities @ mixing)``.

    The mixture is a weighted mean of the views, which one confidently wrong view can't veto; for
    the same reason, each view's logarithm is clipped to within reach of the views' median. A first
    stage fits the mixture's weights by EM, and two exponents: one for the mixture, and one that the
    views share by those weights. The second stage frees each view's exponent around that centre.
    The mixing term lets one class's probability speak for another.

    Parameters
    ----------
    loss
        A :class:`Loss` to train the exponents with. It sees the fused logits, and counts once for
        each row against the penalties; a temperature and biases then calibrate the result. None
        is the task's own loss.
    exponent_penalty
        On the squared distance of the exponents from their centre. In the second stage it is
        multiplied by the number of views.
    bias_penalty, mixing_penalty
        On the squares of those terms. They grow with the classes and the views.
    decay
        The views' exponents start from a total of ``0.6 · views ** (1 - decay)``: 0 leans towards
        the product of the views, and 1 towards their geometric mean.
    """

    tasks = ("classification", "multilabel", "regression")
    needs_scores = True
    needs_probabilities = True

    loss: Any = None
    exponent_penalty: float = attrs.field(default=8.0, validator=_positive)
    bias_penalty: float = attrs.field(default=0.5, validator=_positive)
    mixing_penalty: float = attrs.field(default=2.0, validator=_positive)
    decay: float = 0.8

    tamer_: Tamer | None
    mixture_: Annotated[np.ndarray, "views"]
    linear_: Linear
    """Over the views, and then the mixture."""

    records: ClassVar[tuple[type[fk.Record], ...]] = (Linear, Tamer)
    state_version = 2

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        rows, y = y.sample(most_rows(X))
        scores = X.scores if len(rows) == len(X) else X.scores[rows]
        values = y.task.to_additive(scores)
        self.tamer_ = Tamer.fit(values)
        self._fit_pool(scores, values if self.tamer_ is None else self.tamer_(values), None, y)

    def prior(self, X: fk.Views) -> np.ndarray:
        scores = self.arranged(X).scores
        return self.task_.from_additive(self._logits(scores, self._values(scores), None))

    def _values(self, scores: np.ndarray) -> np.ndarray:
        values = self.task_.to_additive(scores)
        return values if self.tamer_ is None else self.tamer_(values)

    def _logits(self, scores: np.ndarray, values: np.ndarray, gates: Any) -> np.ndarray:
        return self.linear_(self._members(scores, values, gates), scores)

    def _members(self, scores: np.ndarray, values: np.ndarray, gates: Any) -> np.ndarray:
        """The views and their mixture on the additive scale, under (rows, views) gates if any."""
        if gates is None:
            mixture = self.mixture_ @ scores
        else:
            values = values * gates[:, :, None]
            mixture = np.einsum("iv,ivc->ic", fk.shares(self.mixture_ * gates, axis=1), scores)
        return np.concatenate([values, self.task_.to_additive(mixture)[:, None]], axis=1)

    def _fit_pool(self, scores: np.ndarray, values: np.ndarray, gates: Any, y: fk.Labels) -> None:
        n_views, (some, sample) = scores.shape[1], y.sample(_FIRST_STAGE_ROWS)
        self.mixture_ = _mixture_weights(scores[some], sample)
        members = self._members(scores, values, gates)
        rules = np.array([[*self.mixture_, 0], [*np.zeros(n_views), 1]])
        prior = Prior(
            centre=np.array(_RULE) * [n_views ** (1 - self.decay), 1],
            exponent_penalty=self.exponent_penalty,
            bias_penalty=bias_penalty_for(y, self.bias_penalty),
        )
        centre = fit_linear(rules @ members[some], sample, prior).linear.exponents @ rules
        prior = attrs.evolve(
            prior,
            centre=centre,
            exponent_penalty=self.exponent_penalty * np.append(np.full(n_views, n_views), 2),
            mixing_penalty=mixing_penalty_for(y, self.mixing_penalty * n_views),
        )
        if self.loss is None:
            self.linear_ = fit_linear(members, y, prior, inputs=scores).linear
        else:
            ranking = fit_linear(members, y, prior, loss=self.part("loss")).linear
            self.linear_ = _calibrated(ranking.exponents, members, y, prior)
        self.weights_ = fk.shares(self._say())

    def _say(self) -> np.ndarray:
        """Each view's exponent, with its part of the mixture's."""
        exponents = self.linear_.exponents
        return exponents[:-1] + exponents[-1] * self.mixture_

    @staticmethod
    def upgrade_from_1(state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 had neither the mixture nor the clipping."""
        if "exponents_" in state:
            del state["multilabel_"]
            exponents = np.append(state.pop("exponents_"), 0)
            state["linear_"] = Linear(exponents, state.pop("bias_"), state.pop("mixing_"))
            state["mixture_"], state["tamer_"] = state["weights_"], None
        return state


def _mixture_weights(scores: np.ndarray, y: fk.Labels) -> np.ndarray:
    """The weights whose mean of the views makes the labels likeliest, by EM."""
    likelihoods = y.task.likelihoods(scores, y)
    weights = np.full(scores.shape[1], 1 / scores.shape[1])
    row_weights = np.repeat(y.weight, len(likelihoods) // len(y))
    for _ in range(_EM_STEPS):
        weights = weights * ((row_weights / (likelihoods @ weights)) @ likelihoods) + _PSEUDO_ROWS
        weights /= weights.sum()
    return weights


def _calibrated(exponents: np.ndarray, members: np.ndarray, y: fk.Labels, prior: Prior) -> Linear:
    """A ranking loss settles the exponents' ratios. The task's loss gives the scale and biases."""
    direction = fk.shares(exponents)
    total = Prior(
        centre=prior.centre.sum(keepdims=True),
        exponent_penalty=1.0,
        bias_penalty=prior.bias_penalty,
    )
    found = fit_linear((direction @ members)[:, None], y, total).linear
    return attrs.evolve(found, exponents=found.exponents * direction)
