"""A user's own step holds up only the fields that it touches."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job, filters, steps
from daskshard.core.batch import Masked, Ragged, Sparse
from daskshard.core.declarations import as_data
from daskshard.core.missing import flatten_schema
from daskshard.core.schema import Field, schema_of
from daskshard.errors import UsageError
from daskshard.sources import Parquet
from daskshard.steps.chain import fields_after
from daskshard.steps.footprints import recorded
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.slicing import sliced
from daskshard.steps.stored import Withheld, stored_steps, warn_of_other_code
from tests.support import manifest_of

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")

TABLE = pd.DataFrame({"a": np.arange(40.0), "y": np.arange(40.0) * 3, "z": np.arange(40.0) - 1})
Y = steps.Standardize("y")
ROWS = {
    "a": np.array([np.nan, 0.0, 2]),
    "count": Masked(np.array([1, 0, 3]), np.array([False, True, False])),
    "hits": Ragged(np.array([1j, 2, np.nan]), np.array([0, 1, 1, 3])),
    "image": Sparse(np.array([5.0, 0, 1]), np.uint16([1, 0, 0]), np.array([0, 2, 2, 3]), (2,)),
    "name": np.array([b"x", b"", b"z"], object),
}
FIELDS = flatten_schema(schema_of(ROWS))


def double_a(batch):
    return {**batch, "a": batch["a"] * 2}


def cap(batch, name):
    """Change a field in place, and only in the last rows of `TABLE`."""
    if (last := batch["a"] > 37).any():
        batch[name][last] = 0
    return batch


def footprints_of(*own, rows=ROWS, earlier=None):
    pipeline, _ = Pipeline(steps=own).for_input(FIELDS)
    footprints, counts = recorded(pipeline, FIELDS, pipeline.apply(rows)[1], earlier or {})
    assert counts == {}
    return json.loads(json.dumps(footprints))


def said(folder):
    return manifest_of(folder).get("warnings", [])


@pytest.fixture
def table(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    return Parquet(tmp_path / "a.parquet")


def set_in_place(batch, name, place, value):
    batch[name][place] = value
    return batch


def move_a_hit(batch):
    first, second, third = batch["hits"]
    return {**batch, "hits": [second, first, third]}


def in_place(name, place, value):
    return steps.Function(set_in_place, options={"name": name, "place": place, "value": value})


@pytest.mark.parametrize(
    ("step", "writes"),
    [
        (steps.Function(lambda batch: batch), ()),
        (steps.Function(lambda batch: {n: own.copy() for n, own in reversed(batch.items())}), ()),
        (steps.Function(lambda batch: {n: own for n, own in batch.items() if n != "name"}), ()),
        (steps.Function(lambda batch: {**batch, "b": batch["a"]}), ("b",)),
        (steps.Function(lambda batch: {**batch, "a": batch["a"].astype("float32")}), ("a",)),
        (steps.Function(lambda batch: {**batch, "image": np.int8(batch["image"])}), ("image",)),
        (steps.Function(move_a_hit), ("hits",)),
        (steps.Function(double_a, makes={"a": "float64"}), ("a",)),
        (in_place("a", 1, -0.0), ("a",)),
        (in_place("a", 2, 2), ()),
        (in_place("count_missing", 0, True), ("count_missing",)),
        (in_place("image", 1, 7), ("image",)),
        (in_place("name", 1, "y"), ("name",)),
    ],
)
def test_a_stored_step_writes_what_it_changed_and_knows_its_types(step, writes):
    (stored,) = stored_steps(as_data([step]), footprints_of(step), "out")
    assert stored.writes == writes
    assert list(fields_after([stored], FIELDS).items()) == list(
        fields_after([step], FIELDS).items()
    )
    assert as_data(stored) == as_data(step)
    with pytest.raises(Withheld) as caught:
        stored.apply(ROWS, {})
    assert caught.value.function == step.function


def test_an_append_keeps_what_the_old_rows_showed():
    step = in_place("a", 2, 2)
    old = footprints_of(step, rows=ROWS | {"a": np.zeros(3)})
    assert "writes" not in footprints_of(step)["0"]
    assert footprints_of(step, earlier=old)["0"]["writes"] == ["a"]


def test_without_footprints_only_makes_tells_the_fields():
    own = [steps.Function(double_a, makes={"a": "float64"}), steps.Function(double_a)]
    stating, silent = stored_steps(as_data(own), {}, "out")
    assert (stating.writes, silent.writes) == (("a",), None)
    assert fields_after([stating], FIELDS) == FIELDS
    with pytest.raises(Withheld):
        fields_after([silent], FIELDS)


@pytest.mark.parametrize("damaged", [{"0": []}, {"0": {"digest": "", "types": {"a": "float"}}}])
def test_damaged_footprints_are_refused(damaged):
    with pytest.raises(DaskshardError, match="The footprints in out are damaged"):
        stored_steps(as_data([steps.Function(double_a)]), damaged, "out")


def test_nothing_is_imported_from_the_folder_that_a_dataset_names(tmp_path):
    (tmp_path / "own_step.py").write_text("def same(batch):\n    return batch\n")
    data = as_data([steps.Function("own_step:same", folder=tmp_path)])
    job = Job(Parquet("a.parquet"), steps=stored_steps(data, {}, "out"))
    with pytest.raises(Withheld):
        pickle.loads(pickle.dumps(job)).steps[0].apply(ROWS, {})
    (named,) = stored_steps(data, {}, "out", {"own_step:same": "own_step:same"})
    with pytest.raises(DaskshardError, match="needs the module 'own_step'"):
        named.apply(ROWS, {})


@pytest.mark.parametrize("kept", [True, False])
def test_lambdas_are_handed_in_by_their_numbers(kept):
    functions = [lambda b: {**b, "a": b["a"] + 1}, lambda b: {**b, "a": b["a"] * 3}]
    own = [steps.Function(function) for function in functions]
    data, footprints = as_data(own), footprints_of(*own) if kept else {}
    with pytest.raises(UsageError, match=r"no function .*\(number 1\)', .*\(number 2\)'"):
        stored_steps(data, footprints, "out", {own[0].function: functions[0]})
    handed = {f"{own[0].function} (number {n})": f for n, f in enumerate(functions, 1)}
    pipeline = Pipeline(steps=stored_steps(data, footprints, "out", handed))
    assert pipeline.apply(ROWS)[0]["a"][1:].tolist() == [3, 9]


@pytest.mark.parametrize("kept", [True, False])
def test_other_code_than_the_builds_is_warned_of(kept):
    step = steps.Function(double_a)

    def warnings_for(function):
        footprints = footprints_of(step, step) if kept else {}
        stored = stored_steps(as_data([step, step]), footprints, "out", {step.function: function})
        return warn_of_other_code(stored, {} if kept else step.dependencies())

    assert warnings_for(double_a) == []
    (warning,) = warnings_for(lambda batch: batch)
    assert "double_a isn't the code that built the dataset" in warning


@pytest.mark.parametrize("function_first", [True, False])
def test_restore_passes_a_function_that_left_the_field_alone(table, build, function_first):
    own = [steps.Function(cap, options={"name": "z"}), double_a]
    scalings = [Y, steps.Standardize("z")]
    out = build(Job(table, steps=own + scalings if function_first else scalings + own))
    assert not manifest_of(out).get("changed")
    loader = daskshard.load(out, batch_size=40)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_allclose(loader.restore("y", loader[0]["y"]), TABLE.y, atol=1e-4)
    if function_first:
        with pytest.warns(DaskshardWarning, match="restored to what .*cap gave"):
            loader.restore("z", loader[0]["z"])
    else:
        with pytest.raises(DaskshardError, match="cap may have changed it after a scaling"):
            loader.restore("z", loader[0]["z"])


def scale_both(batch):
    return {**batch, "a": batch["a"] * 2, "y": batch["y"] + 1}


def test_a_slice_with_a_function_builds_from_rows_without_labels(table, build, tmp_path):
    first = build(Job(table, steps=[Y, scale_both, steps.Standardize("a")]))
    manifest, fields = manifest_of(first), {name: Field("float64") for name in TABLE}
    handed = {manifest["steps"][1]["function"]: scale_both}
    stored = stored_steps(manifest["steps"], manifest["footprints"], "first", handed)
    part = sliced(stored, fields, ["a"], absent=["y"])
    TABLE.drop(columns="y").to_parquet(tmp_path / "new.parquet")
    second = build(Job(Parquet(tmp_path / "new.parquet"), steps=list(part.steps.values())))
    expected, found = (daskshard.load(out, batch_size=40)[0] for out in (first, second))
    assert list(found) == ["a"]
    np.testing.assert_array_equal(found["a"], expected["a"])


def test_footprints_dont_depend_on_the_files(table, build, tmp_path):
    (tmp_path / "parts").mkdir()
    for start in range(0, 40, 10):
        TABLE[start : start + 10].to_parquet(tmp_path / "parts" / f"{start}.parquet")
    own = [
        steps.Function(cap, options={"name": "z"}),
        Y,
        steps.Function(cap, options={"name": "y"}),
    ]
    one, many = (
        manifest_of(build(Job(source, steps=own)))["footprints"]
        for source in (table, Parquet(tmp_path / "parts"))
    )
    assert one == many
    assert {number: own["writes"] for number, own in one.items()} == {"0": ["z"], "2": ["y"]}


@pytest.mark.slow
def test_statistics_match_across_a_function_of_other_fields(table, build):
    def taking(theirs, ours):
        return said(build(Job(table, steps=ours, statistics_from=theirs)))

    plain, with_function = build(Job(table, steps=[Y])), build(Job(table, steps=[double_a, Y]))
    assert taking(with_function, [double_a, steps.Drop("z"), Y]) == []
    for theirs, ours in [(plain, [double_a, Y]), (with_function, [Y])]:
        (warning,) = taking(theirs, ours)
        assert "The steps behind 'a' aren't" in warning
    assert taking(with_function, [steps.Drop("a"), Y]) == []

    # As release 0.1.0 wrote it, the function may have changed anything.
    manifest = manifest_of(with_function)
    del manifest["footprints"]
    (with_function / "manifest.json").write_text(json.dumps(manifest))
    assert taking(with_function, [double_a, Y]) == []
    with pytest.raises(DaskshardError, match="measured 'y' after function"):
        taking(with_function, [Y])


def test_one_function_may_touch_other_fields_in_other_rows(table, build, tmp_path):
    TABLE[:10].to_parquet(tmp_path / "few.parquet")
    few, own = Parquet(tmp_path / "few.parquet"), [steps.Function(cap, options={"name": "y"}), Y]
    touching, sparing = (build(Job(source, steps=own)) for source in (table, few))
    for source, theirs in [(few, touching), (table, sparing)]:
        out = build(Job(source, steps=own, statistics_from=theirs))
        assert not any("steps behind" in warning for warning in said(out))
    with pytest.raises(DaskshardError, match="measured 'y' after function"):
        daskshard.plan(Job(few, steps=[Y], statistics_from=touching))


def test_a_change_in_rows_that_are_filtered_out_counts(table, build):
    step = steps.Function(cap, options={"name": "y"})
    out = build(Job(table, derive=[step], filters=[filters.Where("y", above=1)]))
    assert len(daskshard.load(out, batch_size=40)[0]["y"]) == 37
    assert manifest_of(out)["footprints"]["0"]["writes"] == ["y"]


def test_what_a_new_function_changes_only_in_real_rows_is_told_at_the_end(table, build):
    theirs = build(Job(table, steps=[Y]))

    def job(name):
        own = [steps.Function(cap, options={"name": name}), Y]
        return Job(table, steps=own, statistics_from=theirs)

    with pytest.warns(DaskshardWarning, match="The steps behind 'z' aren't"):
        assert any("The steps behind 'z'" in warning for warning in said(build(job("z"))))
    with pytest.raises(DaskshardError, match="would use that after function"):
        build(job("y"))
