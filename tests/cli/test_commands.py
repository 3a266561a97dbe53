import contextlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fusionkit as fk
from fusionkit.cli import main
from helpers import make_views

X, Y = make_views(120)
CLASSES, IDS = np.array(["pear", "apple", "fig"]), [f"{row:03}" for row in range(120)]
FUSE = "fuse a.csv b.csv c.csv --labels labels.csv"


def save(name, values, columns, rows=slice(None)):
    pd.DataFrame(values, pd.Index(IDS, name="id"), columns)[rows].to_csv(name)


def table(name):
    return pd.read_csv(name, dtype={"id": str})


@pytest.fixture(autouse=True)
def _files(cli):
    for view, name in enumerate("abc"):
        save(f"{name}.csv", X.scores[:, view], CLASSES)
        save(f"{name}_val.csv", X.scores[:, view], CLASSES, slice(80))
        save(f"{name}_new.csv", X.scores[:, view, ::-1], CLASSES[::-1], slice(80, None))
        save(f"{name}_features.csv", X.features[name], list("uvwxyz"))
    save("labels.csv", CLASSES[Y], ["label"], slice(80))


def test_fuse_and_apply_give_the_librarys_result(cli):
    assert "the views with auto" in cli(f"{FUSE} -o fused.csv --save model.fusion")
    model = fk.ScoreFusion().fit(fk.Views(X.scores[:80], classes=CLASSES), CLASSES[Y[:80]])
    fused = table("fused.csv")
    assert list(fused) == ["id", "predicted", "p_apple", "p_fig", "p_pear"]
    assert list(fused["id"]) == IDS[80:]
    assert list(fused["predicted"]) == list(model.predict(X.scores[80:]))
    np.testing.assert_allclose(fused.iloc[:, 2:], model.predict_proba(X.scores[80:]), atol=1e-3)
    first = cli("apply model.fusion a_new.csv b_new.csv c_new.csv")
    assert cli("apply model.fusion c_new.csv a_new.csv b_new.csv") == first
    assert first == Path("fused.csv").read_text()
    Path("b_new.csv").rename("other.csv")
    assert "VIEW=FILE" in cli("apply model.fusion a_new.csv other.csv c_new.csv", status=1)
    assert cli("apply model.fusion a_new.csv b=other.csv c_new.csv") == first


def test_separate_test_files(cli):
    cli(f"{FUSE} -o together.csv")
    cli(
        "fuse a_val.csv b_val.csv c_val.csv --labels labels.csv -o apart.parquet "
        "--test c_new.csv a_new.csv b_new.csv"
    )
    pd.testing.assert_frame_equal(
        pd.read_parquet("apart.parquet"), table("together.csv"), check_dtype=False
    )


@pytest.mark.parametrize("scores", ["", "a.csv b.csv c.csv"])
def test_features(cli, scores):
    features = "--features a_features.csv b_features.csv c_features.csv"
    cli(f"fuse {scores} --labels labels.csv -o fused.csv --save model.fusion {features}")
    assert np.mean(table("fused.csv")["predicted"] == CLASSES[Y[80:]]) > 0.9
    table("b_features.csv").iloc[::-1, ::-1].to_csv("b_features.csv", index=False)
    cli(f"apply model.fusion {scores} -o new.csv {features}")
    np.testing.assert_allclose(
        table("new.csv").iloc[80:, 2:], table("fused.csv").iloc[:, 2:], atol=1e-9
    )


def test_recipes_settings_and_batch_methods(cli):
    Path("mine.toml").write_text('name = "sslf"\nanchor = 5\nloss_weight = 1')
    cli(f"{FUSE} -s mine.toml --set graph.k=9 --set solver=admm --save model.fusion --joint")
    fitted = fk.load("model.fusion").strategy_
    assert (fitted.anchor_, fitted.graph_.k, "primal" in fitted.solution_.residuals) == (5, 9, True)
    assert len(cli(f"{FUSE} -s rrf").splitlines()) == 41
    assert "no model to save" in cli(f"{FUSE} -s rrf --save model.fusion", status=1)


def test_compare_with_a_target_column_and_groups(cli):
    for name in "abc":
        table(f"{name}.csv").assign(kind=CLASSES[Y], patient=np.arange(120) // 3).to_csv(
            f"{name}.csv", index=False
        )
    printed = cli("compare a.csv b.csv c.csv --target kind --groups patient --report report.html")
    assert "mAP added to" in printed
    assert printed.splitlines()[-1].replace("<", "&lt;") in Path("report.html").read_text()
    assert cli("compare a.csv b.csv --target kind -s max --format latex").startswith(r"\begin")


