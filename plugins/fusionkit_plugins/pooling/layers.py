"""Layers of Gaussian coefficients, each with the variance that the data choose (empirical Bayes).

The layers add up to (rows, effects) effects, and a function says what those cost. All that is
known of the loss is its gradient in each row, whose square stands in for its curvature.
"""

from __future__ import annotations

import abc
from collections.abc import Callable

import numpy as np
from scipy import optimize, sparse, special

Cost = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From (rows, effects) effects to a negative log likelihood, and its gradient."""

_ODDS = 3.0
"""Before any label is seen, against weights that vary with the sample at all."""
_USUAL_DEVIATION, _STEPS = 0.7, np.linspace(-3, 3, 25)
"""A layer's deviation is log-normal around this, if it has any. Effects are in logits."""
_PSEUDO_ROWS = 3.0
"""A column's mean starts from this many rows of zeros."""
_TOLERANCES = (1e-3, 1e-3, 1e-5)
"""For each round of estimating the variances and then the coefficients. The last gives the fit."""
_STOPPING = {"maxiter": 50, "gtol": 0.05}
"""The gradient is in posterior deviations, of which a small part changes no prediction."""


class Layer(abc.ABC):
    """Coefficients that share a prior variance, and act on the effects in ``part``."""

    part: slice
    coefficients: np.ndarray
    variance = 0.0
    curvature: np.ndarray
    """Each coefficient's information at zero."""

    @abc.abstractmethod
    def effects(self, coefficients: np.ndarray) -> np.ndarray:
        """Linear in the coefficients."""

    @abc.abstractmethod
    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The transpose of :meth:`effects`."""

    @abc.abstractmethod
    def information(self, slopes: np.ndarray) -> np.ndarray:
        """The sum of the units' squared gradients. A unit's rows may share their luck."""

    def held_out(self, slopes: np.ndarray) -> np.ndarray:
        """Each row's effects without its own unit, which hardly moves a shared coefficient."""
        return self.effects(self.coefficients)


class TableLayer(Layer):
    """``design @ coefficients @ directions``, for a sparse design."""

    def __init__(self, design: Design, part: slice, directions: np.ndarray) -> None:
        self.design, self.part, self.directions = design, part, directions
        self.coefficients = np.zeros((design.matrix.shape[1], len(directions)))

    def effects(self, coefficients: np.ndarray) -> np.ndarray:
        return self.design.matrix @ (coefficients @ self.directions)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        return self.design.matrix.T @ slopes @ self.directions.T

    def information(self, slopes: np.ndarray) -> np.ndarray:
        return self.design.totals @ np.square(self._by_cell(slopes))

    def held_out(self, slopes: np.ndarray) -> np.ndarray:
        """One Newton step from the fit."""
        own, totals = self._by_cell(slopes), self.design.totals
        others = np.maximum(totals.T @ (totals @ own**2) - own**2, 0)
        steps = self.design.cells.T @ (own / (others + 1 / self.variance))
        return self.effects(self.coefficients) + steps @ self.directions

    def _by_cell(self, slopes: np.ndarray) -> np.ndarray:
        return self.design.cells @ (slopes @ self.directions.T)


