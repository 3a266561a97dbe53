import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import fusionkit as fk
from fusionkit.comparing.many import holm, signed_rank
from helpers import make_views


def ranked(values, names="abcde", **more):
    scores = {f"set {n}": dict(zip(names, row)) for n, row in enumerate(values)}
    return fk.ManyComparison(scores=scores, metric="AP", **more)


def test_a_case_worked_by_hand():
    values = [[0.9, 0.8, 0.7], [0.6, 0.6, 0.1], [0.3, 0.5, 0.1 + 0.2]]
    result = ranked(values)  # The ranks are 1 2 3, 1.5 1.5 3 and 2.5 1 2.5.
    assert result.mean_ranks == pytest.approx({"a": 5 / 3, "b": 4.5 / 3, "c": 8.5 / 3})
    assert result.friedman == pytest.approx((3.8, np.exp(-1.9)))
    assert result.wilcoxon == {("b", "a"): 1, ("a", "c"): 1, ("b", "c"): 0.75}
    assert ranked(values, greater_is_better=False).mean_ranks["c"] == pytest.approx(3.5 / 3)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("seed", range(5))
def test_against_scipy(seed):
    random = np.random.default_rng(seed)
    tied, smooth = random.integers(4, size=(9, 4)), random.normal(size=15)
    assert ranked(tied).friedman == pytest.approx(tuple(stats.friedmanchisquare(*tied.T)))
    assert signed_rank(smooth)[1] == pytest.approx(stats.wilcoxon(smooth).pvalue)
    changes = tied[:, 0] - tied[:, 1]
    kept = changes[changes != 0]
    exact = stats.permutation_test(
        [np.sign(kept) * stats.rankdata(abs(kept))], np.sum, permutation_type="samples"
    )
    assert signed_rank(changes)[1] == pytest.approx(exact.pvalue)


def test_two_strategies_and_nothing_but_ties():
    assert ranked([[1, 0]] * 4 + [[1, 1]]).friedman == (4, 0.125)
    tied = ranked([[1, 1]] * 8)
    assert (tied.friedman, tied.wilcoxon) == ((0, 1), {("a", "b"): 1})
    assert "a and b share" in tied.verdict
    assert "No strategy is significantly better" in tied.verdict


@pytest.mark.parametrize(("n_strategies", "needed"), [(2, 6), (3, 7), (5, 9)])
def test_the_verdict_admits_too_few_sets(n_strategies, needed):
    row = list(range(n_strategies, 0, -1))
    assert f"at least {needed}" in ranked([row] * (needed - 1)).verdict
    assert not ranked([row] * (needed - 1)).significant_pairs
    assert "a is significantly better than b" in ranked([row] * needed).verdict


@pytest.mark.parametrize(("metric", "best"), [(None, max), ("log loss", min)])
def test_one_metric_for_sets_of_two_and_three_classes(metric, best):
    X, y = make_views(90)
    sets = {"two": (X.scores[..., 0], y == 0), "three": (X.scores, y, {"cv": 2})}
    names = ["average", "median"]
    result = fk.compare_many(sets, iter(names), cv=3, metric=metric)
    alone = fk.compare(X.scores, y, names, cv=2, metric=metric or "mAP", leave_out=False)
    assert result.metric == alone.metric
    assert result.scores["three"] == {name: alone.metrics[name][alone.metric] for name in names}
    assert result.greater_is_better == (best is max)


def test_a_baseline_is_corrected_only_for_its_own_tests():
    values = [[4, 3, 2 + (-1) ** n / 2, 2, 1] for n in range(8)]  # Eight wins give p = 2 / 256.
    assert not ranked(values).significant_pairs
    result = ranked(values, baseline="d")
    won = dict.fromkeys([("a", "d"), ("b", "d"), ("d", "e")], 4 * 2 / 256)
    assert result.wilcoxon == won | {("c", "d"): 1}
    assert "b is significantly better than d" in result.verdict
    assert "at least 8" in ranked(values[1:], baseline="d").verdict
    display = fk.plots.CriticalDifferenceDisplay.from_comparison(result, Figure().subplots())
    assert display.groups == [["c", "d"]]
    with pytest.raises(ValueError, match="baseline"):
        ranked(values, baseline="z")


@pytest.mark.parametrize(("metric", "baseline"), [("mAP", "median"), ("log loss", "a")])
def test_the_table_has_the_figures_of_compare(metric, baseline):
    X, y = make_views(90)
    names, options = ["average", "median"], {"cv": 2, "metric": metric, "baseline": baseline}
    result = fk.compare_many({"one": (X, y)}, names, **options)
    assert len(result.wilcoxon) == len({*names, baseline}) - 1
    alone = fk.compare(X, y, names, leave_out=False, **options)
    cell = result.table().rows[1][1]
    assert float(cell) == pytest.approx(float(alone.table([alone.metric]).rows[1][1]), abs=1e-3)


def test_bad_input():
    X, y = make_views(30)
    for sets, names, message in [
        ({}, ["average", "median"], "a dict"),
        ({"a": (X, y)}, "average", "two strategies"),
        ({"a": X}, ["average", "median"], "must be"),
        ({"a": (X, y, {"metric": "EER"})}, ["average", "median"], "share one metric"),
        ({"short": (X, y[1:])}, ["average", "median"], "data set 'short'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fk.compare_many(sets, names)
    with pytest.raises(ValueError, match="b has no AP on 'set 0'"):
        ranked([[1, np.nan]])


def test_tables_and_plot():
    result = ranked([[3 + n % 2, 4 - n % 2, 1] for n in range(10)], ["a_1", "<b>", "$c"])
    assert r"a\_1 over \$c" in result.to_latex()
    assert "| mean rank | 1.50 | 1.50 | 3.00 |" in result.to_markdown()
    assert "<b>" not in result._repr_html_()
    assert repr(result).endswith(result.verdict)
    display = fk.plots.CriticalDifferenceDisplay.from_comparison(result, Figure().subplots())
    assert display.groups == [["a_1", "<b>"]]
    display.figure_.draw_without_rendering()


def test_the_verdict_tells_of_gaps_in_the_baseline():
    random = np.random.default_rng(0)
    y = random.normal(size=60)
    full = y[:, None] + random.normal(size=(60, 3))
    gappy = full.copy()
    gappy[::2, 0] = np.nan
    named = {"full": full, "gappy": gappy}
    sets = {name: (fk.Views(one, view_names=list("abc")), y) for name, one in named.items()}
    result = fk.compare_many(sets, ["average", "median"], baseline="a")
    assert "a has gaps in gappy, where it is scored with a constant guess" in result.verdict
