"""The compiled page decoder gives what Arrow gives, or leaves the file to Arrow."""

import contextlib
import gc
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskshard import Batches, DaskshardError, Job
from daskshard.cluster.workers import worker_environment
from daskshard.core.batch import with_zeros
from daskshard.core.schema import Field
from daskshard.core.storage import remote_file
from daskshard.core.storage.files import File
from daskshard.sources import Parquet, Tensor
from daskshard.sources.parquet.file import open_parquet
from daskshard.sources.parquet.sparse_pages import decoder as pages
from daskshard.steps import ScaleNonzero
from tests.sources.support import rows_of
from tests.support import environment, manifest_of, shard_bytes

COLUMNS = 7
NAMES = [str(number) for number in range(COLUMNS)]
EDGES = [np.nan, np.inf, -np.inf, -0.0, 1e-45]


@pytest.fixture(autouse=True)
def for_any_size(monkeypatch):
    monkeypatch.setattr(pages, "LEAST_CELLS", 0)
    monkeypatch.setattr("daskshard.sources.parquet.sparse_pages.groups._BLOCK_CELLS", 1000)


def simulated(rows, seed=0, dtype="f8"):
    """Columns from all zero to full, a constant one, and one of edge cases."""
    random = np.random.default_rng(seed)
    lit = random.random((rows, COLUMNS)) < [0, 0.01, 0.1, 0.6, 1, 1, 0.3]
    values = np.where(lit, random.normal(size=lit.shape).round(seed % 4), 0)
    values[:, 5], values[:, 6] = 2.5, np.where(lit[:, 6], random.choice(EDGES, rows), 0)
    return values.astype(dtype)


def save(path, values, nullable=True, changed=None, **options):
    columns = {**dict(zip(NAMES, map(pa.array, values.T), strict=True)), **(changed or {})}
    schema = pa.schema(pa.field(name, array.type, nullable) for name, array in columns.items())
    pq.write_table(pa.table(columns, schema), path, **options)
    return path


def compiled(path, names=NAMES, dtype="float64", sparse=True):
    file, field = File.find(str(path)), Field(dtype, (len(names),), sparse=sparse)
    with open_parquet(file) as opened:
        found = pages.decode(file, 0, opened.rows, {"x": names}, {"x": field})
    return with_zeros(found["x"]) if found else None


def source_of(path, names=NAMES):
    return Parquet(path, [], tensors={"x": Tensor(names, sparse=True)})


@given(
    rows=st.integers(1, 3000),
    seed=st.integers(0, 99),
    dtype=st.sampled_from(["float32", "float64"]),
    nullable=st.booleans(),
    chosen=st.lists(st.integers(0, COLUMNS - 1), min_size=1, max_size=9),
    options=st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["none", "snappy", "gzip", "zstd"]),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
            "version": st.sampled_from(["1.0", "2.6"]),
            "use_dictionary": st.booleans(),
            "dictionary_pagesize_limit": st.sampled_from([200, 2**20]),  # plain pages follow
            "data_page_size": st.sampled_from([100, 2**20]),
            "write_batch_size": st.sampled_from([37, 1024]),
            "row_group_size": st.sampled_from([333, 10**6]),
            "write_statistics": st.booleans(),
            "write_page_index": st.booleans(),
        }
    ),
)
def test_it_gives_the_values_that_were_saved(
    tmp_path, rows, seed, dtype, nullable, chosen, options
):
    values = simulated(rows, seed, dtype)
    path = save(tmp_path / "a.parquet", values, nullable, **options)
    found = compiled(path, list(map(str, chosen)), dtype)
    np.testing.assert_array_equal(found, values[:, chosen], strict=True)
    dense = compiled(path, list(map(str, chosen)), dtype, sparse=False)
    assert dense.tobytes() == values[:, chosen].tobytes()  # with the signs of its zeros


def test_indices_of_over_16_bits_and_floats_of_two_widths_are_read(tmp_path):
    values = simulated(70_000, dtype="f4").astype("f8")
    values[:, 4] = np.random.default_rng(0).permutation(70_000)
    narrow = {"3": pa.array(values[:, 3].astype("f4"))}
    np.testing.assert_array_equal(compiled(save(tmp_path / "a", values, changed=narrow)), values)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ([1.0, None, 0.0] * 20, {"data_page_version": "1.0"}),
        ([1.0, None, 0.0] * 20, {"data_page_version": "2.0"}),
        ([1.0] * 59 + [None], {"data_page_version": "1.0", "use_dictionary": False}),
        ([7, 0, 2**40] * 20, {}),
        ([1.0] * 60, {"use_dictionary": False, "use_byte_stream_split": True}),
        ([1.0] * 60, {"write_page_checksum": True}),
        ([1.0] * 60, {"compression": "lz4"}),
        ([1.0] * 60, {"compression": {"0": "gzip", "1": "snappy"}}),
    ],
)
def test_arrow_reads_what_it_doesnt_know(tmp_path, column, options):
    values = simulated(60)
    path = save(tmp_path / "a.parquet", values, changed={"3": pa.array(column)}, **options)
    values[:, 3] = np.array(column, float)
    assert compiled(path) is None
    np.testing.assert_array_equal(rows_of(source_of(path), 2**25)["x"], values)


