"""Read search results and relevance judgements: TREC's files, MS MARCO's runs and BEIR's qrels."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Iterable
from typing import Literal

import attrs
import numpy as np
import polars as pl

from fusionkit.errors import examples
from fusionkit.tables.delimited import is_gzipped, plain_lines, read_bytes, read_fields
from fusionkit.tables.options import Source
from fusionkit.tasks.search.run_tables import nested, repeated_rows, stretches

_TEXT, _NUMBER = pl.String, pl.Float64
_TREC_RUN = {"query": _TEXT, "Q0": _TEXT, "doc": _TEXT, "rank": _NUMBER, "score": _NUMBER}
_TREC_RUN |= {"tag": _TEXT}
_MARCO_RUN = {"query": _TEXT, "doc": _TEXT, "rank": _NUMBER}
_TREC_QRELS = {"query": _TEXT, "iteration": _TEXT, "doc": _TEXT, "grade": _NUMBER}
_BEIR_QRELS = {"query": _TEXT, "doc": _TEXT, "grade": _NUMBER}
_BEIR_HEADER = re.compile(rb"(\s*)query[-_]id\tcorpus[-_]id\tscore[ \t]*")
_TREC_LINE = re.compile(rb"^[ \t]*\S+[ \t]+[Qq]0[ \t]+\S+[ \t]+\d+([ \t]+\S+){2}\s*$", re.MULTILINE)

_GLANCE = 4096
"""Bytes enough for several lines, so that one bad line does not hide what a file is."""
_CLEAR_MAJORITY = 3
"""Ranks that ignore the scores step each way about equally often, and show no direction."""


@attrs.frozen(eq=False)
class RunFile:
    """A table of query, doc and score, and what the file's ranks say of the scores."""

    table: pl.DataFrame
    lower_is_better: bool | None
    """None if the ranks don't show it."""


def is_run_file(path: str) -> bool:
    """Whether it starts like a TREC run. A pipe is left alone, since it can be read only once."""
    if not os.path.isfile(path):
        return False
    try:
        with gzip.open(path) if is_gzipped(path) else open(path, "rb") as file:
            return bool(_TREC_LINE.search(file.read(_GLANCE)))
    except (OSError, EOFError, zlib.error):  # Whichever reader comes next will say what is wrong.
        return False


def read_run(
    path: Source, *, distances: Literal["refuse", "negate", "keep"] = "refuse"
) -> dict[str, dict[str, float]]:
    """``{query: {document: score}}`` from a TREC or MS MARCO run at ``path``, gzipped or not.

    Parameters
    ----------
    distances
        What to do if the scores rise with the rank. ``"negate"`` makes higher better. After
        ``"keep"``, name the run in :class:`RankFusion`'s ``lower_is_better``.
    """
    if distances not in ("refuse", "negate", "keep"):
        raise ValueError(f"distances must be 'refuse', 'negate' or 'keep'; got {distances!r}.")
    run = read_run_file(os.fspath(path))
    if run.lower_is_better and distances == "refuse":
        raise ValueError(
            f"{path}: the scores rise with the rank, as distances do. Pass distances='negate'; "
            "or pass distances='keep', and name the run in lower_is_better."
        )
    sign = -1 if run.lower_is_better and distances == "negate" else 1
    return nested(run.table["query"], run.table["doc"].to_list(), run.table["score"] * sign)


def read_qrels(path: Source) -> dict[str, dict[str, int]]:
    """``{query: {document: grade}}`` from TREC's or BEIR's qrels at ``path``, gzipped or not."""
    table = read_qrels_file(os.fspath(path))
    return nested(table["query"], table["doc"].to_list(), table["grade"])


