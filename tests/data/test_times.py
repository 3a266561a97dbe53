"""When rows were issued, and when their outcomes were known."""

import numpy as np
import pandas as pd
import pytest

from helpers import labels_of, make_scores

X, Y = make_scores(120)
DAYS = pd.date_range("2024-01-01", periods=120)


@pytest.mark.parametrize(
    "time", [DAYS, DAYS.date, DAYS.to_period("D"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")]
)
def test_dates_of_any_kind_are_on_one_clock(time):
    np.testing.assert_array_equal(
        labels_of(X, Y, time=time).issued, 1704067200 + 86400 * np.arange(120)
    )


def test_no_split_trains_on_an_outcome_that_had_not_arrived():
    time = np.arange(120)
    splits = labels_of(X, Y, time=time, known=time + 7).splits()
    assert [test.min() - train.max() for train, test in splits] == [7] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": DAYS}, "needs time="),
        ({"time": np.arange(120), "known": DAYS}, "both dates, or both numbers"),
        ({"time": DAYS, "known": DAYS.astype(str)}, "known needs a number or a date"),
        ({"time": DAYS.where(DAYS.day > 1)}, "time needs a number or a date"),
    ],
)
def test_times_that_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        labels_of(X, Y, **options)
