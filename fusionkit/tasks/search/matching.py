"""Refuse runs whose ids are spelt so differently that nothing would be fused."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fusionkit.errors import examples
from fusionkit.tasks.search import ids
from fusionkit.tasks.search.runs import Run

_ONE_PAGE = 20
"""So few hits may all differ from another run's by chance."""
_GLANCE = 10_000
"""Among this many hits, runs nearly always meet, and the rest need no look."""


def check_shared_ids(runs: Iterable[Run], qrels: Run | None = None) -> None:
    """Shared queries must link all the runs, and so must shared documents.

    The qrels count as a link, so judged runs may search separate collections.
    """
    parts = [run for run in runs if len(run.docs)]
    judged = [] if qrels is None else [qrels]
    for groups in [[qrels, run] for run in parts if qrels is not None] or [parts]:
        for stray, other in _unlinked(groups, _share_a_query):
            raise ValueError(
                f"{stray.title} has no query in common with {_in_a_sentence(other)}: "
                f"{examples(stray.answered(), 3)} against {examples(other.answered(), 3)}. "
                "Spell the ids alike."
            )
    parts.sort(key=lambda run: len(run.docs) <= _ONE_PAGE)
    for stray, other in _unlinked([*judged, *parts], _share_a_document):
        if len(stray.docs) <= _ONE_PAGE:
            continue
        theirs, ours = (examples(ids.as_list(run.docs[:3])) for run in (stray, other))
        raise ValueError(
            f"{stray.title} has no document in common with {_in_a_sentence(other)}: {theirs} "
            f"against {ours}. Spell the ids alike. If the runs search separate collections, pass "
            "trust=True to fit, or add --trust."
        )


def _unlinked(parts: list[Run], meet: Callable[[Run, Run], bool]) -> list[tuple[Run, Run]]:
    """The parts that no chain of others joins to the first, each beside that one."""
    linked, rest = parts[:1], parts[1:]
    for part in linked:  # It grows as they are found.
        linked += [other for other in rest if meet(part, other)]
        rest = [other for other in rest if other not in linked]
    return [(stray, parts[0]) for stray in rest]


def _share_a_query(first: Run, second: Run) -> bool:
    return not set(first.answered()).isdisjoint(second.answered())


def _share_a_document(first: Run, second: Run) -> bool:
    return any(
        not set(ids.as_list(first.docs[:end])).isdisjoint(ids.as_list(second.docs[:end]))
        for end in (_GLANCE, None)
    )


def _in_a_sentence(run: Run) -> str:
    return run.title.replace("Run '", "run '").replace("The qrels", "the qrels")
