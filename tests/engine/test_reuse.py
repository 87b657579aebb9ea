import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import Batches, DaskshardError, DaskshardWarning, Job, Layout, filters, sources
from daskshard.engine import reuse
from daskshard.planning import regrouping
from tests.cluster.builds import contents
from tests.engine.spoiling import (
    FILES,
    ROUTES,
    ROWS,
    files_read,
    job_on,
    spoil_page,
    stop_before_the_commit,
    touch,
    write_part,
    write_parts,
)
from tests.sources.netcdf import support as netcdf
from tests.support import manifest_of, shard_paths

pytestmark = pytest.mark.filterwarnings("ignore:Going on without")


def link_waiting_shards(out):
    """A link keeps each file's inode from being used again."""
    for path in list(out.glob(".build/*/shards/*.tfrecord")):
        (out.parent / path.name).hardlink_to(path)


def kept_shards(out):
    return [n for n, path in enumerate(shard_paths(out)) if path.samefile(out.parent / path.name)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "expected"),
    [
        # Shards have 30 rows, so two hold rows of file 3, and one of those starts in file 4.
        ("read once", [3, 4]),
        ("read twice", [3, *range(FILES)]),
        ("fitted", [3, *range(FILES)]),
        ("staged", [3]),
        ("shuffled", [3]),
    ],
)
def test_a_repair_keeps_the_work_on_the_other_files(route, expected, build, tmp_path):
    spoil_page(write_parts(tmp_path / "in")[3])
    job = job_on(tmp_path / "in", route)
    with pytest.raises(DaskshardError, match=r"p3\.parquet can't be read"):
        build(job, tmp_path / "out")
    write_part(tmp_path / "in", 3)
    with files_read() as numbers:
        build(job, tmp_path / "out")
    assert sorted(numbers) == sorted(expected)
    assert contents(tmp_path / "out") == contents(build(job))
    assert not (tmp_path / "out/.build").exists()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["read once", "read twice", "fitted", "staged"])
def test_a_touch_keeps_the_shards_that_the_file_did_not_enter(route, build, tmp_path):
    parts, out = write_parts(tmp_path / "in"), tmp_path / "out"
    job = job_on(tmp_path / "in", route)
    stop_before_the_commit(build, job, out)
    link_waiting_shards(out)
    touch(parts[2])
    build(job, out)
    ids = np.concatenate([batch["id"] for batch in daskshard.load(out, "train")])
    untouched = [n for n, at in enumerate(range(0, len(ids), 30)) if 2 not in ids[at:][:30] // 1000]
    assert kept_shards(out) == untouched != []
    assert contents(out) == contents(build(job))


@pytest.mark.slow
def test_no_shard_is_kept_whose_statistics_have_changed(build, tmp_path):
    write_parts(tmp_path / "in")
    job, out = job_on(tmp_path / "in", "fitted"), tmp_path / "out"
    stop_before_the_commit(build, job, out)
    link_waiting_shards(out)
    write_part(tmp_path / "in", 5, seed=1)
    assert kept_shards(build(job, out)) == []
    assert contents(out) == contents(build(job))


EDITS = st.tuples(
    st.integers(0, FILES),  # the last is a new file
    st.sampled_from(["touch", "other values", "more rows", "fewer rows", "remove", "spoil"]),
)


@pytest.mark.slow
@pytest.mark.parametrize("route", [*ROUTES, "regrouped"])
@settings(max_examples=3)
@given(rounds=st.lists(st.lists(EDITS, min_size=1, max_size=2), min_size=1, max_size=2))
def test_whatever_changed_the_dataset_is_that_of_a_fresh_build(
    route, rounds, build, tmp_path_factory
):
    root, seeds = tmp_path_factory.mktemp("changing"), itertools.count(1)
    write_parts(root / "in")
    with pytest.MonkeyPatch.context() as patch:
        if route == "regrouped":
            patch.setattr(regrouping, "MOST_READS", 1)
        name = route.replace("regrouped", "shuffled")
        job = job_on(root / "in", name, skip_bad_files=4, piece_bytes=400)
        for edits in rounds:
            stop_before_the_commit(build, job, root / "out")
            for number, edit in edits:
                path = root / f"in/p{number}.parquet"
                if edit == "touch" and path.exists():
                    touch(path)
                    continue
                rows = ROWS + {"more rows": 7, "fewer rows": -7}.get(edit, 0)
                write_part(root / "in", number, rows, next(seeds))
                if edit == "remove":
                    path.unlink()
                elif edit == "spoil":
                    spoil_page(path)
        assert contents(build(job, root / "out")) == contents(build(job))


@pytest.mark.slow
@pytest.mark.parametrize("route", ["read once", "staged"])
def test_work_at_a_url_is_kept_too(route, build, tmp_path):
    import fsspec

    write_parts(tmp_path / "in")
    url = f"memory://{tmp_path.name}"
    job = job_on(tmp_path / "in", route)
    stop_before_the_commit(build, job, url)
    write_part(tmp_path / "in", 5, seed=1)
    with files_read() as numbers:
        build(job, url)
    assert set(numbers) <= {4, 5}
    assert dict(fsspec.get_mapper(url)) == contents(build(job))


@pytest.mark.slow
@pytest.mark.parametrize("cuts", [[], [filters.Finite("v")]])
def test_values_outside_a_valid_range_are_counted_once_in_kept_work(cuts, build, tmp_path):
    def write(number, invalid):
        values = np.where(np.arange(10) < invalid, 99.0, 1.0)
        variables = {"v": ("time", values, {"valid_range": [0.0, 5.0]})}
        netcdf.write(tmp_path / f"in/{number}.nc", variables)

    for number in range(3):
        write(number, number + 1)
    job = Job(
        sources.NetCDF(tmp_path / "in"),
        filters=cuts,
        batches=Batches(10),
        layout=Layout(records_per_shard=1),
    )
    with pytest.warns(DaskshardWarning, match="6 values of 'v'"):
        stop_before_the_commit(build, job, tmp_path / "out")
    write(1, 0)
    with pytest.warns(DaskshardWarning, match="4 values of 'v'"):
        build(job, tmp_path / "out")
    assert len(manifest_of(tmp_path / "out")["warnings"]) == 1


def test_summaries_alone_do_not_stand_in_the_way_of_another_job(build, tmp_path):
    spoil_page(write_parts(tmp_path / "in")[3])
    with contextlib.suppress(DaskshardError):
        build(job_on(tmp_path / "in", "fitted"), tmp_path / "out")
    assert list(tmp_path.glob("out/.build/*/staged/*"))
    other = Job(sources.Parquet(tmp_path / "in", ["x"]))
    assert manifest_of(build(other, tmp_path / "out"))["rows_read"] == FILES * ROWS


def test_a_pieces_key_goes_by_values_and_not_by_the_objects_that_hold_them():
    key, shared = reuse._PieceDigest.of, [1.5, "a"]
    assert key(shared, shared, {0, 8}) == key([1.5, "a"], [1.5, "a"], {8, 0})
    labels = np.zeros(5000, np.int8)
    others = (labels, labels[1:], np.where(np.arange(5000) == 2500, 1, labels), {0, 8}, {0, 9})
    assert len({key(shared, other) for other in others}) == len(others)