def read_run_file(path: str, lower_is_better: bool = False) -> RunFile:
    """A run with no scores to go by gets them from its ranks, in the direction given."""
    table = _run_fields(path)
    _refuse_repeats(path, table)
    n_rises, n_falls = _steps(table) if "score" in table else (0, 0)
    if not n_rises + n_falls and ("score" not in table or _is_flat(table)):
        table = table.with_columns(score=pl.col("rank") if lower_is_better else -pl.col("rank"))
    is_clear = max(n_rises, n_falls) > _CLEAR_MAJORITY * min(n_rises, n_falls)
    return RunFile(table.select("query", "doc", "score"), n_rises > n_falls if is_clear else None)


def read_qrels_file(path: str, runs: Iterable[pl.DataFrame] = ()) -> pl.DataFrame:
    """A table of query, doc and grade, which must judge some query of the ``runs``, if any."""
    data = _read(path)
    if header := _BEIR_HEADER.match(data):
        data = header[1] + data[header.end() :]  # A blank line keeps the others' numbers.
    table = read_fields(path, data, _BEIR_QRELS if header else _TREC_QRELS, by_tabs=bool(header))
    if table.is_empty():
        raise ValueError(f"{path} holds no judgements.")
    for line, grade in table.filter(pl.col("grade") % 1 != 0)["line", "grade"][:1].rows():
        raise ValueError(f"{path}, line {line}: the grade {grade} is not a whole number.")
    _refuse_repeats(path, table)
    asked = [run["query"].unique(maintain_order=True) for run in runs]
    if asked and not table["query"].is_in(pl.concat(asked).implode()).any():
        raise ValueError(
            f"{path}, line {table['line'][0]}: no run has query {table['query'][0]!r}, or any "
            f"other that this file judges. The runs have {examples(asked[0].to_list())}."
        )
    return table.select("query", "doc", pl.col("grade").cast(pl.Int64))


def _read(path: str) -> bytes:
    data = plain_lines(path, read_bytes(path), "UTF-8")
    if not data or data.isspace():
        raise ValueError(f"{path} is empty.")
    return data


def _run_fields(path: str) -> pl.DataFrame:
    data = _read(path)
    widths = {len(line.split()) for line in data[:_GLANCE].splitlines()}
    if len(_TREC_RUN) in widths or len(_MARCO_RUN) not in widths:
        return read_fields(path, data, _TREC_RUN, by_tabs=False).drop("Q0", "tag")
    table = read_fields(path, data, _MARCO_RUN, by_tabs=False)
    counted = pl.int_range(1, pl.len() + 1).over("query")
    for line in table.filter(pl.col("rank") != counted)["line"][:1]:
        raise ValueError(
            f"{path}, line {line}: in a run of three fields, the last must count 1, 2, 3 within "
            "each query, or it could be a score. Write TREC's six: query Q0 doc rank score tag."
        )
    return table


def _steps(table: pl.DataFrame) -> tuple[int, int]:
    """How often the score rises, and how often it falls, from one rank to the next."""
    queries = stretches(table["query"])
    onward = np.diff(table["rank"].to_numpy())
    onward[queries["size"].cum_sum().to_numpy()[:-1] - 1] = 0  # From one query to the next.
    if queries["query"].is_duplicated().any() or (onward < 0).any():
        return _steps(table.sort("query", "rank"))
    scores, is_step = table["score"].to_numpy(), onward > 0
    rises, falls = scores[1:] > scores[:-1], scores[1:] < scores[:-1]
    return int(np.count_nonzero(is_step & rises)), int(np.count_nonzero(is_step & falls))


def _is_flat(table: pl.DataFrame) -> bool:
    """Whether only the ranks tell any query's documents apart."""
    most = table.group_by("query").agg(pl.col("score", "rank").n_unique()).max()
    return bool(most["score"][0] == 1 < most["rank"][0])


def _refuse_repeats(path: str, table: pl.DataFrame) -> None:
    for query, doc, line in repeated_rows(table)["query", "doc", "line"][:1].rows():
        first = table.filter(query=query, doc=doc)["line"][0]
        raise ValueError(
            f"{path}, line {line}: document {doc!r} is listed twice for query {query!r}; "
            f"see line {first}."
        )
