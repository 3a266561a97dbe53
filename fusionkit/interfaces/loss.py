from __future__ import annotations

import abc

import numpy as np

from fusionkit.interfaces.component import Component


class Loss(Component):
    """A convex measure of how badly one class's fused scores rank its labelled rows.

    ``pos`` and ``neg`` are the scores of the class's positives and negatives: one-dimensional,
    never empty, and not to be changed. Implement :meth:`value` and at least one of these, each
    returning a ``(pos, neg)`` pair:

    - ``gradient(pos, neg)``, if the loss is differentiable;
    - ``prox(pos, neg, step)``, the x that minimises ``step * value(x) + |x - (pos, neg)|² / 2``.

    ``prox_nonnegative(pos, neg, step)``, the same minimiser over x ≥ 0, is an optional fast path.

    To take sample weights, give every method a last argument ``weights=None``. It is a pair of
    positive arrays, one for each side, and a row of weight 2 must count as two rows in the value.
    Without it, a loss takes class weights only. :func:`loss_terms` applies both kinds.
    """

    kind = "loss"
    tasks = ("classification", "multilabel", "ranking")

    @abc.abstractmethod
    def value(self, pos: np.ndarray, neg: np.ndarray) -> float:
        """The loss of one class."""
