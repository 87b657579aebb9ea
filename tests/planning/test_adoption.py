"""`statistics_from` gives the other dataset's numbers, or says where this job departs from it."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, Job, Split, filters, recipes, steps
from daskshard.format import meanings
from daskshard.sources import HDF5, NetCDF, Parquet, PathField
from tests.planning.stored_fields import FORMATS, Stored
from tests.support import manifest_of

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")
FLAVOUR = r"(b|c|light|top)_jets"


def said(folder):
    return manifest_of(folder).get("warnings", [])


@pytest.fixture
def table(tmp_path):
    pd.DataFrame({"x": np.arange(1.0, 9), "y": np.arange(8.0)}).to_parquet(tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


def jets(folder, names, values=None, **options):
    for name in names:
        pd.DataFrame({"x": [1.0]}).to_parquet(folder / f"{name}_jets.parquet")
    paths = [folder / f"{name}_jets.parquet" for name in names]
    return Job(Parquet(paths, path_fields={"label": PathField(FLAVOUR, values)}), **options)


def as_the_first_release_wrote_it(folder):
    manifest = manifest_of(folder) | {"written_by": "daskshard 0.1.0"}
    manifest.pop("meanings", None)
    manifest.pop("fitted_under", None)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True])
def test_tags_from_paths_keep_the_numbers_that_they_had(tmp_path, build, old):
    first = build(jets(tmp_path, ["b", "c", "light"]))
    if old:
        as_the_first_release_wrote_it(first)
    later = build(jets(tmp_path, ["c", "light"], statistics_from=first))
    assert (daskshard.load(later)[0]["label"].tolist(), said(later)) == ([1, 2], [])
    # Filters see those numbers, and a dataset hands them on.
    only_light = [filters.Where("label", equals=2)]
    last = build(jets(tmp_path, ["b", "light"], statistics_from=later, filters=only_light))
    assert daskshard.load(last)[0]["label"].tolist() == [2]


def test_a_new_tag_takes_a_new_number_and_given_numbers_stay(tmp_path, build):
    first = build(jets(tmp_path, ["c", "light"]))
    later = build(jets(tmp_path, ["b", "light"], statistics_from=first))
    assert daskshard.load(later)[0]["label"].tolist() == [2, 1]
    assert ["lacks: b=2" in text for text in said(later)] == [True]
    given = build(jets(tmp_path, ["c", "light"], {"c": 1, "light": 0}, statistics_from=first))
    assert daskshard.load(given)[0]["label"].tolist() == [1, 0]
    assert ["'label' has c=0, light=1" in text for text in said(given)] == [True]


def test_other_meanings_in_that_dataset_make_this_one_out_of_date(tmp_path, build):
    first = build(jets(tmp_path, ["c", "light"]), tmp_path / "first")
    job = jets(tmp_path, ["light"], statistics_from=first)
    later = build(job)
    build(jets(tmp_path, ["b", "c", "light"]), first, overwrite=True)
    with pytest.raises(DaskshardError, match="--overwrite"):
        build(job, later)


def test_statistics_of_each_channel_meet_their_own_levels(tmp_path, build):
    levels, values = [500, 850, 1000], np.float32([[1, 20, 300], [3, 40, 500]])
    turned = Stored(values[:, ::-1], axes={"pressure_level": levels[::-1]})
    old = FORMATS["netcdf4"].save(tmp_path / "old", "t", Stored(values, axes={"level": levels}))
    new = FORMATS["netcdf4"].save(tmp_path / "new", "t", turned)
    scaled = {"steps": [steps.Standardize("t", per_channel=True)]}
    later = build(Job(NetCDF(new), statistics_from=build(Job(NetCDF(old), **scaled)), **scaled))
    assert daskshard.load(later)[0]["t"].tolist() == [[-1] * 3, [1] * 3]


def test_wide_rows_that_are_converted_are_never_read_past_their_conversion(tmp_path, build):
    places, hdf5 = list(range(1024)), FORMATS["hdf5"]
    values = np.add.outer([0.0, 0.5], places)
    a = hdf5.save(tmp_path / "a", "v", Stored(values, axes={"x": places}))
    b = hdf5.save(tmp_path / "b", "v", Stored(values[:, ::-1], axes={"x": places[::-1]}))
    out = build(Job(HDF5([a, b], ["v"]), shuffle=True, split=Split({"train": 1})))
    assert np.floor(daskshard.load(out)[0]["v"]).tolist() == [places] * 4


def test_decoding_in_one_dataset_only_gets_a_warning(tmp_path, build):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"] = np.float32([1, -999, 3])
        file["v"].attrs["_FillValue"] = np.float32(-999)
    raw = build(recipes.auto(tmp_path / "a.h5", standardize="v"))
    job = recipes.auto(tmp_path / "a.h5", standardize="v", decode=True, statistics_from=raw)
    (warning,) = said(build(job))
    assert f"'v' holds stored numbers in {raw}, but physical values" in warning


def test_steps_that_go_unused_are_named(table, build):
    theirs = [steps.Log10("x"), steps.Standardize("x"), steps.ScaleMinMax("y")]
    first = build(Job(Parquet(table), steps=theirs))

    def warnings_with(own, fields=None):
        return said(build(Job(Parquet(table, fields), steps=own, statistics_from=first)))

    (warning,) = warnings_with([])
    assert "log10 of 'x', standardize of 'x', scale_min_max of 'y', which this job lacks" in warning
    assert ["with scale_min_max of 'y'," in text for text in warnings_with(theirs[:2])] == [True]
    assert warnings_with(theirs) == []
    assert warnings_with(theirs[:2], ["x"]) == []
    assert warnings_with([*theirs[:2], steps.Drop("y")]) == []


@pytest.mark.slow
def test_a_function_that_was_edited_since_is_named(table, build, tmp_path):
    def job(factor, **options):
        code = f"def apply(batch):\n    return {{**batch, 'x': batch['x'] * {factor}}}\n"
        (tmp_path / "calibration.py").write_text(code)
        own = steps.Function("calibration:apply", folder=tmp_path)
        return Job(Parquet(table), steps=[own, steps.Standardize("x")], **options)

    first = build(job(2))
    assert said(build(job(2, statistics_from=first))) == []
    edited = build(job(1000, statistics_from=first))
    (warning,) = said(edited)
    assert f"The code of calibration:apply has changed since {first} was built" in warning
    # The statistics are handed on with the code that they were fitted under.
    (warning,) = said(build(job(1000, statistics_from=edited)))
    assert "The code of calibration:apply has changed" in warning
    assert said(build(job(2, statistics_from=edited))) == []


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (steps.ScaleByPercentile("x", 99), steps.ScaleByPercentile("x", 50)),
        (steps.Clip("x", (1, 99)), steps.Clip("x", (5, 95))),
        (steps.ScaleRobust("x"), steps.ScaleRobust("x", (10, 90))),
    ],
)
def test_values_of_another_percentile_are_refused(table, build, theirs, ours):
    first = build(Job(Parquet(table), steps=[theirs]))
    with pytest.raises(DaskshardError, match=r"with percentiles? .* this job asks for"):
        daskshard.plan(Job(Parquet(table), steps=[ours], statistics_from=first))


def times(batch, factor=2):
    return {**batch, "x": batch["x"] * factor}


DOUBLE, SHIFT = (lambda b: {**b, "x": b["x"] * 2}), (lambda b: {**b, "x": b["x"] + 3})
X, Y, XY = steps.Standardize("x"), steps.Standardize("y"), steps.Stack(["x", "y"], "f")
DEPARTURES = {
    "a function less": ([X, times], [X], "times, which this job lacks"),
    "a function's options": (
        [X, steps.Function(times, options={"factor": 3})],
        [X, times],
        "has options {'factor': 3} there, but {} here",
    ),
    "functions swapped": ([DOUBLE, SHIFT, X], [SHIFT, DOUBLE, X], "in another order"),
    "channels swapped": (
        [X, XY],
        [X, steps.Stack(["y", "x"], "f")],
        "stack of 'f' has fields ['x', 'y'] there, but ['y', 'x'] here",
    ),
    "given values": ([X], [steps.Standardize("x", mean=9, std=1)], "mean 4.5 there, but 9.0 here"),
    "given classes": (
        [steps.Vocabulary("y")],
        [steps.Vocabulary("y", list(range(7, -1, -1)))],
        "vocabulary of 'y' has classes [0, 1,",
    ),
    "another statistic": (
        [XY, steps.Reduce("f", "mean")],
        [XY, steps.Reduce("f", "max")],
        "statistic mean there, but max here",
    ),
    "a step more": ([X], [X, steps.LogCompress("x")], "behind 'x' aren't those"),
    "by way of another name": (
        [steps.Rename("x", "z"), steps.Standardize("z"), steps.Rename("z", "x")],
        [],
        "standardize of 'z', rename of 'x', which this job lacks",
    ),
    "nothing taken": ([XY, steps.Standardize("f")], [], "takes no statistics"),
    "no percentiles": (
        [steps.Clip("x", maximum=2)],
        [steps.Clip("x")],
        "asks for percentiles, but",
    ),
    "independent steps swapped": ([X, Y, XY], [Y, X, XY], None),
    "a field that they dropped": ([X, Y, steps.Drop("y")], [X], None),
    "a field that they lack": ([X], [X, steps.Copy("y", "z"), steps.Log10("z")], None),
    "only measured": ([X, steps.ScaleNonzero("y", measure_only=True)], [X], None),
    "their values given": (
        [steps.Clip("x", (0, 100))],
        [steps.Clip("x", minimum=1, maximum=8)],
        None,
    ),
    "their classes taken": ([steps.Vocabulary("y", list(range(9)))], [steps.Vocabulary("y")], None),
    "the same lambdas": ([DOUBLE, SHIFT, X], [DOUBLE, SHIFT, X], None),
}


@pytest.mark.slow
@pytest.mark.parametrize(("theirs", "ours", "words"), DEPARTURES.values(), ids=DEPARTURES)
def test_other_steps_behind_a_field_get_one_warning(table, build, theirs, ours, words):
    first = build(Job(Parquet(table), steps=theirs))
    warnings = said(build(Job(Parquet(table), steps=ours, statistics_from=first)))
    assert [words in text for text in warnings] == ([True] if words else []), warnings


def test_lambdas_of_which_the_first_release_kept_one_digest_count_as_unchanged(table, build):
    own = [DOUBLE, SHIFT, X]
    first = build(Job(Parquet(table), steps=own))
    manifest = manifest_of(first)
    name, (_, last) = manifest["steps"][0]["function"], manifest["origin"]["dependencies"].values()
    manifest["origin"]["dependencies"] = {name: last}
    (first / "manifest.json").write_text(json.dumps(manifest))
    as_the_first_release_wrote_it(first)
    assert said(build(Job(Parquet(table), steps=own, statistics_from=first))) == []


@pytest.fixture
def take(tmp_path, build):
    """Build a dataset of one stored field, `v`, with the statistics of another."""

    def take(stored, other=None, **options):
        path = FORMATS["netcdf4"].save(tmp_path / f"in{len(list(tmp_path.iterdir()))}", "v", stored)
        return build(Job(NetCDF(path), statistics_from=other, **options))

    return take


def values_in(folder):
    return daskshard.load(folder)[0]["v"].tolist()


def test_the_unit_of_a_dropped_field_matters_only_to_a_filter(take):
    dropped = {"steps": [steps.Drop("v")]}
    first, other = take(Stored([1, 2], "m"), **dropped), Stored([1, 2], "km")
    assert said(take(other, first, **dropped)) == []
    (warning,) = said(take(other, first, filters=[filters.Where("v", above=0)], **dropped))
    assert "'v' is in 'm'" in warning


def test_classes_are_handed_on_by_a_dataset_that_names_none(take):
    second = take(Stored([0, 1]), take(Stored([0, 1], classes=["cat", "dog"])))
    assert values_in(take(Stored([0, 1], classes=["dog", "cat"]), second)) == [1, 0]


def test_the_unit_that_is_handed_on_is_that_of_the_statistics(take):
    kelvin, celsius = Stored([280, 281], "K"), Stored([7, 8], "degC")
    second = take(celsius, take(kelvin))
    assert manifest_of(second)["meanings"]["fields"]["v"]["unit"] == "degC"
    third = take(celsius, second)
    (warning,) = said(third)
    assert f"'v' is in 'K' in the dataset whose statistics {second} took, but in 'degC'" in warning
    assert said(take(kelvin, third)) == []


def test_statistics_of_unknown_meaning_stay_so(take):
    rising = Stored([[500, 850], [502, 852]], axes={"level": [500, 850]})
    falling = Stored([[850, 500], [852, 502]], axes={"level": [850, 500]})
    scaled = {"steps": [steps.Standardize("v", per_channel=True)]}
    first = take(rising, **scaled)
    as_the_first_release_wrote_it(first)
    assert values_in(take(rising, take(falling, first, **scaled), **scaled)) == [[-1, -1], [1, 1]]


def test_ranks_of_the_first_release_are_no_model_if_it_took_its_statistics(tmp_path, build):
    second = build(jets(tmp_path, ["c"], statistics_from=build(jets(tmp_path, ["b", "c"]))))
    as_the_first_release_wrote_it(second)
    third = build(jets(tmp_path, ["b", "c"], statistics_from=second))
    assert daskshard.load(third)[0]["label"].tolist() == [0, 1]


def test_classes_that_were_too_many_to_keep_are_still_compared(take, monkeypatch):
    monkeypatch.setattr(meanings, "MOST_NAMES", 1)
    same, other = Stored([0, 1], classes=["cat", "dog"]), Stored([0, 1], classes=["dog", "cat"])
    second = take(same, take(same))
    assert said(second) == []
    third = take(other, second)
    assert values_in(third) == [0, 1]
    assert ["differ in the classes of 'v'" in text for text in said(third)] == [True]
    assert said(take(same, third)) == []
