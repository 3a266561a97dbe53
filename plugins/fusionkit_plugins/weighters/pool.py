"""A log-linear opinion pool that shrinks towards a sound rule, not towards zero."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Annotated

import attrs
import numpy as np
from scipy import optimize

import fusionkit as fk
from fusionkit_plugins.upgrades import drop_multilabel_flag

_MAX_ROWS, _MAX_CELLS = 100_000, 100_000_000
_MAX_MIXING_TERMS = 250_000
_FEW_ROWS = 50
_SINGLE_PRECISION_CELLS, _BLOCK_CELLS = 500_000, 250_000
_positive = attrs.validators.gt(0.0)


def most_rows(X: fk.Views) -> int:
    """How many labelled rows are worth fitting on."""
    return min(_MAX_ROWS, _MAX_CELLS // X.scores[0].size)


@attrs.frozen
class _Block:
    """Some rows, few enough to stay in the cache."""

    evidence: np.ndarray
    """(views, classes·rows)"""
    mixed: np.ndarray
    """(inputs, rows)"""
    log_loss: Callable[[np.ndarray], tuple[float, np.ndarray]]

    def loss_and_gradient(
        self, exponents: np.ndarray, bias: np.ndarray, mixing: np.ndarray
    ) -> tuple[float, np.ndarray]:
        logits = mixing.T @ self.mixed
        logits += (exponents @ self.evidence).reshape(len(bias), -1)
        logits += bias[:, None]
        loss, slope = self.log_loss(logits)
        slopes = [self.evidence @ slope.ravel(), slope.sum(axis=1), (self.mixed @ slope.T).ravel()]
        return loss, np.concatenate(slopes, dtype=float)


@fk.component
class Pool(fk.FixedWeighter):
    """``softmax(Σ exponent·log(view) + bias + probabilities @ mixing)``, by penalised log loss.

    The exponents are non-negative, and the weights are their shares. The mixing term lets one
    class's probability speak for another; it is left out where it would need over 250,000
    coefficients. Multi-label targets get a sigmoid for each label. Over 100,000 rows are sampled.

    Parameters
    ----------
    exponent_penalty
        On the squared distance of the exponents from ``views ** -decay``.
    bias_penalty, mixing_penalty
        On the squares of those terms. All three count against the loss summed over the rows, and
        these two are multiplied by 1 + (50 / rows)².
    decay
        0 shrinks towards the product of the views, and 1 towards their geometric mean.
    """

    needs_scores = True
    needs_probabilities = True

    exponent_penalty: float = attrs.field(default=10.0, validator=_positive)
    bias_penalty: float = attrs.field(default=0.5, validator=_positive)
    mixing_penalty: float = attrs.field(default=2.0, validator=_positive)
    decay: float = 0.8

    exponents_: Annotated[np.ndarray, "views"]
    bias_: Annotated[np.ndarray, "classes"]
    mixing_: Annotated[np.ndarray, "inputs", "classes"]

    state_version = 2
    upgrade_from_1 = staticmethod(drop_multilabel_flag)

    def learn(self, X: fk.Views, y: fk.Labels) -> None:
        _, n_views, n_classes = X.scores.shape
        rows, y = y.sample(most_rows(X))
        rows, y = rows[y.order], y[y.order]  # The same sums, whatever order the rows came in.
        is_large = len(rows) * n_views * n_classes > _SINGLE_PRECISION_CELLS
        n_mixed = n_views if n_views * n_classes**2 <= _MAX_MIXING_TERMS else 0

        def prepare(part: slice) -> _Block:
            scores = X.scores[rows[part]].astype(np.float32 if is_large else float, copy=False)
            return _Block(
                self.task_.to_additive(scores).transpose(1, 2, 0).reshape(n_views, -1),
                np.ascontiguousarray(scores[:, :n_mixed].reshape(len(scores), -1).T),
                y.task.loss(y[part]),
            )

        blocks = fk.map_blocks(prepare, len(y), max(64, _BLOCK_CELLS // (n_views * n_classes)))
        self.exponents_, self.bias_, self.mixing_ = self._minimise(blocks, y)
        self.weights_ = fk.shares(self.exponents_)

    def prior(self, X: fk.Views) -> np.ndarray:
        X = self.arranged(X)
        logits = self.exponents_ @ self.task_.to_additive(X.scores)
        logits += self.bias_
        logits += X.scores.reshape(len(X), -1)[:, : len(self.mixing_)] @ self.mixing_
        return self.task_.from_additive(logits)

    def _minimise(self, blocks: list[_Block], y: fk.Labels) -> tuple[np.ndarray, ...]:
        dtype, n_views = blocks[0].evidence.dtype, len(blocks[0].evidence)
        n_classes, total = y.n_classes, y.weight.sum()
        sizes = [n_views, n_classes, len(blocks[0].mixed) * n_classes]
        spread = sum(np.square(block.evidence).sum(axis=1) for block in blocks) / y.positive.size
        centre = np.repeat([n_views**-self.decay, 0, 0], sizes)
        penalty = np.repeat([self.exponent_penalty, self.bias_penalty, self.mixing_penalty], sizes)
        penalty = penalty.astype(float)
        # A few dozen rows say more about their own sampling than about the classes.
        penalty[n_views:] *= 1 + (_FEW_ROWS / total) ** 2
        # A timid view needs a large exponent, which says no more than a small one on a bold view.
        penalty[:n_views] *= np.clip(spread, 1e-6, 1)
        # Rough curvatures, which make the problem about equally steep in every direction.
        curvature = np.repeat([0.05, 0.2 / n_classes, 0.02 / n_classes], sizes) * total
        curvature[:n_views] *= np.clip(spread, 1e-6, 1)
        unit = 1 / np.sqrt(penalty + curvature)

        def unpack(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            exponents, bias, mixing = np.split(terms, np.cumsum(sizes)[:2])
            return exponents, bias, mixing.reshape(-1, n_classes)

        def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            terms = scaled * unit
            parts = unpack(terms.astype(dtype))

            def over(some: slice) -> list[tuple[float, np.ndarray]]:
                return [block.loss_and_gradient(*parts) for block in blocks[some]]

            results = fk.map_blocks(over, len(blocks), max(2, len(blocks) // 4))
            losses, slopes = zip(*itertools.chain(*results))
            pull = penalty * (terms - centre)
            return sum(losses) + pull @ (terms - centre), (sum(slopes) + 2 * pull) * unit

        least = np.repeat([0, -np.inf, -np.inf], sizes)
        with fk.single_threaded_blas():
            found = optimize.minimize(
                cost,
                centre / unit,
                jac=True,
                method="L-BFGS-B",
                bounds=optimize.Bounds(least, np.inf),
                options={"maxiter": 300, "ftol": 5e-6 if dtype == np.float32 else 1e-9},
            )
        return unpack(found.x * unit)
