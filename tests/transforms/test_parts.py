"""`Slice` and `RandomCrop`, and the other transforms on windows."""

import itertools

import numpy as np
import pytest

import daskshard
from daskshard import UsageError
from daskshard.core.batch import Ragged, offsets_of
from daskshard.samplers import Windows
from daskshard.transforms import Concatenate, GaussianNoise, RandomCrop, RandomCut, Slice
from tests.datasets import numbered
from tests.loading.test_windows import write_series

ENDS = [None, *range(-5, 6)]
LENGTHS = np.array([6, 0, 2, 5, 6, 3, 4, 6])


@pytest.fixture
def folder(tmp_path):
    """`trace` counts from 1 along each row, and is missing where that is even."""
    trace = np.concatenate([np.arange(1, length + 1) for length in LENGTHS])
    columns = numbered(8) | {
        "map": np.arange(8 * 5 * 6).reshape(8, 5, 6),
        "map_missing": np.arange(8) % 3 == 0,
        "x_missing": np.ones(8, bool),  # a user's own column
        "trace": Ragged(trace, offsets_of(LENGTHS)),
        "trace_item_missing": Ragged(trace % 2 == 0, offsets_of(LENGTHS)),
    }
    masks = {"map_missing": {"mask_of": "map"}, "trace_item_missing": {"mask_of": "trace"}}
    return write_series(tmp_path, columns, fields=masks, lengths={"steps": None, "trace": "n"})


def load(folder, *transforms, length=None):
    sampler = length and Windows(length)
    return daskshard.load(folder, sampler=sampler, transforms=transforms, batch_size=8)


def test_a_slice_is_pythons_or_an_error():
    x = np.arange(8).reshape(2, 4)
    for start, stop in itertools.product(ENDS, ENDS):
        if x[:, start:stop].size and {start, stop}.isdisjoint({-5, 5}):
            batch = Slice("x", start, stop, into="y")({"x": x})
            assert batch["x"] is x
            assert np.array_equal(batch["y"], x[:, start:stop])
            assert not np.shares_memory(batch["y"], x)
        else:
            with pytest.raises(UsageError, match=r"is empty|axis 1 has length 4"):
                Slice("x", start, stop)({"x": x})


@pytest.mark.parametrize(("start", "stop"), [(0, 3), (-2, None), (1, -1), (4, 9), (-4, 3)])
def test_a_ragged_row_is_sliced_within_its_own_length(folder, start, stop):
    batch = load(folder, Slice("trace", start, stop, into="part"))[0]
    for row, length in enumerate(LENGTHS):
        expected = list(range(1, length + 1))[start:stop]
        assert batch["part_length"][row] == batch["part_item_missing_length"][row] == len(expected)
        assert batch["part"][row].tolist() == [*expected, *[0] * 9][: batch["part"].shape[1]]
    assert np.array_equal(
        batch["part_item_missing"], (batch["part"] % 2 == 0) & (batch["part"] > 0)
    )


def test_masks_and_lengths_follow_the_steps_of_a_window(folder):
    whole = load(folder, length=4)[0]
    cuts = [Slice(name, 1, None, into=f"later_{name}") for name in ("map", "trace", "x")]
    cuts += [Slice("later_map", 0, 2), Slice("later_trace", 0, 2), Slice("trace", -1, None)]
    batch = load(folder, *cuts, length=4)[0]
    for name in ("map", "map_missing", "trace", "trace_item_missing"):
        assert np.array_equal(batch[f"later_{name}"], whole[name][:, 1:3])
    assert np.array_equal(batch["later_trace_length"], whole["n"][:, 1:3])
    assert np.array_equal(batch["n"], whole["n"][:, 3:])
    assert "later_x_missing" not in batch


def test_a_patch_is_at_one_place_in_a_row_and_at_any_place_in_others():
    x = np.broadcast_to(np.arange(30).reshape(5, 6), (500, 2, 5, 6))
    batch = {"x": x, "y": x[:, 0].astype(object), "x_item_missing": x % 2 == 0, "other": x}
    cut = RandomCrop(["x", "y"], (2, 3))(batch, np.random.default_rng(0))
    corners = cut["y"][:, 0, 0]
    assert set(corners) == set(x[0, 0, :4, :4].flat)
    assert np.array_equal(cut["y"], corners[:, None, None] + x[0, 0, :2, :3])
    assert np.array_equal(cut["x"], np.stack([cut["y"]] * 2, axis=1))
    assert np.array_equal(cut["x_item_missing"], cut["x"] % 2 == 0)
    assert cut["other"] is x
    assert cut["x"].flags.carray


def test_a_loaders_patches_follow_from_the_epoch(folder):
    loader = load(folder, RandomCrop("map", (2, 2)), length=3)
    first, again, other = (loader.batch(0, epoch) for epoch in (0, 0, 1))
    assert np.array_equal(first["map"], again["map"])
    assert not np.array_equal(first["map"], other["map"])
    assert first["map_missing"].shape == (6, 3)


