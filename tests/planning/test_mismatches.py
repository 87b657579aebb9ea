"""Each way in which meanings differ, in each format that can hold it, wherever files meet."""

import re
import warnings
from dataclasses import dataclass

import h5py
import numpy as np
import pytest

import daskshard
from daskshard import DaskshardError, Job
from daskshard.sources import HDF5, NetCDF, Parquet
from tests.planning.stored_fields import FORMATS, Stored
from tests.sources.support import rows_of, surveyed
from tests.support import manifest_of

LEVELS = [500, 850, 1000]
PROFILE = np.add.outer([0, 1], LEVELS)  # each value tells its level and its row
PLANE = np.arange(8).reshape(2, 2, 2)
JOINS = ("join", "named join")
SETTINGS = ("series", "window", "series in a join", "partners", "statistics_from", *JOINS)


@dataclass(frozen=True)
class Case:
    """Two files' field, and the values that the second must give.

    `warns` and `refuses` say what a message must hold. `only` has other outcomes, by setting or by
    format. With `of_places`, the two may also be different fields of one row.
    """

    first: Stored
    second: Stored
    values: object = None
    first_values: object = None
    warns: str | None = None
    refuses: str | None = None
    of_places: bool = False
    only: tuple = ()

    def outcome(self, setting, format):
        changes = [c for where, c in self.only if setting in where or format in where]
        found = {"values": self.second.values, "first_values": self.first.values}
        found |= {key: value for key, value in vars(self).items() if value is not None}
        for change in changes:
            found |= change
        return found


