"""Delimited text as people save it."""

import csv
import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmgen.data.tables import delimited, dialect, table
from mmgen.errors import UserError

CLEAN = "width,height,label\n1.5,2,cat\n,-0.25,dog\n3,4e3,cat\n"
BARE = CLEAN.partition("\n")[2]
VALUES = [[1.5, 2], [np.nan, -0.25], [3, 4000]]

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '\ufeff"width"' + CLEAN[5:-1],
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , ").replace("label", "Label"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("cat\n", "cat,\n").replace("dog\n", "dog,\n"),
        CLEAN.replace("dog\n", "dog,,\n  \n"),
        CLEAN.replace("\n,", "\nN/A,").replace("-", "−"),
        CLEAN.replace(",cat", ', "cat" '),
        "Pets; weighed, in May,,\n\n" + CLEAN.replace("\n,", "\n,,\n\n,") + "4.5,4001.75,\n",
        'id,width,height,label,note\n7,1.5,2,cat,"a, ""b""\nc"\n9,,-0.25,dog,\n8,3,4e3,cat,5" x\n',
        ",width,height,label\n0,1.5,2,cat\n1,,-0.25,dog\n2,3,4e3,cat\n",
        '"width" "height" "label"\n"1" 1.5 2 "cat"\n"2" NA -0.25 "dog"\n"3" 3 4000 "cat"\n',
        "width\theight\tlabel\nAnn\t1.5\t2\tcat\nBob\tNA\t-0.25\tdog\nCy\t3\t4000\tcat\n",
        f"note,width,height,label\n{'x' * 140_000},1.5,2,cat\na,,-0.25,dog\nb,3,4e3,cat\n",
    ],
    ids=lambda text: text[:40],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, text):
    source = read(text)
    assert (source.columns, source.classes) == (("width", "height"), ("cat", "dog"))
    np.testing.assert_array_equal(source.train.x, VALUES)
    assert source.train.y.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,label\n", "no rows"),
        ("a,label\n\n\n", "no rows"),
        (CLEAN.replace("label", "kind"), "no column called 'label'.*width, height, kind"),
        (CLEAN.replace("height", "label"), "two columns called 'label'"),
        (CLEAN.replace("4e3", '"4,000"'), "Line 4 .* '4,000' in the column 'height'"),
        (CLEAN.replace("4e3", "1_0"), "Line 4"),
        (CLEAN.replace("4e3", "inf"), "Line 4"),
        ('a,b,label\n"x\ny",1,u\n\nz,2,u\nz,?!,v\n', "Line 6"),
        ("a,b,label\n1,$5,x\n2,$6,y\n", r"Line 2 .* '\$5'"),
        ("a,label\n" + "5%,x\n6%,y\n" * 9, "Line 2 .* '5%'"),
        ("a;label\n1,5;x\n1.000;y\n", "Line 3 .* decimal comma"),
        ("a;label\n950;x\n1.250;y\n12.500;x\n", "Line 3 .* '1.250' .* thousands"),
        ("a\tlabel\n950\tx\n1,250\ty\n", "Line 3 .* '1,250' .* thousands"),
        (CLEAN + "1,2\n", "Line 5 .* 2 cells"),
        (CLEAN + "1,2,cat,4\n", "Line 5 .* 4 cells"),
        (CLEAN + '1,"2,cat\n3,4,dog\n', "Line 5 .* quotes"),
        (CLEAN + '1,2,"cat', "Line 5 .* quotes"),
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


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("notes", [('"', '"'), ('"big', 'small"'), ('"big', '"small')])
def test_two_lone_quotes_hide_no_rows(read, separator, notes):
    rows = [[f"{i % 7}", "plain", f"{i % 2}"] for i in range(60)]
    rows[9][1], rows[40][1] = notes
    with pytest.raises(UserError, match=r"Line 11 .* quotes"):
        read("\n".join(map(separator.join, [["a", "note", "label"], *rows])))


def test_inches_are_no_quotes(read):
    assert len(read("a\tsize\tlabel\n" + '1\t5"\tx\n2\t7"\ty\n' * 30).train.x) == 60


@pytest.mark.parametrize("rows", [250, 20_000])
def test_the_first_decimal_comma_may_come_late(read, rows):
    assert read("a;label\n" + "7;x\n" * rows + "2,5;y\n").train.x[-1, 0] == 2.5


def test_three_decimals_are_clear_beside_other_decimals(read):
    assert read("a;b;label\n1.250;0.5;x\n").train.x.tolist() == [[1.25, 0.5]]
    assert read("a\tlabel\n1.250e+00\tx\n").train.x.tolist() == [[1.25]]
    assert read("a;b;label\n1,250;0,5;x\n").train.x.tolist() == [[1.25, 0.5]]


