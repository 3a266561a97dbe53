"""Which views share their mistakes, found without labels.

Views that err independently correlate only through the truth, so that r_jk = a_j · a_k, where a is
a view's correlation with the truth. Shared mistakes add to that. So a is fitted to the lower
envelope of the correlations, and what lies above it is the correlation of the errors.
"""

from __future__ import annotations

import numpy as np
from scipy import optimize, sparse

import fusionkit as fk
from fusionkit_plugins.weighters.agreement.panel import Panel

_STEPS = 30
_NOISE = 2.0
"""In standard errors: this much of an excess is put down to chance."""
_MOST_LOADING = 0.9
"""Views that agree more than this explains are likelier to be copies than to be perfect."""
_PAIRS_OF_VOTES = 2e7
"""The budget. Beyond it, a sample of the rows is enough."""


def independent_shares(panel: Panel) -> np.ndarray:
    """For each view, 1 over its design effect: 1/m for each of m copies, and 1 if independent."""
    n_views = len(panel.n_votes)
    first, second, correlation, n_shared, overlap = _correlations(panel)
    error = 1 / np.sqrt(n_shared * (panel.n_classes - 1))
    is_open = correlation < _MOST_LOADING**2  # The other pairs are copies under any loadings.

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(first, values, n_views)

    def cost(loading: np.ndarray) -> tuple[float, np.ndarray]:
        """Squared error below the envelope, and Cauchy's loss above it."""
        gap = is_open * (correlation - loading[first] * loading[second]) / error
        above = np.maximum(gap, 0) ** 2
        slopes = gap / (1 + above) / error * loading[second]
        return float(np.sum(gap**2 - above + np.log1p(above))), -4 * total(slopes)

    # The first start takes views that correlate most for the best, and the second for copies.
    mean = np.abs(fk.ratio(total(n_shared * correlation), total(n_shared), 0.0))
    bounds, options = optimize.Bounds(-_MOST_LOADING, _MOST_LOADING), {"maxfun": _STEPS}
    fits = [
        optimize.minimize(cost, np.sqrt(start), jac=True, bounds=bounds, options=options)
        for start in (mean, np.full(n_views, mean.mean()))
    ]
    loading = min(fits, key=lambda fit: fit.fun).x
    excess = correlation - loading[first] * loading[second]
    unexplained = np.sqrt(1 - loading**2)
    of_errors = (excess - _NOISE * error) / (unexplained[first] * unexplained[second])
    return 1 / (1 + total(of_errors.clip(0, 1) * overlap))


def _correlations(panel: Panel) -> tuple[np.ndarray, ...]:
    """For each ordered pair of views whose votes vary on the rows that they share: the two views,
    the correlation of their one-hot votes, the number of those rows, and its share of the first's.
    """
    ballots, n_classes = _sampled(panel.ballots), panel.n_classes
    named = [ballots[:, k::n_classes] for k in range(n_classes)]
    voted = sum(named[1:], named[0])
    shared = (voted.T @ voted).tocoo()
    is_pair = shared.row != shared.col
    first, second, n_shared = shared.row[is_pair], shared.col[is_pair], shared.data[is_pair]
    covariance, variances = np.zeros(len(first)), np.ones((2, len(first)))
    for votes in named if len(first) else []:
        both, alone = (votes.T @ votes).toarray(), (votes.T @ voted).toarray()
        means = np.array([alone[first, second], alone[second, first]]) / n_shared
        covariance += both[first, second] / n_shared - means[0] * means[1]
        variances -= means**2
    varies = (variances > 1 / n_shared**2).all(axis=0)  # The least variance is about 2/n.
    correlation = covariance[varies] / np.sqrt(variances[:, varies].prod(axis=0))
    first, second, n_shared = first[varies], second[varies], n_shared[varies]
    return first, second, correlation, n_shared, n_shared / voted.sum(axis=0)[first]


def _sampled(ballots: sparse.csr_array) -> sparse.csr_array:
    n_pairs = max(1.0, np.sum(np.diff(ballots.indptr) ** 2.0))
    return ballots[fk.sample_rows(ballots, int(ballots.shape[0] * _PAIRS_OF_VOTES / n_pairs))]
