"""Tables as people save them give the clean file's result, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import io

import fusionkit as fk

TABLES = {
    "a.csv": "id,cat,dog\n007,0.25,0.75\n7,0.5,0.5\nx,0.875,0.125\n",
    "b.csv": "id,p_dog,p_cat\nx,0.25,0.75\n007,1,0\n7,0.375,0.625\n",
    "labels.csv": "id,label\n7,cat\n007,dog\n",
    "size.csv": "id,width,height\n7,1.5,2\nx,3,4\n007,5,6\nmore,0,0\n",
    "near.csv": "id,x,7,007\n007,2.5,1,0\nx,0,3,2.5\n7,3,0,1\n",
    "groups.csv": "id,patient\n007,p\n7,q\n",
}
SCORES = [[[0.25, 0.75], [0, 1]], [[0.5, 0.5], [0.625, 0.375]], [[0.875, 0.125], [0.75, 0.25]]]


def each_line(change):
    return lambda text: "".join(change(n, line) + "\n" for n, line in enumerate(text.splitlines()))


SAVED_AS = {
    "clean": str,
    "semicolons, decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark, CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "rows of separators": lambda text: text + "," * text.split("\n")[0].count(",") + "\n",
    "title": lambda text: "Run 3\n\n" + text,
    "padded title": lambda text: "Run 3" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "unnamed index": each_line(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "upper-case header": each_line(lambda n, line: line if n else line.upper()),
    "quotes": each_line(lambda n, line: re.sub("[^,]+", r'"\g<0>"', line)),
    "spaces": lambda text: text.replace(",", ", "),
    "trailing separator": each_line(lambda n, line: line + ","),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_all(tables):
        for name, text in (TABLES | tables).items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    write_all({})
    return write_all


def read(scores=("a.csv", "b.csv"), **options):
    return fk.read_dataset(scores, **{"labels": "labels.csv"} | options)


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("name", TABLES)
def test_every_table_in_every_way(write, name, way):
    write({name: SAVED_AS[way](TABLES[name])})
    data = read(features=["size.csv"], distances=["near.csv"], groups="groups.csv")
    assert data.ids.to_list() == ["007", "7", "x"]
    assert (list(data.y), list(data.is_labeled), list(data.groups)) == (
        ["dog", "cat"],
        [1, 1, 0],
        [1, 2],
    )
    np.testing.assert_array_equal(data.X.scores, SCORES)
    np.testing.assert_array_equal(data.X.features["size"], [[5, 6], [1.5, 2], [3, 4]])
    np.testing.assert_array_equal(data.X.distances["near"], [[0, 1, 2.5], [1, 0, 3], [2.5, 3, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "id,cat,dog\n007,0.2,0.8\n7,0.5,0.5\n7,0.5,0.5\n",
            "a.csv, column 'id' has duplicate ids: '7'",
        ),
        ("id,cat,dog\n007,0.2,0.8\n7,0.5,0.5\n", "b.csv.* has ids that a.csv.* lacks: 'x'"),
        (
            "id,cat,dog\n007,0.2,0.8\n7,oops,0.5\nx,0.1,0.9\n",
            "a.csv, column 'cat', data row 2: 'oops'",
        ),
        ("id,cat,dog\n007,0.2,0.8\n7,0.5\nx,0.1,0.9\n", "a.csv, line 3: 2 cells"),
        ("id,cat,dog\n007,0.2,0.8\n7,0,5,0,5\nx,0.1,0.9\n", "a.csv, line 3: 5 cells"),
        ("id;cat;dog\n007;1,234;1\n7;2;1\nx;3;1\n", "'1,234' may mean 1234 or 1.234"),
        ("id,cat,cat\n007,0.2,0.8\n", "header repeats 'cat'"),
        ("id,left,right\n007,0.2,0.8\n7,0.5,0.5\nx,0.1,0.9\n", "which class is each"),
        ("id,cat,dog\n", "no rows"),
        ("", "a.csv is empty"),
        ("id,cat,dog\né,1,0".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_fault_is_named(write, text, cause):
    write({"a.csv": text})
    with pytest.raises(ValueError, match=cause):
        read()


def test_unmatched_ids_can_be_missing_views(write):
    write({"a.csv": "id,cat,dog\n007,0.2,0.8\n7,NA,\n"})
    missing = np.isnan(read(allow_missing=True).X.scores).all(axis=2)
    np.testing.assert_array_equal(missing, [[0, 0], [1, 0], [1, 0]])


def test_labels_are_never_scores(write):
    write(
        {
            "a.csv": "id,is_dog,fold,p_cat\n007,1,0,0.25\n7,0,1,0.5\nx,0,2,0.875\n",
            "labels.csv": "id,label\n7,cat\n007,dog\nx,cat\n",
            "b.csv": "id,Target,score\n007,1,1\n7,0,0.375\nx,1,0.25\n",
        }
    )
    np.testing.assert_array_equal(read().X.scores, np.array(SCORES)[:, :, 1])


@pytest.mark.parametrize(
    ("header", "views", "shape"),
    [
        ("a_0,a_1,b_0,b_1", ["a", "b"], (3, 2, 2)),
        ("image,text,audio,depth", ["image", "text", "audio", "depth"], (3, 4)),
    ],
)
def test_one_wide_file(write, header, views, shape):
    write({"wide.csv": f"y,{header}\n1,.1,.9,.2,.8\n0,.7,.3,.6,.4\n,.5,.5,.4,.6\n"})
    data = fk.read_dataset(["wide.csv"], target="y")
    assert (data.X.names, data.X.scores.shape, list(data.y)) == (views, shape, [1, 0])


def test_a_class_that_no_labelled_row_has(write):
    write(dict.fromkeys(("a.csv", "b.csv"), "id,p_cat,p_dog,p_emu\n007,.1,.8,.1\n7,.6,.1,.3\n"))
    assert read().X.classes == ["cat", "dog", "emu"]


def test_binary_formats(write):
    scores, ids = np.array(SCORES), np.array(["007", "7", "x"])
    pd.read_csv("a.csv", dtype={"id": str}).to_parquet("a.parquet")
    np.save("b.npy", scores[:, 1])
    np.savez("b.npz", ids=ids[::-1], scores=scores[::-1, 1, ::-1], classes=["dog", "cat"])
    io.savemat("both.mat", {"id": ids, "scores": scores, "views": np.array(["a", "b"], object)})
    for files in (["a.parquet", "b.npz"], ["both.mat"]):
        np.testing.assert_array_equal(read(files).X.scores, scores)
    write({"labels.csv": "id,label\n007,dog\n7,cat\n"})
    np.testing.assert_array_equal(read(["a.csv", "b.npy"], by_position=True).X.scores, scores)
    with pytest.raises(ValueError, match="b.npy has no ids"):
        read(["a.csv", "b.csv", "b.npy"])
    write({"b.npy": b"\x93NUMPY"})
    with pytest.raises(ValueError, match="b.npy can't be read"):
        read(["a.csv", "b.npy"])


def test_labels_in_mixed_case(write):
    write({"labels.csv": "id,label\n7,Cat\n007,dog\nx,cat\n"})
    assert list(read().y) == ["dog", "cat", "cat"]
    with pytest.raises(ValueError, match="'Cat', 'cat' differ only in letter case"):
        read((), features=["size.csv"], allow_missing=True)


def test_a_submissions_target_column_holds_scores(write):
    write(dict.fromkeys(["a.csv", "b.csv"], "id,label\n007,0.75\n7,0.5\nx,0.125\n"))
    np.testing.assert_array_equal(read().X.scores[:, 0], [0.75, 0.5, 0.125])
