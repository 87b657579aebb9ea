import dataclasses
import errno
import json
import os
import re
import time

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import secede

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job, Layout, Split, recipes, sources
from daskshard.sources.parquet import file as parquet_file
from tests import failing_calls
from tests.engine.spoiling import (
    FILES,
    ROUTES,
    ROWS,
    cut_short,
    files_read,
    job_on,
    spoil_page,
    stop_before_the_commit,
    write_part,
    write_parts,
)
from tests.sources.netcdf import support as netcdf
from tests.support import invoke_cli, manifest_of, run_cli, shard_bytes

pytestmark = pytest.mark.filterwarnings("ignore:Going on without")


def named_in(error):
    return sorted(set(map(int, re.findall(r"/p(\d+)\.", str(error.value)))))


def assert_built_as_if_absent(build, job, bad):
    """The oracle is the same job, once the bad files are gone."""
    with pytest.warns(DaskshardWarning, match="Going on without"):
        out = build(dataclasses.replace(job, skip_bad_files=len(bad)))
    for path in bad:
        path.unlink()
    fresh = build(job)
    assert shard_bytes(out) == shard_bytes(fresh)
    ours, theirs = manifest_of(out), manifest_of(fresh)
    assert list(ours.pop("skipped_files")) == list(map(str, bad))
    assert without_origin(ours) == without_origin(theirs)


def without_origin(manifest):
    """The origin lists the bad files too, so names take the place of numbers into it."""
    names = list(manifest.pop("origin")["inputs"])
    for segment in manifest["segments"]:
        segment["inputs"] = [names[number] for number in segment["inputs"]]
        for key in segment.keys() & {"stretches", "beside", "periods"}:
            segment[key] = [[names[number], *rest] for number, *rest in segment[key]]
    return manifest


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [spoil_page, cut_short])
@pytest.mark.parametrize("route", ROUTES)
def test_a_failed_build_names_every_bad_file(route, spoil, build, tmp_path):
    parts = write_parts(tmp_path)
    for number in (0, 1, 4):
        spoil(parts[number])
    one_shard = Layout()  # whose task would stop at the first
    with pytest.raises(DaskshardError, match=r"(?s)^3 files can't.*--skip-bad-files 3\.$") as error:
        build(job_on(tmp_path, route, layout=one_shard, skip_bad_files=2))
    assert named_in(error) == [0, 1, 4]


def test_many_bad_files_are_all_named_in_few_lines(tmp_path):
    for path in write_parts(tmp_path, 31)[1:]:
        cut_short(path)
    with pytest.raises(DaskshardError) as error:
        daskshard.plan(job_on(tmp_path))
    assert named_in(error) == list(range(1, 31))
    assert len(str(error.value).splitlines()) == 13


def test_a_mistake_that_every_file_shows_is_said_once_and_never_skipped(build, tmp_path):
    write_parts(tmp_path)
    with pytest.raises(DaskshardError, match=r"no column 'idd'. Did you mean 'id'") as error:
        build(Job(sources.Parquet(tmp_path, ["idd"]), skip_bad_files=100))
    assert "skip" not in str(error.value).replace(str(tmp_path), "")
    assert "\n" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_skipping_gives_the_dataset_of_the_other_files(route, build, tmp_path):
    parts = write_parts(tmp_path)
    spoil_page(parts[0])
    cut_short(parts[2])
    spoil_page(parts[5])
    assert_built_as_if_absent(build, job_on(tmp_path, route), [parts[0], parts[2], parts[5]])


def spoil_chunk(path, name):
    with h5py.File(path) as file:
        chunk = file[name].id.get_chunk_info(0)
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\xff" * chunk.size)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")
@pytest.mark.parametrize("window", [None, 3])
def test_a_netcdf_series_loses_only_its_bad_files(window, build, tmp_path):
    parts = [
        netcdf.run(tmp_path / f"p{n}.nc", range(4 * n, 4 * n + 4), zlib=True) for n in range(6)
    ]
    cut_short(parts[0])
    cut_short(parts[2])
    spoil_chunk(parts[5], "v")
    job = Job(sources.NetCDF(tmp_path, window=window))
    with pytest.raises(DaskshardError) as error:
        build(job)
    assert named_in(error) == [0, 2]
    assert_built_as_if_absent(build, job, [parts[0], parts[2], parts[5]])


