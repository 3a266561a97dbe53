"""Weights for search engines. The engines that can run here are in test_real_engines.py."""

import json

import numpy as np
import pytest

import fusionkit as fk
from fusionkit.cli import main


def search(depths=(30, 20, 25), names=("bm25", 'dé"nse {{x}}', "noise")):
    rng = np.random.default_rng(0)
    merit = rng.normal(size=(30, 60))
    runs = {}
    for noise, (name, depth) in enumerate(zip(names, depths), 1):
        scores = merit + rng.normal(0, noise, merit.shape)
        runs[name] = {
            query: {int(doc): row[doc] for doc in np.argsort(-row)[:depth]}
            for query, row in enumerate(scores)
        }
    return runs, {query: np.flatnonzero(row > 1).tolist() for query, row in enumerate(merit)}


RUNS, QRELS = search()


def fitted(name, options=None, **parameters):
    strategy = fk.create("strategy", name, **parameters)
    return fk.RankFusion(strategy, **options or {}).fit(RUNS, QRELS)


@pytest.fixture
def exported(tmp_path):
    def export(model, to):
        fk.export(model, tmp_path / "engine.json", to=to)
        return json.loads((tmp_path / "engine.json").read_bytes())

    return export


def assert_ranks_alike(model, names, weights, k=None, lowest=0):
    """Against the formulas in the engines' manuals, written out."""
    for query, ours in model.fuse(RUNS).items():
        theirs = dict.fromkeys(ours, 0)
        for name, weight in zip(names, weights, strict=True):
            hits = RUNS[name][query]
            low, high = min(hits.values()), max(hits.values())
            for rank, (doc, score) in enumerate(hits.items(), 1):
                scaled = (score - low) / (high - low) or lowest
                theirs[doc] += weight * (scaled if k is None else 1 / (k + rank))
        assert ours == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize("name", ["auto", "weighted", "weighted-sum", "weighted-rrf"])
def test_the_better_run_has_more_weight(name):
    weights = fitted(name).weights_
    assert list(weights) == sorted(weights, key=weights.get, reverse=True) == list(RUNS)
    assert sum(weights.values()) == pytest.approx(1)
    assert fitted(name, {"max_views": 1}).weights_ == pytest.approx(dict(zip(RUNS, [1, 0, 0])))
    unjudged = fk.RankFusion(name).fit(RUNS).weights_
    assert unjudged == pytest.approx(dict.fromkeys(RUNS, 1 / 3))


@pytest.mark.parametrize("name", ["rrf", "combsum", "combmnz"])
def test_given_weights_show_as_shares(name):
    weights = fitted(name, run_weights=dict(zip(RUNS, [1, 3, 4]))).weights_
    assert weights == pytest.approx(dict(zip(RUNS, [0.125, 0.375, 0.5])))


def test_a_rule_without_weights_shows_none():
    assert not hasattr(fitted("borda"), "weights_")


def test_opensearch_sums_scores(exported):
    model = fitted("weighted-sum", lowest=0.001)
    pipeline, weights = exported(model, "opensearch"), list(model.weights_.values())
    processor = {
        "normalization": {"technique": "min_max"},
        "combination": {"technique": "arithmetic_mean", "parameters": {"weights": weights}},
    }
    assert pipeline["phase_results_processors"] == [{"normalization-processor": processor}]
    assert pipeline["description"].endswith('bm25 (top 30), dé"nse {{x}} (top 20), noise (top 25)')
    assert_ranks_alike(model, RUNS, weights, lowest=0.001)


def test_opensearch_sums_ranks(exported):
    model = fitted("weighted-rrf", k=7)
    weights = list(model.weights_.values())
    combination = {"technique": "rrf", "rank_constant": 7, "parameters": {"weights": weights}}
    processors = exported(model, "opensearch")["phase_results_processors"]
    assert processors == [{"score-ranker-processor": {"combination": combination}}]
    assert_ranks_alike(model, RUNS, weights, k=7)


@pytest.mark.parametrize("max_views", [None, 2])
@pytest.mark.parametrize(("name", "kind"), [("weighted-sum", "linear"), ("weighted-rrf", "rrf")])
def test_elasticsearch(exported, tmp_path, name, kind, max_views):
    fk.save(fitted(name, {"max_views": max_views}), tmp_path / "model.fusion")
    model = fk.load(tmp_path / "model.fusion")
    body = exported(model, "elasticsearch")["retriever"][kind]
    parts = body["retrievers"]
    assert body["rank_window_size"] == 30
    assert {part.get("normalizer") for part in parts} == {"minmax" if kind == "linear" else None}
    names, weights = zip(*((part["retriever"]["run"], part["weight"]) for part in parts))
    assert list(names) == model.used_views_
    assert_ranks_alike(model, names, weights, body.get("rank_constant"))


def test_ranks_do_not_depend_on_the_scale(exported):
    flipped = {query: {d: -s for d, s in hits.items()} for query, hits in RUNS["bm25"].items()}
    runs, options = RUNS | {"bm25": flipped}, {"lower_is_better": "bm25"}
    model = fk.RankFusion("weighted-rrf", normalizer="z-score", **options).fit(runs, QRELS)
    assert exported(model, "langchain") == exported(fitted("weighted-rrf"), "langchain")
    with pytest.raises(ValueError, match="'bm25' holds distances"):
        exported(fk.RankFusion("weighted-sum", **options).fit(runs), "elasticsearch")


@pytest.mark.parametrize(
    ("to", "name", "parameters", "message"),
    [
        *[
            (to, "auto", {}, "strategy weighted-rrf")
            for to in ("opensearch", "qdrant", "langchain")
        ],
        ("elasticsearch", "combmnz", {}, "strategy weighted-rrf, or weighted-sum"),
        ("elasticsearch", "weighted-sum", {"lowest": 0.001}, "with lowest=0\\."),
        ("elasticsearch", "combsum", {"options": {"normalizer": "z-score"}}, "min-max"),
        ("elasticsearch", "rrf", {"k": 0}, "whole number from 1;"),
        ("opensearch", "weighted-sum", {}, "with lowest=0.001"),
        ("opensearch", "rrf", {"k": 20_000}, "from 1 to 10,000"),
        ("qdrant", "weighted-rrf", {}, "with k=0"),
        ("qdrant", "weighted-sum", {}, "with k=0"),
        (None, "rrf", {}, "one of opensearch, elasticsearch, qdrant, langchain"),
        ("langchain", "weighted-sum", {}, "strategy weighted-rrf"),
        ("langchain", "rrf", {"k": 2.5}, "whole number"),
        ("langchain", "rrf", {"options": {"max_views": 1}}, "only run 'bm25'"),
    ],
)
def test_another_ranking_is_refused(exported, tmp_path, to, name, parameters, message):
    with pytest.raises(ValueError, match=message):
        exported(fitted(name, **parameters), to)
    assert not list(tmp_path.iterdir())


def test_opensearch_takes_five_runs(exported):
    runs, _ = search([20] * 6, "abcdef")
    with pytest.raises(ValueError, match="max_views=5"):
        exported(fk.RankFusion("rrf").fit(runs), "opensearch")


def test_the_command_writes_the_same(exported, tmp_path):
    model, saved, written = fitted("weighted-rrf"), tmp_path / "m.fusion", tmp_path / "cli.json"
    fk.save(model, saved)
    main(["export", str(saved), "--to", "langchain", "-o", str(written)])
    assert json.loads(written.read_bytes()) == exported(model, "langchain")
