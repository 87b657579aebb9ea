"""Windows over datasets that are written straight from arrays, with breaks where a test says."""

import pickle
import tempfile
import tracemalloc
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardWarning, UsageError
from daskshard.core.cuts import fill
from daskshard.core.storage.files import Folder
from daskshard.core.units import calendar_unit
from daskshard.format.breaks import with_breaks
from daskshard.format.manifest import Manifest, Origin
from daskshard.samplers import Windows
from tests.datasets import (
    FORMS,
    assert_rows_are_whole,
    assert_same,
    every_type,
    numbered,
    row_of,
    write_splits,
)
from tests.loading.watching import watch_records

ignoring_short_runs = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")


def rewrite(folder, change):
    manifest = change(Manifest.find(Folder(str(folder))))
    (folder / "manifest.json").write_text(manifest.to_json())
    return folder


def write_series(folder, columns, sizes=None, record=4, breaks=None, fields=None, **options):
    """`sizes` has each split's rows, `breaks` rows by kind, and `fields` changes to their types."""
    sizes = sizes or {"train": len(next(iter(columns.values())))}
    splits = {name: fill(rows, record) for name, rows in sizes.items()}
    folder, breaks = write_splits(folder, columns, splits, **options), breaks or {}

    def change(manifest):
        splits, row = {}, 0
        for name, split in manifest.splits.items():
            first, shards = row, []
            for shard in split.shards:
                rows, row = np.arange(row, row + shard.rows), row + shard.rows
                flags = np.isin(rows, breaks.get("left_out", [])) & (rows > first)
                shards.append(with_breaks(shard, flags, Folder(str(folder)), 1))
            seams = {
                kind: tuple(at - first for at in breaks.get(kind, []) if first < at < row)
                for kind in ("new_series", "new_files")
            }
            splits[name] = replace(split, shards=tuple(shards), **seams)
        typed = {
            name: replace(field, **(fields or {}).get(name, {}))
            for name, field in manifest.records.fields.items()
        }
        records = replace(manifest.records, fields=typed)
        return replace(manifest, splits=splits, records=records, row_order="input")

    return rewrite(folder, change)


def windows_of(loader, name="row"):
    return [tuple(window) for batch in loader for window in batch[name].tolist()]


def brute_force(rows, follows, length, stride=1, step=1):
    """Return the windows among `rows`, where `follows(a, b)` tells if no break lies between."""
    found, run = [], []
    for row in rows:
        run = [*run, row] if run and follows(run[-1], row) else [row]
        start = len(run) - 1 - (length - 1) * step
        if start >= 0 and start % stride == 0:
            found.append(tuple(run[start::step]))
    return found


