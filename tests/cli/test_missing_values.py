"""A number named by --missing-values reads as an empty cell does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fusionkit as fk
from helpers import make_scores

IDS = pd.Index(np.arange(120) - 1, name="id")  # One id is the usual mark.
GAPS = np.arange(120) % 7 == 3
FILES = "a.csv b.csv"


def probabilities(scores, classes):
    return pd.DataFrame(scores, IDS, [f"p_{label}" for label in classes])


def votes(scores, classes):
    return pd.DataFrame({"vote": np.array(classes)[scores.argmax(axis=1)]}, IDS)


def confidences(scores, classes):
    return votes(scores, classes).assign(sure=scores.max(axis=1))


def write(form, classes, mark):
    scores, y = make_scores(120, 2, len(classes))
    first = form(scores[:, 0], classes).astype(object)
    first[GAPS] = mark
    first.to_csv("a.csv")
    second = probabilities(scores[:, 1], classes)
    second.assign(label=np.where(IDS < 90, np.array(classes, str)[y], "")).to_csv("b.csv")


@pytest.mark.parametrize(
    ("form", "classes", "flags"),
    [
        (probabilities, [0, 1], ""),
        (probabilities, [-1, 1], ""),
        (probabilities, [0, 1, 2], ""),
        (votes, [0, 1, 2], ""),
        (votes, ["cat", "dog"], ""),
        (confidences, ["cat", "dog"], "--confidence vote sure"),
    ],
)
def test_marks_give_the_result_of_empty_cells(cli, form, classes, flags):
    def results(mark, flag):
        write(form, classes, mark)
        learning = f"{FILES} --target label -s average {flags} {flag}"
        fused = cli(f"fuse {learning} --no-summary --save model")
        table = cli(f"compare {learning}").splitlines()[:4]
        before_seconds = table[0].index("seconds")
        return fused, cli(f"apply model {FILES}"), [line[:before_seconds] for line in table]

    assert results(-1, "--missing-values -1") == results(None, "")


@pytest.mark.parametrize("mark", [-999.9, float(np.float32(-999.9))])
@pytest.mark.parametrize("columns", [["p_0", "p_1"], ["p_1"]])
def test_a_mark_is_found_in_either_precision_without_labels(cli, mark, columns):
    def fused(mark, flag):
        for view, name in enumerate(FILES.split()):
            table = probabilities(make_scores(120, 2, 2)[0][:, view], [0, 1])[columns]
            table[np.roll(GAPS, view)] = mark
            table.to_csv(name)
        return cli(f"fuse {FILES} -s average {flag}")

    assert fused(mark, "--missing-values -999.9") == fused(np.nan, "")


def test_a_model_fitted_on_arrays_finds_its_marks_in_files(cli):
    scores, y = make_scores(120, 2, 2)
    model = fk.ScoreFusion("average", missing_values=np.float32(-999.9))
    fk.save(model.fit({"a": scores[:, 0], "b": scores[:, 1]}, y), "model")
    write(probabilities, [0, 1], None)
    expected = cli(f"apply model {FILES} --ignore label")
    write(probabilities, [0, 1], -999.9)
    assert cli(f"apply model {FILES} --ignore label") == expected


def test_a_vote_for_a_class_is_no_mark(cli):
    write(votes, [-1, 1], 999)
    data = fk.read_dataset(FILES.split(), target="label", missing_values=[-1, 999])
    assert np.array_equal(np.isnan(data.X.scores[:, 0]).reshape(len(GAPS), -1)[:, 0], GAPS)


def test_a_mirrored_score_is_no_mark(cli):
    Path("scores.csv").write_text(
        "id,a_no,b_yes,label\n1,1,2,no\n2,-1,3,yes\n3,-2,1,yes\n4,3,0,no\n"
    )
    data = fk.read_dataset(["scores.csv"], target="label", missing_values=[-1], trust=True)
    assert np.isnan(data.X.scores[:, 0]).tolist() == [False, True, False, False]
