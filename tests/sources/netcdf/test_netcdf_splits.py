"""No step of the input is in two splits, and none is in another split than its file's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError, Job, Split
from daskshard.sources import NetCDF
from tests.sources.netcdf.support import CLASSIC, HOURS, write
from tests.support import manifest_of

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")


WAYS = ["files", "files and the rest", "files and fractions", "fractions"]


def steps_in(path, hours, name="a"):
    """Each step's value is its own hour."""
    variables = {"time": ("time", np.array(hours, "f8"), HOURS), name: ("time", np.array(hours))}
    write(path, variables, CLASSIC[2])


def windows_of(out, field="a"):
    return {
        split: daskshard.load(out, split, batch_size=999)[0][field]
        for split in manifest_of(out)["splits"]
    }


@pytest.mark.slow
@settings(max_examples=50)
@given(st.data())
def test_no_step_is_in_two_splits(tmp_path_factory, build, data):
    folder, window = tmp_path_factory.mktemp("steps"), data.draw(st.integers(1, 4))
    way = data.draw(st.sampled_from(WAYS))
    owners = ["train", "test", "rest", "rest"]
    owners = data.draw(
        st.permutations(owners + data.draw(st.lists(st.sampled_from(owners), max_size=3)))
    )
    # The first file of each owner holds two whole windows; the others may be shorter than one.
    lengths = [
        data.draw(st.integers(1, 7)) + (0 if owner in owners[:n] else 2 * window)
        for n, owner in enumerate(owners)
    ]
    owner_of_step = np.repeat(owners, lengths)
    count = len(owner_of_step)
    names = data.draw(st.permutations(range(len(owners))))  # names needn't follow time
    for name, owner, hours in zip(
        names, owners, np.split(np.arange(count), np.cumsum(lengths)), strict=False
    ):
        steps_in(folder / f"m{name}_{owner}.nc", hours[:: data.draw(st.sampled_from([1, -1]))])
    # A second variable, in files that end elsewhere and come before or after the first one's.
    if prefix := data.draw(st.sampled_from([None, "a", "z"])):
        cuts = sorted(data.draw(st.sets(st.integers(1, count - 1), max_size=2)))
        for number, hours in enumerate(np.split(np.arange(count), cuts)):
            steps_in(folder / f"{prefix}{number}.nc", hours, "b")

    globs = {"train": "*_train.nc", "test": "*_test.nc"} if "files" in way else {}
    if way == "files and the rest":
        globs = {"test": "*_test.nc", "train": "*"}
        owner_of_step[owner_of_step == "rest"] = "train"
    fractions = {"train": 0.5, "val": 0.5} if "fractions" in way else {}
    split = Split(fractions, files=globs, contiguous=bool(fractions) and data.draw(st.booleans()))
    options = {"shuffle": data.draw(st.booleans()), "piece_bytes": data.draw(st.integers(1, 600))}
    out = build(Job(NetCDF(folder, window=window), split=split, **options))

    found = windows_of(out)
    steps = np.concatenate(list(found.values())).ravel()
    assert len(set(steps)) == len(steps)
    for name, windows in found.items():
        assert (np.diff(windows) == 1).all()
        if prefix:
            assert windows_of(out, "b")[name].tolist() == windows.tolist()
        if globs:
            allowed = {name, "rest"} if name in fractions else {name}
            assert set(owner_of_step[windows.ravel()]) <= allowed
    # Nothing is lost but what is left over where one split's files end.
    edges = np.flatnonzero(owner_of_step[1:] != owner_of_step[:-1]) + 1 if globs else []
    runs = [len(run) for run in np.split(owner_of_step, edges)]
    dropped = manifest_of(out).get("dropped", {})
    assert len(steps) // window + dropped.get("in no split", 0) == sum(n // window for n in runs)
    assert dropped.get(f"incomplete window of {window} steps", 0) == sum(
        n % window > 0 for n in runs
    )


def test_windows_start_anew_in_each_split_and_the_rest_is_reported(tmp_path, build):
    for year, hours in ((2017, range(4)), (2018, range(4, 8)), (2019, range(8, 12))):
        steps_in(tmp_path / f"y{year}.nc", hours)
    split = Split(files={"train": "y2017.nc", "test": "y*.nc"})
    out = build(Job(NetCDF(tmp_path, window=3), split=split))
    found = {name: windows.tolist() for name, windows in windows_of(out).items()}
    assert found == {"train": [[0, 1, 2]], "test": [[4, 5, 6], [7, 8, 9]]}
    (warning,) = manifest_of(out)["warnings"]
    assert f"3 steps at the end of {tmp_path}/y2017.nc, {tmp_path}/y2019.nc" in warning


def test_steps_without_a_coordinate_keep_their_numbers_across_splits(tmp_path, build):
    for name in "ab":
        write(tmp_path / f"{name}.nc", {"v": ("time", [1, 2, 3])})
    source = NetCDF(tmp_path, window=2, coordinate="step")
    out = build(Job(source, split=Split(files={"train": "a.nc", "test": "b.nc"})))
    assert [windows.tolist() for windows in windows_of(out, "step").values()] == [
        [[0, 1]],
        [[3, 4]],
    ]


def test_one_long_file_is_joined_to_every_split_whatever_its_name(tmp_path, build):
    steps_in(tmp_path / "a_2019-2020.nc", range(4), "a")
    steps_in(tmp_path / "b_2019.nc", range(2), "b")
    steps_in(tmp_path / "b_2020.nc", range(2, 4), "b")
    out = build(Job(NetCDF(tmp_path), split=Split({"train": 1}, files={"test": "*2020.nc"})))
    assert {name: rows.tolist() for name, rows in windows_of(out).items()} == {
        "train": [0, 1],
        "test": [2, 3],
    }


@pytest.mark.slow
@pytest.mark.parametrize("held_out", ["a", "b"])
@pytest.mark.parametrize("rest", [{"files": {"train": "*.nc"}}, {"fractions": {"train": 1}}])
def test_a_held_out_file_takes_the_file_that_it_is_joined_to_along(tmp_path, build, held_out, rest):
    for run, hours in enumerate([range(2), range(2, 4)]):
        for name in "ab":
            ending = "_held" if run and name == held_out else ""
            steps_in(tmp_path / f"run={run}/{name}{ending}.nc", hours, name)
    split = Split(rest.get("fractions", {}), files={"test": "*_held.nc"} | rest.get("files", {}))
    found = windows_of(build(Job(NetCDF(tmp_path), split=split)))
    assert {name: rows.tolist() for name, rows in found.items()} == {
        "train": [0, 1],
        "test": [2, 3],
    }


def test_joined_files_of_two_splits_are_refused(tmp_path):
    for name, cut in (("a", 2), ("b", 3)):
        steps_in(tmp_path / f"{name}_train.nc", range(cut), name)
        steps_in(tmp_path / f"{name}_z.nc", range(cut, 5), name)
    job = Job(NetCDF(tmp_path), split=Split(files={"train": "*train*", "test": "*"}))
    with pytest.raises(DaskshardError, match=r"a_z.nc is in the split 'test', and \S+b_train.nc"):
        daskshard.plan(job)