def test_a_null_in_one_tensor_leaves_only_that_to_arrow(tmp_path):
    path = save(tmp_path / "a.parquet", simulated(2), changed={"label": pa.array([1.0, None])})
    schema = {"y": Field("float64", (1,)), "x": Field("float64", (COLUMNS,), sparse=True)}
    found = pages.decode(File.find(str(path)), 0, 2, {"y": ["label"], "x": NAMES}, schema)
    assert list(found) == ["x"]


def test_only_a_small_dense_tensor_is_decoded_with_the_sparse_one():
    tensors = {
        "x": Field("float32", (1600,), sparse=True),
        "large": Field("float32", (100,)),
        "small": Field("float32", (1,)),
    }
    assert pages.worth_decoding(tensors, 200_000) == ["x", "small"]


def test_parts_of_a_row_group_are_read_whole(tmp_path):
    values = simulated(2000)
    path = save(tmp_path / "a.parquet", values, row_group_size=1990)
    np.testing.assert_array_equal(rows_of(source_of(path), 1000)["x"], values)


def test_columns_are_found_among_lists_structs_and_maps(tmp_path):
    values, path = simulated(50), tmp_path / "a.parquet"
    others = {
        "list": pa.array([[1.0, 2.0]] * 50),
        "struct": pa.array([{"0": 9.0, "inner": {"1": [8.0], "text": "a"}}] * 50),
        "map": pa.array([[("k", 1.0)]] * 50, pa.map_(pa.string(), pa.float64())),
        "été": pa.array(np.arange(50).astype("M8[ms]")),
    }
    columns = [*others.items(), *zip(NAMES, values.T, strict=True)]
    order = np.random.default_rng(0).permutation(len(columns))
    pq.write_table(pa.table(dict(columns[number] for number in order)), path)
    np.testing.assert_array_equal(compiled(path), values)
    assert [compiled(path, [name]) for name in others] == [None] * 4


def test_each_piece_has_its_own_row_groups_despite_empty_ones(tmp_path):
    values, path = simulated(900), tmp_path / "a.parquet"
    table = pa.table(dict(zip(NAMES, values.T, strict=True)))
    with pq.ParquetWriter(path, table.schema) as writer:
        for start, rows in (0, 0), (0, 300), (300, 0), (300, 200), (500, 400), (900, 0):
            writer.write_table(table.slice(start, rows))
    file, schema = File.find(str(path)), {"x": Field("float64", (COLUMNS,), sparse=True)}
    for start, stop in (0, 300), (300, 900), (500, 900):
        found = pages.decode(file, start, stop, {"x": NAMES}, schema)["x"]
        np.testing.assert_array_equal(with_zeros(found), values[start:stop])
    assert pages.decode(file, 0, 301, {"x": NAMES}, schema) == {}


@pytest.mark.parametrize(("label", "opened"), [(np.arange(60.0), 0), (np.arange(60), 2)])
def test_arrow_parses_no_footer_again_for_a_few_floats(tmp_path, monkeypatch, label, opened):
    values = simulated(60)
    save(tmp_path / "pixels.parquet", values)
    pq.write_table(pa.table({"label": label}), tmp_path / "labels.parquet")
    tensors = {"x": Tensor(NAMES * 3, sparse=True), "y": Tensor(["label"])}
    source = Parquet(tmp_path, [], tensors=tensors, partner=("pixels", "labels"))
    described = source.describe(source.locate()[0][0], 2**25, exact=True)
    files = []
    monkeypatch.setattr(
        "daskshard.sources.parquet.source.open_parquet",
        lambda file: files.append(file) or open_parquet(file),
    )
    batch = source.read_rows(described.pieces[0], described.schema)
    np.testing.assert_array_equal(with_zeros(batch["x"]), np.tile(values, 3))
    assert (batch["y"].tolist(), len(files)) == (label[:, None].tolist(), opened)


