"""`Lookup` gives what a merge in pandas gives, however its table was saved, or says why not."""

import datetime
import pickle
import zipfile
from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskshard import steps as s
from daskshard.core.batch import Masked, values_of
from daskshard.core.declarations import as_data
from daskshard.core.missing import flatten_schema
from daskshard.core.schema import Field, schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.sheets import ROW_LIMIT, SIZE_LIMIT
from tests.steps.columns import cuts, run, seeds

# Not all warnings: Hypothesis gives one if a thread of the shared cluster draws a random number.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def texts(*words):
    return np.array([word.encode() for word in words], object)


def listed(column):
    """Return the values, with None for those that are missing."""
    values = values_of(column)
    missing = column.null_rows if isinstance(column, Masked) else values != values
    return np.where(missing, None, values).tolist()


def looked_up(path, keys, fields, cuts=(), **options):
    batch = {"id": np.array(keys) if isinstance(keys, list) else keys}
    step = s.Lookup("id", path, fields, **options).for_fields(flatten_schema(schema_of(batch)), {})
    return run([step], batch, cuts).batch


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@settings(max_examples=25)
@given(seeds, cuts, st.sampled_from(["int8", "uint64", "float32", "text"]), st.booleans())
def test_it_gives_what_a_merge_gives(tmp_path_factory, seed, cuts, key_type, as_parquet):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": rng.permutation(100)[:8],
            "n": pd.array(rng.integers(-(2**62), 2**62, 8), "Int64"),
            "x": rng.normal(size=8),
            "ok": pd.array(rng.random(8) < 0.5, "boolean"),
            "dx": rng.choice(["a, b", 'c "d"', "é\nf"], 8),
        }
    )
    fields = list(table)[1:]
    for name in fields:
        table.loc[rng.random(8) < 0.1, name] = None
    path = tmp_path_factory.mktemp("table") / "table"
    (table.to_parquet if as_parquet else table.to_csv)(path)
    ids = rng.choice(table["id"], 12)
    keys = texts(*map(str, ids)) if key_type == "text" else ids.astype(key_type)

    found = looked_up(path, keys, fields, cuts)
    merged = pd.DataFrame({"id": ids}).merge(table, "left")
    for name in fields:
        expected = [None if pd.isna(value) else value for value in merged[name]]
        assert listed(found[name]) == [v.encode() if isinstance(v, str) else v for v in expected]
    assert [values_of(found[n]).dtype for n in fields] == ["int64", "float64", "bool", object]


PLAIN = "id,dx,kg\n7,Ménière,70.5\n8,none,\n"
FORMS = {
    "plain": PLAIN,
    "semicolons and decimal commas": "id;dx;kg\r\n7;Ménière;70,5\r\n8;none;\r\n",
    "quoted decimal commas": 'id,dx,kg\n7,Ménière,"70,5"\n8,none,n/a',
    "tabs in UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "a byte order mark": PLAIN.encode("utf-8-sig"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "old Mac line ends": PLAIN.replace("\n", "\r"),
    "empty rows and columns": ",,,,\n,id,,dx,kg\n\n,7,,Ménière,70.5\n,,,,\n,8,,none,\n,,,,\n",
    "trailing separators": "id,dx,kg\n7,Ménière,70.5,\n8,none,,,\n",
    "sep=": "sep=;\n" + PLAIN.replace(",", ";"),
    "titles": '"Ward 3" by id, dx; 2024\nid\n\n' + PLAIN,
    "pandas": ",id,dx,kg\n0,7.0,Ménière,70.5\n1,8.0,none,\n",
    "R": '"","id","dx","kg"\n"1",7,"Ménière",70.5\n"2",8,"none",NA\n',
    "NumPy": "# id,dx,kg\n# a remark\n007,Ménière,7.05e+01\n008,none,nan\n",
    "spaces": 'id , dx , kg\n 7 , "Ménière", 70.5\n8 , none ,  \n',
    "joined files": "id,dx,kg\n7,Ménière,70.5\nid,dx,kg\n8,none,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_same_however_it_was_saved(saved, form):
    found = looked_up(saved(FORMS[form]), [8, 7], ["dx", "kg"])
    assert found["dx"].tolist() == [b"none", "Ménière".encode()]
    assert listed(found["kg"]) == [None, 70.5]


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ("1|NA|-3", "int64", [1, None, -3]),
        ("0||None", "int64", [0, None, None]),
        ("1|2|18446744073709551615", "uint64", [1, 2, 2**64 - 1]),
        ("1|2.5|-inf", "float64", [1, 2.5, -np.inf]),
        ("1,234|0,5|\N{MINUS SIGN}2", "float64", [1.234, 0.5, -2]),
        ("1.234|2.345|3", "float64", [1.234, 2.345, 3]),
        ("TRUE|false|n/a", "bool", [True, False, None]),
        ("EU|NA|", "object", [b"EU", b"NA", None]),
        ("007|12|130", "object", [b"007", b"12", b"130"]),
        (f"1|2|{10**20}", "object", [b"1", b"2", b"%d" % 10**20]),
    ],
)
def test_a_columns_cells_decide_its_type(saved, cells, dtype, expected):
    rows = "".join(f"{key}\t{cell}\n" for key, cell in enumerate(cells.split("|")))
    column = looked_up(saved(f"id\tx\n{rows}"), [0, 1, 2], "x")["x"]
    assert (listed(column), values_of(column).dtype) == (expected, dtype)


