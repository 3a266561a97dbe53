"""Weighters that learn each view's reliability from how the views agree, and need no labels."""

from __future__ import annotations

import abc
from typing import Annotated, Self

import attrs
import numpy as np
from scipy import special

import fusionkit as fk
from fusionkit_plugins.weighters.agreement.dependence import independent_shares
from fusionkit_plugins.weighters.agreement.panel import Panel

_ROUNDS = 20
"""Of EM. The anchor makes it contract quickly."""
_SLACK = 2 / 3
"""How much of the anchor goes where the model holds: for independent views that are no rules."""
_TINY = 1e-10
_LEAST_STRENGTH = 1e-3
"""A useless view still decides a row that has no other."""


class _NaiveBayes(fk.Weighter):
    """``softmax(log prior + Σ evidence[view, its vote])``.

    A view that gives probabilities has said how sure it is. So as far as a row's scores are spread
    over the classes, the result is their mean, weighted by the views' reliability.
    """

    tasks = ("classification",)
    needs_scores = needs_probabilities = handles_missing = True

    evidence_: Annotated[np.ndarray, "views", "classes", "classes"]
    """The log likelihood of each vote (the second axis) under each true class."""
    log_prior_: Annotated[np.ndarray, "classes"]

    @abc.abstractmethod
    def estimate(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        """``evidence_`` and ``log_prior_``."""

    def learn(self, X: fk.Views, y: fk.Labels | None) -> None:
        self.evidence_, self.log_prior_ = self.estimate(Panel.of(X, y))

    def fit_jointly(self, X: fk.Views, y: fk.Labels | None, unlabeled: fk.Views) -> Self:
        """Learn from the unlabelled rows too."""
        self.evidence_, self.log_prior_ = self.estimate(Panel.of(X, y, unlabeled))
        return self

    def prior(self, X: fk.Views) -> fk.Array:
        scores = self.arranged(X).scores
        xp, n_classes = fk.namespace(scores), len(self.log_prior_)
        scores = xp.where(xp.isnan(scores), 0.0, scores)
        evidence = xp.asarray(self.evidence_.reshape(-1, n_classes))
        logits = xp.reshape(scores, (-1, self.evidence_[:, 0].size)) @ evidence
        posterior = fk.softmax(logits + xp.asarray(self.log_prior_))
        if not fk.may_hold((scores > 0) & (scores < 1)):
            return posterior
        mean = xp.asarray(self._strength) @ scores + _TINY
        # Gini's impurity of the row's scores, from 0 for votes to 1 if all classes are alike.
        total = xp.sum(xp.sum(scores, axis=2) ** 2, axis=1)
        impurity = (total - xp.sum(scores**2, axis=(1, 2))) / (total + _TINY) / (1 - 1 / n_classes)
        share = (1 - impurity[:, None]) ** 2
        return share * posterior + (1 - share) * mean / xp.sum(mean, axis=1, keepdims=True)

    def weights(self, X: fk.Views) -> np.ndarray:
        return fk.shares(self._strength * ~np.isnan(X.scores[:, :, 0]), axis=1)

    @property
    def _strength(self) -> np.ndarray:
        """How far each view's vote raises the log odds of its class, on average."""
        lift = np.einsum("vkk->v", self.evidence_) - self.evidence_.mean(axis=2).sum(axis=1)
        return np.maximum(lift / (len(self.log_prior_) - 1), _LEAST_STRENGTH)


@fk.component
class Agreement(_NaiveBayes):
    """Dawid and Skene's model of confusions, shrunk towards the plain vote.

    A view's confusion matrix is pulled towards its single accuracy, and that towards the accuracy
    of all views. Views that share their mistakes share one vote. Agreement shows who is right only
    among independent views, so the result falls back on the plain vote as far as they are not.
    Rows with labels are held at them.

    Parameters
    ----------
    anchor
        The share of the plain vote in the soft labels that the confusions are counted on. It
        falls to a third of this for independent views that name all the classes, and rises to 1
        for rules that each name one.
    confusion_rows
        The pull on a confusion matrix, in rows for each of its cells.
    accuracy_rows
        The pull on a view's accuracy, in rows.
    """

    anchor: float = attrs.field(
        default=0.3, validator=[attrs.validators.ge(0), attrs.validators.le(1)]
    )
    confusion_rows: float = attrs.field(default=1.0, validator=attrs.validators.gt(0))
    accuracy_rows: float = attrs.field(default=10.0, validator=attrs.validators.gt(0))

    independence_: float
    """The share of the votes that do not repeat another view's."""

    def estimate(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        own = independent_shares(panel)[:, None, None]
        self.independence_ = float(np.average(own.ravel(), weights=panel.n_votes + _TINY))
        trust = self.independence_**2  # It takes two independent views to agree.
        # A view that names one class on every row says nothing, not even in the plain vote.
        say = 1 - (1 - panel.variety) * panel.n_votes / len(panel)
        posterior = vote = panel.vote(own * say[:, None, None])
        variety = np.average(panel.variety, weights=panel.n_votes * say + _TINY)
        anchor = self.anchor * (1 - _SLACK * trust * variety)
        anchor += (1 - anchor) * (1 - variety) ** 2  # Two rules for one class can only agree.
        weight = panel.informative()[:, None]
        for _ in range(_ROUNDS):
            counts, totals = panel.counts(weight * ((1 - anchor) * posterior + anchor * vote))
            prior = (totals + 1) / np.sum(totals + 1)
            likelihoods, common = self._likelihoods(counts, prior, panel.variety)
            evidence = own * np.log(likelihoods)
            posterior = special.softmax(panel.add_up(evidence) + np.log(prior), axis=1)
        plain = self.independence_ * np.log(common)
        return trust * evidence + (1 - trust) * plain, np.log(prior)

    def _likelihoods(
        self, counts: np.ndarray, prior: np.ndarray, variety: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each view's P(vote | class), and that of a view with the accuracy of all."""
        n_classes = len(prior)
        n_votes, n_right = counts.sum(axis=(1, 2)), np.einsum("vkk->v", counts)
        overall = (n_right.sum() + 2) / (n_votes.sum() + 3)
        accuracy = (n_right + self.accuracy_rows * overall) / (n_votes + self.accuracy_rows)
        # A rule that names one class speaks by voting at all. So its votes on each class are set
        # against that class's share of all rows, and not of the rows that it voted on.
        variety = variety[:, None, None]
        chances = variety * counts.sum(axis=1, keepdims=True)
        chances += (1 - variety) * n_votes[:, None, None] * prior
        pull = self.confusion_rows * n_classes**2 * prior
        shrunk = (counts + pull * _even_confusions(accuracy, n_classes)) / (chances + pull)
        return shrunk, _even_confusions(overall, n_classes)

    def describe(self) -> dict[str, str]:
        found = f"{self.independence_:.0%} of the votes are independent of the others"
        return {"Agreement": f"reliability is estimated from agreement; {found}"}


def _even_confusions(accuracy: np.ndarray, n_classes: int) -> np.ndarray:
    """(..., classes, classes), with the mistakes spread evenly."""
    accuracy = np.asarray(accuracy)[..., None, None]
    return np.where(np.eye(n_classes), accuracy, (1 - accuracy) / (n_classes - 1))


@fk.component
class DawidSkene(_NaiveBayes):
    """A confusion matrix for each view, by maximum likelihood (Dawid and Skene, 1979).

    EM starts from the plain vote. Rows with labels are held at them.

    Parameters
    ----------
    max_iter, tol
        EM stops after this many rounds, or once no probability moves by more than ``tol``.
    """

    max_iter: int = attrs.field(default=100, validator=attrs.validators.ge(1))
    tol: float = 1e-5

    def estimate(self, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
        posterior = panel.vote(np.ones((len(panel.n_votes), 1, 1)))
        for _ in range(self.max_iter):
            counts, totals = (one + _TINY for one in panel.counts(posterior))
            evidence = np.log(counts / counts.sum(axis=1, keepdims=True))
            log_prior, before = np.log(totals / totals.sum()), posterior
            posterior = special.softmax(panel.add_up(evidence) + log_prior, axis=1)
            if np.abs(posterior - before).max() < self.tol:
                break
        return evidence, log_prior
