"""A store is found as one input, on a disk or at a URL, and a change to it is noticed."""

import os
import shutil

import fsspec
import pytest
import zarr

import daskshard
from daskshard import DaskshardError, UsageError, recipes
from daskshard.core.storage import remote
from daskshard.core.storage.failures import StoreFailure
from daskshard.core.storage.files import Folder
from daskshard.engine import draft
from daskshard.sources import NetCDF, Zarr
from daskshard.sources.base import ChangedInput
from daskshard.sources.files import find_kind
from daskshard.sources.reading import read_piece
from tests.sources.netcdf.support import rows, same, survey, warnings_of
from tests.sources.zarr.support import FORMATS, chunk_files, needs_format_3, save, series, served
from tests.support import invoke_cli

pytestmark = pytest.mark.filterwarnings("ignore:.*Consolidated metadata")
formats = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture
def web(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp", reason="needs the package aiohttp")
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0,))
    with served(tmp_path) as server:
        yield server


def versions(source):
    return [input.versions() for input in source.locate()[0]]


def rewrite_a_chunk(path):
    zarr.open_array(str(path / "v"), mode="a")[2:4] = 7


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("glob", ["", "/*", "/**", "/**/*.zarr", "/run=*"])
def test_folders_and_globs_give_whole_stores(tmp_path, protocol, glob):
    save(series(), tmp_path / "run=1/a.zarr", FORMATS[0])
    save(series(6), tmp_path / "run=2/b.zarr")
    if protocol:
        for file in filter(os.path.isfile, tmp_path.rglob("*")):
            fsspec.filesystem("memory").pipe_file(str(file), file.read_bytes())
    path = f"{protocol}{tmp_path}{glob}"
    assert find_kind([path])[0] == "Zarr"
    assert not Zarr(path).locate()[1]
    found = rows(Zarr(path))
    same(found["v"], series(0, 12).v.values)
    same(found["run"], [1] * 6 + [2] * 6)


@formats
def test_finding_the_kind_walks_no_store(tmp_path, format, monkeypatch):
    store, listed, scandir = save(series(), tmp_path / "unusual", format), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert recipes.auto(store).source == Zarr(store)
    assert recipes.auto(tmp_path).source == Zarr(tmp_path)
    assert listed == [str(tmp_path)]


def test_a_store_beside_other_data_leaves_that_its_kind(tmp_path):
    store = save(series(), tmp_path / "a.zarr")
    series().to_netcdf(tmp_path / "a.nc")
    assert find_kind([str(tmp_path)])[0] == "NetCDF"
    assert "Skipped files that aren't Zarr" in Zarr(tmp_path).locate()[1][0]
    with pytest.raises(DaskshardError, match=r"holds Zarr .* and NetCDF"):
        find_kind([str(store), str(tmp_path / "a.nc")])
    with pytest.raises(DaskshardError, match=r"a\.zarr is Zarr, and NetCDF was expected"):
        rows(NetCDF(store))
    with pytest.raises(DaskshardError, match=r"a\.nc is NetCDF, and Zarr was expected"):
        rows(Zarr(tmp_path / "a.nc"))


def test_the_commands_know_a_store(tmp_path):
    store = save(series(), tmp_path / "a.zarr")
    assert "1 zarr store" in invoke_cli("inspect", store).output
    assert "type: zarr" in invoke_cli("init", store).output
    assert "6 rows" in invoke_cli("build", store, "-o", tmp_path / "out", "--dry-run").output


@formats
def test_any_change_to_what_is_read_gives_another_version(tmp_path, format):
    cube = series().v.expand_dims(z=2)
    path = save(series().assign(other=cube), tmp_path / "a.zarr", format)
    source = Zarr(path, ["v"])
    seen = [versions(source)]
    chunk_files(path / "other")[0].unlink()
    assert versions(source) == seen[0]
    for change in (
        lambda: rewrite_a_chunk(path),
        lambda: chunk_files(path / "v")[0].unlink(),
        lambda: zarr.open_array(str(path / "v"), mode="a").attrs.update({"units": "K"}),
        lambda: chunk_files(path / "x")[0].unlink(),
    ):
        change()
        assert versions(source) not in seen
        seen.append(versions(source))


