"""When a word that judges use is a class. Files and tables in memory follow these same rules."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from fusionkit.errors import examples

_NO_VOTE = re.compile(r"-1|abstain|error|n/?a|<na>|nan|null|none|#n/a|#.*[!?]|[\W_]*")
"""What people, programs and spreadsheets write where they have no answer."""
_AROUND_A_WORD = " \t\r\n\u00a0.,;:!\"'`*()[]"


class Remedies(NamedTuple):
    """What a message tells the user to do, in Python or on the command line."""

    missing: str
    """To say that the word ``{}`` is no vote."""
    classes: str
    """To say what the classes are."""
    columns: str
    """To say which columns are the judges."""


def is_whole(words: Collection[str]) -> bool:
    return bool(words) and all(word.removeprefix("-").isdecimal() for word in words)


def may_be_no_vote(word: str) -> bool:
    return bool(_NO_VOTE.fullmatch(word.strip().casefold()))


def refuse_gaps(judges: Mapping[str, set[str]], listed: set[str], how: Remedies) -> None:
    """Ask about the usual marks for no answer, and about a word among numbers.

    ``judges`` has each one's words, under the name that a message gives it. ``listed`` are the
    words that are known to be classes.
    """
    if not any(re.search(r"\w", word) for its in judges.values() for word in its):
        return  # All votes are symbols, such as + and -.
    for where, words in judges.items():
        others = {word for word in words if not is_whole([word])}
        strays = others if len(others) <= len(words) / 2 else ()
        for word in sorted(words - listed):
            if may_be_no_vote(word) or word in strays:
                raise unclear_gap(where, word, how)


def unclear_gap(where: str, word: str, how: Remedies) -> ValueError:
    return ValueError(
        f"{where}: {word} may be a class, or mean no vote. Either {how.missing.format(word)}, "
        f"or {how.classes}."
    )


def refuse_slips(
    judges: Mapping[str, set[str]], listed: set[str], how: Remedies, are_few: bool = False
) -> None:
    """A class has one spelling, and judges share their classes, at least through each other.

    If the items ``are_few``, a judge may well be alone in naming some class.
    """
    counts = Counter(word for words in judges.values() for word in words - listed)
    spellings: dict[str, list[str]] = {}
    for word in sorted({*counts, *listed}):
        spellings.setdefault(word.strip(_AROUND_A_WORD).casefold(), []).append(word)
    twins = {word: alike for alike in spellings.values() if alike[1:] for word in alike}
    for where, words in judges.items():
        new = sorted(words - listed)
        for word in filter(twins.__contains__, new):
            raise ValueError(
                f"{where}: {examples(twins[word])} may be one class. If so, spell votes and labels "
                f"alike. If not, {how.classes}."
            )
        lone = [word for word in new if counts[word] == 1]
        if lone and (not are_few or len(lone) == len(words) > 1):
            raise ValueError(
                f"{where}: {examples(lone)} is in no other column. Correct it, "
                f"{how.missing.format(lone[0])}, or {how.classes}. {how.columns}"
            )
    if not listed:
        _refuse_two_questions({where: its for where, its in judges.items() if len(its) > 1}, how)


def _refuse_two_questions(judges: Mapping[str, set[str]], how: Remedies) -> None:
    every = sorted(set[str]().union(*judges.values()))
    uses = np.array([[word in its for word in every] for its in judges.values()], float, ndmin=2)
    n_groups, groups = connected_components(uses.T @ uses)
    if n_groups > 1:
        where, words = next(iter(judges.items()))
        others = np.array(every)[groups != groups[every.index(min(words))]]
        raise ValueError(
            f"{where} holds {examples(sorted(words))}, and other columns {examples(others)}. If "
            f"all are classes, {how.classes}. {how.columns}"
        )
