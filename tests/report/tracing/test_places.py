"""`trace` and `loader.origin` lead to the right row, whatever the job did with it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import Batches, Job, Layout, Split, filters, sources, steps
from daskshard.report.tracing import counting
from daskshard.report.tracing.tracer import open_traceable, trace_row
from tests.report.tracing.support import assert_agrees, traced
from tests.support import manifest_of

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.errors.DaskshardWarning")

SHARES = {"train": 0.6, "val": 0.4}
SPLITS = {
    "none": lambda folder: None,
    "fractions": lambda folder: Split(SHARES),
    "contiguous": lambda folder: Split(SHARES, contiguous=True),
    "within": lambda folder: Split(SHARES, within="site"),
    "rows": lambda folder: Split(rows={name: folder / f"{name}.csv" for name in SHARES}),
    "files": lambda folder: Split(files={"train": "[03]*", "val": "[14]*"}),
    "files and fractions": lambda folder: Split(SHARES, files={"test": "1*"}),
    "by": lambda folder: Split(SHARES, by="key"),
    "by_file": lambda folder: Split(SHARES, by_file=True),
    "stratify": lambda folder: Split(SHARES, stratify="kind"),
    "where": lambda folder: Split(
        where={"train": filters.Where("key", below=5), "val": filters.Where("key", above=6)}
    ),
    "balance": lambda folder: Split(SHARES, balance="kind"),
    "by and balance": lambda folder: Split(SHARES, by="key", balance="kind"),
}
# Each filter, and which rows fail it
FILTERS = [
    (filters.Finite("x"), lambda rows: rows.x.isna()),
    (filters.Where("rest", above=0), lambda rows: rows.tag % 5 == 0),
    (filters.Where("key", none_of=[3]), lambda rows: rows.key == 3),
    (filters.Where("tag", at_least=0), lambda rows: rows.tag < 0),
]


def write_file(folder, number, rows):
    """Every value follows from `tag`, and that from the row's place."""
    tag = 1000 * number + np.arange(rows)
    x = np.where(tag % 7 == 2, np.nan, tag / 4)
    table = pd.DataFrame({"tag": tag, "x": x, "key": tag % 11, "kind": tag % 3 // 2})
    path = folder / "in" / f"site={number % 2}" / f"{number}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path, row_group_size=6)
    return table.assign(file=str(path), row=np.arange(rows))


def write_lists(folder, rows):
    for rest, name in enumerate(SHARES):
        np.savetxt(folder / f"{name}.csv", np.arange(rest, rows, 3), "%d")


def places_by_tag(out):
    """Each written row's split, row, batch and place in that, by what `load` gives."""
    places = {}
    for split in manifest_of(out)["splits"]:
        loader = daskshard.load(out, split)
        whole = daskshard.load(out, split, batch_size=10**4)
        in_order = np.concatenate([batch["tag"] for batch in whole]).tolist()
        for number, batch in enumerate(loader):
            for place, tag in enumerate(batch["tag"].tolist()):
                places[tag] = split, in_order.index(tag), number, place
    return places


@pytest.mark.slow
@pytest.mark.parametrize("way", SPLITS)
@settings(max_examples=2, phases=[Phase.generate])  # a smaller seed is no simpler
@given(data=st.data())
def test_every_row_is_found_where_load_has_it_or_under_its_cut(way, data, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    # Hypothesis starts with the plainest job, so the way's name sets the first one apart.
    rng = np.random.default_rng([data.draw(st.integers(0, 2**32)), *way.encode()])
    sizes = rng.integers(14, 24, 5)
    cuts = [FILTERS[number] for number in rng.permutation(4)[: rng.integers(4)]]
    job = Job(
        sources.Parquet(folder / "in"),
        derive=[steps.Compute("rest", "tag % 5")],
        filters=[one for one, _ in cuts],
        steps=[steps.Standardize("x")],
        split=SPLITS[way](folder),
        shuffle=bool(rng.integers(2)),
        seed=int(rng.integers(100)),
        batches=Batches(int(rng.integers(1, 9))),
        layout=Layout(["batches", "rows"][rng.integers(2)], records_per_shard=8),
        piece_bytes=[200, 700, 2**20][rng.integers(3)],
        row_id=[None, "id"][rng.integers(2)],
    )
    tables = []
    for numbers in [[0, 1, 2], [3], [4]][: rng.integers(1, 4)]:
        new = [write_file(folder, number, sizes[number]) for number in numbers]
        tables += sorted(new, key=lambda table: table.file[0])
        write_lists(folder, sum(map(len, tables)))
        out = build(job, folder / "out", **({"append": True} if numbers[0] else {}))
    rows = pd.concat(tables, ignore_index=True)
    places, dataset, causes = places_by_tag(out), open_traceable(out), {}

    for number, row in rows.iterrows():
        trace = trace_row(dataset, row.file, row.row)
        assert trace.number == number
        assert trace.as_read["tag"].array == row.tag
        if row.tag in places:
            assert_agrees(trace)
            assert trace.place[:4] == places[row.tag]
            assert trace.stored["tag"].array == row.tag
            assert trace.stored_id == (number if job.row_id else None)
            continue
        assert (trace.place, trace.obstacles, trace.disagrees) == (None, (), False)
        causes[trace.cut.cause] = causes.get(trace.cut.cause, 0) + 1
        failed = [one for one, fails in cuts if fails(rows)[number]]
        if trace.cut.cause.startswith("not "):
            assert (trace.cut.cause, tuple(trace.cut.seen)) == (failed[0].cause, failed[0].reads)
        elif trace.cut.cause == "cut to balance kind":
            assert not failed
            assert trace.cut.seen["kind"].array == row.kind
    assert causes == manifest_of(out).get("dropped", {})

    for split in job.split_names if job.row_id else ():
        loader = daskshard.load(out, split, shuffle=True)
        for batch in loader:
            expected = rows.set_index("tag").loc[batch["tag"], ["file", "row"]]
            assert loader.origin(batch["id"]).values.tolist() == expected.values.tolist()


def test_grouped_batches_are_those_that_load_gives(build, tmp_path):
    rows = write_file(tmp_path, 0, 40)
    job = Job(sources.Parquet(tmp_path / "in"), batches=Batches(3, group_by="key"), shuffle=True)
    out = build(job)
    loader = daskshard.load(out)
    for row in range(len(rows)):
        place = traced(out, "0.parquet", row).place
        assert loader[place.batch]["tag"][place.in_batch] == row


@pytest.mark.slow
@pytest.mark.parametrize("records", ["batches", "rows"])
def test_tensorflow_finds_the_row_in_that_shard_and_record(records, build, tmp_path):
    tf = pytest.importorskip("tensorflow")
    write_file(tmp_path, 0, 40)
    layout = Layout(records, records_per_shard=7, tensors="tag")
    out = build(
        Job(sources.Parquet(tmp_path / "in"), batches=Batches(3), layout=layout, shuffle=True)
    )
    for row in range(0, 40, 3):
        place = traced(out, "0.parquet", row).place
        record = list(tf.data.TFRecordDataset(str(Path(out, place.shard))))[place.record]
        tensor = tf.io.parse_single_example(record, {"tag": tf.io.FixedLenFeature([], tf.string)})
        assert row in tf.io.parse_tensor(tensor["tag"], tf.int64).numpy().reshape(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "row", "pieces"),
    [
        ({"shuffle": True, "split": Split(SHARES), "filters": [FILTERS[3][0]]}, 31, 0),
        ({"shuffle": True, "filters": [FILTERS[0][0]], "row_id": "id"}, 31, 0),
        ({"filters": [FILTERS[0][0], FILTERS[3][0]]}, 13, 13),
        ({"filters": [FILTERS[0][0]]}, 55, 5),
    ],
)
def test_finding_the_place_reads_only_what_decides_it(
    options, row, pieces, build, tmp_path, monkeypatch
):
    write_file(tmp_path, 0, 60)
    out = build(Job(sources.Parquet(tmp_path / "in"), piece_bytes=1, **options))  # a row a piece
    read, original = [], counting.read_piece

    def watched(source, piece, schema):
        read.append(list(schema))
        return original(source, piece, schema)

    monkeypatch.setattr(counting, "read_piece", watched)
    assert_agrees(traced(out, "0.parquet", row))
    assert read == [["x"]] * pieces


@pytest.mark.slow
def test_a_long_count_is_announced_once(build, tmp_path, monkeypatch):
    write_file(tmp_path, 0, 60)
    job = Job(
        sources.Parquet(tmp_path / "in"), piece_bytes=1, filters=[FILTERS[0][0]], shuffle=True
    )
    dataset, lines = open_traceable(build(job)), []
    monkeypatch.setattr(counting, "_PATIENCE", 0)
    trace_row(dataset, "0.parquet", 1, say=lines.append)
    (line,) = lines
    assert line.startswith("Reading x of 60 pieces, to find the row's place.")
