"""A cell means the same in every format, and keys reach the output as they came."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fusionkit as fk

N = 60
RNG = np.random.default_rng(5)
Y = RNG.normal(50, 10, N).round(2)
A, B = (Y + RNG.normal(0, 2, (2, N))).round(2)
DAYS = pd.date_range("2024-01-01", periods=N)
FORMATS = ["csv", "parquet", "xlsx", "jsonl"]
AVERAGE = "-s average --task regression"

pytestmark = pytest.mark.usefixtures("cli")


def save(name, **columns):
    frame, suffix = pd.DataFrame(columns), name.partition(".")[2]
    if suffix == "jsonl":
        frame.to_json(name, orient="records", lines=True, date_format="iso")
    else:
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(name, index=False)
    return name


def table(output):
    return pd.read_csv(io.StringIO(output), dtype=str)


@pytest.mark.parametrize("suffix", FORMATS)
def test_kinds_are_those_of_the_cells_and_not_of_the_format(suffix):
    columns = {"date": DAYS, "number": A, "boolean": A > 50, "word": "1-2"}
    found = fk.read_table(save(f"t.{suffix}", **columns))
    assert list(map(found.kind, found.columns)) == list(columns)
    np.testing.assert_array_equal(found.numbers("boolean"), A > 50)


@pytest.mark.parametrize(
    "spelling", ["%F", "%d/%m/%Y", "%d.%m.%y", "%m.%Y", "%Y-%m", "%b %d, %Y", "%d-%b-%y %H:%M"]
)
def test_dates_and_words_for_nothing_are_no_views(spelling):
    months = pd.date_range("2015", periods=N, freq="MS").strftime(spelling)
    save("t.csv", id=range(N), made=months, tuning="none", flag=A > 50, y=Y, a=A, b=B)
    assert fk.read_dataset("t.csv", target="y").X.names == ["a", "b"]


@pytest.mark.parametrize(
    ("suffix", "days"),
    [
        *((suffix, DAYS) for suffix in FORMATS),
        ("parquet", DAYS.date),
        ("parquet", DAYS.tz_localize("UTC")),
        *(("csv", DAYS.strftime(one)) for one in ("%d/%m/%Y", "%F 00:00", "%b %d, %Y", "%FT%TZ")),
    ],
)
def test_a_day_is_one_key_however_it_is_saved(cli, suffix, days):
    save("a.csv", day=DAYS, p=A)
    fused = table(cli(f"fuse a.csv {save(f'b.{suffix}', day=days[::-1], p=B[::-1])} {AVERAGE}"))
    assert list(fused.day) == list(DAYS.strftime("%F"))
    np.testing.assert_allclose(fused.predicted.astype(float), (A + B) / 2)


def test_a_moment_is_one_key_in_any_zone():
    hours = pd.date_range("2024-03-30", periods=N, freq="h", tz="Europe/Paris")
    files = [save("a.csv", at=hours, p=A), save("b.parquet", at=hours.tz_convert("UTC"), p=B)]
    np.testing.assert_array_equal(fk.read_dataset(files, task="regression").X.scores.T, [A, B])
    save("b.parquet", at=hours.tz_localize(None), p=B)
    with pytest.raises(ValueError, match="only some files give a time zone"):
        fk.read_dataset(files, task="regression", allow_missing=True)


def test_days_that_some_files_lack_are_still_one_key():
    files = [save("a.csv", day=DAYS[:30], p=A[:30]), save("b.parquet", day=DAYS[20:], p=B[20:])]
    files.append(save("c.csv", day=DAYS[40:].strftime("%d/%m/%Y"), p=Y[40:]))
    data = fk.read_dataset(files, task="regression", allow_missing=True)
    assert list(data.ids) == list(DAYS.strftime("%F"))
    np.testing.assert_array_equal(data.X.scores[40:, 1:].T, [B[40:], Y[40:]])


def test_unclear_dates_join_only_if_spelled_alike():
    unclear = DAYS[:12].strftime("%d/%m/%Y")
    save("a.csv", day=DAYS.strftime("%d/%m/%Y"), a=A, b=B)
    save("labels.csv", day=unclear, y=Y[:12])
    np.testing.assert_array_equal(fk.read_dataset("a.csv", labels="labels.csv").y, Y[:12])
    save("a.csv", day=DAYS, a=A, b=B)
    with pytest.raises(ValueError, match="either of two dates"):
        fk.read_dataset("a.csv", labels="labels.csv")


@pytest.mark.parametrize("suffix", FORMATS[:3])
@pytest.mark.parametrize("flags", ["", "--time day", "--groups shop", "--id shop --id day"])
def test_each_key_column_reaches_the_output(cli, suffix, flags):
    keys = {"shop": np.repeat(["007", "a|b", "York"], 20), "day": np.tile(DAYS[:20], 3)}
    save(f"t.{suffix}", **keys, y=np.where(np.arange(N) % 20 < 19, Y, np.nan), a=A, b=B)
    fused = table(cli(f"fuse t.{suffix} --target y -s average --no-summary {flags}"))
    assert fused.iloc[:, :2].to_dict("list") == {
        "shop": ["007", "a|b", "York"],
        "day": ["2024-01-20"] * 3,
    }


def test_numbered_stores_and_weeks_are_a_key_despite_a_blank_row():
    save("t.csv", store=np.arange(N) // 20, week=np.arange(N) % 20, made=DAYS[0], y=Y, a=A, b=B)
    Path("t.csv").write_text(Path("t.csv").read_text().replace("\n1,0,", "\n,,,,,\n1,0,"))
    data = fk.read_dataset("t.csv", target="y", time="week", groups="store")
    assert (data.keys.columns, len(data.X)) == (["store", "week"], N)


def test_typed_keys_keep_their_type(cli):
    save("t.parquet", shop=7, day=DAYS, a=A, b=B)
    cli(f"fuse t.parquet --id shop --id day {AVERAGE} -o out.parquet")
    keys = [pd.read_parquet(name)[["shop", "day"]] for name in ("t.parquet", "out.parquet")]
    pd.testing.assert_frame_equal(*keys)


def test_a_template_keeps_its_own_dates(cli):
    save("t.parquet", day=DAYS, a=A, b=B)
    save("like.csv", day=DAYS[::-1].strftime("%d.%m.%Y"), sold=0.0)
    fused = table(cli(f"fuse t.parquet {AVERAGE} --like like.csv"))
    assert list(fused.iloc[-1]) == ["01.01.2024", str((A[0] + B[0]) / 2)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$2,050.20", "-$3.50", "$-1"], [2050.2, -3.5, -1]),
        (["2.050,20 €", "3,5 €", "NA"], [2050.2, 3.5, np.nan]),
        (["12.5%", "3 %", "0.5"], [0.125, 0.03, 0.5]),
        (["TRUE", "false", "None"], [1, 0, np.nan]),
    ],
)
def test_numbers_with_signs(cells, values):
    found = fk.read_table(save("t.csv", id=list("abc"), n=cells))
    np.testing.assert_array_equal(found.numbers("n"), values)


def test_two_currencies_are_not_added_up():
    with pytest.raises(ValueError, match="'£2.5' is not a number like the others"):
        fk.read_table(save("t.csv", id=list("ab"), n=["$1.5", "£2.5"])).numbers("n")


def test_json_lines_as_python_on_windows_writes_them():
    values = [0.5, np.nan, -np.inf]
    lines = (json.dumps({"id": 'a "NaN"', "p": p}) + "\r\n" for p in values)
    Path("t.jsonl").write_bytes("".join(lines).encode("utf-8-sig"))
    found = fk.read_table("t.jsonl")
    np.testing.assert_array_equal(found.numbers("p"), values)
    assert found.distinct("id") == ['a "NaN"']


def test_features_of_a_few_counts_or_booleans():
    save("t.csv", id=range(N), y=Y, a=A, b=B)
    save("f.csv", id=range(N), children=["0", "1", "2", "3+"] * 15, owns=RNG.random(N) < 0.5)
    origin = fk.read_dataset("t.csv", target="y", features="f.csv").origin
    assert (origin.features, origin.categorical) == (
        {"f": ["children", "owns"]},
        {"f": ["children"]},
    )


@pytest.mark.parametrize(
    ("first", "has_header"),
    [("item_id,1,0.1", True), ("day,mean,0.5", True), ("2024-01-01,1,0.5", False),
     ("2024-01-01,1,2", False), ("day,1,2", True)],
)  # fmt: skip
def test_a_header_over_dates_and_numbers(first, has_header):
    Path("t.csv").write_text(f"{first}\n2024-01-02,2,3\n2024-01-03,1,4\n")
    assert fk.read_table("t.csv").has_header == has_header


def test_marks_of_each_models_mistakes_are_no_key():
    for name, p in (("a", A), ("b", B)):
        wrong = np.where(np.roll(np.arange(N) < 9, int(p[0] * 100)), "+", "")
        save(f"{name}.csv", instance=np.arange(N) % 20 + 1, error=wrong, p=p)
    data = fk.read_dataset(["a.csv", "b.csv"], task="regression", score_columns="p")
    np.testing.assert_array_equal(data.X.scores.T, [A, B])


def test_a_score_is_not_set_aside_for_a_column_that_predicts_nothing():
    save("a.csv", id=range(N), score=A.astype(int), seconds=RNG.random(N), label=Y > 50)
    save("b.csv", id=range(N), score=B / 100)
    with pytest.raises(ValueError, match="'score' predicts the labels, and 'seconds' doesn't"):
        fk.read_dataset(["a.csv", "b.csv"], target="label")
    data = fk.read_dataset(["a.csv", "b.csv"], target="label", ignore="seconds")
    np.testing.assert_array_equal(data.X.scores[:, 0], A.astype(int))


@pytest.mark.parametrize("name", ["y", "Target", "label", "actual", "y_true", "Ground truth"])
@pytest.mark.parametrize("are_votes", [False, True])
def test_a_forgotten_target_is_no_view(name, are_votes):
    columns = {name: Y, "a": A, "b": B}
    save("t.csv", id=range(N), **{n: its > 50 if are_votes else its for n, its in columns.items()})
    task = "classification" if are_votes else "regression"
    with pytest.raises(ValueError, match=f"{name}' may hold true labels. Give --target"):
        fk.read_dataset("t.csv", task=task)
    assert fk.read_dataset("t.csv", task=task, score_columns=list(columns)).X.names == [*columns]


@pytest.mark.parametrize(("file", "column"), [("c", "label"), ("labels", "target")])
def test_a_file_of_labels_among_submissions_is_no_view(file, column):
    files = [save("a.csv", id=range(N), target=A), save("b.csv", id=range(N), target=B)]
    assert fk.read_dataset(files, task="regression").X.names == ["a", "b"]
    files.append(save(f"{file}.csv", id=range(N), **{column: Y}))
    with pytest.raises(ValueError, match="may hold true labels"):
        fk.read_dataset(files, task="regression")
