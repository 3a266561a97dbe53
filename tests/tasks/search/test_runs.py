"""A run means the same as a dict, as pairs, as a table and as a file."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fusionkit as fk

DOCS = list("abcdef")
DENSE = {f"good{n}": 0.9 - 0.1 * n for n in range(6)}
LIBRARIES = pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])


def fitted(strategy="auto", **settings):
    return fk.RankFusion(strategy, **settings).fit({"x": {"q": DOCS}, "y": {"q": DOCS}})


def ranked(library, **columns):
    """Two queries that list a to f, in rows that are out of order."""
    rows = np.random.default_rng(0).permutation(12)
    columns = {"docno": DOCS, "rank": range(6), **columns}
    columns = {name: [values[row % 6] for row in rows] for name, values in columns.items()}
    return library({"qid": (rows // 6).tolist(), **columns})


@LIBRARIES
@pytest.mark.parametrize("lower_is_better", [None, "x"])
@pytest.mark.parametrize("columns", [{}, *({"score": [one] * 6} for one in (0.0, 1.0, None))])
def test_ranks_stand_in_for_scores(library, columns, lower_is_better):
    runs = {"x": ranked(library, **columns)}
    fused = fk.RankFusion(lower_is_better=lower_is_better).fit(runs).fuse(runs)
    assert list(fused["doc"]) == DOCS * 2


@pytest.mark.parametrize(
    "run",
    [
        ranked(pd.DataFrame, score=range(6)),
        ranked(pl.DataFrame, score=range(6)),
        {0: list(zip(DOCS, range(6))), 1: list(zip(DOCS, range(6)))},
    ],
)
def test_ranks_show_distances(run):
    with pytest.raises(ValueError, match=r"'x': the scores rise .* lower_is_better must name"):
        fk.RankFusion().fit({"x": run})
    fused = fitted(lower_is_better="x").fuse({"x": run, "y": {}})
    assert [list(hits) for hits in fused.values()] == [DOCS, DOCS]


def test_ranks_show_that_scores_are_no_distances():
    with pytest.raises(ValueError, match="must not name"):
        fitted(lower_is_better="x").fuse_query({"x": list(DENSE.items())})


def test_pairs_are_a_dict():
    model = fitted()
    expected = model.fuse_query({"x": DENSE, "y": DOCS})
    for pairs in (list(DENSE.items()), list(map(list, DENSE.items()))):
        assert model.fuse_query({"x": pairs, "y": DOCS}) == expected


@pytest.mark.parametrize(
    ("strategy", "normalizer"),
    [(name, "min-max") for name in ("auto", "rrf", "combsum", "combmnz", "combmax", "borda")]
    + [(name, "z-score") for name in ("auto", "combsum", "combmnz")],
)
@pytest.mark.parametrize("form", [dict, list])
def test_hits_that_all_score_zero_count_as_missed(strategy, normalizer, form):
    model = fitted(strategy, normalizer=normalizer)
    fused = model.fuse_query({"x": form((doc, 0.0) for doc in DOCS), "y": DENSE})
    assert list(fused)[:5] == list(DENSE)[:5]
    assert max(fused[doc] for doc in DOCS) <= fused["good5"]


def test_a_distance_of_zero_is_the_best_match():
    model = fitted(lower_is_better="x")
    assert model.fuse_query({"x": {"a": 0.0}}) == model.fuse_query({"x": {"a": 0.3}})


@pytest.mark.parametrize(
    "run",
    [
        {"q": {"a": None, "b": None}, "r": {"a": 1.0}},
        {"q": [("a", None), ("b", None)]},
        pd.DataFrame({"qid": "q", "doc": DOCS, "score": None}),
        pl.DataFrame({"qid": "q", "doc": DOCS, "score": np.nan}),
    ],
)
def test_hits_without_scores_do_not_vanish(run):
    with pytest.raises(ValueError, match="'x' has only None or NaN for scores for query 'q'"):
        fitted().fuse({"x": run, "y": {"q": DOCS}})


@LIBRARIES
def test_an_empty_table_found_nothing(library):
    nothing = library({"qid": [], "docno": [], "rank": [], "score": []})
    assert len(fitted().fuse({"x": nothing, "y": ranked(library)})) == 12


def test_a_second_vote_never_harms():
    hits = {"x": {"top": 9.0, "one": 5.0, "two": 5.0}, "y": {"a": 0.9, "two": 0.5, "b": 0.45}}
    fused = fitted("combmnz", normalizer="z-score").fuse_query(hits)
    assert fused["two"] > fused["one"]


def test_metrics_see_the_order_that_fuse_gives():
    runs = {"x": {"q": {"a": 1 - 1e-9, "b": 1 - 2e-9, "z": 0.1}}}
    assert fk.RankFusion("combsum").fit(runs).score(runs, {"q": ["a"]}, "recip_rank") == 1


def test_a_judgement_may_be_repeated_but_not_contradicted():
    runs = {"x": {"q": DOCS}, "y": {"q": DOCS}}
    qrels = pl.DataFrame({"qid": "q", "doc": ["b", "b"], "grade": 1})
    assert fitted().score(runs, qrels, "mrr") == 0.5
    with pytest.raises(ValueError, match="qrels: document 'b' is listed twice"):
        fitted().score(runs, qrels.with_columns(grade=pl.Series([1, 2])))


def spelt(query="q", doc="d"):
    return {f"{query}{n}": [f"{doc}{rank}" for rank in range(8)] for n in range(12)}


@pytest.mark.parametrize("qrels", [None, {f"q{n}": ["d0"] for n in range(12)}])
@pytest.mark.parametrize(("odd", "kind"), [(spelt(query="Q"), "query"), (spelt(doc="D"), "doc")])
def test_ids_that_never_meet_are_refused(odd, kind, qrels):
    runs = {"a": spelt(), "b": spelt(), "c": odd, "d": odd}
    with pytest.raises(ValueError, match=f"'c' has no {kind}"):
        fk.RankFusion().fit(runs, qrels)
    assert fk.RankFusion().fit(runs, qrels, trust=True).view_names_ == list(runs)


def test_judgements_link_separate_collections():
    runs = {"news": spelt(), "mail": spelt(doc="m")}
    qrels = {query: ["d0", "m0"] for query in runs["news"]}
    assert fk.RankFusion().fit(runs, qrels).score(runs, qrels) == 1


@pytest.mark.parametrize(
    ("runs", "fault"),
    [
        ([{"q": DOCS}], "runs must be a dict"),
        ({"x": DOCS}, "'x' must be a table, or a dict"),
        ({"x": {"q": {"a": "high"}}}, "a score that is no number"),
        ({"x": pl.DataFrame({"qid": [1], "doc": [1], "score": ["high"]})}, "no number"),
        ({"x": pl.DataFrame({"qid": [1], "score": [1]})}, "needs one column called doc"),
        ({"x": {"q": dict.fromkeys(DOCS, 0)}}, "scores every document 0"),
    ],
)
def test_what_is_no_run_is_refused(runs, fault):
    with pytest.raises((TypeError, ValueError), match=fault):
        fk.RankFusion().fit(runs)


def test_misuse_of_a_model_is_named():
    with pytest.raises(ValueError, match="depth must be at least 1"):
        fitted().fuse_query({"x": DOCS}, depth=0)
    with pytest.raises(TypeError, match="Give runs to fuse"):
        fitted().ranking_scores(np.ones((3, 2)))
    with pytest.raises(ValueError, match="run in lower_is_better: 'z'"):
        fitted(lower_is_better="z")
