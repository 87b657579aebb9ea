"""Builds from and to a real S3 server."""

import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import daskshard
from daskshard import DaskshardError, Layout, recipes
from daskshard.core.storage import remote
from daskshard.core.storage.failures import StoreFailure
from daskshard.core.storage.files import Folder
from daskshard.errors import MissingFileError
from tests.sources.support import rows_of, surveyed
from tests.sources.zarr import support as zarr_stores
from tests.support import environment, invoke_cli, run_cli

pytestmark = pytest.mark.slow

VALUES = np.random.default_rng(0).normal(3, 2, 600)

KILLED_BUILD = """
    import dataclasses, os, signal, sys
    from distributed import Client
    import daskshard
    from daskshard.core.storage.files import Folder

    source, out, method, ending, seed = sys.argv[1:]
    real, calls = getattr(Folder, method), []

    def fatal(folder, name, *args, **options):
        if name.endswith(ending):
            calls.append(name)
        if len(calls) == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(folder, name, *args, **options)

    setattr(Folder, method, fatal)
    job = daskshard.recipes.auto(
        source, standardize=["x"], shuffle=True, seed=int(seed), batch_size=50
    )
    job = dataclasses.replace(job, layout=daskshard.Layout(records_per_shard=2))
    with Client(
        processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0",
        n_workers=1, threads_per_worker=1,
    ):
        daskshard.build(job, out, overwrite=True)
"""


def job_of(source, seed=0):
    job = recipes.auto(str(source), standardize=["x"], shuffle=True, seed=seed, batch_size=50)
    return dataclasses.replace(job, layout=Layout(records_per_shard=2))


def kill_build(source, out, method, seed=0):
    """SIGKILL a build just before it writes, or moves, its fourth shard."""
    words = [textwrap.dedent(KILLED_BUILD), source, out, method, ".tfrecord", str(seed)]
    done = subprocess.run(
        [sys.executable, "-c", *words], env=environment(), capture_output=True, timeout=300
    )
    assert done.returncode == -signal.SIGKILL, done.stderr.decode()


def write_inputs(folder, kind):
    folder.mkdir()
    for part, rows in enumerate(np.array_split(np.arange(len(VALUES)), 2)):
        columns, path = {"x": VALUES[rows], "row": rows}, folder / f"{part}.{kind}"
        if kind == "parquet":
            pq.write_table(pa.table(columns), path)
        elif kind == "h5":
            with h5py.File(path, "w") as file:
                file.update(columns)
        else:
            data = xr.Dataset({name: ("time", values) for name, values in columns.items()})
            data.to_netcdf(path, format="NETCDF4" if part else "NETCDF3_64BIT")


def objects(s3, url):
    """Return all below a URL, work files included, but for the manifest, which names its input."""
    root = url.removeprefix("s3://")
    found = {path[len(root) + 1 :]: s3.cat_file(path) for path in s3.find(root)}
    return {name: content for name, content in found.items() if name != "manifest.json"}


def files(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.name != "manifest.json"}


@pytest.mark.parametrize("kind", ["parquet", "h5", "nc"])
def test_a_killed_build_resumes_to_the_bytes_of_a_local_one(
    s3, bucket, build, tmp_path, kind, monkeypatch
):
    write_inputs(tmp_path / "in", kind)
    source, out = f"{bucket}/in", f"{bucket}/out"
    s3.put(str(tmp_path / "in"), source, recursive=True)
    local = build(job_of(tmp_path / "in"))

    kill_build(source, out, "write")
    finished = {name for name in objects(s3, out) if name.endswith(".tfrecord")}
    assert len(finished) == 3
    with pytest.raises(DaskshardError):
        daskshard.load(out)

    real, written = Folder.write, []
    monkeypatch.setattr(Folder, "write", lambda *a, **k: written.append(a[1]) or real(*a, **k))
    build(job_of(source), out)
    assert {name for name in written if name.endswith(".tfrecord")}.isdisjoint(finished)
    assert objects(s3, out) == files(local)
    assert daskshard.verify(out).rows == len(VALUES)
    batches = list(daskshard.load(out, shuffle=True, batch_size=70))
    rows, x = (np.concatenate([batch[name] for batch in batches]) for name in ("row", "x"))
    np.testing.assert_allclose(x[rows.argsort()], (VALUES - VALUES.mean()) / VALUES.std(), 0, 1e-6)

    with pytest.raises(DaskshardError, match="--overwrite"):
        build(job_of(source, seed=1), out)
    build(job_of(source, seed=1), out, overwrite=True)
    assert objects(s3, out) == files(build(job_of(tmp_path / "in", seed=1))) != files(local)


