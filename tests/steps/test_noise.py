"""A row's noise has the stated distribution, and follows from its number in the input alone."""

from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given

import daskshard
from daskshard import Batches, Job, Layout, Split, sources
from daskshard import steps as s
from daskshard.core.batch import Masked, with_zeros
from daskshard.core.gaussian import gaussians, streams
from daskshard.errors import DaskshardWarning, UsageError
from daskshard.filters import Where
from daskshard.inference.like import Model, like_job
from daskshard.planning.build_plan import plan_build
from daskshard.planning.route import ReadOnce, ReadTwice
from daskshard.planning.staged_routes import Shuffled, Staged
from tests.inference.prep_support import stored
from tests.report.tracing.support import assert_agrees, traced
from tests.sources.support import surveyed
from tests.steps.columns import KINDS, assert_rows, cuts, drawn, rows_of, run, seeds
from tests.support import manifest_of

ROWS, CELLS = 300, 512
HALVES = {"train": 0.5, "val": 0.5}
NOISE = s.GaussianNoise("x", 2, mean=1)


@pytest.mark.parametrize("correlation", [0, 0.6, -0.8, 1])
@pytest.mark.parametrize("axis", [1, -1])
def test_mean_spread_and_correlation_are_the_stated_ones(correlation, axis):
    step = s.GaussianNoise("a", 80, mean=-5, correlation=correlation, axis=axis)
    noise = run([step], {"a": np.full((20_000, 4, 4), 100)}).batch["a"] - 100
    np.testing.assert_allclose(noise.mean(axis=0), -5, atol=2.5)
    np.testing.assert_allclose(noise.std(axis=0), 80, rtol=0.025)
    chain = correlation ** np.abs(np.subtract.outer(range(4), range(4)))
    expected = np.kron(chain, np.eye(4)) if axis == 1 else np.kron(np.eye(4), chain)
    np.testing.assert_allclose(np.corrcoef(noise.reshape(-1, 16).T), expected, atol=0.03)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=seeds, cuts=cuts)
def test_any_kind_of_column_in_any_parts_gets_the_same_noise(kind, seed, cuts):
    column, step = drawn(kind, seed), s.GaussianNoise("a", 3, correlation=0.5, axis=2, seed=seed)
    noise = run([step], {"a": np.zeros((12, 4, 2, 3))}).batch["a"]
    expected = [row + own[: len(row)] for row, own in zip(rows_of(column), noise, strict=True)]
    assert_rows(run([step], {"a": column}, cuts).batch["a"], expected, 0, 0)


def test_floats_keep_their_type_and_a_missing_integer_gets_no_value():
    batch = {"a": np.ones(2, "f4"), "b": Masked(np.array([5, 0]), np.array([False, True]))}
    result = run([s.GaussianNoise("a", 1), s.GaussianNoise("b", 1)], batch).batch
    assert result["a"].dtype == np.float32
    assert np.isnan(with_zeros(result["b"])).tolist() == [False, True]


def test_rows_without_their_numbers_get_no_noise_in_silence():
    with pytest.raises(UsageError, match="rows' numbers"):
        NOISE.apply({"x": np.zeros(3)}, {})


def test_a_correlation_needs_an_axis_of_fixed_length():
    for column, words in (np.zeros(3), "can't take axis 1"), (drawn("ragged", 0), "ragged axis"):
        with pytest.raises(UsageError, match=words):
            run([s.GaussianNoise("a", 1, correlation=0.5)], {"a": column})


def simulated(rows=ROWS):
    rng = np.random.default_rng(0)
    return rng.exponential(9, (rows, CELLS)) * (rng.random((rows, CELLS)) < 0.01)


def with_noise(rows=ROWS):
    """What `NOISE` makes of the whole input. The numbers themselves have a test of their own."""
    return 2 * gaussians(streams(np.arange(rows), 0, "x"), (CELLS,)) + 1 + simulated(rows)


