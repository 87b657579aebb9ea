"""A filter that misses a number only by its spelling says so, however the rows are cut."""

import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job
from daskshard.filters import Where
from daskshard.sources import Parquet
from tests.support import manifest_of


@pytest.fixture
def masses(tmp_path):
    frame = pd.DataFrame({"mass": ["10.0", "2.5"], "x": [1, 2]})
    frame.to_parquet(tmp_path, partition_cols=["mass"])
    return Parquet(tmp_path)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("given", "spelt"), [(10, "10.0"), ("2.50", "2.5")])
def test_a_number_that_is_only_spelt_otherwise_is_reported(build, masses, given, spelt, shuffle):
    words = f"'mass' is text, .* no '{given}' in it, though there is '{spelt}' in .*mass={spelt}/"
    with pytest.warns(DaskshardWarning, match=words):
        out = build(Job(masses, filters=[Where("mass", none_of=[given, 7])], shuffle=shuffle))
    assert sorted(daskshard.load(out)[0]["x"]) == [1, 2]
    assert len(manifest_of(out)["warnings"]) == 1


def test_it_explains_why_no_row_is_left(build, masses):
    with pytest.raises(DaskshardError, match=r"No row .* though there is '10\.0'"):
        build(Job(masses, filters=[Where("mass", equals=10)]))


@pytest.mark.parametrize("piece_bytes", [1, 2**20])
def test_codes_that_differ_in_spelling_stay_apart_with_no_warning(build, tmp_path, piece_bytes):
    codes = pd.DataFrame({"code": ["250", "250.00", "042", "250.0", "42"]})
    codes.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    where = Where("code", none_of=[250.0, 42])
    out = build(Job(Parquet(tmp_path), filters=[where], piece_bytes=piece_bytes))
    assert daskshard.load(out)[0]["code"].tolist() == [b"250", b"250.00", b"042"]
    assert not manifest_of(out).get("warnings")
