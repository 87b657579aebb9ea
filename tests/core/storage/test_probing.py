"""No failure of a filesystem is taken for a missing file, by whoever asks."""

import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardError, recipes, sources
from daskshard.core.storage import probing, remote_file
from daskshard.core.storage.urls import absolute
from tests import failing_calls
from tests.datasets import numbered, write_dataset
from tests.support import environment, program

PLACES = {"": failing_calls.on_disk, "server://": failing_calls.at_a_url}


def assert_right_or_refused(faults, ask):
    """Fail each call in turn. The answer is the usual one, or our error, which gives the cause."""
    ask()  # so that what is done only once is behind us
    with faults.at() as calls:
        right = ask()
    refused = 0
    for call in calls:
        with faults.at(call):
            try:
                answer = ask()
            except DaskshardError as error:
                answer, refused = str(error), refused + 1
        assert answer == right or "Input/output error" in answer or "Stale file" in answer, call
    assert refused
    return right


@pytest.mark.parametrize("scheme", PLACES, ids=["disk", "url"])
@pytest.mark.parametrize("path", ["in", "in/*/*/*.parquet", "in/**/*.parquet", "in/a*"])
def test_no_input_is_left_out(scheme, path, tmp_path):
    for name in ("a1/x/0", "a1/y/1", "a2/x/2"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        pq.write_table(pa.table({"x": [1]}), tmp_path / f"in/{name}.parquet")

    def locate():
        return list(map(str, sources.Parquet(f"{scheme}{tmp_path}/{path}").locate()[0]))

    with PLACES[scheme](tmp_path) as faults:
        assert len(assert_right_or_refused(faults, locate)) == 3


@pytest.mark.parametrize("scheme", PLACES, ids=["disk", "url"])
def test_no_dataset_is_taken_for_missing(scheme, tmp_path):
    folder = write_dataset(tmp_path / "out", numbered(4))
    (folder / "train").mkdir()
    for file in folder.glob("train-*"):
        shutil.move(file, folder / "train")
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"train-', '"train/train-'))
    with PLACES[scheme](tmp_path) as faults:
        for path in (folder, folder / "train"):
            url = f"{scheme}{path}"
            assert assert_right_or_refused(faults, lambda: daskshard.verify(url).rows) == 4  # noqa: B023


def test_no_attribute_or_axis_of_hdf5_is_left_out(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.zeros((4, 3))
        file["x"].attrs["units"] = "K"
        file["level"] = [10, 20, 30]
        file["level"].make_scale()
        file["x"].dims[1].attach_scale(file["level"])
    for name in ("LEAST_AHEAD", "MOST_AHEAD"):  # so that each of HDF5's reads is a request
        monkeypatch.setattr(remote_file, name, 0)

    def describe():
        source = recipes.auto(f"server://{tmp_path}/a.h5", fields=["x"]).source
        return repr(source.describe(source.locate()[0][0], 2**20, False).meanings)

    with failing_calls.at_a_url(tmp_path) as faults:
        assert "level" in assert_right_or_refused(faults, describe)


def test_a_link_is_followed_or_refused(tmp_path):
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/inner")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with failing_calls.on_disk(tmp_path) as faults:
        for name in ("link", "link/new/out", "loop"):
            path = f"{tmp_path}/{name}"
            found = assert_right_or_refused(faults, lambda: probing.real_path(path))  # noqa: B023
            assert found == os.path.realpath(path)
        found = assert_right_or_refused(faults, lambda: absolute(f"{tmp_path}/link/../out"))
        assert found == f"{tmp_path}/far/out"


def test_a_closed_folder_in_the_output_is_passed_over_only_there(tmp_path):
    (tmp_path / "lost+found").mkdir(0)
    (tmp_path / "a").touch()
    script = (
        "import sys; from daskshard.core.storage.files import Folder;"
        "from daskshard.core.storage.inventory import Inventory; out = Folder(sys.argv[1]);"
        "print(*Inventory(out).names_in([''])); out.files()"
    )
    rights = "--bounding-set=-dac_override,-dac_read_search"
    plain = [program("setpriv"), rights] if os.geteuid() == 0 else []
    command = [*plain, sys.executable, "-c", script, tmp_path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    (tmp_path / "lost+found").rmdir()
    assert done.stdout == "a\n"
    assert f"Can't list {tmp_path}/lost+found: Permission denied" in done.stderr
