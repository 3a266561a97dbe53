"""Markdown tables that appear a row at a time."""

from __future__ import annotations


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