@pytest.mark.parametrize("length", [None, 2])
def test_a_patch_of_a_ragged_row_lies_within_it(folder, length):
    loader, starts = load(folder, RandomCrop("trace", 3), length=length), set()
    lengths = load(folder, length=length)[0]["n"]
    for epoch in range(10):
        batch = loader.batch(0, epoch)
        assert np.array_equal(batch["n"], batch["trace_item_missing_length"])
        for patch, kept, own in zip(batch["trace"], batch["n"], lengths, strict=True):
            start = max(patch[..., 0].max(), 1)
            places = start + np.arange(3)
            assert np.array_equal(patch, np.where(places <= own[..., None], places, 0))
            assert np.array_equal(kept, (patch > 0).sum(-1))
            assert kept.max() == min(own.max(), 3)
            starts.add(start)
    assert starts == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Slice("row", 0, 1), "one value a row.*Windows"),
        (lambda: Slice("x", 0.5, 1), "`start` must be a whole number"),
        (lambda: Slice("y", 0, 1), "no field 'y'"),
        (lambda: Slice("steps", -1, None), "needs the lengths of the ragged 'steps'"),
        (lambda: RandomCrop("steps", 1), "needs the lengths of the ragged 'steps'"),
        (lambda: RandomCrop("map", (6, 6)), r"patch of \(6, 6\).*shape \(5, 6\)"),
        (lambda: RandomCrop("x", (2, 2)), r"patch of \(2, 2\)"),
        (lambda: RandomCrop(["x", "map"], 2), "last axes differ"),
        (lambda: RandomCrop("x", (2, 0)), "`size` must be a whole number of at least 1"),
        (lambda: RandomCrop([], 2), "a field's name"),
    ],
)
def test_mistakes_are_named(folder, make, message):
    with pytest.raises(UsageError, match=message):
        load(folder, make())[0]


def test_other_transforms_know_windows(folder):
    columns = Concatenate(["row", "x"], "columns")
    batch = load(folder, GaussianNoise("trace", 0.1), columns, length=3)[0]
    assert np.array_equal(batch["trace"] != 0, np.arange(6) < batch["n"][..., None])
    assert np.array_equal(batch["columns"], np.dstack([batch["row"], batch["x"]]))
    loader = load(folder, RandomCut("trace", 3), length=3)
    for batch in (loader.batch(0, epoch) for epoch in range(5)):
        assert np.array_equal(batch["n"], (batch["trace"] > 0).sum(-1))


@pytest.mark.parametrize("length", [None, 3])
def test_a_random_cut_keeps_masks_in_line_with_their_values(folder, length):
    whole = load(folder, length=length)[0]
    loader = load(folder, RandomCut("trace", 3), RandomCut("map", 3), length=length)
    widths = set()
    for batch in (loader.batch(0, epoch) for epoch in range(12)):
        trace, steps = batch["trace"], batch["map"].shape[1]
        assert np.array_equal(batch["trace_item_missing"], (trace % 2 == 0) & (trace > 0))
        assert np.array_equal(batch["trace_item_missing_length"], batch["n"])
        of_rows = whole["map_missing"][:, -steps:] if length else whole["map_missing"]
        assert np.array_equal(batch["map_missing"], of_rows)
        widths.add(trace.shape[1])
    assert len(widths) == 3


def test_tensorflow_knows_the_shapes(folder):
    def shapes(*transforms, length=3):
        dataset = load(folder, *transforms, length=length).to_tensorflow()
        assert len(list(dataset)) == 1
        return {name: spec.shape.as_list()[1:] for name, spec in dataset.element_spec.items()}

    assert shapes().items() >= {"trace": [3, None], "n": [3], "map": [3, 5, 6]}.items()
    cut = shapes(Slice("trace", 0, 2, into="y"), RandomCrop("map", (2, 4)))
    assert cut.items() >= {"y": [2, None], "y_length": [2], "map": [3, 2, 4]}.items()
    cut = shapes(Slice("trace", -2, None, into="y"), Slice("trace", 1, None, into="z"), length=None)
    assert (cut["y"], cut["z"]) == ([2], [None])
    assert shapes(RandomCrop("trace", 4))["trace"] == [3, 4]
    assert shapes(RandomCut("map", 1))["map_missing"] == [None]


def test_pytorch_gets_windows(folder):
    pytest.importorskip("torch", reason="needs the torch extra")
    loader = load(folder, Slice("map", 2, 3, into="y"), Slice("map", 0, 2), length=3)
    ((x, y),) = loader.to_torch("map", "y")
    assert (x.shape, y.shape) == ((6, 2, 5, 6), (6, 1, 5, 6))


def test_a_slice_into_another_field_takes_none_of_its_masks():
    batch = {"a": np.ones((1, 3)), "n": np.ones((1, 3)), "n_missing": np.ones((1, 3), bool)}
    assert set(Slice("a", 0, 1, into="n")(batch)) == {"a", "n"}