def write_hdf5(folder, parts=((0, 110), (110, ROWS))):
    for start, stop in parts:
        with h5py.File(folder / f"part{start:03}.h5", "w") as file:
            file.update(x=simulated()[start:stop], row=np.arange(start, stop))
    return Job(
        sources.HDF5(folder),
        steps=[NOISE],
        batches=Batches(16),
        layout=Layout(records_per_shard=3),
        piece_bytes=200_000,
    )


def sparse_job(folder):
    columns = {str(cell): values for cell, values in enumerate(simulated().T)}
    pq.write_table(pa.table(columns | {"row": np.arange(ROWS)}), folder / "a.parquet")
    tensors = {"x": sources.Tensor([(0, CELLS - 1)], sparse=True)}
    source = sources.Parquet(folder / "a.parquet", ["row"], tensors=tensors)
    return Job(source, steps=[NOISE], batches=Batches(16), piece_bytes=100_000)


def route_of(job):
    return plan_build(job, surveyed(job.source, job.piece_bytes)).route


def all_rows(out):
    return stored(out, list(manifest_of(out)["splits"]))


CUT = {"filters": [Where("row", none_of=[0, 7, 111])]}
WAYS = {
    "read once": (ReadOnce, {}),
    "read twice": (ReadTwice, CUT),
    "wide rows left in the input": (Staged, CUT | {"split": Split(HALVES)}),
    "shuffled": (Shuffled, CUT | {"split": Split(HALVES), "shuffle": True, "seed": 3}),
    "derived": (Shuffled, {"derive": [NOISE], "steps": [], "shuffle": True}),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_every_route_gives_a_row_the_same_noise(build, tmp_path, way):
    kind, options = WAYS[way]
    job = replace(write_hdf5(tmp_path), **options)
    assert type(route_of(job)) is kind
    rows = all_rows(out := build(job))
    assert len(rows["row"]) == ROWS - 3 * bool(job.filters)
    np.testing.assert_array_equal(rows["x"], with_noise()[rows["row"]])
    assert_agrees(traced(out, tmp_path / "part110.h5", 5))


@pytest.mark.parametrize("shuffle", [False, True])
def test_sparse_rows_are_staged_before_their_noise_and_fitted_on_with_it(build, tmp_path, shuffle):
    chain = [
        NOISE,
        s.Threshold("x", minimum=-1),
        s.ScaleByMaximum("x"),
        s.Standardize("x"),
        s.Copy("row", "number"),
    ]
    split = Split({"a": 0.3, "b": 0.3, "c": 0.4}, fit_on=["a", "c"])
    job = replace(sparse_job(tmp_path), steps=chain, split=split, shuffle=shuffle)
    route = route_of(job)
    assert route.schema["x"].sparse
    assert route.rows_at_once < ROWS / 10
    rows, noisy = all_rows(out := build(job)), with_noise()
    kept = np.where(noisy < -1, 0, noisy)
    training = kept[stored(out, ["a", "c"])["row"]]
    expected = (kept - training.mean()) / training.std()
    np.testing.assert_allclose(rows["x"], expected[rows["row"]], rtol=1e-6, atol=1e-6)
    zeroed = {"values of x beyond a threshold set to 0": np.count_nonzero(noisy < -1)}
    assert manifest_of(out)["changed"] == zeroed


SMEARED = [NOISE, s.Copy("x", "first"), s.Select("first", 0)]


@pytest.mark.parametrize("split", [None, Split(where={"train": Where("first", above=2)})])
def test_filters_and_splits_see_the_noise_that_is_written(build, tmp_path, split):
    cuts = [Where("row", at_least=40), Where("first", above=1)]
    job = replace(write_hdf5(tmp_path), derive=SMEARED, filters=cuts, steps=[], split=split)
    rows, first = all_rows(out := build(job)), with_noise()[:, 0]
    passes = (np.arange(ROWS) >= 40) & (first > 1)
    assert rows["row"].tolist() == np.flatnonzero(passes & (first > 1 + bool(split))).tolist()
    np.testing.assert_array_equal(rows["first"], first[rows["row"]])
    raw = {"x": simulated(), "row": np.arange(ROWS)}
    prepare = daskshard.preprocessing(out)
    assert prepare.keep(raw, noise=raw["row"]).tolist() == passes.tolist()
    assert prepare.keep(raw, noise=False).tolist() == [
        row >= 40 and value > 1 for row, value in enumerate(simulated()[:, 0])
    ]


def test_sparse_rows_are_derived_in_portions_for_filters_and_splits(build, tmp_path, monkeypatch):
    sizes, transform = [], s.GaussianNoise.transform

    def watched(self, column, changed):
        sizes.append(len(column))
        return transform(self, column, changed)

    monkeypatch.setattr(s.GaussianNoise, "transform", watched)
    job = replace(
        sparse_job(tmp_path),
        derive=[*SMEARED, s.Compute("high", "first > 2")],
        filters=[Where("row", at_least=40), Where("first", above=1)],
        steps=[],
        split=Split(HALVES, stratify="high"),
        batches=Batches(8),
        layout=Layout(records_per_shard=1),
    )
    rows, first = all_rows(out := build(job)), with_noise()[:, 0]
    assert 0 < max(sizes) <= route_of(job).rows_at_once < ROWS / 10
    assert sorted(rows["row"]) == [row for row in range(40, ROWS) if first[row] > 1]
    np.testing.assert_array_equal(rows["first"], first[rows["row"]])
    dropped = {"not row >= 40": 40, "not first > 1": np.count_nonzero(first[40:] <= 1)}
    assert manifest_of(out)["dropped"] == dropped


def test_appended_rows_count_on(build, tmp_path):
    job = write_hdf5(tmp_path, [(0, 110)])
    job = replace(job, derive=SMEARED, filters=[Where("first", above=1)], steps=[])
    out = build(job)
    write_hdf5(tmp_path, [(110, ROWS)])
    rows, noisy = all_rows(build(job, out, append=True)), with_noise()
    np.testing.assert_array_equal(rows["x"], noisy[noisy[:, 0] > 1])
    assert_agrees(traced(out, tmp_path / "part110.h5", rows["row"][-1] - 110))


def test_preprocessing_asks_which_noise_to_add(build, tmp_path):
    prepare, some = daskshard.preprocessing(build(write_hdf5(tmp_path))), [200, 3]
    raw = {"x": simulated()[some], "row": some}
    np.testing.assert_array_equal(prepare(raw, noise=some)["x"], with_noise()[some])
    np.testing.assert_array_equal(prepare(raw, noise=False)["x"], raw["x"])
    assert prepare(raw, fields="row")["row"].tolist() == some
    for wrong in None, True, [1], [0.5, 1], [-1, 2], "ab":
        with pytest.raises(UsageError, match=r"each of the 2 rows.*noise=False"):
            prepare(raw, noise=wrong)


def test_new_files_like_a_dataset_get_noise_and_a_warning(build, tmp_path):
    model = Model.at(str(build(write_hdf5(tmp_path))))
    with pytest.warns(DaskshardWarning, match="Noise is added to 'x'"):
        job = like_job(model, [str(tmp_path / "part000.h5")])
    np.testing.assert_array_equal(stored(build(job))["x"], with_noise()[:110])


def test_statistics_suit_noise_of_another_seed_but_not_of_another_size(build, tmp_path):
    job = write_hdf5(tmp_path)

    def scaled(noise, **options):
        return build(replace(job, steps=[noise, s.Standardize("x")], **options))

    first = scaled(NOISE)
    second = scaled(replace(NOISE, seed=1), statistics_from=first)
    assert manifest_of(second)["steps"][1] == manifest_of(first)["steps"][1]
    assert not np.isclose(stored(first)["x"], stored(second)["x"]).all(axis=1).any()
    assert not manifest_of(second).get("warnings")
    with pytest.warns(DaskshardWarning, match="get the same noise"):
        scaled(NOISE, statistics_from=first)
    with pytest.raises(daskshard.DaskshardError, match=r"gaussian_noise with std 2\.0"):
        scaled(replace(NOISE, std=3), statistics_from=first)


def test_the_same_numbers_twice_get_a_warning(build, tmp_path):
    with pytest.warns(DaskshardWarning, match="draw the same numbers"):
        build(replace(write_hdf5(tmp_path), steps=[NOISE, replace(NOISE, std=5)]))
