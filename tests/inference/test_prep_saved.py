"""The saved file, tables, users' own steps, and datasets of other origins."""

import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job, Split, UsageError, sources, steps
from daskshard.filters import Where
from daskshard.recipes._smartpixels_sample import write_clusters
from tests.inference.prep_functions import doubled
from tests.inference.prep_support import assert_same_bits, stored
from tests.support import ROOT, manifest_of

FRAME = pd.DataFrame(
    {"patient": [7, 8, 9, 8, 7, 7], "plain": np.arange(6.0), "y": np.arange(6) ** 2}
)
AGES = "patient,age,notes\n7,61,private\n8,45,private\n"
DOUBLED = "tests.inference.prep_functions:doubled"


@pytest.fixture(scope="module")
def built(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    FRAME.to_parquet(folder / "visits.parquet")
    (folder / "ages.csv").write_text(AGES)
    job = Job(
        sources.Parquet(folder / "visits.parquet"),
        derive=[steps.Lookup("patient", folder / "ages.csv", ["age"])],
        filters=[Where("patient", none_of=[9]), Where("age", above=50)],
        steps=[steps.Function(doubled), steps.Standardize("y")],
        split=Split(where={"train": Where("plain", below=5), "val": Where("plain", above=4)}),
        row_id="id",
    )
    return build(job), folder / "ages.csv"


@pytest.fixture
def saved(built, tmp_path):
    daskshard.preprocessing(built[0]).save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_all_fields_but_the_row_ids_are_given(built, saved):
    prepare = daskshard.preprocessing(saved, functions={DOUBLED: doubled})
    expected = stored(built[0], ["train", "val"])
    assert_same_bits(
        prepare(FRAME[prepare.keep(FRAME)]), expected, [n for n in expected if n != "id"]
    )


def test_keep_needs_only_the_filters_inputs_and_spares_a_table_the_rows_that_are_out(saved):
    kept = daskshard.preprocessing(saved).keep({"patient": [7, 9, 8]})
    assert (kept.dtype, kept.tolist()) == (bool, [True, False, False])


def test_restore_is_the_loaders(built, saved):
    values = np.array([-1, 0.25], "f4")
    found = daskshard.preprocessing(saved).restore("y", values)
    assert found.tobytes() == daskshard.load(built[0], "train").restore("y", values).tobytes()
    assert found == pytest.approx(values * np.std([0, 16]) + 8)


def test_a_users_step_holds_up_only_its_fields_and_is_never_imported(saved, monkeypatch):
    monkeypatch.delitem(sys.modules, doubled.__module__)
    prepare = daskshard.preprocessing(saved)
    assert list(prepare(FRAME[["y"]], fields="y")) == ["y"]
    with pytest.raises(UsageError, match=f'functions={{"{DOUBLED}": f}}'):
        prepare(FRAME.iloc[:2], fields="twice")
    assert f"needs the function {DOUBLED}" in repr(prepare)
    assert doubled.__module__ not in sys.modules


def test_a_users_step_needs_no_input_that_it_doesnt_read(saved):
    prepare = daskshard.preprocessing(saved, functions={DOUBLED: doubled})
    assert prepare({"plain": [2]}, fields="twice")["twice"].tolist() == [4.0]
    for raw in ({"y": [2]}, {"other": [2]}):
        with pytest.raises(DaskshardError, match="'plain'"):
            prepare(raw, fields="twice")


@pytest.mark.parametrize("content", [None, AGES.replace("61", "16")])
def test_an_edited_or_missing_table_holds_up_only_its_fields(built, saved, tmp_path, content):
    out, table = built
    table.unlink() if content is None else table.write_text(content)
    try:
        prepare = daskshard.preprocessing(out)
        with pytest.warns(DaskshardWarning, match="can't give every field"):
            prepare.save(tmp_path / "partial.json")
        for own in (prepare, daskshard.preprocessing(tmp_path / "partial.json")):
            assert list(own(FRAME, fields="y")) == ["y"]
            with pytest.raises(DaskshardError, match=r"ages\.csv.*Put back"):
                own(FRAME, fields="age")
            with pytest.raises(DaskshardError, match=r"ages\.csv.*Put back"):
                own.keep(FRAME)
        handed = daskshard.preprocessing(out, functions={DOUBLED: doubled})
        assert handed(FRAME, fields="twice")["twice"].tolist() == [0, 2, 4, 6, 8, 10]
        with pytest.raises(DaskshardError, match=r"ages\.csv.*Put back"):
            handed(FRAME)
        assert daskshard.preprocessing(saved)({"patient": [7]}, "age")["age"].tolist() == [61]
    finally:
        table.write_text(AGES)


def test_the_file_names_no_input_and_no_unused_column_and_is_saved_alike_again(saved, tmp_path):
    text = saved.read_text()
    assert json.loads(text)["daskshard_preprocessing"] == 1
    assert "visits" not in text
    assert "private" not in text
    daskshard.preprocessing(saved).save("memory://prepared/model")
    daskshard.preprocessing("memory://prepared/model").save(tmp_path / "new" / "again.json")
    assert (tmp_path / "new" / "again.json").read_text() == text


def with_option(batch, url):
    return {**batch, "size": batch["y"] + len(url)}


def test_a_urls_secret_stays_out_of_the_file(build, tmp_path):
    url = "https://example.invalid/a?token=hunter2"
    rows = {"y": [1, 2], "link": [url, "other"]}
    step = steps.Function(with_option, options={"url": url})
    out = build(Job(sources.Data(rows), filters=[Where("link", equals=url)], steps=[step]))
    functions = {step.function: with_option}
    prepare = daskshard.preprocessing(out, functions=functions)
    assert prepare(rows, "size")["size"].tolist() == [1 + len(url), 2 + len(url)]
    with pytest.raises(DaskshardError, match=r"filters .* can't be repeated"):
        prepare.keep(rows)
    with pytest.warns(DaskshardWarning, match="password"):
        prepare.save(tmp_path / "model.json")
    assert "hunter2" not in (tmp_path / "model.json").read_text()
    with pytest.raises(DaskshardError, match="password"):
        daskshard.preprocessing(tmp_path / "model.json", functions=functions)(rows, "size")


DAMAGE = {
    "no steps": lambda data: data.pop("steps"),
    "no fit": lambda data: [data["steps"][-1].pop(key) for key in ("mean", "std")],
    "unknown step": lambda data: data["steps"][-1].update(type="eval"),
    "type": lambda data: data["input_fields"]["y"].update(dtype="object"),
    "filter": lambda data: data["filters"].append({"type": "where"}),
    "no table": lambda data: data["tables"].clear(),
    "short table": lambda data: data["tables"]["0"]["sheet"][1]["age"].pop(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_gets_a_plain_error(saved, damage):
    DAMAGE[damage](data := json.loads(saved.read_text()))
    saved.write_text(json.dumps(data))
    with pytest.raises(DaskshardError, match=r"model\.json .*damaged"):
        daskshard.preprocessing(saved)


def test_other_files_get_a_plain_error(built, saved, tmp_path):
    text = saved.read_text()
    for content, message in {
        text[: len(text) // 2]: "is damaged",
        "[]": "is no saved preprocessing",
        text.replace('preprocessing": 1', 'preprocessing": 2'): "Upgrade daskshard",
    }.items():
        saved.write_text(content)
        with pytest.raises(DaskshardError, match=message):
            daskshard.preprocessing(saved)
    with pytest.raises(DaskshardError, match="Give a dataset's folder"):
        daskshard.preprocessing(built[0] / "manifest.json")
    with pytest.raises(DaskshardError, match="There is no file"):
        daskshard.preprocessing(tmp_path / "absent.json")
    with pytest.raises(UsageError, match="a dataset's own file"):
        daskshard.preprocessing(built[0]).save(built[0] / "manifest.json")
    with pytest.raises(UsageError, match="expected a dict"):
        daskshard.preprocessing(built[0], functions=[doubled])


def test_it_pickles_and_serves_many_threads(saved):
    prepare, rows = daskshard.preprocessing(saved, functions={DOUBLED: doubled}), FRAME.drop(2)
    expected = prepare(rows)
    saved.unlink()
    fresh = pickle.loads(pickle.dumps(prepare))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: fresh(rows.iloc[[n % 5]]), range(40)))
    for number, found in enumerate(results):
        assert_same_bits(found, {name: own[[number % 5]] for name, own in expected.items()})


def test_the_repr_lists_inputs_fields_and_filters(saved):
    lines = [line.strip() for line in repr(daskshard.preprocessing(saved)).splitlines()]
    assert {"patient: int64", "age: int64, from patient", "failed the cut age > 50"} <= set(lines)


def test_a_dataset_of_the_first_release():
    folder = ROOT / "tests/promises/datasets/v1-rows"
    step, prepare = manifest_of(folder)["steps"][0], daskshard.preprocessing(folder)
    found = prepare({"value": [2.5], "name": [None]}, fields=["value", "name", "name_missing"])
    assert found["value"] == np.float32((2.5 - step["mean"]) / step["std"])
    assert (found["name"].tolist(), found["name_missing"].tolist()) == ([b""], [True])
    assert prepare.keep({"value": [1, 2]}).tolist() == [True, True]


def test_a_generators_folder_without_a_manifest(build, tmp_path):
    write_clusters(tmp_path / "input", files=1, rows=30)
    options = {"time_slices": [0, 19], "transpose": (0, 2, 3, 1)}
    job = daskshard.recipes.smartpixels(
        tmp_path / "input", log_compress=True, standardize=True, **options
    )
    out = shutil.copytree(build(job), tmp_path / "old", ignore=lambda *_: ["manifest.json"])
    frame = pd.read_parquet(tmp_path / "input/part.0.parquet")
    daskshard.preprocessing(out).save(tmp_path / "model.json")
    prepare, batch = daskshard.preprocessing(tmp_path / "model.json"), stored(out)
    assert_same_bits(prepare(frame), batch)
    assert (prepare.restore("y", batch["y"]) == daskshard.load(out).restore("y", batch["y"])).all()
    frame.loc[1, "0"] = np.nan
    assert np.flatnonzero(~prepare.keep(frame)).tolist() == [1]

    metadata = json.loads((out / "metadata.json").read_text()) | {"select_contained": True}
    del metadata["log_compression"]  # as in the versions that always compress
    (out / "metadata.json").write_text(json.dumps(metadata))
    assert_same_bits(daskshard.preprocessing(out)(frame[2:]), {n: v[2:] for n, v in batch.items()})
    with pytest.raises(DaskshardError, match="contained"):
        daskshard.preprocessing(out).keep(frame)
    (out / "metadata.json").write_text(json.dumps(metadata | {"min_threshold": 400}))
    with pytest.raises(DaskshardError, match="doesn't tell all"):
        daskshard.preprocessing(out)
