"""The undocumented behaviour of fsspec that storage relies on."""

import gc

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile


@pytest.mark.parametrize("abandoned", [False, True])
def test_a_file_that_is_set_to_closed_is_not_committed_by_its_finalizer(abandoned):
    finals = []

    class Recording(AbstractBufferedFile):
        def _upload_chunk(self, final=False):
            finals.append(final)

    file = Recording(fsspec.filesystem("memory"), "a", "wb")
    file.write(b"half")
    file.closed = abandoned
    del file
    gc.collect()
    assert finals == ([] if abandoned else [True])


def test_a_driver_either_has_a_rename_of_its_own_or_inherits_one_that_globs(tmp_path):
    memory, local = fsspec.filesystem("memory"), fsspec.filesystem("file")
    assert type(memory).mv is fsspec.AbstractFileSystem.mv
    assert type(local).mv is not fsspec.AbstractFileSystem.mv
    (tmp_path / "a[1]").touch()
    local.mv(str(tmp_path / "a[1]"), str(tmp_path / "b"))
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


def test_s3fs_makes_any_request_with_the_users_options():
    s3fs = pytest.importorskip("s3fs", reason="needs the package s3fs")
    fs = s3fs.S3FileSystem(anon=True, requester_pays=True, skip_instance_cache=True)
    assert callable(fs.call_s3)
    assert fs.req_kw == {"RequestPayer": "requester"}
