"""How often each judge votes and is right, by the labels or else by a model's probabilities."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
from scipy import sparse, special

from fusionkit.data import arrays, frames
from fusionkit.data.rows import per_row
from fusionkit.data.views import Views
from fusionkit.errors import examples
from fusionkit.runtime.text_table import TextTable

_Z = float(special.ndtri(0.975))
_ROUNDS = 50
_TINY = 1e-6
"""Stands in for the variance of a judge who is always right, or never."""


@attrs.frozen(eq=False, repr=False, kw_only=True)
class JudgeTable:
    """The result of ``model.judge_table(X, y)``. Print it, or let a notebook show it.

    Parameters
    ----------
    judges, classes
        The names along the axes of the arrays.
    counts
        (judges,): the number of votes.
    accuracy
        (judges,): the estimated share of those that are right. NaN for a judge with no vote.
    interval
        (judges, 2): the ends of a 95% interval for the accuracy.
    confusion
        (judges, true class, voted class): each row sums to 1, or is NaN if the judge saw no item
        of that class.
    n_items, n_labeled
        The number of items, and of those whose label was given.
    """

    judges: list[Any]
    classes: np.ndarray
    counts: np.ndarray
    accuracy: np.ndarray
    interval: np.ndarray
    confusion: np.ndarray
    n_items: int
    n_labeled: int

    @property
    def note(self) -> str:
        """What the figures rest on."""
        if self.n_labeled == self.n_items:
            return f"Measured against the labels of all {self.n_items:,} items."
        labels = f"the labels of {self.n_labeled:,} of {self.n_items:,} items and from "
        return (
            f"These are estimates from {labels if self.n_labeled else ''}agreement. "
            "Judges that share their mistakes look better than they are."
        )

    def table(self) -> TextTable:
        """A row for each judge, to write as text, Markdown, LaTeX or HTML."""
        rows = [["judge", "votes", "accuracy", "95% interval"]]
        for judge, count, accuracy, (low, high) in zip(
            self.judges, self.counts, self.accuracy, self.interval
        ):
            figures = [f"{accuracy:.1%}", f"{low:.1%} to {high:.1%}"] if count else ["", ""]
            rows.append([str(judge), f"{count:,}", *figures])
        return TextTable(rows)

    def __repr__(self) -> str:
        return f"{self.table().text()}\n\n{self.note}"

    def _repr_html_(self) -> str:
        return f"{self.table().html()}<p>{html.escape(self.note)}</p>"


def known_classes(X: Views, y: Any, classes: np.ndarray) -> np.ndarray:
    """Each row's class number, or -1 where ``y`` has a gap or, by its index, lacks the row."""
    if y is None:
        return np.full(len(X), -1)
    if frames.is_pandas(y) and X.index is not None and len(y) < len(X):
        if arrays.is_default(y.index) or not y.index.isin(X.index).all():
            raise ValueError("y has fewer rows than X, so its index must name items of X.")
        y = y.reindex(X.index)
    labels = per_row(X, np.array(y, object) if isinstance(y, list) else y, "y").reshape(len(X))
    places = {arrays.spelling(name): place for place, name in enumerate(classes.tolist())}
    places, texts = {"": -1} | places, [arrays.spelling(label) for label in labels.tolist()]
    if unknown := sorted(set(texts) - set(places)):
        raise ValueError(f"y holds {examples(unknown)}; the classes are {examples(classes)}.")
    return np.array([places[text] for text in texts], np.intp)


