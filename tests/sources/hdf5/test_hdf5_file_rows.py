"""With `groups="/"`, each file is a row."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskshard import DaskshardError
from daskshard.sources import HDF5Groups, PathField
from tests.sources.hdf5.support import write
from tests.sources.support import as_lists, rows_of, surveyed


@settings(max_examples=20)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.integers(1, 200))
def test_each_file_is_a_row(tmp_path_factory, lengths, piece_bytes):
    folder = tmp_path_factory.mktemp("shots")
    traces = [np.arange(2 * length).reshape(-1, 2) + n for n, length in enumerate(lengths)]
    for number, trace in enumerate(traces):
        with h5py.File(folder / f"shot_{number}.h5", "w") as file:
            file.update({"probe/trace": trace, "peak": number / 2})
            file.attrs["name"] = f"s{number}"
    shot = {"shot": PathField(r"shot_(\d+)", numbers=True)}
    source, numbers = HDF5Groups(folder, groups="/", path_fields=shot), range(len(lengths))
    assert surveyed(source).warnings == []
    assert as_lists(rows_of(source, piece_bytes)) == {
        "peak": [number / 2 for number in numbers],
        "probe/trace": [trace.tolist() for trace in traces],
        "name": [b"s%d" % number for number in numbers],
        "shot": list(numbers),
    }


@pytest.mark.parametrize("scale", ["time", "depth"])
def test_each_file_has_its_own_first_axis(tmp_path, scale):
    for number, length in enumerate((2, 3)):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.update({"v": np.arange(length), scale: np.arange(length) + 10.0 * number})
            file[scale].make_scale(scale)
            file["v"].dims[0].attach_scale(file[scale])
    found = as_lists(rows_of(HDF5Groups(tmp_path, groups="/")))
    assert found == {"v": [[0, 1], [0, 1, 2]], scale: [[0, 1], [10, 11, 12]]}
    assert as_lists(rows_of(HDF5Groups(tmp_path, ["v"], groups="/"))) == {"v": found["v"]}


def test_a_file_that_lacks_a_member_is_named_or_gets_the_default(tmp_path):
    write(tmp_path / "a.h5", {"v": [1, 2], "n": 5})
    write(tmp_path / "b.h5", {"v": [3]})
    with pytest.raises(DaskshardError, match=r"b\.h5 has no field 'n'"):
        surveyed(HDF5Groups(tmp_path, groups="/"))
    with pytest.raises(DaskshardError, match=r"b\.h5: '/' has no dataset or attribute 'n'"):
        surveyed(HDF5Groups(tmp_path, ["n"], groups="/"))
    source = HDF5Groups(tmp_path, groups="/", defaults={"n": -1})
    assert as_lists(rows_of(source)) == {"n": [5, -1], "v": [[1, 2], [3]]}
