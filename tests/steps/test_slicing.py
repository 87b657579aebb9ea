"""A slice gives the bits of the whole pipeline, from few inputs."""

import contextlib
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from daskshard import steps
from daskshard.core.batch import Masked, Ragged, Sparse, values_of, with_zeros
from daskshard.core.declarations import as_data
from daskshard.core.missing import flatten_batch, flatten_schema
from daskshard.core.schema import field_of, schema_of
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.chain import fields_after, fields_along
from daskshard.steps.fitting import unfitted
from daskshard.steps.footprints import recorded
from daskshard.steps.narrowed_function import Lacking
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.slicing import sliced
from daskshard.steps.stored import Withheld, stored_steps

OFFSETS = np.array([0, 2, 2, 5, 6])
ROWS = {
    "a": np.array([1.5, -2, 3, 0.25]),
    "b": Masked(np.array([4, 0, 6, 7]), np.array([False, True, False, False])),
    "c": Masked(np.array([0, 1, 2, 0]), np.array([True, False, False, True])),
    "pt": Ragged(np.array([1.0, 3, 2, 9, 5, 4]), OFFSETS),
    "n": Masked(
        Ragged(np.array([1, 0, 3, 4, 5, 6]), OFFSETS),
        null_items=Ragged(np.arange(6) == 1, OFFSETS),
    ),
    "ok": Ragged(np.arange(6) != 3, OFFSETS),
    "image": Sparse.from_dense(np.array([[0.0, 1], [0, 0], [2, 0], [3, 4]])),
    "y": np.array([0, 1, 1, 0]),
}
FIELDS = flatten_schema(schema_of(ROWS))


def whole(own):
    return Pipeline(steps=tuple(own)).for_input(FIELDS)[0]


def stored(own, handed=True, footprints=True):
    """Return steps as a dataset that was built from `ROWS` would give them back."""
    pipeline = whole(own)
    kept, _ = recorded(pipeline, FIELDS, pipeline.apply(ROWS)[1], {})
    data, kept = as_data(own), kept if footprints else {}
    functions = {
        back.key: step._code.resolved.function
        for step, back in zip(own, stored_steps(data, kept, "out"), strict=True)
        if handed and isinstance(step, steps.Function)
    }
    return stored_steps(data, kept, "out", functions)


def run(part, rows=ROWS):
    batch = {name: rows[name] for name in rows if name in part.inputs | part.optional}
    return flatten_batch(Pipeline(steps=tuple(part.steps.values())).apply(batch)[0])


def bits(column):
    dense = with_zeros(column)
    return field_of(column), values_of(dense).tobytes(), list(getattr(dense, "offsets", ()))


def doubled(batch, source, target):
    return {**batch, target: batch[source] * 2}


def renamed(batch, source, target):
    return {target if name == source else name: own for name, own in batch.items()}


def in_place(batch, source, target):
    batch[source][batch[source] > 2] = 0
    return batch


def summed(batch, source, target):
    numbers = [own for own in batch.values() if isinstance(own, np.ndarray) and own.ndim == 1]
    return {**batch, target: sum(own.astype(float) for own in numbers)}


def any_step(draw, fields, functions):
    names = list(fields)
    lists = [name for name in names if fields[name].shape] or names
    one, other = draw.choice(names), draw.choice(names)
    new = draw.choice([*FIELDS, "x", "z", "x_missing", "a_missing", "valid"])
    some = draw.sample(names, min(len(names), draw.randint(1, 2)))
    padded = draw.sample(lists, min(len(lists), draw.randint(1, 3)))
    own = draw.choice([doubled, renamed, in_place, summed])
    options = {"source": one, "target": new}
    makers = [
        lambda: steps.Drop(some),
        lambda: steps.Rename(one, new),
        lambda: steps.Copy(one, new),
        lambda: steps.Stack(some, new, concatenate=draw.random() < 0.5),
        lambda: steps.Standardize(one),
        lambda: steps.Standardize(draw.choice(lists), mask=draw.choice(lists)),
        lambda: steps.FillMissing(one, 1),
        lambda: steps.Cast(one, draw.choice(["float32", "bool", "int32"])),
        lambda: steps.Compute(new, draw.choice([f"{one} + {other}", f"{one} > 1", "2"])),
        lambda: steps.Reduce(draw.choice(lists), "sum", into=draw.choice([None, new])),
        lambda: steps.Vocabulary(one, unknown="extra"),
        lambda: steps.Weight(one, into=new),
        lambda: steps.Trim(draw.choice(lists).removesuffix("_item_missing")),
        *[
            lambda: steps.Pad(
                padded,
                2,
                value={padded[-1]: 1},
                mask=draw.choice([None, "ok", "valid", *lists]),
                sort_by=draw.choice([None, None, *lists]),
            )
        ]
        * 3,
        *[
            lambda: steps.Function(own, options=options),
            lambda: steps.Function(doubled, options=options, makes={new: "float64"}),
        ]
        * (3 * functions),
    ]
    return draw.choice(makers)()


