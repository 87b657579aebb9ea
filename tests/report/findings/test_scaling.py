"""A badly scaled channel is named, and so is padding in the statistics. Right jobs get neither."""

import numpy as np
import pytest
import xarray as xr

from daskshard import sources
from daskshard.steps import (
    Clip,
    FillMissing,
    Log10,
    LogCompress,
    Pad,
    Rename,
    Reshape,
    ScaleMinMax,
    Select,
    Stack,
    Standardize,
    Transpose,
)

ROWS = 600
BAD, PADDING = "Badly scaled", "Padding in the statistics"


def named(found):
    """Return the badly scaled channels, if nothing else was found."""
    assert set(found) <= {BAD}
    return {channel for _, channel in found[BAD].channels} if found else set()


def jets():
    rng = np.random.default_rng(0)
    return {"pt": rng.normal(0, 3000, ROWS), "eta": rng.normal(0, 1, ROWS)}


STACK = Stack(["pt", "eta"], "x")
JETS = {
    "each by itself": ([STACK, Standardize("x", per_channel=True)], set()),
    "each before the stack": ([Standardize("pt"), ScaleMinMax("eta"), STACK], set()),
    "together": ([STACK, Standardize("x")], {"eta"}),
    "together, by extremes": ([STACK, ScaleMinMax("x")], {"eta"}),
    "together, then renamed": ([STACK, Standardize("x"), Rename("x", "y")], {"eta"}),
    "together, then reversed": ([STACK, Standardize("x"), Select("x", [1, 0])], {"eta"}),
    "one forgotten": ([Standardize("eta"), STACK], {"pt"}),
    "both forgotten": ([STACK], {"pt"}),
    "by wrong values": (
        [STACK, Standardize("x", per_channel=True, mean=[0, 9], std=[3e3, 1])],
        {"eta"},
    ),
    "left apart": ([], set()),
}


@pytest.mark.parametrize("case", JETS)
def test_a_stacks_channel_is_named(findings, case):
    steps, expected = JETS[case]
    assert named(findings(jets(), steps)) == expected


def test_the_figures_are_those_of_numpy(findings):
    both = np.stack(list(jets().values()), 1)
    eta = (both[:, 1] - both.mean()) / both.std()
    assert findings(jets(), JETS["together"][0])[BAD].detail == (
        f"x[eta] has mean {eta.mean():.3g} and standard deviation {eta.std():.2g} "
        "after standardize."
    )


@pytest.fixture
def weather(tmp_path):
    rng, axes = np.random.default_rng(0), ("time", "level", "lat", "lon")
    by_level = np.reshape([1e-6, 3e-3, 5e-3], (3, 1, 1))
    grids = {
        "t": (axes, rng.normal(np.reshape([215, 250, 285], (3, 1, 1)), 5, (60, 3, 4, 5))),
        "q": (axes, rng.normal(0, by_level, (60, 3, 4, 5))),
        "t2m": (("time", "y", "x"), rng.normal([[240], [300]], 1, (60, 2, 9))),
    }
    levels = {"level": ("level", [100, 500, 850], {"units": "hPa"})}
    xr.Dataset(grids, levels).to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    return sources.NetCDF(tmp_path / "in.nc", list(grids), dimension="time")