def test_a_stated_type_settles_a_doubt(saved):
    path = saved("id,chromosome,n\n1,1,5\n2,2,\n3,X,6\n")
    with pytest.raises(DaskshardError, match=r"line 4.*'X'.*types=\{'chromosome': 'bytes'\}"):
        looked_up(path, [1], "chromosome")
    found = looked_up(path, [1], ["chromosome", "n"], types={"chromosome": "bytes", "n": "float64"})
    assert (found["chromosome"].tolist(), found["n"].dtype) == ([b"1"], "float64")
    with pytest.raises(DaskshardError, match=r"line 3.*'int64 or missing'"):
        looked_up(path, [1], "n", types={"n": "int64"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,x\n1,5\n\n01,6\n", "line 4: the key '01' of 'id' is in line 2 too"),
        ("id,x\n1,5\n,6\n", "line 3: 'id' is empty"),
        ("id,x\n1,5\nTotal,5\n", "line 3: the key 'Total' isn't plainly a whole number"),
        ("id;x\n1.000;5\n", "'1.000' isn't plainly a whole number"),
        ("id,x\n1.23457E+15,5\n", "isn't plainly a whole number"),
        ('id,x\n1,"1,234"\n2,17\n', "line 2: '1,234' in 'x' may be a fraction, or thousands"),
        ("id;x\n1;1.234\n", "may be a fraction, or thousands"),
        ("id;x\n1;1.234,5\n", "without separators for thousands"),
        ("id;x\n1;1.5\n2;2,5\n", "holds both '2,5' and '1.5'"),
        ("id,x\n1,5\n2,6\n3,7?\n", r"line 4: 'x' is int64, which can't hold '7\?'"),
        ("id,x\n1,5\n2,-\n3,-\n", "can't hold '-'"),
        ("id,x\n1,0.5\n2,9007199254740993\n", "float64, which can't hold '9007199254740993'"),
        ("id,x\n1,70,5\n", "line 2: it has 3 cells, but the header has 2"),
        ("id,y,x\n1,5\n", "line 2: it has 2 cells, but the header has 3"),
        ('id,x\n1,"a\n2,b\n', "line 2: it isn't valid CSV"),
        ("id,x\n1,\n", "'x' is empty"),
        ("id,x,x\n1,2,3\n", "has 2 columns 'x'"),
        ("A title\nID;x\n1;2\n", "no column 'id'. Did you mean 'ID'"),
        ("id,x\n", "has no rows"),
        ("", "is empty"),
        (b"PAR1 cut short", "can't be read as parquet"),
        ("id,x\n2,5\n", "has no 'id' 1. Add that key to the table, or leave such rows out"),
    ],
)
def test_a_doubtful_table_gets_an_error_that_names_it_and_the_cause(saved, content, message):
    path = saved(content)
    with pytest.raises(DaskshardError, match=message) as caught:
        looked_up(path, [1], "x")
    assert str(caught.value).startswith(str(path))