def tabulate_judges(
    blocks: Iterable[np.ndarray],
    probabilities: np.ndarray,
    known: np.ndarray,
    judges: list[Any],
    classes: np.ndarray,
) -> JudgeTable:
    """From blocks of rows of class numbers, in which -1 is no vote, as it is no label in ``known``.

    A vote is right with the probability of its class. A model that is shrunk towards the plain
    vote makes the judges look alike, so the interval also spans that of an unshrunk estimate.
    """
    n_judges, n_classes = len(judges), len(classes)
    truth = np.where(known[:, None] < 0, probabilities, known[:, None] == np.arange(n_classes))
    cast = sparse.vstack([sparse.coo_array(votes + 1) for votes in blocks], format="coo")
    item, judge, vote = cast.row, cast.col, cast.data - 1
    counts, right = np.bincount(judge, minlength=n_judges), truth[item, vote]
    cells = judge * n_classes + vote
    expected = [np.bincount(cells, column[item], n_judges * n_classes) for column in truth.T]
    confusion = np.reshape(expected, (n_classes, n_judges, n_classes)).swapaxes(0, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        accuracy = np.bincount(judge, right, n_judges) / counts
        confusion = confusion / confusion.sum(axis=2, keepdims=True)
    worth = _effective_counts(cast, right, counts, accuracy)
    unshrunk = _likeliest_accuracy(cast, truth, known < 0)
    ends = np.hstack([_wilson_interval(share, worth) for share in (accuracy, unshrunk)])
    return JudgeTable(
        judges=list(judges),
        classes=classes,
        counts=counts,
        accuracy=accuracy,
        interval=np.column_stack([ends.min(axis=1), ends.max(axis=1)]),
        confusion=confusion,
        n_items=len(known),
        n_labeled=int(np.sum(known >= 0)),
    )


def _likeliest_accuracy(cast: sparse.coo_array, truth: np.ndarray, is_open: np.ndarray) -> Any:
    """By EM from ``truth``, for judges who err independently and evenly over the classes."""
    (n_items, n_judges), n_classes = cast.shape, truth.shape[1]
    cells = cast.row * np.int64(n_classes) + cast.data - 1
    counts, log_prior = np.bincount(cast.col, minlength=n_judges), np.log(truth.sum(axis=0) + 1)
    for _ in range(_ROUNDS):
        n_right = np.bincount(cast.col, truth.ravel()[cells], n_judges)
        log_odds = np.log((n_classes - 1) * (n_right + 1) / (counts - n_right + 1))
        logits = np.bincount(cells, log_odds[cast.col], truth.size).reshape(n_items, n_classes)
        truth = np.where(is_open[:, None], special.softmax(logits + log_prior, axis=1), truth)
    return n_right / np.maximum(counts, 1)


def _effective_counts(
    cast: sparse.coo_array, right: np.ndarray, counts: np.ndarray, accuracy: np.ndarray
) -> np.ndarray:
    """How many votes with a known truth would say as much about each judge's accuracy.

    The information is that of known truths, less the covariance of the judges' numbers of right
    votes (Louis, 1982). Its inverse allows for the other judges' accuracies being estimates too.
    """
    spread = np.sqrt(np.maximum(accuracy * (1 - accuracy), _TINY))[cast.col]
    answers, column = cast.row * np.int64(cast.data.max(initial=0)) + cast.data, cast.col
    shape = answers.max(initial=0) + 1, len(counts)
    by_answer = sparse.csc_array((np.sqrt(right) / spread, (answers, column)), shape)
    by_item = sparse.csc_array((right / spread, (cast.row, column)), cast.shape)
    missing = (by_answer.T @ by_answer - by_item.T @ by_item).toarray()
    values, vectors = np.linalg.eigh(np.diag(counts) - missing)
    # Wilson's interval adds z² votes of its own. They also bound what agreement can't identify.
    return np.maximum(1 / (vectors**2 @ (1 / (np.maximum(values, 0) + _Z**2))) - _Z**2, 0)


def _wilson_interval(share: np.ndarray, n: np.ndarray) -> np.ndarray:
    centre = n * share + _Z**2 / 2
    radius = _Z * np.sqrt(np.maximum(n * share * (1 - share), 0) + _Z**2 / 4)
    return np.clip(np.column_stack([centre - radius, centre + radius]) / (n + _Z**2)[:, None], 0, 1)
