import pytest
from sklearn.svm import SVC

import fusionkit as fk
from helpers import strategy


@pytest.mark.parametrize("name", fk.available("strategy"))
def test_a_printed_recipe_reads_back(name):
    recipe = strategy(name).recipe()
    assert fk.parse_recipe(recipe).recipe() == recipe


def test_nested_parts_and_none():
    built = fk.parse_recipe(
        'name = "auto"\nvote_learner = "none"\ngraph.k = 9\n'
        'weighter = {name = "greedy", n_rounds = 5}'
    )
    again = fk.parse_recipe(built.recipe())
    assert (again.vote_learner, again.graph.k, again.weighter.n_rounds) == (None, 9, 5)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("ancor = 3", "Unknown key 'ancor'. Did you mean 'anchor'.*Valid: anchor, graph, loss"),
        ("[graph]\nkk = 3", "Unknown key 'graph.kk'.*Valid: graph.distance, graph.k"),
        ('loss = "infinite"', "Unknown loss 'infinite'"),
        ('anchor = "three"', "anchor can't be 'three'"),
        ("graph.k = 2.5", "graph.k takes a value like 6"),
        ("anchor = ", "line 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, lines, cause):
    (path := tmp_path / "mine.toml").write_text(f'name = "sslf"\n{lines}\n')
    with pytest.raises(ValueError, match=f"mine.toml: .*{cause}"):
        fk.read_recipe(path)


def test_a_python_object_has_no_recipe():
    with pytest.raises(ValueError, match="estimator of the strategy Stacking"):
        strategy("stacking", estimator=SVC()).recipe()


def test_a_recipe_needs_a_name():
    with pytest.raises(ValueError, match="needs name = .* which strategy"):
        fk.parse_recipe("anchor = 3")