IN_ONE_ROW = ("window", "series in a join", *JOINS)
UNASKED = (("statistics_from",), {"warns": None})
CASES = {
    "other unit": Case(
        Stored([280, 281], "K"), Stored([7, 8], "degC"), warns="'v' is in 'K' .* but in 'degC'"
    ),
    "unit spelled otherwise": Case(Stored([1, 2], "m/s"), Stored([3, 4], "meters s**-1")),
    "unit in one file": Case(Stored([1, 2]), Stored([3, 4], "K")),
    "longer duration": Case(
        Stored([6, 12], "hours"),
        Stored([1, 2], "days"),
        [24, 48],
        warns="'v' is in 'hours' .* but in 'days' .* converted",
        only=(UNASKED,),
    ),
    "shorter duration": Case(
        Stored([1, 2], "days"),
        Stored([6, 12], "h"),
        first_values=[24, 48],
        warns="'v' is in 'h' .* but in 'days' .* converted",
        only=((("statistics_from",), {"values": [0.25, 0.5], "warns": None}),),
    ),
    "coarser dates": Case(
        Stored([1, 2], dates="ns"), Stored([3, 4], dates="s"), [3 * 10**9, 4 * 10**9]
    ),
    "periods": Case(
        Stored([600, 601], period="M"),
        Stored([18_000, 18_001], period="D"),
        warns=r"'v' is in 'period\[M\]' .* but in 'period\[D\]'",
        only=((("hdf5 pandas",), {"refuses": r"period\[[MD]\].*period\[[MD]\]"}),),
    ),
    "packing": Case(
        Stored([10, 20], scale=0.5),
        Stored([10, 20], scale=2.0),
        [20, 40],
        [5, 10],
        only=(
            (
                ("hdf5", "hdf5 groups"),
                {
                    "values": [10, 20],
                    "first_values": [10, 20],
                    "warns": "'v' holds stored numbers of scale 0.5 .* of scale 2 .*--decode",
                },
            ),
        ),
    ),
    "classes in another order": Case(
        Stored([0, 1], classes=["cat", "dog"]),
        Stored([0, 0], classes=["dog", "cat"]),
        [1, 1],
        warns="'v' has cat=0, dog=1 .* but dog=0, cat=1 .* matched by name",
        only=(UNASKED,),
    ),
    "fewer classes": Case(
        Stored([0, 2], classes=["cat", "dog", "emu"]), Stored([1, 0], classes=["cat", "dog"])
    ),
    "a new class under a number in use": Case(
        Stored([0, 1], classes=["cat", "dog"]),
        Stored([0, 1], classes=["cat", "emu"]),
        [0, 2],
        warns="'v' has dog=1 .* but emu=1",
        only=((("statistics_from",), {"warns": "'v' has classes .* lacks: emu=2"}),),
    ),
    "bits in another order": Case(
        Stored([1, 3], bits=["ice", "fog"]),
        Stored([2, 0], bits=["fog", "ice"]),
        warns="'v' has ice=1, fog=2 .* but fog=1, ice=2",
    ),
    "reversed axis": Case(
        Stored(PROFILE, axes={"level": LEVELS}),
        Stored(PROFILE[:, ::-1], axes={"level": LEVELS[::-1]}),
        PROFILE,
        of_places=True,
    ),
    "renamed and reversed axis": Case(
        Stored(PROFILE, axes={"level": LEVELS}, axis_unit="millibars"),
        Stored(PROFILE[:, ::-1], axes={"pressure_level": LEVELS[::-1]}, axis_unit="hPa"),
        PROFILE,
        of_places=True,
    ),
    "transposed axes": Case(
        Stored(PLANE, axes={"y": None, "x": None}),
        Stored(PLANE.transpose(0, 2, 1), axes={"x": None, "y": None}),
        PLANE,
        of_places=True,
        only=((("join",), {"values": PLANE.transpose(0, 2, 1), "warns": r"\(x, y\).*variables"}),),
    ),
    "other places along an axis": Case(
        Stored(PROFILE, axes={"level": LEVELS}),
        Stored(PROFILE, axes={"level": [500, 700, 1000]}),
        warns="'v' disagree in 'level': .* has 850",
        of_places=True,
        only=((IN_ONE_ROW, {"refuses": "disagree in 'level': .* has 850"}),),
    ),
    "other places along a renamed axis": Case(
        Stored(PROFILE, axes={"level": LEVELS}),
        Stored(PROFILE, axes={"pressure_level": [500, 700, 1000]}),
        warns="'v' disagree in 'level': .* has 850",
        of_places=True,
        only=((("window", "series in a join", "named join"), {"refuses": "disagree in 'level'"}),),
    ),
    "other unit of an axis": Case(
        Stored(PROFILE, axes={"level": LEVELS}, axis_unit="m"),
        Stored(PROFILE, axes={"level": LEVELS}, axis_unit="hPa"),
        warns="'v' disagree in 'level': it is in 'm' .* but in 'hPa'",
        of_places=True,
    ),
    "other level": Case(
        Stored([1, 2], at={"height": 2}),
        Stored([3, 4], at={"height": 10}),
        warns="'v' disagree in 'height': it is 2 .* but 10",
        of_places=True,
        only=((JOINS, {"warns": None}),),  # each variable has a level of its own
    ),
    "other member": Case(
        Stored([1, 2], at={"member": 1}),
        Stored([3, 4], at={"member": 3}),
        warns="'v' disagree in 'member': it is 1 .* but 3",
        of_places=True,
    ),
    "other member under another name": Case(
        Stored([1, 2], at={"number": 1}),
        Stored([3, 4], at={"realization": 3}),
        warns="'v' disagree in 'number': it is 1 .* but 3",
        of_places=True,
    ),
    "other site": Case(
        Stored([1, 2], at={"lat": 50, "altitude": 5}),
        Stored([3, 4], at={"lat": 60, "altitude": 900}),
        of_places=True,
        only=((("window", *JOINS), {"warns": "'v' disagree in 'lat': it is 50 .* but 60"}),),
    ),
    "other member at another site": Case(
        Stored([1, 2], at={"lat": 50, "member": 1}),
        Stored([3, 4], at={"lat": 60, "member": 3}),
        warns="'v' disagree in 'member': it is 1 .* but 3",
        of_places=True,
    ),
    "other year": Case(Stored([1, 2], at={"year": 2001}), Stored([3, 4], at={"year": 2002})),
    "stations in another order": Case(
        Stored(PROFILE, axes={"station": None}, at={"station_id": LEVELS}),
        Stored(PROFILE[:, [2, 0, 1]], axes={"station": None}, at={"station_id": [1000, 500, 850]}),
        PROFILE,
        of_places=True,
    ),
    "other cells of a curved grid": Case(
        Stored(PLANE, axes={"y": None, "x": None}, at={"lat": [[50, 51], [52, 53]]}),
        Stored(PLANE, axes={"y": None, "x": None}, at={"lat": [[60, 61], [62, 63]]}),
        warns="'v' disagree in 'lat'",
        of_places=True,
        only=((IN_ONE_ROW, {"refuses": "disagree in 'lat'"}),),
    ),
}


def applies(case, format, setting):
    if not format.takes(case.first, case.second):
        return False
    if setting in IN_ONE_ROW:
        return format.source is NetCDF and (case.of_places or setting not in JOINS)
    return setting != "partners" or format.source is Parquet


