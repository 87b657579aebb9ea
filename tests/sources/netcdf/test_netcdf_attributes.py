"""Attributes are read as their writers meant them, or else refused."""

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard.sources import NetCDF
from tests.sources.netcdf.support import rows, survey, write


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4_CLASSIC"])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_degree_sign_is_read_in_either_encoding(tmp_path, format, encoding):
    write(tmp_path / "a.nc", {"t": ("time", [1.0], {"units": "°C".encode(encoding)})}, format)
    assert survey(NetCDF(tmp_path)).meanings["t"].unit == "°C"


@pytest.mark.parametrize("key", ["scale_factor", "add_offset"])
def test_a_scale_for_each_band_is_refused_and_not_cut_to_its_first(tmp_path, key):
    stored = np.ones((1, 2), "i2")
    variables = {
        "uneven": ("time band", stored, {key: [3.0, 5.0]}),
        "even": ("time band", stored, {key: [3.0, 3.0]}),
    }
    write(tmp_path / "a.nc", variables)
    with pytest.raises(DaskshardError, match=rf"a\.nc: 'uneven' .* its {key} has several values"):
        survey(NetCDF(tmp_path))
    expected = 3.0 if key == "scale_factor" else 4.0
    assert rows(NetCDF(tmp_path, ["even"]))["even"].tolist() == [[expected] * 2]
