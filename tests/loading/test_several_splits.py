import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import daskshard
from daskshard import Batches, Job, Split, samplers, sources, steps
from daskshard.core.batch import offsets_of
from daskshard.core.cuts import fill
from tests.datasets import FORMS, assert_rows_are_whole, numbered, write_splits
from tests.support import ROOT

SPLITS = {"a": fill(10, 4), "b": fill(7, 5), "c": fill(5, 3)}
C_AND_A = [*range(17, 22), *range(10)]


def row_lists(batches):
    return [batch["row"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in row_lists(batches) for row in batch]


@pytest.fixture(params=["batches", "rows"])
def folder(request, tmp_path):
    return write_splits(tmp_path, numbered(22), SPLITS, layout=request.param)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:drop_remainder")
@given(
    planned=st.lists(st.tuples(st.integers(1, 20), st.integers(1, 8)), min_size=2, max_size=4),
    size=st.none() | st.integers(2, 20),
    ranks=st.integers(1, 3),
    form=st.sampled_from(FORMS),
    shuffle=st.booleans(),
    drop=st.booleans(),
    data=st.data(),
)
def test_ranks_share_each_row_of_the_named_splits_once(
    tmp_path_factory, planned, size, ranks, form, shuffle, drop, data
):
    splits = {f"f{number}": fill(*cut) for number, cut in enumerate(planned)}
    names = data.draw(st.lists(st.sampled_from(list(splits)), min_size=2, unique=True))
    ends = offsets_of([rows for rows, _ in planned])
    own = dict(zip(splits, np.split(np.arange(ends[-1]), ends[1:-1]), strict=True))
    expected = np.concatenate([own[name] for name in names]).tolist()
    largest = size or max(splits[name].largest for name in names)
    assume(len(expected) >= (largest if drop else 1) * ranks and largest > 1)

    folder = tmp_path_factory.mktemp("folds")
    write_splits(folder, numbered(ends[-1]), splits, layout=form[0], compression=form[1])
    options = {"batch_size": size, "shuffle": shuffle, "drop_remainder": drop, "world_size": ranks}
    loaders = [daskshard.load(folder, names, rank=rank, **options) for rank in range(ranks)]
    assert {(one.rows, one.batch_size, len(one)) for one in loaders} == {
        (len(expected), largest, len(list(loaders[0])))
    }
    batches = [batch for loader in loaders for batch in loader]
    for batch in batches:
        assert_rows_are_whole(batch)
        assert (largest if drop else 1) <= len(batch["row"]) <= largest
    seen, count = flat(batches), len(expected) - drop * (len(expected) % (largest * ranks))
    assert len(set(seen) & set(expected)) == len(seen) == count
    assert shuffle or seen == expected[:count]


def test_by_default_each_split_gives_its_planned_batches_in_turn(folder):
    alone = [batch for name in "cab" for batch in daskshard.load(folder, name)]
    assert row_lists(daskshard.load(folder, ("c", "a", "b"))) == row_lists(alone)
    assert [len(batch["row"]) for batch in alone] == [3, 2, 4, 4, 2, 5, 2]


def test_a_shuffle_mixes_the_splits(folder):
    loader = daskshard.load(folder, ["c", "a"], shuffle=True)
    epochs = [flat(loader.iterate(epoch=epoch)) for epoch in range(20)]
    from_c = np.array(epochs) >= 17
    assert from_c.any(axis=0).all()
    assert not from_c.all(axis=0).any()


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "world_size": 2}])
def test_a_list_of_one_split_is_that_split(folder, options):
    listed, named = (daskshard.load(folder, split, **options) for split in (["b"], "b"))
    assert (row_lists(listed), repr(listed)) == (row_lists(named), repr(named))


def test_a_run_resumes_from_two_numbers_or_a_pickle(folder):
    loader = daskshard.load(folder, ["c", "a"], shuffle=True, seed=4)
    loader.set_epoch(3)
    rest = row_lists(loader)[2:]
    anew = daskshard.load(folder, ["c", "a"], shuffle=True, seed=4)
    assert row_lists(anew.iterate(start=2, epoch=3)) == rest
    unpickled = pickle.loads(pickle.dumps(loader))
    assert row_lists(unpickled.iterate(start=2)) == rest
    assert "split c + a: 15 rows" in repr(unpickled)


def test_a_group_in_two_splits_is_one_group(tmp_path):
    write_splits(tmp_path, numbered(22) | {"day": np.arange(22) % 2}, SPLITS, group_by="day")
    loader = daskshard.load(tmp_path, ["c", "a"], batch_size=20)
    assert row_lists(loader) == [[row for row in C_AND_A if row % 2 == day] for day in (1, 0)]
    drawn = daskshard.load(tmp_path, ["c", "a"], sampler=samplers.RandomGroups(1, n_batches=100))
    assert all(len(set(batch["day"])) == 1 for batch in drawn)
    assert set(flat(drawn)) == set(C_AND_A)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["to_keras", "to_tensorflow", "to_torch"])
def test_adapters_give_all_the_splits(folder, adapter):
    if adapter == "to_torch":
        pytest.importorskip("torch", reason="needs the torch extra")
    dataset = getattr(daskshard.load(folder, ["c", "a"]), adapter)("x", "row")
    assert len(dataset) == 5
    assert [int(row) for _, rows in dataset for row in rows] == C_AND_A


@pytest.mark.parametrize(
    ("split", "words"),
    [
        ([], "empty. Choose from a, b, c"),
        (["a", "b", "a"], "'a' more than once"),
        (["a", "B"], "no split 'B'. Did you mean 'b'"),
        (["a", 1], "no split 1"),
        ({"a", "b"}, "a name or a list of names, not a set"),
        ([["a", "b"]], "a name or a list of names"),
    ],
)
def test_a_wrong_list_is_refused(folder, split, words):
    with pytest.raises(daskshard.UsageError, match=words):
        daskshard.load(folder, split)


def test_only_the_named_splits_need_be_whole(folder):
    (folder / "b-0.tfrecord").unlink()
    assert flat(daskshard.load(folder, ["c", "a"])) == C_AND_A
    with pytest.raises(daskshard.DaskshardError, match=r"b-0\.tfrecord is missing"):
        daskshard.load(folder, ["a", "b"])


def test_the_first_releases_splits_join():
    loader = daskshard.load(ROOT / "tests/promises/datasets/v1-batches", ["val", "train"])
    assert sorted(flat(loader)) == list(range(20))


def test_one_build_gives_every_fold_in_physical_units(build, tmp_path):
    pd.DataFrame({"row": range(90), "x": np.arange(90) * 1.5}).to_parquet(tmp_path / "x.parquet")
    folds = dict.fromkeys(["f1", "f2", "f3"], 1 / 3)
    source, scale = sources.Parquet(tmp_path / "x.parquet"), steps.Standardize("x")
    out = build(Job(source, steps=[scale], split=Split(folds), shuffle=True, batches=Batches(8)))
    for held_out in folds:
        loader = daskshard.load(out, [fold for fold in folds if fold != held_out], shuffle=True)
        assert sorted(flat(loader) + flat(daskshard.load(out, held_out))) == list(range(90))
        for batch in loader:
            np.testing.assert_allclose(
                loader.restore("x", batch["x"]), batch["row"] * 1.5, atol=1e-4
            )
