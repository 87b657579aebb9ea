"""`fields` gives just those fields, as a loader of all of them does."""

import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskshard
from daskshard import DaskshardError, DaskshardWarning, UsageError, samplers, steps, transforms
from daskshard.format import batch_records, row_records
from tests.datasets import FORMS, assert_same, every_type, numbered, write_dataset
from tests.loading.test_windows import rewrite, write_series

pytestmark = pytest.mark.filterwarnings("error::daskshard.DaskshardWarning")


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    return [
        write_dataset(tmp_path_factory.mktemp("typed"), every_type(), 3, layout=a, compression=b)
        for a, b in FORMS
    ]


@pytest.mark.slow
@given(data=st.data(), shuffle=st.booleans(), size=st.none() | st.integers(1, 7))
def test_any_fields_are_those_of_a_whole_batch_in_the_order_asked(typed, data, shuffle, size):
    folder, options = data.draw(st.sampled_from(typed)), {"shuffle": shuffle, "batch_size": size}
    whole = daskshard.load(folder, **options)
    asked = data.draw(st.lists(st.sampled_from(list(whole.fields)), min_size=1, max_size=6))
    with_lengths = (own for name in asked for own in (name, f"{name}_length"))
    expected = [name for name in dict.fromkeys(with_lengths) if name in whole.fields]
    loader = pickle.loads(pickle.dumps(daskshard.load(folder, fields=asked, **options)))
    assert list(loader.fields.items()) == [(name, whole.fields[name]) for name in expected]
    for found, full in zip(loader, whole, strict=True):
        assert list(found) == expected
        for name in expected:
            assert_same(found[name], full[name])


@pytest.mark.parametrize(("layout", "compression"), FORMS)
def test_no_other_field_is_decoded_but_its_damage_is_found(
    tmp_path, monkeypatch, layout, compression
):
    write_dataset(tmp_path, numbered(8, 500), layout=layout, compression=compression)
    decoded, parse, decode = set(), batch_records._tensor, row_records._decode_feature
    monkeypatch.setattr(batch_records, "_tensor", lambda *a: decoded.add(a[0].name) or parse(*a))
    monkeypatch.setattr(
        row_records, "_decode_feature", lambda *a: decoded.add(a[2].name) or decode(*a)
    )
    batches = list(daskshard.load(tmp_path, fields=["row", "steps_length"]))
    assert decoded == {"row", "steps_length"}
    assert batches[1]["steps_length"].tolist() == [0, 1, 2, 3]

    shard = tmp_path / "train-0.tfrecord"
    content = bytearray(shard.read_bytes())
    content[700] ^= 1  # among the values of x
    shard.write_bytes(content)
    with pytest.raises(DaskshardError, match=r"train-0\.tfrecord is damaged"):
        list(daskshard.load(tmp_path, fields="row"))


@pytest.mark.parametrize("layout", ["batches", "rows"])
@pytest.mark.parametrize(
    "sampler",
    [
        samplers.ByGroup(),
        samplers.RandomGroups(2, 3),
        samplers.Weighted("row"),
        samplers.Weighted("steps_length"),
        samplers.Windows(2, along="row"),
    ],
)
def test_samplers_use_fields_that_are_left_out(tmp_path, sampler, layout):
    columns = numbered(24) | {"day": np.arange(24) // 8}
    write_series(tmp_path, columns, group_by="day", layout=layout)
    options = {"sampler": sampler, "shuffle": True}
    only, whole = (daskshard.load(tmp_path, fields=names, **options) for names in ("x", None))
    for found, full in zip(only, whole, strict=True):
        assert list(found) == ["x"]
        assert_same(found["x"], full["x"])


def test_windows_need_not_load_the_dates(tmp_path):
    write_series(tmp_path, numbered(9), fields={"row": {"unit": "datetime64[s]"}})
    assert list(daskshard.load(tmp_path, fields="x", sampler=samplers.Windows(2))[0]) == ["x"]


@pytest.mark.parametrize(("name", "expected"), [("n", ["steps", "n"]), (None, ["steps"])])
def test_lengths_come_under_the_name_that_the_job_gave_them(tmp_path, name, expected):
    write_dataset(tmp_path, numbered(8), lengths={"steps": name})
    noise = transforms.GaussianNoise("steps", 1)
    batch = daskshard.load(tmp_path, fields="steps", transforms=noise)[0]
    assert list(batch) == expected
    assert batch["steps"][0].any() == (name is None)  # padding, where lengths tell of it


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (["row", "step"], "has no field 'step'. Did you mean 'steps'"),
        ([], "The list of fields is empty"),
        (3, "expected a name or a list of names, not 3"),
        ([["x"]], "expected a name or a list of names"),
    ],
)
def test_wrong_fields_are_refused(tmp_path, fields, message):
    with pytest.raises(UsageError, match=message):
        daskshard.load(write_dataset(tmp_path, numbered(8)), fields=fields)


def test_leaving_out_the_mask_of_integers_gets_a_warning(tmp_path):
    def link(manifest):
        fields = dict(manifest.records.fields)
        for name in ("row", "x"):
            fields[f"{name}_missing"] = replace(fields[f"{name}_missing"], mask_of=name)
        return replace(manifest, records=replace(manifest.records, fields=fields))

    masks = dict.fromkeys(["row_missing", "x_missing"], np.arange(8) == 0)
    rewrite(write_dataset(tmp_path, numbered(8) | masks), link)
    with pytest.warns(DaskshardWarning, match="'row' look like real ones without 'row_missing'"):
        daskshard.load(tmp_path, fields="row")
    loader = daskshard.load(tmp_path, fields={"x", "row_missing", "row"})
    assert list(loader.fields) == ["row", "row_missing", "x"]


def test_restore_and_origin_work_on_chosen_fields(tmp_path, build):
    row = np.arange(40)
    pq.write_table(pa.table({"x": row * 2.0, "y": row * 3.0}), tmp_path / "a.parquet")
    source = daskshard.sources.Parquet(tmp_path / "a.parquet")
    job = daskshard.Job(source, steps=[steps.Standardize("y")], shuffle=True, row_id="id")
    loader = daskshard.load(build(job), fields=["y", "id"], fraction=0.5, cache=tmp_path / "cache")
    batch = loader[0]
    assert np.allclose(loader.restore("y", batch["y"]), loader.origin(batch["id"])["row"] * 3)