def test_files_that_disagree_are_not_bad_files(build, tmp_path):
    netcdf.run(tmp_path / "p0.nc", [0, 1])
    netcdf.run(tmp_path / "p1.nc", [2, 3], y=(10, 20, 30))
    with pytest.raises(DaskshardError) as error:
        build(Job(sources.NetCDF(tmp_path, window=2), skip_bad_files=1))
    assert "--skip-bad-files" not in str(error.value)


@pytest.mark.parametrize(
    "columns",
    [
        (np.array([2**60 + 1]), np.array([1.5])),
        (pa.array([10**11], pa.timestamp("s")), pa.array([1], pa.timestamp("ns"))),
    ],
)
def test_a_file_whose_values_fit_no_shared_type_is_not_bad(columns, build, tmp_path):
    for number, column in enumerate(columns):
        pq.write_table(pa.table({"x": column}), tmp_path / f"p{number}.parquet")
    with pytest.raises(DaskshardError, match=r"p0\.parquet.* holds (the integer|a time)"):
        build(Job(sources.Parquet(tmp_path), skip_bad_files=1))


@pytest.mark.slow
@pytest.mark.parametrize("stray", ["p9.parquet", "year=tmp/p9.parquet", "other=1/p9.parquet"])
def test_a_bad_files_folders_shape_no_field(stray, build, tmp_path):
    for year in (2020, 2021):
        write_part(tmp_path / f"year={year}", 0)
    (bad := tmp_path / stray).parent.mkdir(exist_ok=True)
    bad.touch()
    assert_built_as_if_absent(build, Job(sources.Parquet(tmp_path)), [bad])


def test_a_good_netcdf_file_is_not_blamed_for_a_bad_ones_variable(build, tmp_path):
    netcdf.run(tmp_path / "p0.nc", [0, 1])
    cut_short(netcdf.run(tmp_path / "p1.nc", [0, 1]))
    with pytest.raises(DaskshardError) as error:
        build(Job(sources.NetCDF(tmp_path, ["v", "only_in_the_other"])))
    assert named_in(error) == [1]


def test_where_no_file_is_good_each_kind_of_fault_is_said(build, tmp_path):
    cut_short(write_parts(tmp_path, 2)[1])
    with pytest.raises(DaskshardError, match=r"(?s)no column 'idd'.*p1\.parquet is cut short"):
        build(Job(sources.Parquet(tmp_path, ["idd"])))


def test_a_skipped_file_that_is_opened_to_us_outdates_the_dataset(build, tmp_path, monkeypatch):
    closed = str(write_parts(tmp_path / "in")[1])
    job, open_file = job_on(tmp_path / "in", skip_bad_files=1), parquet_file.open_file

    def refusing(path, size):  # no mode closes a file to root
        if path == closed:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(path, size)

    with monkeypatch.context() as patch:
        patch.setattr(parquet_file, "open_file", refusing)
        patch.setattr(os, "access", lambda path, _: path != closed)
        out = build(job)
        assert daskshard.build(job, out, quiet=True).up_to_date
    with pytest.raises(DaskshardError, match=r"changed input .*p1\.parquet"):
        build(job, out)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")