def test_a_killed_overwrite_leaves_the_old_dataset_or_none(s3, bucket, build, tmp_path):
    write_inputs(tmp_path / "in", "parquet")
    source, out = str(tmp_path / "in"), f"{bucket}/set[1]"
    old = daskshard.load(build(job_of(source), out))[0]["row"]
    kill_build(source, out, "write", seed=1)
    daskshard.verify(out)
    np.testing.assert_array_equal(daskshard.load(out)[0]["row"], old)
    kill_build(source, out, "move", seed=1)
    with pytest.raises(DaskshardError):
        daskshard.load(out)
    build(job_of(source, seed=1), out, overwrite=True)
    assert objects(s3, out) == files(build(job_of(source, seed=1)))


def test_the_commands_work_on_a_bucket_and_show_no_key(s3, bucket, tmp_path):
    write_inputs(tmp_path / "in", "parquet")
    s3.put(str(tmp_path / "in"), f"{bucket}/in", recursive=True)
    out, page = f"{bucket}/out", tmp_path / "report.html"
    built = run_cli("build", f"{bucket}/in/*.parquet", "-o", out, "--workers", 1)
    assert built.returncode == 0, built.stderr
    assert invoke_cli("verify", out).exit_code == 0
    assert invoke_cli("report", out, "-o", page).exit_code == 0
    manifest = s3.cat_file(f"{out}/manifest.json").decode()
    assert "dummy-" not in built.stdout + built.stderr + manifest + page.read_text()

    shard = f"{out}/train-00000-of-00001.tfrecord"
    s3.pipe_file(shard, s3.cat_file(shard).replace(VALUES[7].tobytes(), bytes(8)))
    assert invoke_cli("verify", out).exit_code == 1


def test_a_listing_of_over_a_thousand_objects_is_whole(s3, bucket):
    names = [f"part-{number}.parquet" for number in range(1050)]
    s3.pipe({f"{bucket}/in/{name}": b"x" for name in names} | {f"{bucket}/inner": b"x"})
    assert sorted(Folder(f"{bucket}/in").files()) == sorted(names)
    for path in (f"{bucket}/in", f"{bucket}/in/part-*.parquet"):
        inputs, _ = daskshard.sources.Parquet(path).locate()
        assert [input.files[0].path for input in inputs] == [f"{bucket}/in/{n}" for n in names]


def test_a_large_upload_is_never_seen_in_part(s3, bucket, monkeypatch):
    monkeypatch.setattr(remote, "PART_BYTES", 5 * 2**20)  # the least that S3 takes
    folder, chunk = Folder(bucket), np.random.default_rng(0).bytes(4 * 2**20 + 1)

    def chunks(fail):
        yield from [chunk] * 3
        assert s3.list_multipart_uploads(bucket.removeprefix("s3://"))
        assert not s3.find(bucket)
        if fail:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        folder.write("a", chunks(fail=True))
    assert not s3.find(bucket)
    assert not s3.list_multipart_uploads(bucket.removeprefix("s3://"))
    folder.write("a", chunks(fail=False))
    assert s3.cat_file(f"{bucket}/a") == chunk * 3
    assert folder.read("a", 3 * len(chunk) - 2, 9) == chunk[-2:]
    assert folder.read("a", 3 * len(chunk) + 2, 9) == b""


def test_only_a_missing_object_is_a_missing_file(bucket):
    Folder(bucket).write("empty", [])
    assert Folder(bucket).read("empty") == b""
    for span in [(), (4, 8)]:
        with pytest.raises(MissingFileError) as absent:
            Folder(bucket).read("a", *span)
        assert absent.value.file == f"{bucket}/a"
    with pytest.raises(DaskshardError, match="the bucket does not exist") as other:
        Folder("s3://misspelt").read("a")
    assert other.type is StoreFailure


