"""compare on search results."""

import numpy as np
import polars as pl
import pytest
import pytrec_eval

import fusionkit as fk
from fusionkit.plots import QueryGainDisplay


def search(n_queries=30, seed=0):
    """Three runs of unlike depth, with tied scores. The last lacks a query."""
    random = np.random.default_rng(seed)
    runs, qrels = {"bm25": {}, "dense": {}, "sparse": {}}, {}
    for query in map("q{}".format, range(n_queries)):
        grades = random.choice(3, 60, p=[0.8, 0.1, 0.1])
        qrels[query] = {f"d{doc}": int(grade) for doc, grade in enumerate(grades)}
        for run, depth in zip(runs.values(), (25, 15, 8)):
            scores = (grades + random.normal(-5, 1.2, 60)).round(1)
            run[query] = {f"d{doc}": float(scores[doc]) for doc in np.argsort(-scores)[:depth]}
    del runs["sparse"]["q0"]
    return runs, qrels


@pytest.fixture(scope="module")
def result():
    return fk.compare(*search(), cv=2)


@pytest.mark.parametrize(
    ("title", "measure"),
    [("nDCG@10", "ndcg_cut_10"), ("MAP", "map"), ("P@10", "P_10"), ("Recall@100", "recall_100")],
)
def test_figures_are_trec_evals(result, title, measure):
    runs, qrels = search()
    runs["rrf"] = fk.RankFusion("rrf").fit(runs).fuse(runs)
    for name, run in runs.items():
        found = pytrec_eval.RelevanceEvaluator(qrels, {measure}).evaluate(run)
        wanted = sum(one[measure] for one in found.values()) / len(qrels)
        assert result.metrics[name][title] == pytest.approx(wanted)


def test_it_speaks_of_queries_and_runs(result, tmp_path):
    assert list(result.strategies) == ["auto", "rrf", "combsum"]
    assert result.is_gain
    assert "30 held-out queries" in result.method
    assert "view" not in repr(result)
    result.write_report(tmp_path / "report.html")
    assert "Which runs to keep" in (tmp_path / "report.html").read_text("utf-8")
    gains = QueryGainDisplay.from_comparison(result).gains
    assert gains.mean() == pytest.approx(100 * result.differences[result.best].estimate)


def test_leaving_a_run_out_equals_comparing_without_it():
    runs, qrels = search()
    whole = fk.compare(runs, qrels, "rrf")
    del runs["dense"]
    rest = fk.compare(runs, qrels, "rrf", leave_out=False)
    gain = whole.metrics["rrf"]["nDCG@10"] - rest.metrics["rrf"]["nDCG@10"]
    assert whole.contributions["dense"].estimate == pytest.approx(gain)


def test_tables_and_distances(result):
    runs, qrels = search()
    runs["dense"] = {q: {d: -s for d, s in hits.items()} for q, hits in runs["dense"].items()}
    rows = [(q, d, grade) for q, grades in qrels.items() for d, grade in grades.items()]
    table = pl.DataFrame(rows, ["query", "doc", "grade"], orient="row")
    found = fk.compare(runs, table, "rrf", task="ranking", lower_is_better="dense", metric="map")
    assert found.metric == "MAP"
    assert found.metrics["rrf"]["MAP"] == pytest.approx(result.metrics["rrf"]["MAP"])


def test_one_run_kept_scores_no_more_than_the_runs_do():
    found = fk.compare(*search(), "rrf", max_views=1, cv=2, leave_out=False)
    assert not found.is_gain


@pytest.mark.parametrize(
    "option", [{"groups": [1]}, {"coverage": 0.9}, {"joint": True}, {"cv": [([0], [1])]}]
)
def test_options_without_meaning_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fk.compare(*search(), **option)


def test_only_runs_take_lower_is_better():
    with pytest.raises(ValueError, match="lower_is_better"):
        fk.compare(np.eye(4), [0, 1, 0, 1], lower_is_better="a")


@pytest.mark.parametrize("gap", [None, {}, {"d0": 0.0}])
@pytest.mark.parametrize("baseline", [None, "a"])
def test_copies_of_a_run_with_gaps_give_no_gain(gap, baseline):
    runs, qrels = search(60)
    run = runs["bm25"]
    copies = {"a": dict(list(run.items())[:40]), "b": dict(list(run.items())[20:])}
    if gap is not None:
        copies = {name: dict.fromkeys(run, gap) | copy for name, copy in copies.items()}
    found = fk.compare(copies, qrels, "rrf", cv=2, baseline=baseline, leave_out=False)
    assert (found.is_gain, found.is_coverage_gain) == (False, True)
    assert "On the 20 queries with several runs, it shows no significant gain" in found.verdict


@pytest.mark.parametrize("strategies", [["combsum"], ["rrf", "combsum"]])
def test_the_gain_over_rrf_is_shown(strategies):
    found = fk.compare(*search(), strategies, cv=2, leave_out=False)
    direct = fk.compare(*search(), ["combsum", "rrf"], baseline="rrf", cv=2, leave_out=False)
    gain = direct.differences["combsum"].estimate
    assert found.usual_rule.difference.estimate == pytest.approx(gain)
    assert found.baseline in search()[0]
    assert "Against rrf, combsum " in found.verdict
    assert f"{100 * gain:+.2f}" in found.table().text().partition("combsum against rrf")[2]
    assert "gainst rrf" not in repr(direct)


def test_qrels_as_a_table_ask_for_the_task():
    runs, qrels = search(12)
    rows = [(q, d, grade) for q, grades in qrels.items() for d, grade in grades.items()]
    table = pl.DataFrame(rows, ["query_id", "doc_id", "relevance"], orient="row")
    with pytest.raises(ValueError, match=r"ranking\. Name the task with task="):
        fk.compare(runs, table)


def test_the_gains_by_query_need_runs():
    scores = np.random.default_rng(0).normal(size=(40, 2))
    found = fk.compare(scores, scores.sum(axis=1), "average", cv=2, leave_out=False)
    with pytest.raises(ValueError, match="needs a comparison of runs"):
        QueryGainDisplay.from_comparison(found)


def test_too_few_queries():
    with pytest.raises(ValueError, match="at least 10 judged queries"):
        fk.compare(*search(4))


def test_many_collections():
    found = fk.compare_many({"a": search(12, 1), "b": search(12, 2)}, cv=2)
    assert (found.metric, found.strategies) == ("nDCG@10", ["auto", "rrf", "combsum"])