def test_formulas_stay_text(cli):
    for name in ("a.csv", "b.csv", "c.csv", "labels.csv"):
        text = Path(name).read_text().replace("fig", "=1+1").replace("\n119,", "\n@SUM(A1),")
        Path(name).write_text(text.replace("\n118,", "\n-x7,"))
    cli(f"{FUSE} -o fused.csv")
    fused = table("fused.csv")
    assert list(fused["id"][-2:]) == ["-x7", "'@SUM(A1)"]
    assert set(fused["predicted"]) == {"'=1+1", "apple", "pear"}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        (f"{FUSE} -o ./a.csv", 1, "also an input"),
        (f"{FUSE} -o x.csv --save x.csv", 1, "another output"),
        (f"{FUSE} -o nowhere/x.csv", 1, "folder does not exist"),
        (f"{FUSE} -s avrage", 1, "Did you mean 'average'"),
        (f"{FUSE} --set graph.kk=1", 1, "Valid: graph.distance, graph.k"),
        ("fuse a.csv z.csv --labels labels.csv", 1, "z.csv: No such file"),
        ("fuse a.csv b.csv -s stacking", 1, "No labels"),
        ("fuse a.csv b.csv --target nope", 1, "Unknown target column 'nope'"),
        ("apply a.csv b.csv", 1, "not a fusionkit model"),
        (f"{FUSE} --judges j.csv", 1, "--judges is for votes"),
        (f"{FUSE} --set graph.k", 1, "--set takes KEY=VALUE"),
        (f"{FUSE} --fill label keep", 1, "given with --like"),
        (f"{FUSE} --depth 0", 2, "a whole number from 1 up"),
        ("fuse a=a.csv a=b.csv --labels labels.csv", 1, "the same view name"),
        (
            "fuse a.csv --features a=a_features.csv --labels labels.csv --test a=a_new.csv",
            1,
            "need ids of their own",
        ),
        ("fuse --nope", 2, "unrecognized"),
    ],
)
def test_errors(cli, line, status, cause):
    assert cause in cli(line, status=status)


def test_an_interrupt_leaves_the_earlier_output(cli, monkeypatch):
    def interrupted(self, file, **options):
        file.write(b"half")
        raise KeyboardInterrupt

    Path("fused.csv").write_text("earlier")
    before = set(Path().iterdir())
    monkeypatch.setattr(pl.DataFrame, "write_csv", interrupted)
    assert "interrupted" in cli(f"{FUSE} -s average -o fused.csv", status=130)
    assert (Path("fused.csv").read_text(), set(Path().iterdir())) == ("earlier", before)


def test_a_model_of_the_wrong_kind_is_refused(cli):
    fk.save(fk.create("strategy", "average"), "strategy")
    assert "holds no fitted estimator" in cli("apply strategy a.csv", status=1)
    cli(f"{FUSE} -s average --no-summary --save model")
    fk.write_run({"q": {"d": 1.0}}, "a.run")
    assert "the model is for classification" in cli("apply model a.run", status=1)


@pytest.mark.parametrize(("error", "status"), [(MemoryError, 0), (KeyboardInterrupt, 130)])
def test_the_results_outlive_the_summary(cli, monkeypatch, error, status):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(fk, "compare", fail)
    said = cli(f"{FUSE} -o fused.csv --save model", status=status)
    assert status or "No held-out figures" in said
    assert cli("apply model a_new.csv b_new.csv c_new.csv") == Path("fused.csv").read_text()


def test_a_closed_pipe_keeps_the_model(cli):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, contextlib.redirect_stdout(pipe):
        assert main(f"{FUSE} -s average --save model".split()) == 141
    assert fk.load("model").view_names_ == ["a", "b", "c"]


def test_the_demo(cli):
    printed = cli("demo --report demo.html")
    assert all(word in printed for word in ("sslf", "top half", "is significantly better"))
    assert Path("demo.html").stat().st_size > 10_000


@pytest.mark.parametrize("name", ["fused.jsonl", "fused.xls", "fused.ods", "fused.xlsx"])
def test_csv_is_not_written_under_the_suffix_of_another_format(cli, name):
    assert "written as .csv" in cli(f"{FUSE} -o {name}", status=2)
    assert not Path(name).exists()
