import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.calibration import calibration_curve

import fusionkit as fk
from fusionkit import plots
from helpers import make_scores, make_views

X, Y = make_views(90)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_plots_of_a_comparison():
    result = fk.compare(X, Y, ["average"], baseline="a", leave_out=False)
    curves = plots.PrecisionRecallDisplay.from_comparison(result, label=1)
    area = curves.ax_.lines[0].get_ydata().mean()
    assert area == pytest.approx(result.per_class_ap["average"][1], abs=0.005)
    heights = [bar.get_height() for bar in plots.ClassAPDisplay.from_comparison(result).ax_.patches]
    np.testing.assert_allclose(heights[3:], 100 * result.per_class_ap["a"])
    ticks = plots.DifferenceDisplay.from_comparison(result).ax_.get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["average", "b", "c"]


def test_a_report_draws_every_strategy_and_names_what_it_leaves_out(tmp_path):
    names = ["average", "median", "max", "min", "product", "vote"]
    result = fk.compare(X, Y, names, baseline="a", cv=2, leave_out=False)
    assert set(plots.RocCurveDisplay.from_comparison(result).true_positive_rate) == {*names, "a"}
    result.write_report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("a. Left out: b, c.") == 4


def test_roc_calibration_and_number_of_views():
    result = fk.compare(*make_scores(n_classes=2, signal=0.7), "average")
    found = result.metrics["average"]
    rates = plots.RocCurveDisplay.from_comparison(result).true_positive_rate["average"]
    assert rates.mean() == pytest.approx(found["ROC AUC"], abs=0.005)
    drawn = plots.CalibrationDisplay.from_comparison(result).ax_.lines[0].get_xydata()
    wanted = calibration_curve(result.labels, result.predictions["average"][:, 1], n_bins=10)
    np.testing.assert_allclose(drawn.T[::-1], wanted)
    counts, scores = plots.ViewCountDisplay.from_comparison(result).ax_.lines[0].get_data()
    assert list(counts) == [1, 2, 3]
    assert scores[-1] == pytest.approx(100 * found["AP"])


def test_plots_of_a_model():
    model = fk.ScoreFusion("sslf").fit(X, Y)
    assert plots.WeightsDisplay.from_estimator(model, X).ax_.images[0].get_array().shape == (3, 90)
    solution = model.strategy_.solution_
    (line,) = plots.ConvergenceDisplay.from_solution(solution).ax_.lines
    np.testing.assert_array_equal(line.get_ydata(), solution.residuals["step"])
    weighter = fk.create("weighter", "dominant-set").fit(X, Y)
    outlines = plots.DominantSetDisplay.from_weighter(weighter, X, "b").ax_.patches
    assert [box.get_width() for box in outlines] == list(np.bincount(weighter.sets_[1]))


def test_weights_against_a_context():
    table = pd.DataFrame({"hour": np.linspace(0, 24, 90), "site": ["x", "y", None] * 30})
    rows = fk.Views(X.scores, features={"context": table})
    model = fk.ScoreFusion(fk.create("strategy", "weighted", weighter="gate"))
    weights = model.fit(rows, Y).fusion_weights(rows).mean(axis=2)
    draw = plots.ContextWeightsDisplay.from_estimator
    heights = [bar.get_height() for bar in draw(model, rows, "site").ax_.patches]
    np.testing.assert_allclose(heights, np.c_[weights[::3].mean(0), weights[1::3].mean(0)].ravel())
    for context in ("hour", 0, list(table["hour"])):
        np.testing.assert_array_equal(draw(model, rows, context).context, table["hour"])
    with pytest.raises(ValueError, match="'day' is in 0"):
        draw(model, rows, "day")
    with pytest.raises(ValueError, match="each of the 90 rows"):
        draw(model, rows, [1, 2])
    with pytest.raises(ValueError, match="missing in every row"):
        draw(model, rows, [None] * 90)
    hours = table["hour"].to_numpy()
    (line,) = plots.ContextWeightsDisplay(hours[:, None] / 24, hours, ["a"]).plot().ax_.lines
    np.testing.assert_allclose(line.get_ydata(), line.get_xdata() / 24, atol=0.04)
