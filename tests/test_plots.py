import numpy as np
import pytest
from matplotlib import pyplot

import fusionkit as fk
from fusionkit import plots
from helpers import make_views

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


def test_plots_of_a_model():
    model = fk.ScoreFusion("sslf").fit(X, Y)
    assert plots.WeightsDisplay.from_estimator(model, X).ax_.images[0].get_array().shape == (3, 90)
    solution = model.strategy_.solution_
    (line,) = plots.ConvergenceDisplay.from_solution(solution).ax_.lines
    np.testing.assert_array_equal(line.get_ydata(), solution.residuals["step"])
    weighter = fk.create("weighter", "dominant-set").fit(X, Y)
    outlines = plots.DominantSetDisplay.from_weighter(weighter, X, "b").ax_.patches
    assert [box.get_width() for box in outlines] == list(np.bincount(weighter.sets_[1]))
