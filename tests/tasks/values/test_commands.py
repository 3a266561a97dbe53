"""Predicted numbers and rows in time order, through files and the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fusionkit as fk

RANDOM = np.random.default_rng(0)
IDS = pd.Index([f"r{row}" for row in range(200)], name="id")
Y = RANDOM.normal(500, 100, 200)
P = Y[:, None] + RANDOM.normal(size=(200, 3)) * [15, 20, 30]
FUSE = "fuse a.csv b.csv c.csv --labels y.csv -s average --no-summary"


def write(name, rows=slice(None), **columns):
    pd.DataFrame(columns, IDS)[rows].sample(frac=1, random_state=ord(name[0])).to_csv(f"{name}.csv")


def write_views(values=P, rows=slice(None), suffix=""):
    for name, column in zip("abc", values.T):
        write(name + suffix, rows, price=column)


def read():
    return pd.read_csv("out.csv", index_col="id").loc[IDS[150:]]


@pytest.fixture(autouse=True)
def _files(cli):
    write_views()
    write("y", slice(150), price=Y)


def test_fuse_apply_and_the_library_agree_in_any_order(cli):
    model = fk.RegressionFusion(coverage=0.9).fit(P[:150], Y[:150])
    expected = np.column_stack([model.predict(P[150:]), model.predict_interval(P[150:])])
    write("wide", a=P[:, 0], b=P[:, 1], c=P[:, 2])
    for files in ("wide.csv", "c.csv a.csv b.csv"):
        cli(f"fuse {files} --labels y.csv --coverage 0.9 --no-summary -o out.csv --save m")
        assert list(read()) == ["predicted", "lower", "upper"]
        np.testing.assert_allclose(read(), expected, rtol=1e-4)
    fk.save(model.fit(pd.DataFrame(P[:150], columns=[*"abc"]), Y[:150]), "library")
    for path in ("m", "library"):
        cli(f"apply {path} b.csv c.csv a.csv -o out.csv")
        np.testing.assert_allclose(read(), expected, rtol=1e-4)
    assert "Intervals" in cli("show m")


def test_the_summary_and_compare(cli):
    assert "RMSE" in cli(
        "fuse a.csv b.csv c.csv --labels y.csv --max-views 2 --coverage 0.9 -o o.csv"
    )
    assert "RMSE" in cli("compare a.csv b.csv c.csv --labels y.csv -s median --no-contributions")


def test_whole_numbers_and_no_labels_need_the_task(cli):
    write_views(P.round())
    write("y", slice(150), price=Y.round())
    assert "--task" in cli(FUSE, status=1)
    cli(f"{FUSE} --task regression -o out.csv")
    np.testing.assert_allclose(read()["predicted"], P[150:].round().mean(axis=1))
    write_views()
    assert "--task" in cli("fuse a.csv b.csv -s average", status=1)
    cli("fuse a.csv b.csv -s average --task regression -o out.csv")
    np.testing.assert_allclose(read()["predicted"], P[150:, :2].mean(axis=1))


def test_several_outputs_fill_a_sample(cli):
    for name, column in zip("abc", P.T):
        write(name, rent=column / 9, price=column)
    write("y", slice(150), price=Y, rent=Y / 9)
    write("sample", slice(150, None), rent=0, price=0)
    cli(f"{FUSE} --target rent --target price --like sample.csv -o out.csv")
    np.testing.assert_allclose(read(), P[150:].mean(axis=1)[:, None] / [9, 1])


def test_features_alone_and_a_leak_among_them(cli):
    write("f", area=P[:, 0], tax=np.log(Y))
    line = "fuse --features f.csv --labels y.csv --no-summary -o out.csv"
    assert "'tax' is a copy or function" in cli(line, status=1)
    cli(f"{line} --ignore tax")
    assert np.corrcoef(read()["predicted"], Y[150:])[0, 1] > 0.9


def test_views_at_chance_stop(cli):
    write("y", slice(150), price=Y[::-1])
    assert "chance" in cli(FUSE, status=1)


@pytest.mark.parametrize("rows", [slice(None), slice(150, None)])
def test_logs_stop_at_fit_and_in_apply(cli, rows):
    cli(f"{FUSE} --save m")
    logs = P.copy()
    logs[rows, 1] = np.log(P[rows, 1])
    write_views(logs)
    write_views(logs, slice(150, None), "_new")
    for line in (FUSE, "apply m a_new.csv b_new.csv c_new.csv"):
        message = cli(line, status=1)
        assert "View 'b'" in message
        assert "View 'a'" not in message
        cli(f"{line} --trust")


def test_a_trend_and_one_wild_value_go_on(cli):
    moved = np.vstack([P[:150], 4 * P[150:]])
    moved[[3, 170], 0] = 1e9
    write_views(moved)
    cli(f"{FUSE} -o out.csv")
    assert np.median(read()["predicted"] / Y[150:]) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%A, %B %d, %Y", "%Y%m%d", "%FT%TZ"],
)
def test_dates_in_the_key_give_the_order(spelling):
    days = RANDOM.permutation(200) // 2
    dates = (pd.Timestamp("2023-11-20") + pd.to_timedelta(days, "D")).strftime(spelling)
    stores = pd.Series(days).groupby(days).cumcount()
    pd.DataFrame({"store": stores, "day": dates, "a": P[:, 0], "y": Y}).to_csv("t.csv", index=False)
    data = fk.read_dataset("t.csv", target="y", time="day", id_column=["store", "day"])
    assert list(np.unique(data.time, return_inverse=True)[1]) == list(days)


def test_dates_that_never_repeat_are_the_key():
    Path("t.csv").write_text("day,a,y\n2024-02-01,1.5,1.25\n2024-01-02,2.5,\n")
    data = fk.read_dataset("t.csv", target="y", time="day")
    assert list(data.unlabeled().ids) == ["2024-01-02"]


def test_an_ambiguous_date_is_refused(cli):
    Path("t.csv").write_text("day,a,y\n01/02/2024,1.5,1.25\n02/01/2024,2.5,2.25\n")
    assert "'01/02/2024' may be" in cli("fuse t.csv --target y --time day", status=1)


def test_a_view_scored_on_its_training_rows_stops(cli):
    write_views(Y[:, None] + (P - Y[:, None]) * [0.008, 2, 2])
    assert "'a' looks scored on its own" in cli(FUSE, status=1)


def test_time_reaches_the_fit(cli):
    write("y", slice(150), price=Y, week=np.arange(200)[::-1])
    cli(f"{FUSE} --target price --time week --coverage 0.9 -o out.csv")
    model = fk.RegressionFusion("average", coverage=0.9).fit(P[:150], Y[:150], time=-np.arange(150))
    np.testing.assert_allclose(read()[["lower", "upper"]], model.predict_interval(P[150:]))