@pytest.mark.slow
@ignoring_short_runs
@settings(max_examples=120)
@given(st.data())
def test_every_valid_window_comes_once_an_epoch_and_no_other(data):
    def some(least, most):
        return data.draw(st.integers(least, most))

    sizes = {name: some(1, 40) for name in "abc"[: some(1, 3)]}
    total = sum(sizes.values())
    kinds = ("left_out", "new_series", "new_files", "groups", "gaps")
    breaks = {kind: sorted({some(0, total - 1) for _ in range(some(0, 3))}) for kind in kinds}
    row = np.arange(total)
    group = np.isin(row, breaks["groups"]).cumsum() % 2
    time = 5 * row + np.isin(row, breaks["gaps"]).cumsum() * data.draw(st.sampled_from([1, 5, -9]))
    chosen = data.draw(st.permutations(list(sizes)))[: some(1, len(sizes))]
    ends = dict(zip(sizes, pairwise([0, *np.cumsum(list(sizes.values()))]), strict=True))
    rows = [row for name in chosen for row in range(*ends[name])]
    grouped = data.draw(st.booleans())

    def joined(one, other):
        hard = {*breaks["left_out"], *breaks["new_series"], *(start for start, _ in ends.values())}
        return other not in hard and not (grouped and group[one] != group[other])

    steps = [time[other] - time[one] for one, other in pairwise(rows) if joined(one, other)]
    along = "time" if 2 * steps.count(5) > len(steps) and data.draw(st.booleans()) else None

    def follows(one, other):
        goes_on = time[other] - time[one] == 5 if along else other not in breaks["new_files"]
        return joined(one, other) and goes_on

    length, stride, step = some(1, 5), some(1, 7), some(1, 3)
    expected = brute_force(rows, follows, length, stride, step)
    ranks, size, shuffle, drop = some(1, 3), some(2, 9), bool(some(0, 1)), bool(some(0, 1))
    options = {"batch_size": size, "shuffle": shuffle, "world_size": ranks, "drop_remainder": drop}
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_series(
            Path(scratch),
            numbered(total) | {"time": time, "group": group},
            sizes,
            some(1, 9),
            breaks,
            group_by="group" if grouped else None,
            layout=data.draw(st.sampled_from(["batches", "rows"])),
        )

        def load(rank):
            sampler = Windows(length, stride, step=step, along=along)
            return daskshard.load(folder, chosen, sampler=sampler, rank=rank, **options)

        if len(expected) < ranks * (size if drop else 1):
            with pytest.raises(UsageError, match="windows" if expected else "longest unbroken"):
                load(0)
            return
        loaders = [load(rank) for rank in range(ranks)]
        assert {(len(one), one.rows) for one in loaders} == {(len(loaders[0]), len(expected))}
        epoch = some(0, 2)
        batches = [one.batch(index, epoch) for one in loaders for index in range(len(one))]
    found = windows_of(batches)
    assert len(set(found)) == len(found)
    assert set(found) <= set(expected)
    assert len(found) == len(expected) - (len(expected) % (size * ranks) if drop else 0)
    assert shuffle or found == expected[: len(found)]
    for batch in batches:
        assert len(batch["row"]) == size if drop else len(batch["row"]) <= size
        steps = batch["row"].size
        assert_rows_are_whole({k: v.reshape(steps, *v.shape[2:]) for k, v in batch.items()})


@pytest.mark.parametrize(("layout", "compression"), FORMS)
@pytest.mark.parametrize("stride", [1, 3])
def test_every_type_gains_the_axis(tmp_path, layout, compression, stride):
    columns = every_type()
    folder = write_series(tmp_path, columns, layout=layout, compression=compression)
    loader = daskshard.load(folder, sampler=Windows(3, stride), batch_size=9)
    batch = loader[0]
    assert batch.keys() == loader.fields.keys()
    assert loader.fields["int8/ragged é"].shape == (3, None, 2)
    assert loader.fields["int8/ragged é_length"].shape == loader.fields["bytes"].shape == (3,)
    for name, column in columns.items():
        for window, place in np.ndindex(len(batch[name]), 3):
            found = batch[name][window, place, ...]
            if "ragged" in name:
                found = found[: batch[f"{name}_length"][window, place]]
            assert_same(found, row_of(column, window * stride + place))


@pytest.mark.parametrize("layout", ["batches", "rows"])
def test_epochs_differ_and_resume_and_survive_a_pickle(tmp_path, layout):
    folder = write_series(tmp_path, numbered(50), layout=layout)
    loader = daskshard.load(folder, sampler=Windows(3), shuffle=True, seed=2)
    assert "48 windows of 3 rows, 12 batches" in repr(loader)
    assert "steps: int16 (3, ragged)" in repr(loader)
    second = windows_of(loader.iterate(epoch=1))
    assert windows_of(loader) != second != sorted(second)
    assert windows_of(pickle.loads(pickle.dumps(loader)).iterate(5, epoch=1)) == second[20:]


@pytest.mark.parametrize("shuffle", [False, True])
def test_wide_rows_come_whole(tmp_path, shuffle):
    folder = write_series(tmp_path, numbered(21, width=4096))
    batches = list(daskshard.load(folder, sampler=Windows(3, step=2), shuffle=shuffle))
    assert sorted(windows_of(batches)) == [(row, row + 2, row + 4) for row in range(17)]
    for batch in batches:
        assert_rows_are_whole(
            {k: v.reshape(batch["row"].size, *v.shape[2:]) for k, v in batch.items()}
        )