@pytest.mark.parametrize(
    "text", ["a;b;c\n1,5;2,5;3,5\n", "Pets; May\na,b,c\n" + "1.5,2.5,3.5\n" * 3]
)
def test_the_separator_is_found_with_no_label_to_look_for(read, text):
    source = read(text, "")
    assert (source.columns, source.train.x[0].tolist()) == (("a", "b", "c"), [1.5, 2.5, 3.5])
    assert (source.classes, source.label_name) == ((0,), "")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("1,2,3\n4,5,6\n", ""),
        ("5,11,0\n4,2,1\n", "11"),
        ("5,3,0\n4,11,1\n", "11"),
        ("5,nan,0\n4,2,1\n", ""),
        ("0,1,cat\n4,2,dog\n3,1,cat\n", "last"),
        (BARE, "cat"),
        (BARE, ""),
        (BARE, "label"),
        (BARE, "last"),
        ("low,big,yes\nlow,small,no\nhigh,big,yes\n", "last"),
    ],
)
def test_a_missing_header_is_noticed(read, text, label):
    with pytest.raises(UserError, match="--noheader"):
        read(text, label)


@pytest.mark.parametrize("names", ["0,1,2,3,4", "2019,2020,2021,2022,class"])
def test_numbers_that_count_are_names(read, names):
    source = read(f"{names}\n5,1,7,2,0\n4,6,1,1,1\n", names.split(",")[-1])
    assert source.columns == tuple(names.split(",")[:-1])
    assert read(f"{names}\n5,1,7,2,0\n4,6,1,1,1\n", "last").columns == source.columns


@pytest.mark.parametrize("label", ["last", "3"])
@pytest.mark.parametrize(
    "text", [BARE, BARE.replace(",", " "), BARE.replace(",", ";").replace(".", ",")]
)
def test_a_file_with_no_header_and_any_suffix(saved, text, label):
    source = table.read(saved(text, "sonar.data"), label, header=False)
    assert (source.columns, source.label_name, source.classes) == (("1", "2"), "3", ("cat", "dog"))
    np.testing.assert_array_equal(source.train.x, VALUES)


def test_a_long_label_takes_no_memory_in_other_rows(read):
    text = "a,label\n" + "1,x\n2,y\n" * 50_000 + f"3,{'z' * 2100}\n"
    read(CLEAN)  # Its imports are not counted.
    tracemalloc.start()
    try:
        assert read(text).classes == ("x", "y", "z" * 2100)
        assert tracemalloc.get_traced_memory()[1] < 40 * len(text)
    finally:
        tracemalloc.stop()


CELLS = st.text('ab ",\n', max_size=4)


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.integers(1, 9), st.sampled_from([0, 1]))
@settings(max_examples=150)
def test_pieces_give_back_what_the_csv_module_wrote(tmp_path_factory, rows, size, quoting):
    path = tmp_path_factory.getbasetemp() / "pieces.csv"
    csv.writer(text := io.StringIO(), quoting=quoting).writerows(rows)
    path.write_text(f"x,y\n{text.getvalue()}", newline="")
    sheet = dialect.find(path, ["x", "y"])
    pieces = list(sheet.pieces(size))
    assert "".join(piece.text for piece in pieces) == text.getvalue()
    columns = ([c.to_pylist() for c in sheet.cells(piece, ()).columns] for piece in pieces)
    assert [row for own in columns for row in zip(*own, strict=True)] == rows


@given(st.lists(st.sampled_from([*'a1 ,,,""\n\n', "\r\n", "\r"]), max_size=20).map("".join))
@settings(max_examples=400)
def test_arrow_finds_the_rows_that_are_rewritten(body):
    sheet = delimited.Sheet("t.csv", ",", "", "x,y\n", ("x", "y"))
    piece = delimited.Piece(2, body)
    rows = list(delimited.rows(piece, ","))
    assert "".join(row.text for row in rows) == body
    try:
        assert len(sheet.cells(piece, ())) == sum(map(sheet.is_example, rows))
    except UserError as error:
        assert str(error).startswith("Line")


@given(st.lists(st.text('ab ",\n'), min_size=2, max_size=5), st.booleans())
def test_rewriting_one_cell_keeps_the_text_of_the_others(texts, always_quote):
    written = ",".join(
        '"' + cell.replace('"', '""') + '"' if always_quote or set(cell) & set('",\n') else cell
        for cell in texts
    )
    sheet = delimited.Sheet(None, ",", "", "", ())
    assert sheet.rewritten(f",{written}\r\n", {0: 'a,"'}) == f'"a,""",{written}\r\n'


@given(
    st.lists(st.sampled_from([*"120.,e-+ _x", "NA", "nan", "inf", "None"]), max_size=5),
    st.sampled_from([".", ",", ""]),
)
@settings(max_examples=200)
def test_a_column_read_as_numbers_agrees_with_its_text(parts, decimal):
    sheet = delimited.Sheet("t.csv", ";", "", "x;y\n", ("x", "y"), decimal)

    def outcome(numeric):
        try:
            return sheet.cells(delimited.Piece(2, f"{''.join(parts)};b\n"), numeric).numbers(0)
        except UserError:
            return "refused"

    np.testing.assert_equal(outcome([0]), outcome([]))


def test_formulas_stay_text():
    cells = ["=1+1", " @x", "-a", "-1.5", "-", "A+", 3]
    assert [*map(delimited.as_text, cells)] == ["'=1+1", "' @x", "'-a", "-1.5", "-", "A+", 3]