@pytest.mark.parametrize("kind", ["Parquet", "HDF5", "NetCDF"])
def test_at_a_url_damage_is_the_files_fault_and_a_refusal_is_not(kind, build, tmp_path):
    if kind == "Parquet":
        parts = write_parts(tmp_path / "in", 4)
        spoil_page(parts[1])
    else:
        (tmp_path / "in").mkdir()
        parts = [netcdf.run(tmp_path / f"in/p{n}.h5", [2 * n], zlib=True) for n in range(4)]
        spoil_chunk(parts[1], "v")
    cut_short(parts[2])
    paths = [f"server://{path}" for path in parts]
    job = Job(getattr(sources, kind)(paths, ["id" if kind == "Parquet" else "v"]), skip_bad_files=3)
    with failing_calls.at_a_url(tmp_path / "in") as faults:
        assert list(manifest_of(build(job))["skipped_files"]) == paths[1:3]

        def refuse(call, path):  # with no number, as many drivers do
            if call == "cat_file" and path == str(parts[3]):
                raise OSError("the server won't")

        faults.meet = refuse
        with pytest.raises(DaskshardError, match="the server won't"):
            build(job)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_bad_first_file_does_not_decide_how_the_others_are_read(content, build, tmp_path):
    (tmp_path / "p0.h5").write_bytes(content)
    for number in (1, 2):
        with h5py.File(tmp_path / f"p{number}.h5", "w") as file:
            for trial in range(3):
                file[f"trial_{trial}/x"] = np.full((trial + 2, 2), number)
    job = recipes.auto(tmp_path)
    assert isinstance(job.source, sources.HDF5Groups)
    assert_built_as_if_absent(build, job, [tmp_path / "p0.h5"])


@pytest.mark.slow
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("strays", [1, 2])
def test_first_files_of_another_kind_are_bad_files(strays, listed, build, tmp_path):
    parts = write_parts(tmp_path / "in")
    for path in parts[:strays]:
        with h5py.File(path, "w") as file:
            file["x"] = [1.0]
    job = recipes.auto(parts if listed else tmp_path / "in")
    assert isinstance(job.source, sources.Parquet)
    with pytest.raises(DaskshardError, match=r"p0\.parquet is HDF5"):
        build(job)
    manifest = manifest_of(build(dataclasses.replace(job, skip_bad_files=strays)))
    assert len(manifest["skipped_files"]) == strays
    assert manifest["rows_read"] == (FILES - strays) * ROWS


def test_files_that_are_all_misnamed_are_read_by_their_content(tmp_path):
    for path in write_parts(tmp_path):
        path.rename(path.with_suffix(".h5"))
    (tmp_path / "p1.h5").write_bytes(b"")
    assert isinstance(recipes.auto(tmp_path).source, sources.Parquet)


def test_a_first_hdf5_file_with_a_damaged_header_is_a_bad_file(build, tmp_path):
    for number in range(3):
        with h5py.File(tmp_path / f"p{number}.h5", "w") as file:
            file["x"] = [number]
    with open(tmp_path / "p0.h5", "r+b") as file:
        file.seek(162)  # an address in the root group's tree, which h5py then can't seek to
        file.write(b"\xff" * 16)
    assert_built_as_if_absent(build, recipes.auto(tmp_path), [tmp_path / "p0.h5"])


def test_advice_after_an_error_of_several_lines_starts_a_line(build, tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"p{number}.h5", "w") as file:
            file["a"], file["b"] = [1, 2, 3], [1, 2]
    with pytest.raises(DaskshardError, match=r"# 2 rows\nNo other input"):
        build(Job(sources.HDF5(tmp_path)))


@pytest.mark.parametrize("spoilt", ["x1.parquet", "y1.parquet"])
def test_the_bad_one_of_two_partners_is_named_and_both_are_left_out(spoilt, build, tmp_path):
    for number in range(3):
        write_part(tmp_path, number).rename(tmp_path / f"x{number}.parquet")
        pq.write_table(pa.table({"y": np.arange(ROWS)}), tmp_path / f"y{number}.parquet")
    spoil_page(tmp_path / spoilt)
    manifest = manifest_of(
        build(Job(sources.Parquet(tmp_path, partner=("x", "y")), skip_bad_files=1))
    )
    (error,) = manifest["skipped_files"].values()
    assert error.startswith(f"{tmp_path / spoilt} can't be read")
    assert manifest["rows_read"] == 2 * ROWS


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.EMFILE])
def test_a_good_file_is_never_skipped_for_a_failing_disk(code, build, tmp_path, monkeypatch):
    write_parts(tmp_path)
    open_file = parquet_file.open_file

    def failing(path, size):
        if path.endswith("p3.parquet"):
            raise OSError(code, "the disk failed")
        return open_file(path, size)

    monkeypatch.setattr(parquet_file, "open_file", failing)
    with pytest.raises(DaskshardError, match=r"p3\.parquet: the disk failed"):
        build(job_on(tmp_path, skip_bad_files=3))


