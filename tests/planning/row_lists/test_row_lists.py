import io
import json

import numpy as np
import pandas as pd
import pytest

from daskshard import DaskshardError, DaskshardWarning
from daskshard.planning.row_lists import read_row_lists, row_list

ROWS = [17, 3, 1200, 0, 42]
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def read(train, rows=2000, **others):
        paths = {}
        for name, content in {"train": train, **others}.items():
            paths[name] = str(tmp_path / f"{name}.csv")
            with open(paths[name], "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
        lists = read_row_lists(paths, rows)
        assert all(numbers.dtype == np.int64 for numbers in lists.values())
        found = {name: numbers.tolist() for name, numbers in lists.items()}
        return found if others else found["train"]

    return read


def saved(save, array, **options):
    file = io.BytesIO()
    save(file, array, **options)
    return file.getvalue()


def lines(form="{}", end="\n"):
    return "".join(form.format(row) + end for row in ROWS)


FORMS = {
    "column": lines(),
    "no last line end": lines().strip(),
    **{f"row with {gap!r}": gap.join(map(str, ROWS)) for gap in (",", ";", "\t", " ", ", ")},
    "header": "index\n" + lines(),
    "header above a row": "rows\n17,3,1200,0,42,\n",
    "title and header": "Training rows, 2024\n\nrow\n" + lines(),
    "title that starts with a year": "2024 training rows\nrow\n" + lines(),
    "row typed unevenly": "17, 3,1200 , 0,42",
    "no-break spaces for thousands": "17;3;1\xa0200;0;42",
    "header in a Windows code page": ("Übung\n" + lines()).encode("cp1252"),
    "header in another script": "行\n" + lines(),
    "Excel's separator line": "sep=;\n" + lines("{};"),
    "BOM": lines().encode("utf-8-sig"),
    **{code: lines(end="\r\n").encode(code) for code in ("utf-16", "utf-16-le", "utf-16-be")},
    **{f"line end {end!r}": lines(end=end) for end in ("\r\n", "\r", "\r\r\n")},
    "blank lines": "\n \n" + lines(end="\n\n") + ",,\n",
    "trailing commas": lines("{},,"),
    "empty first column": ",row\n" + lines(",{}"),
    "quotes": lines('"{}"'),
    "quoted thousands": lines('"{:,}"'),
    "decimal commas": lines("{},0"),
    "savetxt": saved(np.savetxt, ROWS, header="seed 1"),
    "savetxt with decimal commas": saved(np.savetxt, ROWS).replace(b".", b","),
    "JSON": json.dumps(ROWS),
    "wrapped array": np.array2string(np.array(ROWS), max_line_width=12),
    "npy": saved(np.save, ROWS),
    "npy column of big-endian floats": saved(np.save, np.array(ROWS, ">f4")[:, None]),
    "npy of version 2": saved(np.lib.format.write_array, np.array(ROWS), version=(2, 0)),
    "npy of version 3": saved(np.lib.format.write_array, np.array(ROWS), version=(3, 0)),
    "npy from Python 2": saved(np.save, ROWS).replace(b"(5,), }", b"(5L,),}"),
    "npy row": saved(np.save, np.array([ROWS], np.uint16)),
    "pandas' index": pd.Series(ROWS).to_csv(),
    "pandas' index, named column": pd.DataFrame({"row": ROWS}).to_csv(sep=";"),
    "pandas' index of a sample": pd.Series(ROWS, [9, 2, 7, 5, 1]).to_csv(sep="\t"),
    "pandas' index, read and saved": pd.DataFrame({"Unnamed: 0": range(5), 0: ROWS}).to_csv(
        index=False
    ),
    "R's write.csv": '"","x"\n"1",17\n"2",3\n"3",1200\n"4",0\n"5",42\n',
    "R's write.csv2": '"";"x"\n"1";17,0\n"2";3,0\n"3";1200,0\n"4";0,0\n"5";42,0\n',
    "R's write.table": '"x"\n"1" 17\n"2" 3\n"3" 1.2e+03\n"4" 0\n"5" 42\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_gives_the_same_rows(read, form):
    assert read(FORMS[form]) == ROWS


def test_an_index_column_without_a_header_is_left_out_with_a_warning(read):
    with pytest.warns(DaskshardWarning, match="second column"):
        assert read(pd.Series(ROWS).to_csv(header=False)) == ROWS


def test_a_title_that_may_be_a_row_is_named(read):
    with pytest.warns(DaskshardWarning, match="'about 17' for a title"):
        assert read("about 17\n3\n") == [3]


def test_a_first_row_that_has_lost_its_index_is_named(read):
    with pytest.warns(DaskshardWarning, match="',17' for a title"):
        assert read(",row\n,17\n1,3\n2,5\n") == [3, 5]


def test_one_row_beside_its_index_is_one_row(read):
    assert read(pd.Series([7]).to_csv()) == [7]


def test_a_first_zero_is_row_zero(read):
    assert read("0\n5\n", test="6\n") == {"train": [0, 5], "test": [6]}
    assert read(",0\n,5\n") == [0, 5]


def test_a_first_zero_is_a_header_where_row_zero_comes_again(read):
    with pytest.warns(DaskshardWarning, match="train.csv, line 1: .*header"):
        assert read(pd.Series(ROWS).to_csv(index=False)) == ROWS
    with pytest.warns(DaskshardWarning, match="header"):
        assert read("0\n5\n", test="0\n6\n0\n") == {"train": [5], "test": [6, 0]}


@pytest.mark.parametrize("rows", [[17, 3, 42], [3, 4, 9], [5], [1.0, 2.0, 3.0]], ids=str)
@pytest.mark.parametrize("table", [pd.Series, pd.DataFrame])
def test_a_zero_that_may_be_pandas_header_is_kept_with_a_warning(read, table, rows):
    with pytest.warns(DaskshardWarning, match="train.csv, line 1: .*header=False") as caught:
        assert read(table(rows).to_csv(index=False)) == [0, *rows]
    assert len(caught) == 1
    assert read(table(rows).to_csv(index=False, header=False)) == rows
    assert read("row\n" + table(rows).to_csv(index=False)) == [0, *rows]


@pytest.mark.parametrize("rows", [[0], [0, 1, 2], range(0, 99, 2), [*range(20), 70, 31]], ids=str)
def test_a_list_that_plainly_starts_at_row_zero_gets_no_warning(read, rows):
    assert read(saved(np.savetxt, rows, fmt="%d")) == list(rows)


def test_lists_that_share_out_all_rows_have_a_real_row_zero(read):
    assert read("0\n4\n1\n", rows=5, test="3\n2\n") == {"train": [0, 4, 1], "test": [3, 2]}


@pytest.mark.parametrize("typed", ["1O", "12a", "l7", "O5", "I20", "l0.0", "3.4.", "1 2x", "l7,3"])
@pytest.mark.parametrize("header", ["", "row\n"])
def test_a_mistyped_first_number_is_no_title(read, header, typed):
    with pytest.raises(DaskshardError, match=f"line {1 + bool(header)}: .* is not a row number"):
        read(f"{header}{typed}\n5\n6\n")


@pytest.mark.parametrize("title", ["x17", "S5", "lO", "O", "l1", "I0", "O3", "q1", "e1", "B0"])
def test_a_title_that_is_nearly_a_number_is_named(read, title):
    with pytest.warns(DaskshardWarning, match=f"'{title}' for a title"):
        assert read(f"{title}\n5\n6\n") == [5, 6]


def test_so_is_each_such_title_above_the_header(read):
    with pytest.warns(DaskshardWarning, match="'q17', 'w18' for a title"):
        assert read("q17\nw18\nrow\n5\n6\n") == [5, 6]


@pytest.mark.parametrize(
    "header", ["V1", "X0", "X2", "f0", "C1", "_c0", "col0", "Column1", "fold10", "i", "I", "ID"]
)
def test_the_headers_that_programs_make_up_are_headers(read, header):
    assert read(f"{header}\n5\n6\n") == [5, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n\n-2\n", "line 3: -2 is negative"),
        ("row\r\n1\r\n2.5\r\n", "line 3: 2.5 is not a whole number"),
        ("1\n2000\n", "line 2: 2000 is out of range.* 0 to 1999.*counts from 1"),
        ("1\n" + "9" * 30, "line 2: 1e.30 is out of range"),
        ("5\n6\n5\n", r"line 3: row 5 comes twice \(first at .*line 1\)"),
        ("row\n0\n6\n0\n", "line 4: row 0 comes twice"),
        ("1\nseven\n", "line 2: 'seven' is not a row number"),
        ("1\n0x10\n", "line 2: '0x10' is not a row number"),
        ("12a\n1\n", "line 1: '12a'"),
        ("\N{MINUS SIGN}5\n1\n", "line 1: '.5'"),
        ("NA\n1\n", "line 1: 'NA'"),
        ("nan\n1\n", "line 1: nan is not a whole"),
        ("1\n#N/A\n", "line 2: '#N/A'"),
        ("1,2,x,4\n5\n", "line 1: 'x'"),
        ("[0 1 ... 8 9]", r"line 1: '\.\.\.'"),
        ("17;1 200;3", "line 1 has 4 numbers"),
        ("17\t1,200", "line 1 has 3 numbers"),
        ("17,0;3,0", "line 1 has 4 numbers"),
        ("\uff11\uff17\n3\n", "line 1: '..' is not a row"),
        (",row\n0,\n1,\n", "line 2 has 1 number,"),
        ("5\n1,200\n", "line 2 has 2 numbers"),
        ("row,label\n0,5\n1,6\n", "line 2 has 2 numbers"),
        ("row,label\n0,5\n", "line 2 has 2 numbers"),
        (",0\n0,5\n1,\n2,7\n", "line 3 has 1 number,"),
        (",0\n0,5\n1,\n", "line 3 has 1 number,"),
        ("", "no row numbers"),
        ("row\n", "no row numbers"),
        (b"PK\x03\x04", "binary file"),
        ("1\n2\n".encode("utf-16")[:-1], "cut short"),
        (saved(np.save, [1, -2]), "item 1: -2 is negative"),
        (saved(np.save, [1, 2])[:-1], "cut short"),
        (saved(np.save, [1, 2])[:20], "cut short"),
        (saved(np.save, [1, 2]).replace(b"}", b"("), "damaged"),
        (saved(np.save, [1, 2]).replace(b"(2,), }   ", b"(-1,-2), }"), "one column or one row"),
        (saved(np.save, [True, False]), "flatnonzero"),
        (saved(np.save, np.eye(2)), "one column or one row"),
        (saved(np.save, np.array([1, None])), "one column or one row"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_list_is_refused_with_its_line(read, content, message):
    with pytest.raises(DaskshardError, match=rf"train\.csv.*{message}"):
        read(content)


def test_a_row_in_two_splits_is_refused_with_both_lines(read):
    message = r"test.csv, line 1: row 6 is in both 'train' and 'test' .*train.csv, line 2"
    with pytest.raises(DaskshardError, match=message):
        read("5\n6\n", test="6\n7\n")


@pytest.mark.parametrize("form", ["{}\n", "{},", '"{:,}",'])
def test_a_list_of_many_blocks_is_read_whole(read, form):
    rows = np.random.default_rng(0).permutation(200_000).tolist()
    assert read("".join(map(form.format, rows)), rows=len(rows)) == rows


def test_lines_are_counted_through_the_blocks(read):
    with pytest.raises(DaskshardError, match="line 200001: 'x'"):
        read("".join(f"{row}\n" for row in range(200_000)) + "x\n", rows=200_000)


def test_the_limit_on_numbers_holds_for_all_lists_together(read, monkeypatch):
    monkeypatch.setattr(row_list, "NUMBER_LIMIT", 3)
    assert read("1,2", test="3") == {"train": [1, 2], "test": [3]}
    for more in ("3,4", saved(np.save, [3, 4])):
        with pytest.raises(DaskshardError, match=r"test.csv .* limit of 3 numbers"):
            read("1,2", test=more)
