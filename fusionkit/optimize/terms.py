"""A loss over all the classes: one term for each, which carries the rows' weights."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

import attrs
import numpy as np

_METHODS = ("value", "gradient", "prox", "prox_nonnegative", "prox_pair_norm")
_ROUNDING = 1e-9  # Weights that differ by less than this share are equal.


@attrs.frozen(eq=False)
class LossTerm:
    """One class's part of the loss: ``scale * loss.value(scores[pos], scores[neg])``."""

    pos: np.ndarray
    neg: np.ndarray
    loss: Any
    """Has the methods of a :class:`Loss`, with any row weights already bound."""
    scale: float = 1.0

    def value(self, scores: np.ndarray) -> float:
        """The term, given the class's score in every row."""
        return self.scale * self.loss.value(scores[self.pos], scores[self.neg])


def loss_terms(loss: Any, positive: np.ndarray, weight: Any = None) -> dict[int, LossTerm]:
    """The term of each column of ``positive`` (rows, classes) that has rows on both sides.

    A term's scale is the mean weight of its positives over that of all the rows. Within the term,
    a row counts as if it were repeated. A loss that takes no ``weights`` gets the scale alone, so
    it is refused unless the weights depend only on the rows' classes.
    """
    if getattr(loss, "is_pointwise", False):
        raise TypeError(
            f"This needs a loss that ranks positives above negatives, such as infinite-push, but "
            f"{loss} is a sum over rows. It can train a weighter, as in weighter__loss=."
        )
    weight = np.ones(len(positive)) if weight is None else np.asarray(weight, float)
    if weight.shape != (len(positive),) or not (np.isfinite(weight) & (weight >= 0)).all():
        raise ValueError("weight must hold a finite, non-negative number for each labelled row.")
    counts, is_even = weight > 0, _all_equal(weight[weight > 0])
    if not (is_even or takes_weights(loss) or _follows_classes(weight[counts], positive[counts])):
        raise TypeError(
            f"The rows have sample weights that differ within a class, and {loss} takes none. "
            "Give its methods a weights argument, or choose another loss."
        )
    terms = {}
    for column, is_positive in enumerate(positive.T):
        pos, neg = np.flatnonzero(is_positive & counts), np.flatnonzero(~is_positive & counts)
        if not (len(pos) and len(neg)):
            continue
        if is_even:
            terms[column] = LossTerm(pos, neg, loss)
        else:
            scale = float(weight[pos].mean() / weight[counts].mean())
            terms[column] = LossTerm(pos, neg, _bound(loss, weight[pos], weight[neg]), scale)
    return terms


def takes_weights(loss: Any) -> bool:
    """Whether every method that the loss offers has the argument ``weights``."""
    return all("weights" in inspect.signature(one).parameters for one in _methods(loss).values())


def _methods(loss: Any) -> dict[str, Any]:
    return {name: getattr(loss, name) for name in _METHODS if hasattr(loss, name)}


def _bound(loss: Any, *weights: np.ndarray) -> Any:
    if all(map(_all_equal, weights)) or not takes_weights(loss):
        return loss
    methods = _methods(loss).items()
    return types.SimpleNamespace(**{n: functools.partial(m, weights=weights) for n, m in methods})


def _all_equal(weight: np.ndarray) -> bool:
    return np.allclose(weight, weight[:1], rtol=_ROUNDING, atol=0)


def _follows_classes(weight: np.ndarray, positive: np.ndarray) -> bool:
    packed = np.packbits(positive, axis=1)
    _, first, pattern = np.unique(packed, axis=0, return_index=True, return_inverse=True)
    return np.allclose(weight, weight[first][pattern.ravel()], rtol=_ROUNDING, atol=0)