def test_workbooks_and_large_tables_are_refused(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "table.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    with pytest.raises(DaskshardError, match="Save it as CSV"):
        looked_up(tmp_path / "table.xlsx", [1], "x")
    with pytest.raises(DaskshardError, match="limit of 32 MiB"):
        looked_up(saved(b" " * (SIZE_LIMIT + 1)), [1], "x")
    ids = np.arange(ROW_LIMIT + 1)
    pq.write_table(pa.table({"id": ids, "x": ids}), tmp_path / "long.parquet")
    for path in (tmp_path / "long.parquet", saved("id,x\n" + "1,1\n" * len(ids))):
        with pytest.raises(DaskshardError, match="limit of 250,000 rows"):
            looked_up(path, [1], "x")


def test_parquet_keeps_its_kinds_of_value(tmp_path):
    columns = {
        "id": pa.array(["a", "b"]).dictionary_encode(),
        "code": ["1", "2"],
        "x": pa.array([0.1, None], pa.float32()),
        "price": [Decimal("1.250"), Decimal("2.000")],
        "day": [datetime.date(2024, 1, 5), None],
        "list": [[1], [2]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "table.parquet")
    found = looked_up(path, texts("b", "a"), ["code", "x", "price", "day"])
    assert [listed(found[name]) for name in list(found)[1:]] == [
        [b"2", b"1"],
        [None, float(np.float32(0.1))],
        [2, 1.25],
        [None, b"2024-01-05"],
    ]
    with pytest.raises(DaskshardError, match="one value a row"):
        looked_up(path, texts("a"), "list")


def test_text_keys_match_as_they_are_spelt(saved):
    path = saved("id,x\n7,1\n07,2\nNA,3\n Ab ,4\n")
    assert looked_up(path, texts("07", "7 ", "NA", "Ab"), "x")["x"].tolist() == [2, 1, 3, 4]
    for key, near in (("007", "7"), ("aB", "Ab")):
        with pytest.raises(DaskshardError, match=f"no 'id' '{key}', though it has '{near}'"):
            looked_up(path, texts(key), "x")


def test_large_integer_keys_stay_apart(saved):
    path = saved(f"id,x\n{2**64 - 1},1\n{2**53 + 1},2\n{2**53},3\n-1,4\n1e+05,5\n")
    keys = np.array([2**53, 2**53 + 1, 2**64 - 1], "uint64")
    assert looked_up(path, keys, "x")["x"].tolist() == [3, 2, 1]
    assert looked_up(path, [-1, 100_000], "x")["x"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (Masked(np.array([0]), np.array([True])), "A row has no 'id'"),
        (np.array([np.nan]), "A row has no 'id'"),
        (np.array([0.5]), "holds 0.5, which is no exact whole number"),
        (np.array([2**24], "float32"), "no exact whole number in float32"),
        (np.zeros((1, 2), int), "needs one text or whole number a row"),
    ],
)
def test_a_row_without_a_sure_key_is_an_error(saved, keys, message):
    with pytest.raises(DaskshardError, match=message):
        looked_up(saved(f"id,x\n0,1\n{2**24},2\n"), keys, "x")


def test_it_replaces_no_field_and_checks_its_options(saved):
    path = saved("id,x\n0,1\n")
    with pytest.raises(UsageError, match="'x' already"):
        s.Lookup("id", path, "x").apply({"id": np.array([0]), "x": np.array([0])}, {})
    for fields in (["id"], ["x", "x"]):
        with pytest.raises(UsageError, match="once, and not the key"):
            s.Lookup("id", path, fields)
    with pytest.raises(UsageError, match="isn't among `fields`"):
        s.Lookup("id", path, "x", types={"y": "bytes"})


def test_neither_workers_nor_a_manifests_readers_need_the_file(saved):
    path, fields = saved("id,dx,n\n7,stroke,\n8,none,1\n"), {"id": Field("int32")}
    planned = s.Lookup("id", path, ["dx", "n"]).for_fields(fields, {})
    path.unlink()
    on_worker = pickle.loads(pickle.dumps(planned))
    assert on_worker.apply({"id": np.array([7], "int32")}, {})["dx"].tolist() == [b"stroke"]
    assert "stroke" not in str(as_data(planned))
    stored = Pipeline(steps=s.steps_from_data([as_data(planned)], "here"))
    assert stored.written_fields(fields) == fields | {
        "dx": Field("bytes"),
        "n": Field("int64"),
        "n_missing": Field("bool", mask_of="n"),
    }


def test_a_step_sees_each_edit_of_a_table_at_a_url(tmp_path):
    step = s.Lookup("id", url := f"memory://{tmp_path.name}/table.csv", "x")
    digests = set()
    for value in (1, 2):
        with fsspec.open(url, "w") as file:
            file.write(f"id,x\n7,{value}\n")
        digests.add(step.dependencies()[url])
        planned = step.for_fields({"id": Field("int64")}, {})
        assert planned.apply({"id": np.array([7])}, {})["x"].tolist() == [value]
    assert len(digests) == 2
