import numpy as np
import pytest

import fusionkit as fk


def measured(name, levels, quantiles, outcomes):
    quantiles = np.array(quantiles, float)
    y = fk.create("task", "quantiles").read(fk.Views(quantiles[:, None]), outcomes, levels=levels)
    return fk.create("metric", name).check_labels(y).value(y, quantiles)


def test_wis_matches_a_case_worked_by_hand():
    # The outcome is 13. The 80% interval [2, 12] scores 10 + (2 / 0.2) * 1 = 20, the 50% interval
    # [4, 9] scores 5 + (2 / 0.5) * 4 = 21, and the median of 6 errs by 7.
    case = [0.1, 0.25, 0.5, 0.75, 0.9], [[2, 4, 6, 9, 12]], [13]
    wis = (7 / 2 + 0.1 * 20 + 0.25 * 21) / 2.5
    assert measured("wis", *case) == pytest.approx(wis)
    assert measured("mean-pinball", *case) == pytest.approx(wis / 2)


def test_wis_refuses_levels_that_form_no_intervals():
    with pytest.raises(ValueError, match="central intervals"):
        measured("wis", [0.5, 0.9], [[1, 2]], [1])


def test_calibration_error_forgives_ties_alone():
    assert measured("calibration-error", [0.1, 0.5], [[0, 0]] * 4, [0, 0, 0, 1]) == 0
    assert measured("calibration-error", [0.1, 0.5], [[2, 2]] * 4, [0, 0, 0, 1]) == 0.7