def test_a_refused_read_is_no_missing_file(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-mistyped-key")
    with pytest.raises(DaskshardError, match="access key") as refused:
        Folder(bucket).read("a")
    assert refused.type is StoreFailure


@pytest.mark.parametrize("kind", ["parquet", "h5", "nc"])
def test_a_named_object_and_a_dataset_need_no_right_to_list(
    s3, bucket, build, tmp_path, become_reader, kind
):
    write_inputs(tmp_path / "in", kind)
    s3.put(str(tmp_path / "in"), f"{bucket}/in", recursive=True)
    local = build(job_of(tmp_path / f"in/0.{kind}"))
    s3.put(str(local), f"{bucket}/out", recursive=True)
    become_reader()
    assert files(build(job_of(f"{bucket}/in/0.{kind}"))) == files(local)
    assert daskshard.verify(f"{bucket}/out").rows == len(VALUES) // 2
    rows = [daskshard.load(path)[1]["row"].tolist() for path in (f"{bucket}/out", local)]
    assert rows[0] == rows[1]
    for path in (f"{bucket}/in", f"{bucket}/in/*.{kind}"):
        with pytest.raises(DaskshardError, match="refused access"):
            job_of(path)


@pytest.mark.parametrize("glob", ["/*", "/a*", "/a?/*.parquet", "/**", "/**/b*", "/*/b/0.parquet"])
def test_a_glob_gives_the_files_that_it_does_on_a_disk(s3, bucket, tmp_path, glob):
    for name in ("a.parquet", "a1/0.parquet", "a1/b/0.parquet", "a2/.0.parquet", "b.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
        s3.pipe_file(f"{bucket}/set[1]/{name}", b"x")

    def names(folder):
        inputs, _ = daskshard.sources.Parquet(folder + glob).locate()
        return [input.files[0].path.removeprefix(folder) for input in inputs]

    assert names(f"{bucket}/set[1]") == names(str(tmp_path))


def short_errors(tmp_path, url):
    """Yield what each command says of a URL that it can't use."""
    write_inputs(tmp_path / "in", "parquet")
    for words in [
        ("build", url, "-o", tmp_path / "out"),
        ("build", f"{url}/*.parquet", "-o", tmp_path / "out"),
        ("build", tmp_path / "in", "-o", url),
        ("verify", url),
        ("report", url),
    ]:
        result = invoke_cli(*words)
        assert (result.exit_code, result.output.count("\n")) == (1, 1), result.output
        assert url in result.output
        yield result.output


def test_a_missing_bucket_is_named_as_such_and_never_made(s3, tmp_path):
    for error in short_errors(tmp_path, "s3://misspelt/data"):
        assert "the bucket does not exist" in error
    with pytest.raises(DaskshardError, match="the bucket does not exist"):
        Folder("s3://misspelt/data").write("a", [b"x"])
    assert "misspelt" not in s3.ls("")


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_named_as_such_and_not_shown(bucket, tmp_path, monkeypatch, name):
    monkeypatch.setenv(name, "a-mistyped-key")
    for error in short_errors(tmp_path, f"{bucket}/data"):
        assert "access key" in error
        assert "mistyped" not in error


def test_no_keys_at_all_say_where_to_put_them(bucket, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for error in short_errors(tmp_path, f"{bucket}/data"):
        assert "no credentials were found. Check AWS_ACCESS_KEY_ID" in error


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_works_on_both_sides_of_a_fork(bucket, build, tmp_path):
    write_inputs(tmp_path / "in", "parquet")
    loader = daskshard.load(build(job_of(tmp_path / "in"), f"{bucket}/out"))
    assert_same_on_both_sides_of_a_fork(loader, daskshard.load(build(job_of(tmp_path / "in"))))


def assert_same_on_both_sides_of_a_fork(loader, expected):
    rows = [expected.batch(index, 0)["row"].tolist() for index in range(len(expected))]

    def same(index):
        return loader.batch(index, 0)["row"].tolist() == rows[index]

    assert same(0)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not same(5)))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(same, range(len(rows))))


@pytest.mark.parametrize("format", zarr_stores.FORMATS)
def test_zarr_stores_are_read_from_a_bucket_and_a_new_chunk_is_noticed(
    s3, bucket, tmp_path, format
):
    for name, start in (("a.zarr", 0), ("b.zarr", 6)):
        zarr_stores.save(zarr_stores.series(start), tmp_path / name, format)
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        s3.pipe_file(f"{bucket}/runs/{file.relative_to(tmp_path)}", file.read_bytes())
    source = recipes.auto(f"{bucket}/runs").source
    assert (rows_of(source)["v"] == zarr_stores.series(0, 12).v.values).all()
    before = source.locate()[0]
    first, second, third = zarr_stores.chunk_files(tmp_path / "b.zarr/v")
    s3.pipe_file(f"{bucket}/runs/{first.relative_to(tmp_path)}", second.read_bytes())
    assert [a == b for a, b in zip(before, source.locate()[0], strict=True)] == [True, False]
    s3.rm_file(f"{bucket}/runs/{third.relative_to(tmp_path)}")
    assert "b.zarr: 'v' lacks 1 of its 3 chunks" in surveyed(source).warnings[0]
    assert np.isnan(rows_of(source)["v"][-2:]).all()