class Design:
    """A sparse (rows, columns) matrix, and its sums over cells: one column within one unit."""

    def __init__(self, matrix: sparse.csr_array, units: np.ndarray) -> None:
        (n_rows, width), entries = matrix.shape, matrix.tocoo()
        keys = units[entries.row].astype(np.int64) * width + entries.col
        keys, cells = np.unique(keys, return_inverse=True)
        self.matrix = matrix
        self.cells = sparse.csr_array((entries.data, (cells, entries.row)), (len(keys), n_rows))
        self.totals = summing(keys % width, width)

    def regress(self, values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ridge coefficients for orthogonal columns, and each row's fit without its own unit."""
        sums, sizes = self.cells @ (weight[:, None] * values), self.cells.power(2) @ weight[:, None]
        all_sums, all_sizes = self.totals @ sums, self.totals @ sizes + _PSEUDO_ROWS
        others = (self.totals.T @ all_sums - sums) / (self.totals.T @ all_sizes - sizes)
        return all_sums / all_sizes, self.cells.T @ others


class CueLayer(Layer):
    """``cues @ coefficients`` for (rows, effects, cues) cues, whose coefficients effects share."""

    def __init__(
        self, cues: np.ndarray, part: slice, units: np.ndarray, slopes: np.ndarray
    ) -> None:
        self.part, self.by_unit = part, summing(units, units.max() + 1)
        self.directions = principal_axes(np.einsum("ie,ieq->iq", slopes[:, part], cues))
        self.cues = np.tensordot(self.directions, cues.T, 1)
        self.coefficients = np.zeros(len(self.directions))

    def effects(self, coefficients: np.ndarray) -> np.ndarray:
        return np.tensordot(coefficients, self.cues, 1).T

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        return self.cues.reshape(len(self.cues), -1) @ slopes.T.ravel()

    def information(self, slopes: np.ndarray) -> np.ndarray:
        return np.square(self.by_unit @ np.einsum("ie,qei->iq", slopes, self.cues)).sum(axis=0)


class _Sum:
    """Layers added up. All their tables make one, so that one sparse product serves them all."""

    def __init__(self, layers: list[Layer], shape: tuple[int, ...]) -> None:
        self.layers, self.n_effects = layers, shape[1]
        designs = dict.fromkeys(one.design for one in layers if isinstance(one, TableLayer))
        blocks = [sparse.csr_array((shape[0], 0)), *(design.matrix for design in designs)]
        ends = np.cumsum([block.shape[1] for block in blocks])
        self.spans = dict(zip(designs, map(slice, ends, ends[1:])))
        self.matrix = sparse.hstack(blocks, format="csr")
        self.transposed = self.matrix.T

    def effects(self) -> np.ndarray:
        table = np.zeros((self.matrix.shape[1], self.n_effects))
        for one in self.layers:
            if isinstance(one, TableLayer):
                table[self.spans[one.design], one.part] += one.coefficients @ one.directions
        effects = np.asfortranarray(self.matrix @ table)  # A layer's part is then contiguous.
        for one in self.layers:
            if not isinstance(one, TableLayer):
                effects[:, one.part] += one.effects(one.coefficients)
        return effects

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """For all the coefficients, in one row."""
        table = self.transposed @ slopes
        gradients = [
            table[self.spans[one.design], one.part] @ one.directions.T
            if isinstance(one, TableLayer)
            else one.gradient(slopes[:, one.part])
            for one in self.layers
        ]
        return np.concatenate(gradients, axis=None)


def summing(labels: np.ndarray, n_labels: int) -> sparse.csr_array:
    """The matrix that sums the rows of each label."""
    rows = np.arange(len(labels))
    return sparse.csr_array((np.ones(len(rows)), (labels, rows)), (n_labels, len(rows)))


def principal_axes(slopes: np.ndarray) -> np.ndarray:
    """Directions in which the gradients are uncorrelated, so that each is evidence of its own."""
    return np.linalg.eigh(slopes.T @ slopes)[1].T


def estimate_variance(scores: np.ndarray, information: np.ndarray) -> tuple[float, float]:
    """s², given that a coefficient's score at zero is N(0, h + s²h²), for its information h.

    Returns its posterior's geometric mean, and the log Bayes factor against s = 0.
    """
    squares, variances = np.square(scores), np.square(_USUAL_DEVIATION * np.exp(_STEPS))
    log_posterior = special.log_softmax(-(_STEPS**2) / 2) + [
        np.sum(squares / (information + 1 / variance) - np.log1p(variance * information)) / 2
        for variance in variances
    ]
    variance = np.exp(special.softmax(log_posterior) @ np.log(variances))
    return float(variance), float(special.logsumexp(log_posterior))


def fit_layers(
    cost: Cost,
    slopes: np.ndarray,
    layers: list[Layer],
    followers: list[Layer],
) -> np.ndarray | None:
    """Set each layer's variance and coefficients, from the cost's ``slopes`` at no effects.

    The ``followers`` only adjust to the other layers. Returns the rows' held-out effects, or None
    if no layer has any variance.
    """
    for tolerance in _TOLERANCES:
        live = _with_variance(layers, slopes)
        if not live:
            return None
        live += _with_variance(followers, slopes)
        slopes = _fit_coefficients(cost, live, slopes.shape, tolerance)
    held_out = np.zeros(slopes.shape)
    for layer in [*layers, *followers]:
        if layer.variance:
            held_out[:, layer.part] += layer.held_out(slopes[:, layer.part])
    return held_out


def _with_variance(layers: list[Layer], slopes: np.ndarray) -> list[Layer]:
    """Estimate the variances. Returns the layers that have some.

    A layer joins once it more likely has a variance than none. It then stays, since layers that
    overlap each make the other look needless. But of many layers some look good by chance, so the
    first join only if the mean of their Bayes factors overcomes the odds against them.
    """
    estimates = []
    for layer in layers:
        own = slopes[:, layer.part]
        if not layer.variance:  # A layer's own fit flattens the loss, which hides its evidence.
            layer.curvature = layer.information(own)
        scores = layer.curvature * layer.coefficients - layer.gradient(own)
        estimates.append(estimate_variance(scores, layer.curvature))
    evidences = np.array([evidence for _, evidence in estimates])
    if any(layer.variance for layer in layers):
        has_any = evidences.max() > 0
    else:
        has_any = bool(layers) and special.logsumexp(evidences) > np.log(_ODDS * len(layers))
    for layer, (variance, evidence) in zip(layers, estimates):
        before = layer.variance
        layer.variance = variance if has_any and (before or evidence > 0) else 0.0
        # Shrink with the prior, or its steep penalty would excuse any first step of the search.
        layer.coefficients = layer.coefficients * min(1, layer.variance / (before or 1.0)) ** 0.5
    return [layer for layer in layers if layer.variance]


def _fit_coefficients(
    cost: Cost, live: list[Layer], shape: tuple[int, ...], tolerance: float
) -> np.ndarray:
    """Move the coefficients to their posterior mode, and return the slopes there."""
    sizes = [layer.coefficients.size for layer in live]
    precision = np.repeat([1 / layer.variance for layer in live], sizes)
    # In units of its posterior deviation, every coefficient is about equally steep.
    unit = (precision + np.concatenate([layer.curvature.ravel() for layer in live])) ** -0.5
    total = _Sum(live, shape)

    def evaluate(flat: np.ndarray) -> tuple[float, np.ndarray]:
        for layer, own in zip(live, np.split(flat, np.cumsum(sizes))):
            layer.coefficients = own.reshape(layer.coefficients.shape)
        return cost(total.effects())

    def penalised(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slopes = evaluate(flat := scaled * unit)
        gradient = total.gradient(slopes)
        return loss + precision @ flat**2 / 2, (gradient + precision * flat) * unit

    start = np.concatenate([layer.coefficients.ravel() for layer in live]) / unit
    found = optimize.minimize(
        penalised, start, jac=True, method="L-BFGS-B", options=_STOPPING | {"ftol": tolerance}
    )
    return evaluate(found.x * unit)[1]
