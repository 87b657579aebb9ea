"""Whole builds against pandas, over drawn keys, classes, filters and partitionings."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import daskshard
from daskshard import Job, Split, filters, steps
from tests.planning.value_splits.tables import loaded, saved, split_of_rows
from tests.support import manifest_of

few_builds = settings(max_examples=10)
label_types = st.sampled_from(["u1", "f4"])


@dataclasses.dataclass
class Case:
    table: pd.DataFrame
    fractions: dict
    limit: float
    files: int
    row_group_size: int
    shuffle: bool
    seed: int

    @property
    def kept(self):
        table = self.table.assign(row=np.arange(len(self.table)))
        return table[(table.eta.abs() < self.limit) & (table.x > -2)]

    def build(self, build, tmp_path_factory, split, *more_steps):
        job = Job(
            saved(self.table, tmp_path_factory.mktemp("in"), self.files, self.row_group_size),
            derive=[steps.Compute("abs_eta", "abs(eta)")],
            filters=[filters.Where("abs_eta", below=self.limit), filters.Where("x", above=-2)],
            steps=more_steps,
            split=split,
            shuffle=self.shuffle,
            seed=self.seed,
            piece_bytes=2000,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", daskshard.DaskshardWarning)  # of small classes
            out = build(job)
        rows, manifest = loaded(out), manifest_of(out)
        assert rows.row.is_unique
        assert set(rows.row) <= set(self.kept.row)
        assert len(rows) + sum(manifest.get("dropped", {}).values()) == len(self.table)
        left = [(self.table.eta.abs() < self.limit).sum(), len(self.kept)]
        assert list(manifest["cut_flow"].values())[:2] == left
        assert list(manifest["cut_flow"].values())[-1] == len(rows)
        return out, rows, manifest


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    count, keys = draw(st.integers(200, 600)), draw(st.sampled_from([25, 90, 10**9]))
    key = (keys * rng.random(count) ** draw(st.sampled_from([1, 2]))).astype(np.int64) - 7
    classes = draw(st.integers(2, 4))
    table = pd.DataFrame(
        {
            "key": draw(st.sampled_from([key, key.astype(np.int32), [f"p{n}" for n in key]])),
            "label": np.floor(classes * rng.random(count) ** 2).astype(draw(label_types)),
            "of_key": np.array(["a", "b"])[key % 2],
            "eta": rng.normal(0, 2, count),
            "x": rng.normal(0, 1.5, count),
        }
    )
    parts = draw(st.lists(st.integers(1, 6), min_size=2, max_size=4))
    names = ["train", "val", "test", "more"]
    return Case(
        table,
        fractions={name: part / sum(parts) for name, part in zip(names, parts, strict=False)},
        limit=draw(st.sampled_from([1.5, 2.5, 99])),
        files=draw(st.integers(1, 4)),
        row_group_size=draw(st.sampled_from([60, 1000])),
        shuffle=draw(st.booleans()),
        seed=draw(st.integers(0, 9)),
    )


@pytest.mark.slow
@few_builds
@given(case=cases(), stratify=st.sampled_from([None, "of_key"]))
def test_no_key_is_in_two_splits(build, tmp_path_factory, case, stratify):
    split = Split(case.fractions, by="key", stratify=stratify)
    out, rows, _ = case.build(build, tmp_path_factory, split)
    assert len(rows) == len(case.kept)
    assert rows.groupby("key").split.nunique().max() == 1
    for _, own in rows.groupby(stratify or (lambda _: 0)):
        counts, largest = own.split.value_counts(), own.key.value_counts().max()
        assert set(counts.index) == set(case.fractions)
        for name, fraction in case.fractions.items():
            assert abs(counts[name] - fraction * len(own)) <= largest * (len(counts) - 1)

    in_one_piece = dataclasses.replace(case, files=1, row_group_size=1000, shuffle=False)
    again, *_ = in_one_piece.build(build, tmp_path_factory, split)
    assert split_of_rows(again).equals(split_of_rows(out))


@pytest.mark.slow
@few_builds
@given(case=cases())
def test_strata_are_exact_to_one_row(build, tmp_path_factory, case):
    _, rows, manifest = case.build(build, tmp_path_factory, Split(case.fractions, stratify="label"))
    found = pd.crosstab(rows.label, rows.split)
    for name, fraction in case.fractions.items():
        assert ((found[name] - fraction * case.kept.label.value_counts()).abs() < 1).all()
        listed = manifest["splits"][name]["classes"]["label"]
        assert listed == {str(int(label)): count for label, count in found[name].items()}


@pytest.mark.slow
@few_builds
@given(case=cases())
def test_no_file_is_in_two_splits(build, tmp_path_factory, case):
    case.files += 4
    _, rows, _ = case.build(build, tmp_path_factory, Split(case.fractions, by_file=True))
    ends = np.cumsum([len(own) for own in np.array_split(np.arange(len(case.table)), case.files)])
    assert len(rows) == len(case.kept)
    assert rows.groupby(ends.searchsorted(rows.row, "right")).split.nunique().max() == 1
    assert set(rows.split) == set(case.fractions)


@pytest.mark.slow
@few_builds
@given(case=cases(), low=st.floats(-1, 0), gap=st.sampled_from([0, 0.5]))
def test_conditions_take_the_rows_that_pandas_takes(build, tmp_path_factory, case, low, gap):
    where = {"train": filters.Where("x", below=low), "test": filters.Where("x", at_least=low + gap)}
    _, rows, manifest = case.build(build, tmp_path_factory, Split(where=where))
    kept = case.kept
    assert sorted(rows.row[rows.split == "train"]) == list(kept.row[kept.x < low])
    assert sorted(rows.row[rows.split == "test"]) == list(kept.row[kept.x >= low + gap])
    assert manifest["dropped"].get("in no split", 0) == len(kept) - len(rows)


@pytest.mark.slow
@few_builds
@given(
    case=cases(),
    way=st.sampled_from([{}, {"by": "key"}, {"stratify": "label"}, {"contiguous": True}]),
    fit_on=st.sampled_from([["train"], ["val"], ["val", "train"], ["train", "test"]]),
)
def test_balance_cuts_only_fitted_splits_and_those_give_the_statistics(
    build, tmp_path_factory, case, way, fit_on
):
    assume(set(fit_on) <= set(case.fractions))
    _, whole, _ = case.build(build, tmp_path_factory, Split(case.fractions, **way))
    split = Split(case.fractions, balance="label", fit_on=fit_on, **way)
    _, rows, manifest = case.build(build, tmp_path_factory, split, steps.Standardize("x"))

    for name, before in whole.groupby("split"):
        after = rows[rows.split == name]
        assert set(after.row) <= set(before.row)
        expected = before.label.value_counts().sort_index()
        if name in fit_on:
            expected[:] = expected.min()
        assert after.label.value_counts().sort_index().equals(expected)
    assert manifest["dropped"].get("cut to balance label", 0) == len(whole) - len(rows)
    fitted = case.table.x[rows.row[rows.split.isin(fit_on)]]
    step = manifest["steps"][-1]
    assert (step["mean"], step["std"]) == pytest.approx((fitted.mean(), fitted.std(ddof=0)))