def any_pipeline(draw, functions):
    """Return fitted steps that take `ROWS`."""
    own, batch, fields = [], ROWS, FIELDS
    for _ in range(draw.randint(1, 14)):
        with contextlib.suppress(DaskshardError):
            step = any_step(draw, fields, functions)
            if unfitted(step):
                step = step.fit(step.summarize(batch)).step
            whole([*own, step])
            batch, fields = step.apply(batch, Counter(), list(fields)), fields_after([step], fields)
            own.append(step)
    note(own)
    return own, flatten_batch(batch)


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_a_slice_of_any_pipeline_gives_its_bits(seed):
    draw = random.Random(seed)
    own, expected = any_pipeline(draw, functions=False)
    for names in [*([name] for name in expected), draw.choices(list(expected), k=3), expected]:
        part = sliced(own, FIELDS, names)
        found = run(part)
        assert not part.optional
        assert {n: bits(found[n]) for n in names} == {n: bits(expected[n]) for n in names}
        assert list(fields_after(list(part.steps.values()), part.inputs).keys() - found) == []


@pytest.mark.slow
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_with_a_users_steps_it_gives_the_same_bits_or_says_what_it_lacks(seed, handed, footprints):
    draw = random.Random(seed)
    own, expected = any_pipeline(draw, functions=True)
    back = stored(own, handed, footprints)
    if footprints:
        along = fields_along(stored(own, handed=False), FIELDS)
        assert [list(f.items()) for f in along] == [
            list(f.items()) for f in fields_along(own, FIELDS)
        ]
    for name in expected:
        absent = draw.sample(list(ROWS), draw.choice([0, 1, 4]))
        lacking = []
        try:
            part = sliced(back, FIELDS, [name], absent)
            assert part.optional.keys().isdisjoint(absent)
            assert bits(run(part)[name]) == bits(expected[name])
        except Withheld:
            assert not handed
        except Lacking as error:
            lacking = error.fields
        assert set(lacking) <= set(absent)


@pytest.mark.parametrize(
    ("own", "name", "inputs"),
    [
        ([steps.Drop(["y", "c"]), steps.Rename("a", "x")], "x", ["a"]),
        ([steps.Weight("y"), steps.Copy("a", "x")], "x", ["a"]),
        ([steps.Rename("y", "label"), steps.Copy("a", "y")], "y", ["a"]),
        ([steps.Compute("y", "a * 2")], "y", ["a"]),
        ([steps.Stack(["a", "b"], "y2"), steps.Drop("y")], "y2", ["a", "b", "b_missing"]),
        ([steps.Stack(["y", "b_missing"], "x")], "b", ["b", "b_missing"]),
        ([steps.Rename("b", "x")], "x_missing", ["b", "b_missing"]),
        ([steps.Pad(["n", "pt", "ok"], 2, mask="valid")], "pt", ["pt"]),
        ([steps.Pad(["n", "ok"], 2, sort_by="pt")], "ok", ["pt", "ok"]),
        ([steps.Pad(["n", "pt"], 2, mask="ok")], "pt", ["pt", "ok"]),
        ([steps.Standardize("pt", mask="ok", mean=1, std=2)], "pt", ["pt", "ok"]),
    ],
)
def test_it_needs_only_the_inputs_behind_a_field(own, name, inputs):
    assert list(sliced(own, FIELDS, [name]).inputs) == inputs