RIGHT = [Standardize("t", axis=1), Standardize("q", axis=1)]
CHANNELS_FIRST = [Stack(["t", "q"], "x"), Transpose("x", [0, 4, 1, 2, 3]), Reshape("x", [6, 4, 5])]
EVERY_LEVEL = {f"{name}, level {level} hPa" for name in "tq" for level in (100, 500, 850)}
WEATHER = {
    "by level": (RIGHT, set()),
    "by level, channels first": ([*RIGHT, *CHANNELS_FIRST], set()),
    "a map, whose latitudes are no channels": ([Standardize("t2m")], set()),
    "offset": ([Standardize("t")], {f"level {level} hPa" for level in (100, 500, 850)}),
    "offset, by extremes": ([Stack(["t", "q"], "x"), ScaleMinMax("x")], EVERY_LEVEL),
    "along the wrong axis": (
        [Standardize("q", per_channel=True)],
        {"level 100 hPa", "level 850 hPa"},
    ),
    "channels first": ([RIGHT[0], Standardize("q"), *CHANNELS_FIRST], {"q, level 100 hPa"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WEATHER)
def test_a_level_is_named_by_its_coordinate(findings, weather, case):
    steps, expected = WEATHER[case]
    assert named(findings(weather, steps)) == expected


def test_a_short_axis_without_names_is_taken_for_channels(findings):
    signals = {"eeg": np.random.default_rng(0).normal(0, [[1], [1], [0.001]], (ROWS, 3, 40))}
    assert named(findings(signals, [Standardize("eeg")])) == {"[2]"}
    assert named(findings(signals, [Standardize("eeg", axis=1)])) == set()


def test_per_channel_along_time_is_found_even_if_channels_differ_little(findings):
    signals = {"eeg": np.random.default_rng(0).normal(0, [[1], [1.4], [2]], (ROWS, 3, 40))}
    assert named(findings(signals, [Standardize("eeg", per_channel=True)])) == {"[0]", "[2]"}
    moved = [Transpose("eeg", [0, 2, 1]), Standardize("eeg", per_channel=True)]
    assert named(findings(signals, [*moved, Transpose("eeg", [0, 2, 1])])) == set()


def test_an_images_faint_border_is_no_channel(findings):
    brightness = np.exp(-np.hypot(*np.mgrid[-6:7, -8:9]))
    images = np.random.default_rng(0).gamma(9, brightness, (100, 13, 17))
    assert BAD not in findings({"x": images}, [Standardize("x")])


def test_an_outlier_that_sets_the_scale_is_named(findings):
    columns = jets()
    columns["eta"][7] = -9999
    assert (
        "outliers as far as -24.5 set its scale"
        in findings(columns, [Standardize("eta")])[BAD].detail
    )
    assert BAD not in findings(columns, [LogCompress("eta"), Standardize("eta")])


PILED = "Values piled at an extreme"


def test_a_pile_is_named_by_its_channel_and_in_the_inputs_units(findings):
    columns = {"pt": jets()["pt"].clip(None, 2500), "eta": jets()["eta"]}
    columns["eta"][: ROWS * 7 // 10] = -999
    assert findings(columns, JETS["each by itself"][0])[PILED].remarks == (
        f"{np.mean(columns['pt'] == 2500):.1%} of the values of x[pt] are 2500.",
        "70% of the values of x[eta] are -999.",
    )


def test_flags_counts_and_the_default_clip_are_no_piles(findings):
    rng = np.random.default_rng(0)
    columns = jets() | {"flag": rng.random(ROWS) < 0.3, "count": rng.geometric(0.1, ROWS)}
    columns["cloud"] = rng.normal(0.6, 0.4, ROWS).clip(0, 1)
    steps = [Clip("pt"), Stack(list(columns), "x"), ScaleMinMax("x", per_channel=True)]
    assert findings(columns, steps) == {}


def test_a_channel_that_is_mostly_zero_is_judged_too(findings):
    rng = np.random.default_rng(0)
    columns = {"wind": rng.normal(0, 5, ROWS), "rain": rng.normal(-0.004, 0.004, ROWS).clip(0)}
    stack = Stack(list(columns), "x")
    assert named(findings(columns, [stack, Standardize("x")])) == {"rain"}
    assert named(findings(columns, [stack, Standardize("x", per_channel=True)])) == set()


def test_rain_in_metres_needs_another_unit_before_its_logarithm(findings):
    rain = {"rain": np.random.default_rng(0).normal(0, 0.004, ROWS).clip(0)}
    assert findings(rain, [Log10("rain")])["Zeros among logarithms"].fields == ("rain",)
    steps = [Standardize("rain", mean=0, std=0.0001), LogCompress("rain"), Standardize("rain")]
    assert findings(rain, steps) == {}


def test_a_filler_far_from_the_values_is_found_if_it_came_before_the_scaling(findings):
    sea = {
        "sst": np.where(np.arange(ROWS) % 3, np.random.default_rng(0).normal(290, 9, ROWS), np.nan)
    }
    found = findings(sea, [FillMissing("sst", 0), Standardize("sst")])
    assert "which counted the 0 that fill_missing put in" in found[BAD].detail
    assert findings(sea, [Standardize("sst"), FillMissing("sst", 0)]) == {}


def test_a_constant_channel_is_named(findings):
    found = findings(jets() | {"eta": np.full(ROWS, 2018.0)}, [Standardize("pt"), STACK])
    assert found["Constant"].detail == "x[eta] is always 2018 in train."


LENGTHS = np.random.default_rng(1).integers(1, 9, ROWS)
REAL = np.arange(10) < LENGTHS[:, None]
TRACKS = np.random.default_rng(2).normal([30, 0], [5, 1], (ROWS, 10, 2))
LISTS = {
    name: [row[:length].tolist() for row, length in zip(TRACKS[..., place], LENGTHS, strict=True)]
    for place, name in enumerate(["pt", "d0"])
}
BOTH = Stack(["pt", "d0"], "x")
SCALE = Standardize("x", per_channel=True)
MASKED = Standardize("x", per_channel=True, mask="real")


def filled(value):
    return {"x": np.where(REAL[..., None], TRACKS, value)}


WITH_PADDING = {
    "pad's mask unused": (LISTS, [Pad(["pt", "d0"], 10, mask="real"), BOTH, SCALE]),
    "pad without a mask": (LISTS, [Pad(["pt", "d0"], 10, value=-1), BOTH, SCALE]),
    "flattened": (
        LISTS,
        [Pad(["pt", "d0"], 10, mask="real"), BOTH, Reshape("x", -1), Standardize("x")],
    ),
    "by place": (LISTS, [Pad(["pt", "d0"], 10), Standardize("pt", per_channel=True)]),
    "zeros in the input": (filled(0), [SCALE, FillMissing("x")]),
    "-999 in the input": (filled(-999), [ScaleMinMax("x", per_channel=True)]),
    "channels first": ({"x": filled(0)["x"].transpose(0, 2, 1)}, [Standardize("x", axis=1)]),
    "NaN filled too soon": (filled(np.nan), [FillMissing("x"), SCALE]),
    "masked too late": (filled(0) | {"real": REAL}, [SCALE, Pad("x", 10, mask="real")]),
}
WITHOUT_PADDING = {
    "masked": (LISTS, [Pad(["pt", "d0"], 10, mask="real"), BOTH, MASKED]),
    "scaled first": (LISTS, [BOTH, SCALE, Pad("x", 10, mask="real")]),
    "scaled first, no mask": (LISTS, [BOTH, SCALE, Pad("x", 10, value=-9)]),
    "masked, then flattened": (
        LISTS,
        [Pad(["pt", "d0"], 10, mask="real"), BOTH, MASKED, Reshape("x", -1)],
    ),
    "beside another list's mask": ({"x": TRACKS, "jets.valid": REAL}, [SCALE]),
    "left ragged": (LISTS, [BOTH, SCALE]),
    "the input's mask": (filled(-999) | {"real": REAL}, [MASKED]),
    "NaN filled afterwards": (filled(np.nan), [SCALE, FillMissing("x")]),
    "full rows, padded later": ({"x": TRACKS}, [SCALE, Pad("x", 20, mask="real")]),
    "zeros anywhere": ({"x": TRACKS[..., 1].clip(0)}, [Standardize("x")]),
}


@pytest.mark.parametrize("case", WITH_PADDING)
def test_padding_in_the_statistics_is_found(findings, case):
    found = findings(*WITH_PADDING[case])
    assert set(found) == {PADDING}
    assert found[PADDING].detail.startswith(f"{1 - REAL.mean():.1%} of ")


@pytest.mark.slow
@pytest.mark.parametrize("case", WITHOUT_PADDING)
def test_padding_that_stayed_out_is_no_finding(findings, case):
    assert findings(*WITHOUT_PADDING[case]) == {}
