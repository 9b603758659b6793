from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmgen.data.tables import cells, delimited, table
from mmgen.data.tables.delimited import Sheet
from mmgen.errors import UserError

CLEAN = "width,height,label\n1.5,2,cat\n,-0.25,dog\n3,4e3,cat\n"

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


@pytest.fixture
def read(tmp_path):
    def reader(text, label="label"):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return table.read(tmp_path / "t.csv", label)

    return reader


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("label", "Label"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n,", "\nN/A,").replace("-", "−"),
        "Pets; weighed, in May,,\n\n" + CLEAN.replace("\n,", "\n,,\n\n,") + "4.5,4001.75,\n",
        'id,width,height,label,note\n7,1.5,2,cat,"a, ""b""\nc"\n9,,-0.25,dog,\n8,3,4e3,cat,x\n',
        ",width,height,label\n0,1.5,2,cat\n1,,-0.25,dog\n2,3,4e3,cat\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, text):
    source = read(text)
    assert (source.columns, source.classes) == (("width", "height"), ("cat", "dog"))
    np.testing.assert_array_equal(source.train.x, [[1.5, 2], [np.nan, -0.25], [3, 4000]])
    assert source.train.y.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows"),
        (CLEAN.replace("label", "kind"), "no column called 'label'.*width, height, kind"),
        (CLEAN.replace("height", "width"), "two columns called 'width'"),
        (CLEAN.replace("4e3", '"4,000"'), "Line 4 .* '4,000' in the column 'height'"),
        (CLEAN.replace("4e3", "1_0"), "Line 4"),
        (CLEAN.replace("4e3", "inf"), "Line 4"),
        ("a,b,label\n1,$5,x\n2,$6,y\n", r"Line 2 .* '\$5'"),
        ("a;label\n1,5;x\n1.000;y\n", "Line 3 .* decimal comma"),
        (CLEAN + "1,2\n", "Line 5 .* 2 cells"),
        (CLEAN + '1,"2,cat\n3,4,dog\n', "Line 5 .* quotes"),
        (CLEAN + "1,2,Cat\n", "'Cat' and 'cat'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,label\n" + "".join(f"{i % 7},{i}.5\n" for i in range(300)), "not classes"),
        ("x" * 2**23, "4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unclear_gets_a_message(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_row_numbers_do_not_give_a_sorted_table_away(read):
    with pytest.warns(UserWarning, match=r"'number' \(an ID\)"):
        source = read(
            "number,a,y\n" + "".join(f"{i},{i % 3},{i // 15}.0\n" for i in range(30)), "y"
        )
    assert (source.columns, source.classes) == (("a",), (0, 1))


@given(st.lists(st.text('ab ",\n'), min_size=2, max_size=5), st.booleans())
def test_rewriting_one_cell_keeps_the_text_of_the_others(tmp_path_factory, texts, always_quote):
    written = [
        '"' + cell.replace('"', '""') + '"' if always_quote or set(cell) & set('",\n') else cell
        for cell in texts
    ]
    path = tmp_path_factory.mktemp("rows") / "t.csv"
    path.write_text(f"gap{',x' * len(texts)}\n,{','.join(written)}\r\n", newline="")
    sheet = Sheet.open(path, ["gap"])
    assert (
        sheet.rewritten(sheet.rows([*sheet.pieces()][1])[0], {0: "7"})
        == f"7,{','.join(written)}\r\n"
    )


def test_dates_tags_and_camel_case_ids_are_left_out_and_na_is_a_region(read):
    rows = '3,12.03.2021,"x,2",0.5,NA\n8,1.04.2021,y,1.25,EU\n'
    with pytest.warns(UserWarning, match="Took 'NA' .* for a class"):
        source = read("PassengerId,day,tags,paid,label\n" + rows)
    assert (source.columns, source.classes) == (("paid",), ("EU", "NA"))
    with pytest.raises(UserError, match="Put a header above it"):
        read("1,2,3\n4,5,6\n", "")


@given(
    st.lists(st.sampled_from([*'a1 ,,,""\n\n', "\r\n"]), max_size=30).map("".join),
    st.integers(1, 9),
)
@settings(max_examples=500)
def test_arrow_reads_each_piece_as_the_csv_module_does(tmp_path_factory, body, size):
    path = tmp_path_factory.getbasetemp() / "pieces.csv"
    path.write_text(f"x,y\n{body}", newline="")
    sheet = Sheet.open(path, ["x", "y"])
    with mock.patch.object(delimited, "_PIECE_CHARACTERS", size):
        pieces = list(sheet.pieces())
    assert "".join(piece.text for piece in pieces) == f"x,y\n{body}"
    for piece in pieces:
        try:
            expected = [tuple(c.strip() for c in row.cells[:2]) for row in sheet.examples(piece)]
        except UserError:
            with pytest.raises(UserError):
                cells.columns(sheet, piece)
        else:
            assert [*zip(*map(cells.texts, cells.columns(sheet, piece)), strict=True)] == expected


@given(
    st.lists(st.sampled_from([*'12.,e-+ "_x', "NA", "nan", "inf", "None"]), max_size=5),
    st.sampled_from(["1.5", "1,5"]),
)
@settings(max_examples=300)
def test_a_column_read_as_numbers_agrees_with_its_text(tmp_path_factory, parts, first):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text(f"x;y\n{first};a\n{first};a\n{''.join(parts)};b\n")
    sheet = Sheet.open(path, ["x", "y"])

    def outcome(numeric):
        try:
            return cells.numbers(sheet, cells.columns(sheet, [*sheet.pieces()][1], numeric)[0])
        except UserError as error:
            return str(error)

    np.testing.assert_equal(outcome([0]), outcome([]))


@pytest.mark.parametrize(
    "text", ["a;b;c\n1,5;2,5;3,5\n", "Pets; May\na,b,c\n" + "1.5,2.5,3.5\n" * 3]
)
def test_the_separator_is_found_with_no_label_to_look_for(read, text):
    source = read(text, "")
    assert (source.columns, source.train.x[0].tolist()) == (("a", "b", "c"), [1.5, 2.5, 3.5])


def test_na_among_numbers_is_a_missing_label(read):
    assert read("a,label\n5,1.0\n3,2.0\n9,NA\n").classes == (1, 2)
