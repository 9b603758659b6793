"""DataFrames and Parquet files, for training and for a trained model."""

import numpy as np
import pandas as pd
import pytest

from mmgen.data.tables import frames, table
from mmgen.data.tables.columns import Column
from mmgen.errors import UserError

SCHEMA = (
    Column("count", "whole"),
    Column("size", "real"),
    Column("town", "category", ("Oslo", "Rome")),
    Column("grade", "category", (3, 5)),
    Column("ok", "boolean", (False, True)),
)
VALUES = np.array([[20240517, 0.5, 1, 0, 1], [np.nan] * 5, [2, 1.5, 0, 1, 0], [2, 1.5, 0, 1, 0]])


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "count": pd.array([20240517, None, 2, 2], "Int64"),
            "size": np.array([0.5, np.nan, 1.5, 1.5], np.float32),
            "town": pd.array(["Rome", None, "Oslo", "Oslo"], "string"),
            "grade": pd.Categorical([3, None, 5, 5], [5, 4, 3], ordered=True),
            "ok": pd.array([True, None, False, False], "boolean"),
            "when": pd.to_datetime(["2024-05-17"] * 4),
        }
    ).set_axis([7, 7, 3, 1])


def completed(x):
    return np.where(np.isnan(x), x[0], x)


@pytest.mark.parametrize("form", ["frame", "apart", "parquet"])
def test_every_dtype_is_learned_from(frame, form, tmp_path):
    labelled = frame.assign(kind=["1", "2", "1", "2"])
    labelled.to_parquet(tmp_path / "t.bin", index=False)
    source = {
        "frame": lambda: table.read(labelled, "kind"),
        "apart": lambda: table.from_frame(frame, labelled.kind),
        "parquet": lambda: table.read(tmp_path / "t.bin", "last", categories=["grade"]),
    }[form]()
    assert (source.schema, source.left_out) == (SCHEMA, (("when", "dates"),))
    assert (source.classes, source.label_name) == (("1", "2"), "kind")
    np.testing.assert_array_equal(source.train.x, VALUES)


@pytest.mark.parametrize("labels", [[3, 5, 3, 5], np.array([[3.0], [5], [3], [5]], ">f8")])
def test_labels_apart_and_names_that_are_not_text(labels):
    frame = pd.DataFrame({0: [1, 2, 2, 4], ("a", 1): ["x", 7, "x", "x"], 2: [[1]] * 4})
    source = table.from_frame(frame, labels, [2], categories=[("a", 1)], test=(frame[:1], [5]))
    assert source.schema == (Column("0", "whole"), Column("('a', 1)", "category", ("7", "x")))
    assert (source.classes, source.train.y.tolist()) == ((3, 5), [0, 1, 0, 1])
    assert source.test.y.tolist() == [1]
    np.testing.assert_array_equal(frames.as_array(frame, source.schema), source.train.x)
    with pytest.raises(UserError, match="one label for each row"):
        table.from_frame(frame, labels[:3])
    with pytest.raises(UserError, match="whole numbers or text"):
        table.from_frame(frame, [0.5, 1, 1, 1])


@pytest.mark.parametrize(
    "converted",
    [
        lambda frame: frame,
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype("string"),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"size": pd.SparseDtype(float), "ok": "Float64"}),
    ],
)
def test_filling_keeps_dtypes_and_all_other_cells(frame, converted):
    frame = converted(frame).iloc[:, ::-1].rename(columns=str.upper)
    before, expected = frame.copy(), frame.iloc[[0, 0, 2, 3]].set_axis(frame.index)
    np.testing.assert_array_equal(x := frames.as_array(frame, SCHEMA), VALUES)
    pd.testing.assert_frame_equal(frames.like(frame, completed(x), SCHEMA), expected)
    pd.testing.assert_frame_equal(frame, before)


def test_an_unknown_category_is_missing_but_is_not_overwritten(frame):
    frame["town"] = pd.Categorical(["Bern", None, "Bern", "Graz"])
    with pytest.warns(UserWarning, match="'town' .* 'Bern'") as caught:
        x = frames.as_array(frame, SCHEMA)
        filled = frames.like(frame, np.nan_to_num(x), SCHEMA)
    assert len(caught) == 1 and np.isnan(x[:, 2]).all()
    assert filled.town.tolist() == ["Bern", "Oslo", "Bern", "Graz"]


@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_an_empty_column_takes_values_of_any_kind(gap):
    empty = pd.DataFrame({column.name: [gap] for column in SCHEMA})
    filled = frames.like(empty, VALUES[:1], SCHEMA)
    assert filled.iloc[0].tolist() == [20240517, 0.5, "Rome", 3, True]


def test_a_model_with_names_alone_rounds_for_integers(frame):
    schema = [Column("count", "real")]
    filled = frames.like(frame, np.full((4, 1), 2.6), schema)
    assert filled["count"].dtype == "Int64" and filled["count"].iloc[1] == 3


def test_columns_with_no_names_are_taken_in_order(frame):
    for schema in (), [Column("", "real")] * 2:
        np.testing.assert_array_equal(frames.as_array(frame.iloc[:, :2], schema), VALUES[:, :2])
    with pytest.raises(UserError, match="6 columns of values, and the model takes 2"):
        frames.as_array(frame, schema)
    with pytest.raises(UserError, match="lacks the columns size"):
        frames.as_array(frame.drop(columns="size"), SCHEMA)
    with pytest.raises(UserError, match=r"Row 1 .* 'Rome' in the column 'town'"):
        frames.as_array(frame, [Column("town", "real")])


def test_values_become_a_frame_of_each_kind():
    expected = {"count": [20240517], "size": [0.5], "town": ["Rome"], "grade": [3], "ok": [True]}
    pd.testing.assert_frame_equal(frames.from_values(VALUES[:1], SCHEMA), pd.DataFrame(expected))


def test_intervals_are_categories():
    frame = pd.DataFrame({"age": pd.cut([5, 30, np.nan, 40, 7], [0, 18, 99])})
    schema = table.from_frame(frame).schema
    assert schema == (Column("age", "category", ("(0, 18]", "(18, 99]")),)
    expected = pd.DataFrame({"age": pd.cut([5, 30, 30, 40, 7], [0, 18, 99])})
    pd.testing.assert_frame_equal(frames.like(frame, np.ones((5, 1)), schema), expected)


def test_a_value_that_the_dtype_cannot_hold():
    frame = pd.DataFrame({"n": pd.array([1, None], "Int8"), "doors": [2, np.nan]})
    schema = [Column("n", "whole"), Column("doors", "category", ("2", "5more"))]
    filled = frames.like(frame, np.array([[1, 0], [300, 1.0]]), schema)
    assert filled.to_dict("list") == {"n": [1, 127], "doors": [2, "5more"]}