def test_a_piece_lists_nothing_but_notices_a_new_store(tmp_path, monkeypatch):
    source = Zarr(save(series(), tmp_path / "a.zarr"))
    found = survey(source, 40)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda _: pytest.fail("listed"))
        patch.setattr(Folder, "files", lambda _: pytest.fail("listed"))
        same(read_piece(source, found.pieces[1], found.schema)["v"], series().v.values[2:4])
    chunk_files(tmp_path / "a.zarr/v")[1].write_bytes(b"half-written")
    with pytest.raises(ChangedInput):
        read_piece(source, found.pieces[1], found.schema)
    shutil.rmtree(tmp_path / "a.zarr")
    save(series(1), tmp_path / "a.zarr")
    with pytest.raises(ChangedInput):
        read_piece(source, found.pieces[1], found.schema)


@pytest.mark.slow
def test_a_rewritten_chunk_is_noticed_during_a_build_and_after_it(tmp_path, monkeypatch):
    path, out = save(series(), tmp_path / "a.zarr"), tmp_path / "out"
    job = recipes.auto(path)
    with monkeypatch.context() as patch:
        has_room = draft.has_room
        patch.setattr(draft, "has_room", lambda *a: rewrite_a_chunk(path) or has_room(*a))
        with pytest.raises(ChangedInput, match=r"a\.zarr"):
            daskshard.build(job, out, workers=1, quiet=True)
    daskshard.build(job, out, workers=1, quiet=True, overwrite=True)
    assert daskshard.build(job, out, quiet=True).up_to_date
    rewrite_a_chunk(path)
    with pytest.raises(DaskshardError, match=r"a\.zarr"):
        daskshard.build(job, out, quiet=True)


@pytest.mark.slow
@formats
@pytest.mark.parametrize("name", ["a.zarr", "unusual"])
def test_a_store_on_the_web_needs_no_listing(tmp_path, web, format, name):
    path, url = save(series(), tmp_path / name, format, consolidated=True), f"{web.url}/{name}"
    source = recipes.auto(url).source
    same(rows(source, 40)["v"], series().v.values)
    before = versions(source)
    save(series(6), path, format, consolidated=True, append_dim="time")
    assert versions(source) != before
    chunk_files(path / "v")[1].unlink()
    assert "'v' lacks 1 of its 6 chunks" in warnings_of(source)


@formats
def test_without_consolidated_metadata_the_web_needs_names(tmp_path, web, format):
    save(series(), tmp_path / "a.zarr", format)
    with pytest.raises(UsageError, match=r"can't be listed.* Name its arrays with `fields`"):
        rows(Zarr(f"{web.url}/a.zarr"))
    source = Zarr(f"{web.url}/a.zarr", ["v"])
    same(rows(source)["v"], series().v.values)
    assert survey(source).meanings == survey(Zarr(tmp_path / "a.zarr", ["v"])).meanings


@needs_format_3
def test_shards_are_read_on_the_web(tmp_path, web):
    encoding = {"v": {"chunks": (1, 3), "shards": (2, 3)}}
    save(series(), tmp_path / "a.zarr", 3, consolidated=True, encoding=encoding)
    same(rows(Zarr(f"{web.url}/a.zarr"), 20)["v"], series().v.values)


@pytest.mark.slow
@formats
@pytest.mark.parametrize("status", [403, 500])
def test_a_failing_server_is_no_missing_chunk_and_no_bad_file(tmp_path, web, format, status):
    path = save(series(), tmp_path / "a.zarr", format, consolidated=True)
    source = Zarr(f"{web.url}/a.zarr")
    found = survey(source)
    web.faults[str(chunk_files(path / "v")[1].relative_to(path))] = status
    with pytest.raises(StoreFailure):
        read_piece(source, found.pieces[0], found.schema)
    with pytest.raises(StoreFailure):
        survey(source)