def test_an_unknown_field_is_refused():
    with pytest.raises(UsageError, match=r"no field 'imag'.*'image'"):
        sliced([], FIELDS, ["imag"])


def swallowing(batch):
    try:
        return {**batch, "a": batch["a"] + len(batch["y"])}
    except Exception:
        return batch


def adding_in_place(batch):
    batch["a"] += batch["y"]
    return batch


def assigning(batch):
    batch["a"][batch["y"] == 7] = 0
    return {**batch, "a": batch["a"] + 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: {**batch, "a": batch["a"] + batch.get("y", 0)},
        lambda batch: {**batch, "a": batch["a"] + (batch["y"] * 2 if "y" in batch else 0)},
        lambda batch: {**batch, "a": np.where(batch["y"] == 7, 0, batch["a"])},
        lambda batch: {**batch, "a": batch["a"] + sum(np.ndim(v) for v in [batch["y"]])},
        lambda batch: {**batch, "a": batch["a"] + isinstance(batch["y"], np.ndarray)},
        lambda batch: {**batch, "a": [own + 1.0 for own in batch["y"]]},
        lambda batch: {**batch, "a": [own + batch["y"][0] for own in batch["a"]]},
        swallowing,
        adding_in_place,
        assigning,
    ],
)
def test_a_function_never_does_quietly_without_an_absent_input(function):
    part = sliced(stored([steps.Function(function)]), FIELDS, ["a"], absent=["y"])
    with pytest.raises(Lacking, match="reads the input 'y'") as caught:
        run(part)
    assert caught.value.fields == ["y"]


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: {**batch, "a": batch["a"] * 2},
        lambda batch: {name: own.copy() for name, own in batch.items()} | {"a": batch["a"] * 2},
        lambda batch: {**batch, "a": batch["a"] * 2, "y": np.log1p(batch["y"]).astype("float32")},
        lambda batch: {**batch, "a": batch["a"] * 2, "w": np.where(batch["y"], batch["a"], 0)},
    ],
)
@pytest.mark.parametrize("footprints", [True, False])
def test_a_function_needs_no_labels_for_what_doesnt_come_from_them(function, footprints):
    own = [steps.Standardize("y", mean=0, std=1), steps.Function(function), steps.Drop("y")]
    part = sliced(stored(own, footprints=footprints), FIELDS, ["a"], absent=["y"])
    assert list(part.inputs) == ["a"]
    assert run(part)["a"].tolist() == [3, -4, 6, 0.5]


def test_any_failure_of_a_function_names_the_inputs_that_it_lacked():
    step = steps.Function(lambda batch: {**batch, "a": batch["a"].astype(batch["y"].dtype)})
    with pytest.raises(Lacking, match=r"failed with .* may be that the rows lack 'y'"):
        run(sliced(stored([step]), FIELDS, ["a"], absent=["y"]))


def capping(batch):
    batch["a"][batch["a"] > 100] = 100
    return batch


def test_a_handed_function_acts_on_new_rows_where_it_did_nothing_in_the_build():
    part = sliced(stored([steps.Function(capping)]), FIELDS, ["a"])
    assert run(part, ROWS | {"a": np.array([1.0, 2, 3, 400])})["a"].tolist() == [1, 2, 3, 100]


def test_a_new_field_needs_no_input_for_certain():
    back = stored([steps.Function(lambda batch: {**batch, "x": batch["y"] + 1})])
    part = sliced(back, FIELDS, ["x"], absent=ROWS.keys() - {"y"})
    assert (list(part.inputs), list(part.optional)) == ([], ["y"])
    assert run(part)["x"].tolist() == [1, 2, 2, 1]
    with pytest.raises(Lacking, match="'y'"):
        run(sliced(back, FIELDS, ["x"], absent=ROWS))


@pytest.mark.parametrize("own", [capping, lambda batch: {**batch, "a": np.minimum(batch["a"], 9)}])
def test_a_withheld_function_holds_up_what_it_assigns_to_and_nothing_else(own):
    function = steps.Function(own)
    back = stored([function], handed=False)
    assert run(sliced(back, FIELDS, ["y"]))["y"].tolist() == [0, 1, 1, 0]
    with pytest.raises(Withheld) as caught:
        sliced(back, FIELDS, ["a"])
    assert caught.value.function == function.function