TABLE = [
    (case, format, setting)
    for case in CASES
    for format in FORMATS
    for setting in SETTINGS
    if applies(CASES[case], FORMATS[format], setting)
]


def read(source):
    return rows_of(source), surveyed(source).warnings


def meet(case, format, setting, folder, build):
    """Return the first file's values (or None), the second's, and the warnings."""
    if setting in JOINS:
        files = [
            format.save(folder / "a", "u", case.first),
            format.save(folder / "b", "v", case.second),
        ]
        named = {"variables": {"u": "a.nc:u", "v": "b.nc:v"}}
        rows, said = read(NetCDF(files, **({"fields": ["u", "v"]} if setting == "join" else named)))
        return rows["u"], rows["v"], said
    first = format.save(folder / "a_labels", "v", case.first)
    second = format.save(folder / "b_labels", "v", case.second, start=2)
    if setting == "statistics_from":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", daskshard.DaskshardWarning)
            model = build(Job(format.source(first, ["v"])), folder / "model")
            out = build(Job(format.source(second, ["v"]), statistics_from=model), folder / "out")
        return None, daskshard.load(out)[0]["v"], manifest_of(out).get("warnings", [])
    if setting == "partners":
        for name in "ab":
            format.save(folder / f"{name}_inputs", "u", Stored([0, 0]))
        source = Parquet(folder, ["u", "v"], partner=("inputs", "labels"))
    elif setting == "series in a join":
        FORMATS["netcdf4"].save(folder / "c", "u", Stored([0, 0, 0, 0]))
        source = NetCDF(folder, ["u", "v"])
    else:
        source = format.source(folder, ["v"], **({"window": 4} if setting == "window" else {}))
    rows, said = read(source)
    values = rows["v"][0] if setting == "window" else rows["v"]
    return values[:2], values[2:], said


def marked(row):
    writes_periods = row[:2] == ("periods", "hdf5 pandas")
    return pytest.param(*row, marks=pytest.mark.newer("pandas", "3.1") if writes_periods else ())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "format", "setting"), [marked(row) for row in TABLE])
def test_a_mismatch_is_converted_or_told(name, format, setting, tmp_path, build):
    expected = CASES[name].outcome(setting, format)
    if (
        re.fullmatch("hdf5.* enum", format)
        and setting == "statistics_from"
        and name.startswith("a new class")
    ):
        expected["refuses"] = "emu=2"  # the names are a part of the field's type
    if expected.get("refuses"):
        with pytest.raises(DaskshardError, match=expected["refuses"]):
            meet(CASES[name], FORMATS[format], setting, tmp_path, build)
        return
    first, second, said = meet(CASES[name], FORMATS[format], setting, tmp_path, build)
    assert second.tolist() == np.asarray(expected["values"]).tolist()
    assert first is None or first.tolist() == np.asarray(expected["first_values"]).tolist()
    if not expected.get("warns"):
        assert said == []
        return
    (warning,) = [text for text in said if re.search(expected["warns"], text)]
    assert str(tmp_path / "b") in warning
    assert str(tmp_path / ("model" if setting == "statistics_from" else "a")) in warning


def test_the_table_leaves_nothing_out():
    assert {case for case, _, _ in TABLE} == set(CASES)
    assert {format for _, format, _ in TABLE} == set(FORMATS)
    assert {setting for _, _, setting in TABLE} == set(SETTINGS)


@pytest.mark.parametrize("setting", ["series", "statistics_from"])
def test_an_image_is_not_turned_away_from_a_mask_whose_axes_are_not_described(
    tmp_path, build, setting
):
    for name, order in (("a", 1), ("b", -1)):
        image = Stored(PROFILE[:, ::order], axes={"level": LEVELS[::order]})
        with h5py.File(FORMATS["hdf5"].save(tmp_path / name, "v", image), "a") as file:
            file["mask"] = image.array
    job = Job(HDF5(tmp_path / "*.h5", ["v", "mask"]))
    if setting == "statistics_from":
        model = build(Job(HDF5(tmp_path / "a.h5", ["v", "mask"])), tmp_path / "model")
        job = Job(HDF5(tmp_path / "b.h5", ["v", "mask"]), statistics_from=model)
    with pytest.warns(daskshard.DaskshardWarning, match="'v' lies in another order .* 'mask'"):
        rows = daskshard.load(build(job, tmp_path / "out"))[0]
    assert rows["v"].tolist() == rows["mask"].tolist()
    assert rows["v"][-1].tolist() == PROFILE[-1, ::-1].tolist()