def test_a_damaged_footer_gives_no_wrong_value(tmp_path):
    """The survey has shown Arrow the footer, so only damage that it takes can get here."""
    values, path = simulated(40, seed=1), tmp_path / "a.parquet"
    sound = save(path, values, store_schema=False, row_group_size=25).read_bytes()
    start, random = (
        len(sound) - 8 - pq.read_metadata(path).serialized_size,
        np.random.default_rng(0),
    )
    compared = 0
    for place in random.integers(start, len(sound) - 8, 500):
        damaged = bytearray(sound)
        damaged[place] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        with contextlib.suppress(DaskshardError):
            if (found := compiled(path)) is not None:
                compared += 1
                np.testing.assert_array_equal(found, values, f"at byte {place}")
    assert 0 < compared < 500


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_damage_gives_no_value_that_arrow_wouldnt(tmp_path, version, compression):
    values, path = simulated(90, seed=1), tmp_path / "a.parquet"
    sound = save(path, values, data_page_version=version, compression=compression).read_bytes()
    end, random = len(sound) - 8 - pq.read_metadata(path).serialized_size, np.random.default_rng(0)
    declined = 0
    for place in random.integers(4, end, 1000):
        damaged = bytearray(sound)
        damaged[place] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        if (found := compiled(path)) is None:
            declined += 1
        elif not np.array_equal(found, values, equal_nan=True):
            arrows = np.column_stack(pq.ParquetFile(path).read().columns)
            np.testing.assert_array_equal(found, arrows, f"at byte {place}")
    assert 0 < declined < 1000


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        (b"\x15\x0a\x25\x02\x18\x013", b"\x15\x0a\x25\x00\x18\x013"),  # can't be null
        (b"\x15\x0a\x25\x02\x18\x013", b"\x15\x08\x25\x02\x18\x013"),  # is a float32
        (b"\x15\x10\x15\x06\x15\x00", b"\x15\x10\x15\x08\x15\x00"),  # has longer levels
        (b"\x01\x19\xaa\xaa", b"\x01\x39\xaa\xaa"),  # has a run that outlasts its page
    ],
)
def test_a_column_that_contradicts_itself_is_left_to_arrow(tmp_path, sound, damaged):
    path = tmp_path / "a.parquet"
    options = {"data_page_version": "2.0", "compression": "none", "store_schema": False}
    pq.write_table(pa.table({"3": [0.0, 1.5] * 48}), path, **options)
    assert sound in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(sound, damaged))
    assert compiled(path, ["3"]) is None


def test_a_damaged_page_is_a_short_error(tmp_path):
    path = save(tmp_path / "a.parquet", simulated(90))
    chunk = pq.read_metadata(path).row_group(0).column(3)
    with path.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * 20)
    with pytest.raises(DaskshardError, match=r"a\.parquet can't be read"):
        rows_of(source_of(path), 2**25)


def test_a_dataset_is_the_same_with_either_decoder(build, tmp_path, monkeypatch):
    path = save(tmp_path / "a.parquet", simulated(900, seed=3), row_group_size=400)
    job = Job(source_of(path, NAMES[:6]), steps=[ScaleNonzero("x")], batches=Batches(250))
    decode, found = pages.decode, []
    monkeypatch.setattr(pages, "decode", lambda *a: found.append(decode(*a)) or found[-1])
    ours = build(job)
    assert [len(batch["x"]) for batch in found] == [900]
    monkeypatch.setattr(pages, "decode", lambda *_: {})
    arrows = build(job)
    assert (shard_bytes(ours), manifest_of(ours)) == (shard_bytes(arrows), manifest_of(arrows))


def test_no_footer_waits_for_the_garbage_collector(tmp_path):
    """A wide file's takes many megabytes, and workers seldom collect."""

    def footers():
        return sum(type(found) is pq.FileMetaData for found in gc.get_objects())

    path = save(tmp_path / "a.parquet", np.eye(COLUMNS))
    source = Parquet(path, tensors={"x": Tensor(NAMES[:3], sparse=True)})
    rows_of(source, 2**25)  # Numba's compiler keeps its callers' frames
    gc.collect()
    gc.disable()
    try:
        before = footers()
        rows_of(source, 2**25)
        assert footers() == before
    finally:
        gc.enable()


def test_small_local_workers_do_without_numba(tmp_path, monkeypatch):
    path = save(tmp_path / "a.parquet", np.eye(COLUMNS))
    for memory, used in ((2 * 10**9, True), (9 * 10**8, False)):
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", worker_environment(memory))
            assert (compiled(path) is not None) == used


@pytest.mark.slow
@pytest.mark.parametrize("module", ["numba", "llvmlite"])
def test_a_numba_that_cant_be_imported_costs_only_time(tmp_path, monkeypatch, module):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    path = save(tmp_path / "a.parquet", np.eye(COLUMNS))
    program = f"""
import sys
sys.modules[{module!r}] = None
from tests.sources.parquet.sparse_pages.test_decoder import *
pages.LEAST_CELLS = 0
print(compiled({str(path)!r}), rows_of(source_of({str(path)!r}), 2**25)["x"].trace())
"""
    said = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert said == "None 7.0\n"


def test_at_a_url_a_groups_blocks_come_in_one_request(tmp_path, monkeypatch):
    values, requests, real = simulated(3000), [], remote_file.read_range
    file = File.find(f"local://{save(tmp_path / 'a.parquet', values)}")
    for name in ("LEAST_AHEAD", "MOST_AHEAD"):  # so that reading ahead spares no request
        monkeypatch.setattr(remote_file, name, 2**10)
    monkeypatch.setattr(remote_file, "read_range", lambda *a: requests.append(a) or real(*a))
    field = Field("float64", (COLUMNS,), sparse=True)
    found = pages.decode(file, 0, len(values), {"x": NAMES}, {"x": field})
    np.testing.assert_array_equal(with_zeros(found["x"]), values)
    assert len(requests) <= 3  # two of them for the footer