@pytest.mark.slow
@pytest.mark.parametrize(("files", "bad"), [(2, 0), (8, 4), (40, 22)])
def test_a_file_whose_header_kills_workers_is_named_alone(tmp_path, files, bad):
    class Crashing(sources.Parquet):
        def describe(self, input, piece_bytes, exact):
            if str(input).endswith(f"p{bad}.parquet"):
                os._exit(1)
            if files == 8:  # as on a worker with several threads, good files run beside the bad one
                secede()
                time.sleep(0.5)
            return super().describe(input, piece_bytes, exact)

    write_parts(tmp_path / "in", files)
    named = rf"died in the task survey-files on \S*p{bad}\.parquet, most likely"
    with pytest.raises(DaskshardError, match=named):
        daskshard.build(Job(Crashing(tmp_path / "in")), tmp_path / "out", workers=1, quiet=True)


def test_no_file_is_skipped_under_lists_of_row_numbers(build, tmp_path):
    cut_short(write_parts(tmp_path / "in")[0])
    np.save(tmp_path / "train.npy", np.arange(10))
    split = Split(rows={"train": tmp_path / "train.npy"})
    with pytest.raises(DaskshardError, match="No file can be skipped"):
        build(job_on(tmp_path / "in", split=split, skip_bad_files=1))


@pytest.mark.slow
def test_an_interrupted_build_goes_on_without_the_same_files(build, tmp_path):
    spoil_page(write_parts(tmp_path / "in")[1])
    job, out = job_on(tmp_path / "in", "shuffled", skip_bad_files=1), tmp_path / "out"
    stop_before_the_commit(build, job, out)
    with files_read() as numbers:
        stop_before_the_commit(build, job, out)
    assert numbers == []
    with pytest.raises(DaskshardError, match=r"p1\.parquet can't be read"):
        build(dataclasses.replace(job, skip_bad_files=0), out)
    write_part(tmp_path / "in", 1)
    manifest = manifest_of(build(job, out))
    assert (manifest["rows_read"], "skipped_files" in manifest) == (FILES * ROWS, False)


def test_a_dataset_that_skipped_files_is_up_to_date_only_for_a_job_that_may(build, tmp_path):
    cut_short(write_parts(tmp_path / "in")[1])
    out = build(job_on(tmp_path / "in", skip_bad_files=1))
    again = daskshard.build(job_on(tmp_path / "in", skip_bad_files=5), out, quiet=True)
    assert again.up_to_date
    assert list(again.skipped_files) == [str(tmp_path / "in/p1.parquet")]
    with pytest.raises(DaskshardError, match=r"leaves out the bad files .*p1\.parquet"):
        build(job_on(tmp_path / "in"), out)


@pytest.mark.slow
def test_the_summary_the_manifest_and_the_report_count_the_skipped_files(tmp_path):
    parts, out = write_parts(tmp_path / "in"), tmp_path / "out"
    cut_short(parts[1])
    spoil_page(parts[4])
    done = run_cli("build", tmp_path / "in", "-o", out, "--skip-bad-files", 2, "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert f"  files skipped 2\n    {parts[1]} is cut short." in done.stdout
    assert f"  rows read     {4 * ROWS}\n" in done.stdout
    names = [str(parts[1]), str(parts[4])]
    assert list(manifest_of(out)["skipped_files"]) == names
    assert list(json.loads(invoke_cli("inspect", out, "--json").stdout)["skipped_files"]) == names
    invoke_cli("report", out, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "2 bad files skipped" in page
    assert all(name in page for name in names)


def test_the_flag_also_goes_with_a_job_file_and_a_dry_run(tmp_path):
    cut_short(write_parts(tmp_path / "in")[1])
    (tmp_path / "job.yaml").write_text("source: {type: parquet, paths: in}\n")
    done = invoke_cli("build", tmp_path / "job.yaml", "--dry-run", "--skip-bad-files", 1)
    assert f"{5 * ROWS} rows, 5 files" in done.stdout
