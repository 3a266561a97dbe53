"""Given what export writes, Qdrant and LangChain rank as the model does."""

import json

import numpy as np
import pytest

import fusionkit as fk

qdrant_client = pytest.importorskip("qdrant_client")
ensemble = pytest.importorskip("langchain_classic.retrievers.ensemble")
documents = pytest.importorskip("langchain_core.documents")
runnables = pytest.importorskip("langchain_core.runnables")

N_DOCS, N_QUERIES = 80, 20
DEPTHS = {"noise": 10, "dense": 25, "sparse": 15}
rng = np.random.default_rng(0)
MERIT = rng.normal(size=(N_QUERIES, N_DOCS))
SCORES = {name: MERIT + rng.normal(0, sd, MERIT.shape) for name, sd in zip(DEPTHS, (9, 1, 1.5))}
QRELS = {query: np.flatnonzero(row > 1).tolist() for query, row in enumerate(MERIT)}


def top(run, query, depth):
    return np.argsort(-SCORES[run][query])[:depth].tolist()


def export(tmp_path, to, name, max_views=None, **parameters):
    """The exported arguments, and the model's own result."""
    runs = {run: {query: top(run, query, DEPTHS[run]) for query in QRELS} for run in DEPTHS}
    model = fk.RankFusion(fk.create("strategy", name, **parameters), max_views=max_views)
    fk.export(model.fit(runs, QRELS), tmp_path / "arguments.json", to=to)
    return json.loads((tmp_path / "arguments.json").read_bytes()), model.fuse(runs)


def assert_same_order(theirs, ours):
    """But for ties."""
    assert sorted(theirs) == sorted(ours)
    assert [ours[doc] for doc in theirs] == pytest.approx(list(ours.values()), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("weighted-rrf", {"k": 0}),
        ("weighted-rrf", {"k": 0, "max_views": 2}),
        ("rrf", {}),
        ("rrf", {"k": 2}),
    ],
)
def test_qdrant(tmp_path, name, settings):
    models, client = qdrant_client.models, qdrant_client.QdrantClient(":memory:")
    space = models.VectorParams(size=N_QUERIES, distance=models.Distance.DOT)
    client.create_collection("docs", dict.fromkeys(SCORES, space))
    # A document's vector holds its score for each query, which a unit vector picks out.
    vectors = {run: scores.T.tolist() for run, scores in SCORES.items()}
    client.upsert("docs", models.Batch(ids=list(range(N_DOCS)), vectors=vectors))
    arguments, fused = export(tmp_path, "qdrant", name, **settings)
    for query, vector in enumerate(np.eye(N_QUERIES).tolist()):
        prefetch = [
            models.Prefetch(query=vector, using=its["run"], limit=its["depth"])
            for its in arguments["prefetch"]
        ]
        fusion = models.RrfQuery(**arguments["query"])
        found = client.query_points("docs", fusion, prefetch=prefetch, limit=N_DOCS)
        assert_same_order([point.id for point in found.points], fused[query])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("weighted-rrf", {}),
        ("weighted-rrf", {"k": 0, "max_views": 2}),
        ("rrf", {"run_weights": {"sparse": 1, "dense": 3, "noise": 0}}),
    ],
)
def test_langchain(tmp_path, name, settings):
    def retriever(run, depth):
        return runnables.RunnableLambda(
            lambda query: [documents.Document(str(doc)) for doc in top(run, int(query), depth)]
        )

    arguments, fused = export(tmp_path, "langchain", name, **settings)
    arguments["retrievers"] = [retriever(**its) for its in arguments["retrievers"]]
    hybrid = ensemble.EnsembleRetriever(**arguments)
    for query, ours in fused.items():
        assert_same_order([int(doc.page_content) for doc in hybrid.invoke(str(query))], ours)
