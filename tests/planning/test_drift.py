"""A wrong unit in new data gets a warning, and a fresh sample of the same data gets none."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from daskshard import Split, recipes, steps
from daskshard.core.batch import Sparse
from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data
from daskshard.core.schema import schema_of
from daskshard.core.statistics.profile import profile_fields
from daskshard.errors import DaskshardWarning
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import Manifest, Origin, StoredSplit
from daskshard.planning.distances import _fisher
from daskshard.planning.drift import warn_of_drift
from daskshard.steps.pipeline import Pipeline
from tests.support import manifest_of

DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "celsius": lambda rng, n: rng.normal(15, 10, n),
    "above a cut": lambda rng, n: 20 + rng.exponential(30, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 3, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "constant": lambda rng, n: np.full(n, 5.0),
    "rare class": lambda rng, n: 1.0 * (rng.random(n) < 0.04),
    "fill values": lambda rng, n: np.where(rng.random(n) < 0.03, -999, rng.normal(size=n)),
    "images": lambda rng, n: rng.lognormal(0, 2, (n, 1)) * rng.random((n, 30)),
    "mostly zero": lambda rng, n: rng.exponential(size=(n, 100)) * (rng.random((n, 100)) < 0.02),
}


def fitted(own, batch):
    pipeline = Pipeline(steps=tuple(own))
    while pipeline.unfitted_count:
        pipeline = pipeline.fit(pipeline.summarize(batch, 0)).pipeline
    return pipeline


def manifest(pipeline, splits, job=None):
    """Return what a build of some splits' rows would keep of them."""
    stored = {}
    for name, batch in splits.items():
        rows, written = len(next(iter(batch.values()))), pipeline.apply(batch)[0]
        before, after = (
            {field: own.distribution() for field, own in profile_fields(one, rows, 0).items()}
            for one in (batch, written)
        )
        stored[name] = StoredSplit(rows, rows, Cuts.of([(1, rows)]), (), before, after)
    records, origin = RecordFormat(schema_of(written)), Origin(job or {}, {})
    own = tuple(as_data(pipeline.steps))
    return Manifest(1, "", origin, schema_of(batch), records, stored, rows, own)


def drift(own, old, new):
    pipeline = fitted(own, old)
    return warn_of_drift(manifest(pipeline, {"train": old}), "out", manifest(pipeline, {"a": new}))


def drawn(rows, seed, **changes):
    rng = np.random.default_rng(seed)
    columns = {
        "id": np.arange(rows) + seed * 10**6,
        "start": 1e3 * np.arange(rows) + seed * 1e9,
        "pt": DRAWS["above a cut"](rng, rows),
        "heat": DRAWS["celsius"](rng, rows),
        "wide": rng.normal(size=(rows, 40)) * np.geomspace(1e-3, 1e3, 40),
    }
    columns["stop"] = columns["start"] + rng.exponential(60, rows)
    return columns | {name: change(columns[name]) for name, change in changes.items()}


@pytest.mark.parametrize("kind", DRAWS)
def test_fresh_samples_of_any_size_are_quiet(kind):
    rng, draw = np.random.default_rng(0), DRAWS[kind]
    sizes = [(old, new) for old in (5, 100, 2000) for new in (1, 3, 10, 100, 2000)] * 4
    for old, new in sizes:
        assert drift([steps.Standardize("x")], {"x": draw(rng, old)}, {"x": draw(rng, new)}) == []


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize(("factor", "word"), [(1e3, "larger"), (1e-3, "smaller")])
def test_a_factor_of_a_thousand_is_found_either_way(kind, factor, word):
    rng, draw = np.random.default_rng(0), DRAWS[kind]
    (text,) = drift(
        [steps.Standardize("x")], {"x": draw(rng, 1000)}, {"x": draw(rng, 500) * factor}
    )
    assert text.startswith("'x' has drifted far")
    assert f"times {word}" in text


def test_the_warning_has_the_field_both_ranges_and_what_to_check():
    old, new = {"heat": np.linspace(-10, 40, 101)}, {"heat": np.linspace(263, 313, 11)}
    assert drift([steps.ScaleMinMax("heat")], old, new) == [
        "'heat' has drifted far: its values are about 273 higher. It has 263 to 313 in the new "
        "rows, and -10 to 40 in the training rows of out. Check the new files' units and fill "
        "values."
    ]
    assert "273 lower" in drift([steps.ScaleMinMax("heat")], new, old)[0]


STACKED = [
    steps.FillMissing("pt", statistic="median"),
    steps.Log10("pt"),
    steps.Rename("heat", "t"),
    steps.Compute("took", "stop - start"),
    steps.Stack(["pt", "t", "took"], "x"),
    steps.Clip("x", per_channel=True),
    steps.Standardize("x", per_channel=True),
    steps.Standardize("wide", per_channel=True),
]


@pytest.mark.parametrize("rows", [5, 500])
@pytest.mark.parametrize(
    ("name", "change"),
    [("pt", lambda x: x * 1e3), ("pt", lambda x: x / 1e3), ("heat", lambda x: x + 273.15)],
)
def test_one_input_of_a_stack_is_named_despite_clipping_and_logarithms(name, change, rows):
    (text,) = drift(STACKED, drawn(1000, 0), drawn(rows, 1, **{name: change}))
    assert text.startswith(f"{name!r} has drifted far")


