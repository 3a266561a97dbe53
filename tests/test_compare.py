import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict

import fusionkit as fk
from fusionkit.data.ranking import Ranking
from fusionkit_plugins.learners.kernel_ridge import KernelRidge
from helpers import labels_of, make_scores, make_views, strategy


@pytest.mark.parametrize("seed", range(5))
def test_ranking_measures_with_ties_weights_and_blocks(seed):
    random = np.random.default_rng(seed)
    positive, weight, blocks = random.random(80) < 0.4, random.random(80) + 0.1, np.arange(80) % 4
    scores = (positive + random.normal(size=80)).round(seed % 3)
    ranking = Ranking(scores, positive, weight, blocks, 4)
    for replicate, kept in enumerate(blocks != left_out for left_out in range(-1, 4)):
        given, weights = (positive[kept], scores[kept]), {"sample_weight": weight[kept]}
        false, true, _ = metrics.roc_curve(*given, **weights)
        found = [ranking.average_precision(), ranking.roc_auc(), ranking.equal_error_rate()]
        wanted = [
            metrics.average_precision_score(*given, **weights),
            metrics.roc_auc_score(*given, **weights),
            np.interp(1, false + true, false),
        ]
        np.testing.assert_allclose([values[replicate] for values in found], wanted)


def test_the_figures_are_those_of_cross_validation():
    scores, y = make_scores(n_classes=2, signal=0.7)
    result = fk.compare(scores, y, ["weighted"], cv=KFold(4))
    proba = cross_val_predict(
        fk.ScoreFusion("weighted"), scores, y, cv=KFold(4), method="predict_proba"
    )
    found, by_class = (
        result.metrics["weighted"],
        metrics.average_precision_score(np.eye(2)[y], proba, average=None),
    )
    np.testing.assert_allclose(result.per_class_ap["weighted"], by_class)
    assert found["mAP"] == pytest.approx(by_class.mean())
    assert found["accuracy"] == pytest.approx(np.mean(proba.argmax(axis=1) == y))
    assert found["log loss"] == pytest.approx(metrics.log_loss(y, proba))
    assert found["ROC AUC"] == pytest.approx(metrics.roc_auc_score(y, proba[:, 1]))
    assert found["top precision"] == pytest.approx(y[np.argsort(-proba[:, 1])[:100]].mean())
    assert 0 < found["EER"] < 0.5 and found["seconds"] > 0  # noqa: PT018


def test_overlapping_splits_are_averaged():
    (scores, y), cv = make_scores(), ShuffleSplit(3, test_size=0.6, random_state=0)
    each = [
        fk.mean_average_precision(labels_of(scores[t], y[t]), scores[t, 0]) for _, t in cv.split(y)
    ]
    assert fk.compare(scores, y, "average", cv=cv).metrics["view 0"]["mAP"] == pytest.approx(
        np.mean(each)
    )


def test_a_real_gain_is_found_and_a_useless_view_is_exposed():
    scores, y = make_scores(600, signal=1.0)
    scores[:, 2] = make_scores(600, signal=0, seed=1)[0][:, 0]
    scores[::9, 0] = np.nan
    result = fk.compare(scores, y, ["auto", "rrf", strategy("median")])
    assert result.is_gain
    assert "significantly better" in result.verdict
    assert [added.low > 0 for added in result.contributions.values()] == [True, True, False]
    assert list(result.metrics)[:3] == ["auto", "rrf", "median"]


@pytest.mark.parametrize("sharpness", [1, 4])
def test_six_identical_views_report_no_gain(sharpness):
    scores, y = make_scores(600, 1)
    distorted = np.repeat(scores**sharpness * [1, 0.3, 0.6], 6, axis=1)
    result = fk.compare(distorted, y, ["average", "auto"], leave_out=False)
    assert not result.is_gain
    assert "no significant gain" in result.verdict


@pytest.mark.parametrize("group_size", [1, 6])
def test_equally_good_methods_rarely_differ(group_size):
    n_alarms = 0
    for seed in range(200):
        scores, y = make_scores(120 // (1 + (group_size > 1)), 2, 2, signal=0.8, seed=seed)
        rows = np.repeat(np.arange(len(y)), group_size)
        jittered = scores[rows] * np.random.default_rng(seed).uniform(0.99, 1, (len(rows), 1, 1))
        options = {"cv": 2, "groups": rows, "leave_out": False, "normalizer": "identity"}
        result = fk.compare(jittered, y[rows], "average", baseline="view 0", **options)
        # Undo the correction for two tests, so that this one stands at 5% by itself.
        n_alarms += result.differences["view 1"].p_value / 2 < 0.05
    assert 2 <= n_alarms <= 15


def test_views_are_trained_once_for_all_strategies(monkeypatch):
    calls, fit = [], KernelRidge.fit_held_out
    monkeypatch.setattr(KernelRidge, "fit_held_out", lambda *a: calls.append(1) or fit(*a))
    X, y = make_views(90)
    result = fk.compare(X.only(X.names), y, ["average", "sslf", "stacking"], cv=3, joint=True)
    assert len(calls) == 3 * 3
    assert result.metrics["sslf"]["accuracy"] > 0.9


def test_names_stay_text_in_every_export(tmp_path):
    scores, y = make_scores(90)
    names = ["<script>alert(1)</script>", r"a|b_c & 5% \input{x} $\bad$", "_\x1b[2Jline\nbreak"]
    result = fk.compare(fk.Views(scores, view_names=names), y, "average", baseline=names[1])
    assert r"a\|b\_c \& 5% \\input{x}" in result.to_markdown()
    assert r"b\_c \& 5\% \textbackslash{}input\{x\} \$" in result.to_latex()
    assert "\x1b" not in str(result)
    assert list(result.to_dataframe().index[1:]) == names
    assert result.to_dataframe().loc["average", "p"] == result.differences["average"].p_value
    result.write_report(tmp_path / "report.html", "<b>")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(raw in page for raw in ("<script", "<b>", "http:", "https:"))
    assert page.count("data:image/png") == 3


def test_progress(capsys):
    scores, y = make_scores(60)
    fk.compare(scores, y, "average")
    assert not capsys.readouterr().err
    fk.compare(scores, y, "average", progress=True)
    assert "Comparing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baseline": "avrage"}, "Did you mean 'average'"),
        ({"metric": "EER"}, "Unknown metric"),
        ({"cv": [(range(40), range(30, 60))]}, "never test a row that it trains on"),
        ({"cv": KFold(3), "groups": np.arange(60) % 7}, "one group on both sides"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        fk.compare(*make_scores(60), **options)