def test_an_epoch_in_order_reads_each_record_once(tmp_path, monkeypatch):
    loader = daskshard.load(write_series(tmp_path, numbered(42)), sampler=Windows(3))
    read = watch_records(monkeypatch)
    for index in range(len(loader)):
        loader.batch(index, 0)
    assert read == list(range(11))


def test_memory_does_not_grow_with_the_windows(tmp_path):
    rows = 4 * 10**6
    folder = write_series(tmp_path, {"x": np.zeros(rows, np.int8)}, record=10**4, shard_batches=400)
    daskshard.load(folder)
    tracemalloc.start()
    loader = daskshard.load(folder, sampler=Windows(10), shuffle=True, batch_size=8)
    loader.batch(1234, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert loader.rows == rows - 9
    assert peak < rows // 4


def runs_along(folder, times, unit=None, missing=None):
    """Return the first row of each run but the first."""
    columns = {"row": np.arange(len(times)), "time": np.asarray(times)}
    fields = {"time": {"unit": unit}, "absent": {"mask_of": "time"}}
    if missing is not None:
        columns["absent"] = np.isin(columns["row"], missing)
    folder = write_series(folder, columns, fields=fields, record=1000)
    pairs = windows_of(daskshard.load(folder, sampler=Windows(2, along="time")))
    return sorted(set(range(1, len(times))) - {later for _, later in pairs})


@ignoring_short_runs
@pytest.mark.parametrize(
    ("times", "starts"),
    [
        ([0, 1, 2, 2, 3, 4], [3]),
        ([0, 1, 2, 3, 1, 2], [4]),
        ([9, 8, 7, 5, 4], [3]),
        ([0, 1000, 2000, 3001, 4001], [3]),
        ([0, 2, 4, 5, 6, 8, 10], [3, 4]),
        (np.uint8([253, 254, 255, 0, 1]), [3]),
        (2**62 + np.array([0, 1, 2, 4, 5]), [3]),
        ([0, 1, np.nan, 3, 4, np.inf, np.inf, 7, 8], [2, 3, 5, 6, 7]),
        (np.delete(np.arange(900) * 0.1, 500), [500]),
        (np.delete(40_000 + np.arange(900) / 24, 500).astype(np.float32), [500]),
        (np.float32([0, 1, 2, 4, 5, 9.97e36]), [3, 5]),
    ],
)
def test_a_gap_is_a_step_unlike_the_usual_one(tmp_path, times, starts):
    assert runs_along(tmp_path, times) == starts


@ignoring_short_runs
def test_a_missing_time_is_a_gap_even_where_its_filler_would_fit(tmp_path):
    assert runs_along(tmp_path, np.arange(-3, 4), missing=[3]) == [3, 4]


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
@pytest.mark.parametrize("frequency", ["D", "W", "MS", "2MS", "QS", "YS"])
def test_months_and_years_follow_the_calendar(tmp_path, frequency, unit):
    dates = np.delete(pd.date_range("1895-01-01", periods=40, freq=frequency).to_numpy(), 25)
    unit = f"datetime64[{unit}]"
    assert runs_along(tmp_path, dates.astype(unit).view("i8"), unit) == [25]


def test_so_do_the_middles_of_months_in_a_models_calendar(tmp_path):
    days = np.tile([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], 3)
    middles = (2 * days.cumsum() - days) * 43_200 * 10**6
    assert runs_along(tmp_path, np.delete(middles, 13), calendar_unit("noleap")) == [13]


@pytest.mark.parametrize(
    ("along", "message"),
    [
        ("rows", "no field 'rows'"),
        ("x", r"one number or date a row, but 'x' is float32 \(3\)"),
        ("hour", "'hour' mostly repeats.*sort the input"),
    ],
)
def test_a_field_that_shows_no_steps_is_refused(tmp_path, along, message):
    folder = write_series(tmp_path, numbered(12) | {"hour": np.arange(12) // 2})
    with pytest.raises(UsageError, match=message):
        daskshard.load(folder, sampler=Windows(2, along=along))


def test_short_runs_are_counted_with_what_broke_them(tmp_path):
    folder = write_series(tmp_path, numbered(12), breaks={"left_out": [2, 5], "new_files": [10]})
    causes = "at 2 places by dropped rows or rows of another split, and at 1 place by the start of"
    with pytest.raises(UsageError, match=f"over 7 rows.*longest.* has 5. The rows .* {causes}"):
        daskshard.load(folder, sampler=Windows(4, step=2))
    with pytest.warns(DaskshardWarning, match=f"holds 4 rows.*2 of its 4 unbroken.*{causes}"):
        daskshard.load(folder, sampler=Windows(3))
    with pytest.warns(DaskshardWarning, match="leaves 2 of 8 windows out"):
        daskshard.load(folder, sampler=Windows(2), batch_size=3, drop_remainder=True)


@pytest.mark.parametrize(
    ("job", "files", "dropped", "refusal"),
    [
        ({"split": {"contiguous": True}}, 1, {}, None),
        ({"split": {"contiguous": True, "within": "day"}}, 1, {}, "Build it again"),
        ({"split": {"contiguous": True}}, 2, {}, "Build it again"),
        ({"split": {"contiguous": True}}, 1, {"filtered": 1}, "Build it again"),
        ({"split": {"contiguous": True}, "shuffle": True}, 1, {}, "was shuffled"),
        ({"split": {}}, 1, {}, "Build it again.*contiguous"),
    ],
)
def test_the_first_release_gets_windows_only_where_its_manifest_proves_them(
    tmp_path, job, files, dropped, refusal
):
    origin = Origin(job, {f"{number}.parquet": (1, "1") for number in range(files)})
    folder = write_series(tmp_path, numbered(8), {"train": 5, "val": 3})
    rewrite(folder, lambda own: replace(own, origin=origin, dropped=dropped, row_order=None))
    if refusal is None:
        assert windows_of(daskshard.load(folder, "val", sampler=Windows(3))) == [(5, 6, 7)]
        return
    with pytest.raises(UsageError, match=refusal):
        daskshard.load(folder, "val", sampler=Windows(3))


def test_breaks_beyond_the_rows_are_damage(tmp_path):
    def change(manifest):
        return replace(
            manifest, splits={"train": replace(manifest.splits["train"], new_files=(8,))}
        )

    with pytest.raises(daskshard.DaskshardError, match="breaks of split 'train' don't add up"):
        daskshard.load(rewrite(write_series(tmp_path, numbered(8)), change))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020", periods=400, tz="Europe/Berlin", unit="us").asi8,
        np.arange(400) * 1000 // 256 * 1000,
    ],
    ids=["summer time", "256 Hz stamped to the millisecond"],
)
def test_an_even_series_has_no_gaps_but_its_own(tmp_path, times):
    assert runs_along(tmp_path, np.delete(times, 200), "datetime64[us]") == [200]


def test_without_along_a_gap_that_is_crossed_gets_one_warning(tmp_path):
    columns = {"time": np.array([1, 2, 3, 8, 9, 10]), "born": np.array([5, 1, 9, 9, 2, 7])}
    fields = {name: {"unit": "datetime64[D]"} for name in columns}
    loader = daskshard.load(write_series(tmp_path, columns, fields=fields), sampler=Windows(3))
    with pytest.warns(DaskshardWarning, match="cross a gap in 'time'") as warned:
        assert [len(loader.batch(0, epoch)["time"]) for epoch in range(2)] == [4, 4]
    assert len(warned) == 1


def test_files_that_only_along_could_join_get_a_warning(tmp_path):
    folder = write_series(tmp_path, {"row": np.arange(10)}, breaks={"new_files": [5]})
    with pytest.warns(DaskshardWarning, match="No window runs on into the next file, at 1 place"):
        assert daskshard.load(folder, sampler=Windows(3)).rows == 6