def test_ids_times_and_what_no_scaling_touches_may_move_on():
    assert drift(STACKED, drawn(1000, 0), drawn(3000, 7)) == []
    own = [steps.FillMissing("id", -1), steps.Cast("pt", "float32"), steps.Standardize("heat")]
    assert drift(own, drawn(1000, 0), drawn(1000, 1, pt=lambda x: x * 1e3)) == []


@pytest.mark.parametrize("factor", [1e3, 1e-3])
def test_what_a_scaled_field_is_computed_from_is_named(factor):
    own = [steps.Compute("e", "hypot(pt, heat)"), steps.Log10("e"), steps.Clip("e")]
    (text,) = drift(own, drawn(1000, 0), drawn(100, 1, pt=lambda x: x * factor))
    assert text.startswith("'pt' has drifted far")


def test_a_computed_field_and_one_channel_among_many_show_once_they_are_scaled():
    own = [steps.Compute("took", "stop - start"), steps.Standardize("took")]
    (text,) = drift(own, drawn(1000, 0), drawn(100, 1, stop=lambda x: x + 3600))
    assert text.startswith("'took' has drifted far once it is scaled")
    one = np.where(np.arange(40) == 3, 1e3, 1)
    (text,) = drift(STACKED, drawn(1000, 0), drawn(500, 1, wide=lambda x: x * one))
    assert text.startswith("'wide' has drifted far once it is scaled")
    assert "The input 'wide' has" in text


@pytest.mark.parametrize(("factor", "count"), [(1, 0), (1e3, 1), (1e-3, 1)])
@pytest.mark.parametrize("step", [steps.ScaleNonzero("x"), steps.ScaleByMaximum("x")])
def test_sparse_fields_go_by_their_other_values(step, factor, count):
    rng, draw = np.random.default_rng(0), DRAWS["mostly zero"]
    old, new = Sparse.from_dense(draw(rng, 500)), Sparse.from_dense(draw(rng, 10) * factor)
    assert len(drift([step], {"x": old}, {"x": new})) == count


def test_only_the_fitted_splits_are_the_measure_and_any_new_split_may_drift():
    usual, large = drawn(500, 0), drawn(500, 1, pt=lambda x: x * 1e3)
    pipeline = fitted([steps.Standardize("pt")], usual)
    new = manifest(pipeline, {"first": usual, "second": large})
    for fit_on, count in ((["a"], 1), (["a", "train"], 0)):
        model = manifest(pipeline, {"train": large, "a": usual}, {"split": {"fit_on": fit_on}})
        assert len(warn_of_drift(model, "out", new)) == count


def test_many_fields_get_a_few_warnings():
    old = {f"c{n}": np.linspace(1, 2, 50) for n in range(30)}
    told = drift(map(steps.Standardize, old), old, {name: x * 1e3 for name, x in old.items()})
    assert len(told) == 6
    assert "'c5'" in told[-1]


def test_extreme_and_missing_values_raise_nothing():
    own = [steps.Clip("x", minimum=-1, maximum=1)]
    kinds = [np.array([-1.7e308, 1.7e308] * 20), np.full(40, np.nan), np.full(40, 5e-324)]
    for old in kinds:
        for new in kinds:
            assert len(drift(own, {"x": old}, {"x": new})) <= (old is not new)


@given(st.data(), st.integers(1, 300), st.integers(1, 300))
def test_the_chance_is_fishers(data, old, new):
    hits = [data.draw(st.integers(0, size)) for size in (old, new)]
    expected = stats.hypergeom.sf(hits[1] - 1, old + new, sum(hits), new)
    assert _fisher(hits[0], old, hits[1], new) == pytest.approx(expected, rel=1e-6)


def test_a_build_warns_and_follows_statistics_to_where_they_were_fitted(build, tmp_path):
    def job(name, seed, factor, model):
        pd.DataFrame({"pt": drawn(200, seed)["pt"] * factor}).to_parquet(tmp_path / name)
        return recipes.auto(tmp_path / name, standardize=["pt"], statistics_from=model)

    first = build(replace(job("a.parquet", 0, 1, None), split=Split({"val": 0.2, "train": 0.8})))
    with pytest.warns(DaskshardWarning, match="'pt' has drifted far.*times smaller"):
        second = build(job("b.parquet", 1, 1e-3, first))
    assert "drifted" in manifest_of(second)["warnings"][0]
    with pytest.warns(DaskshardWarning, match=f"training rows of {first}"):
        build(job("c.parquet", 2, 1e-3, second))
    assert "warnings" not in manifest_of(build(job("d.parquet", 3, 1, second)))
    shutil.rmtree(first)
    assert "warnings" not in manifest_of(build(job("e.parquet", 4, 1e-3, second)))


def test_integers_that_a_scaled_field_is_computed_from_are_named():
    own = [steps.Compute("q", "e / 3"), steps.Standardize("q")]
    old, new = (np.random.default_rng(seed).integers(10**4, 10**6, 500) for seed in (0, 1))
    assert drift(own, {"e": old}, {"e": new}) == []
    assert "'e' has drifted far" in drift(own, {"e": old}, {"e": new // 1000})[0]
