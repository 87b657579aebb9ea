"""The recipe's folders, cuts and splits, against NumPy on the whole input."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Split
from daskshard.inference.like import Model, like_job
from daskshard.recipes import smartpixels
from tests.recipes.test_smartpixels import LABELS, SMALL, assert_right, clusters, right_result
from tests.support import invoke_cli, manifest_of, shard_bytes

NUMBERS = (1, 10, 2, 3)  # as text is ordered
CUT = "`y-midplane` > -9 and pt < 2"
HALVES = {"train": 0.5, "val": 0.5}


def simulated(number, rows=60):
    """Return clusters of which about half have little charge on the last slice's border."""
    rng, frame = np.random.default_rng(number), clusters(rows, number)
    for column in range(40, 60):
        frame[str(column)] = rng.normal(3, 20, rows).round() * (rng.random(rows) < 0.7)
    frame[["46", "47", "48", "51", "52", "53"]] += 1e18  # which no border sum may feel
    frame["original_atEdge"] = rng.random(rows) < 0.3
    event = number * 100 + np.arange(rows) // 4
    return frame.assign(pt=rng.normal(1, 2, rows), event=event, kind=rng.integers(0, 3, rows))


def write_pairs(pixels, labels, frames):
    for folder, kind, columns in ((pixels, "recon3D", r"^\d"), (labels, "labels", r"^\D")):
        folder.mkdir(parents=True, exist_ok=True)
        for number, frame in frames.items():
            name = f"{kind}_d{number}.parquet"
            frame.filter(regex=columns).to_parquet(folder / name, index=kind == "labels")
            (folder / f"._{name}").write_bytes(b"\0\5\26\7")


def unpack(top, numbers=NUMBERS):
    frames = {number: simulated(number) for number in numbers}
    write_pairs(top / "recon3D/recon3D", top / "labels/labels", frames)
    named = [own.assign(file=f"recon3D_d{n}.parquet", row=own.index) for n, own in frames.items()]
    return pd.concat(named, ignore_index=True)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    top = tmp_path_factory.mktemp("recon3D_and_labels")
    return top, unpack(top)


def recipe(paths, **options):
    return smartpixels(paths, **{"time_slices": [0, 1], "standardize": True, **SMALL, **options})


def expected(frame):
    return right_result(frame, slices=(0, 1), log=False)


def is_contained(frame):
    image = frame[[str(n) for n in range(40, 60)]].to_numpy().reshape(-1, 4, 5)
    return image[:, [0, -1]].sum((1, 2)) + image[:, 1:-1, [0, -1]].sum((1, 2)) < 50


def passes(frame):
    return is_contained(frame) & (frame["y-midplane"] > -9) & (frame["pt"] < 2)


def files_of(job):
    return [[file.path for file in input.files] for input in job.source.locate()[0]]


def rows_in(out, split, frame):
    """Return the input rows that a split's ids name."""
    loader = daskshard.load(out, split)
    origin = loader.origin(np.concatenate([batch["id"] for batch in loader]))
    origin["file"] = [name.rpartition("/")[2] for name in origin["file"]]
    return origin.merge(frame, on=["file", "row"], validate="1:1")


def test_the_benchmarks_folders_give_the_same_pairs_however_they_are_named(unpacked, build):
    top, frame = unpacked
    pixels, labels = top / "recon3D/recon3D", top / "labels/labels"
    pairs = [[f"{pixels}/recon3D_d{n}.parquet", f"{labels}/labels_d{n}.parquet"] for n in NUMBERS]
    both = [labels.parent, pixels.parent]
    for paths in (top, pixels.parent, pixels, both, top / "*", top / "*/*/recon3D_*"):
        assert files_of(recipe(paths)) == pairs
        assert files_of(recipe(paths, file_count=2, files_from_end=True)) == pairs[2:]
    assert_right(build(recipe(top)), expected(frame))
    with pytest.raises(DaskshardError, match="Give the recon3D files too"):
        recipe(labels)


def test_sets_are_merged_only_if_asked_for_and_subfolders_are_not_read(tmp_path):
    sets = [tmp_path / name / name for name in ("dataset_2s", "dataset_3s")]
    for folder in (*sets, sets[0] / "old"):
        write_pairs(folder, folder, {1: simulated(1, 4)})
    pairs = [[f"{one}/recon3D_d1.parquet", f"{one}/labels_d1.parquet"] for one in sets]
    assert files_of(recipe(sets[0])) == files_of(recipe(sets[0].parent)) == pairs[:1]
    assert files_of(recipe([one.parent for one in sets])) == pairs
    with pytest.raises(DaskshardError, match="2 sets of pairs: dataset_2s/dataset_2s, dataset_3s"):
        recipe(tmp_path)
    with pytest.warns(DaskshardWarning, match="2 folders are merged"):
        recipe(tmp_path / "*/*/*.parquet")


def test_old_labels_are_never_taken_in_silence(tmp_path):
    unpack(tmp_path, [1])
    shutil.copytree(tmp_path / "labels/labels", tmp_path / "before")
    with pytest.raises(DaskshardError, match="more than one possible partner"):
        recipe(tmp_path)
    chosen = recipe([tmp_path / "recon3D", tmp_path / "before"], file_count=1)
    assert files_of(chosen)[0][1] == f"{tmp_path}/before/labels_d1.parquet"
    shutil.rmtree(tmp_path / "labels")
    with pytest.warns(DaskshardWarning, match="by their names alone"):
        recipe(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["chargeOriginal_atEdge", "original_atEdge", "pixels"])
def test_each_containment_keeps_its_own_rows(unpacked, build, by):
    top, frame = unpacked
    keep = {
        "chargeOriginal_atEdge": frame["chargeOriginal_atEdge"] < 50,
        "original_atEdge": ~frame["original_atEdge"],
        "pixels": is_contained(frame),
    }[by]
    out = build(recipe(top, contained_by=by))
    assert_right(out, expected(frame[keep]))
    assert list(manifest_of(out)["dropped"].values()) == [(~keep).sum()]


def test_the_border_is_summed_with_its_signs_and_must_be_finite(tmp_path, build):
    frame = simulated(1, 6)
    frame[[str(n) for n in range(40, 60)]] = 0.0
    frame["40"], frame["59"] = [49.5, 25, 500, np.nan, -np.inf, -60], [0, 25, -460, 0, 0, 0]
    frame.drop(columns=["chargeOriginal_atEdge", "original_atEdge"]).to_parquet(tmp_path / "a.pq")
    job = recipe(tmp_path, contained_by="pixels")
    assert job.source.tensors["X"].sparse
    assert len(job.source.tensors["edge_pixels"].names()) == 14
    assert_right(build(job), expected(frame.iloc[[0, 2, 5]]))
    for options in ({"contained": True}, {"contained_by": "original_atEdge"}):
        with pytest.raises(DaskshardError, match="--contained-by pixels"):
            recipe(tmp_path, **options)


def test_a_cut_drops_rows_with_nan_or_null_and_is_counted_under_its_words(tmp_path, build):
    frame = simulated(1).astype({"kind": "Int64"})
    frame.loc[:9, "pt"], frame.loc[10:19, "kind"] = np.nan, pd.NA
    write_pairs(tmp_path, tmp_path, {1: frame})
    keep = (frame["pt"] <= 2) & (frame["kind"] != 1).fillna(False) & (frame["cotBeta"].abs() < 0.5)
    cut = "not pt > 2 and kind != 1 and abs(cotBeta) < 0.5"
    out = build(recipe(tmp_path, cut=cut))
    assert_right(out, expected(frame[keep]))
    assert manifest_of(out)["dropped"] == {f"not ({cut}) == True": (~keep).sum()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": "x-midplane > 0"}, "in backticks: `x-midplane`"),
        ({"cut": "'x-midplane' > 0"}, "in backticks: `x-midplane`"),
        ({"cut": "cotbeta > 0"}, "no column 'cotbeta', which `cut` names. Did you mean 'cotBeta'"),
        ({"cut": "abs(pt) - 2"}, "gives float64, and not one true or false a row"),
        ({"cut": "kind"}, "gives int64, and not one true or false a row"),
        ({"cut": "1 > 0"}, "names no column"),
        ({"cut": " > 0"}, "isn't one whole expression.* single quotes"),
        ({"contained_by": "pixel"}, "Did you mean 'pixels'"),
        ({"split_by": "events", "split": HALVES}, "`split_by` names. Did you mean 'event'"),
        ({"stratify": "kind"}, "needs split fractions"),
    ],
)
def test_a_wrong_choice_is_explained_before_the_build(unpacked, options, message):
    with pytest.raises(DaskshardError, match=message):
        recipe(unpacked[0], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "way", [{"split_by": "event"}, {"split_by_file": True}, {"stratify": "kind"}]
)
def test_splits_go_by_columns_that_are_not_written(unpacked, build, way):
    top, frame = unpacked
    out = build(replace(recipe(top, cut="pt < 2", split=HALVES, **way), row_id="id"))
    train, val = (rows_in(out, split, frame) for split in HALVES)
    assert len(pd.concat([train, val]).drop_duplicates(["file", "row"])) == (frame["pt"] < 2).sum()
    if "stratify" in way:
        assert (train["kind"].value_counts() - val["kind"].value_counts()).abs().max() <= 1
    else:
        key = way.get("split_by", "file")
        assert set(train[key]).isdisjoint(val[key])
    (batch,) = daskshard.load(out, "train")
    assert set(batch) == {"X", "y", "id"}
    for name, values in zip("Xy", expected(train), strict=False):
        np.testing.assert_allclose(batch[name], values, rtol=2e-7)


@pytest.mark.slow
def test_where_the_labels_lie_moves_no_file_to_another_split(unpacked, build, tmp_path):
    write_pairs(tmp_path, tmp_path, {number: simulated(number) for number in NUMBERS})
    for seed in (0, 1):
        options = {"split": HALVES, "split_by_file": True, "seed": seed}
        apart, together = (build(recipe(paths, **options)) for paths in (unpacked[0], tmp_path))
        assert shard_bytes(apart) == shard_bytes(together)


def test_a_split_takes_pairs_by_the_name_of_the_pixels_file(unpacked, build):
    top, frame = unpacked
    split = Split(files={"val": "recon3D_d1*", "train": "*"})
    out = build(replace(recipe(top, split=HALVES), split=split, row_id="id"))
    assert set(rows_in(out, "val", frame)["file"]) == {"recon3D_d1.parquet", "recon3D_d10.parquet"}


@pytest.fixture(scope="module")
def selected(unpacked, build):
    return build(recipe(unpacked[0], contained_by="pixels", cut=CUT))


def test_the_job_file_of_the_flags_is_the_recipes_job(unpacked, tmp_path):
    flags = ["--recipe", "smartpixels", "--sensor", "4x5", "--time-slices", "0,1", "--standardize"]
    flags += ["--contained-by", "pixels", "--cut", CUT, "--split", "train=0.5,val=0.5"]
    file = tmp_path / "job.yaml"
    file.write_text(invoke_cli("init", unpacked[0], *flags, "--stratify", "kind").stdout)
    options = {"contained_by": "pixels", "cut": CUT, "split": HALVES, "stratify": "kind"}
    assert daskshard.read_job(file) == recipe(unpacked[0], **options)


def test_preprocessing_has_the_cuts_and_needs_their_columns_for_nothing_else(unpacked, selected):
    frame, prepare = unpacked[1], daskshard.preprocessing(selected)
    np.testing.assert_array_equal(prepare.keep(frame), passes(frame))
    kept = frame[passes(frame)]
    assert_right(selected, expected(kept))
    found = prepare(kept[[*map(str, range(40)), *LABELS]])
    np.testing.assert_allclose(found["X"], expected(kept)[0], rtol=2e-7)


def test_trace_names_the_cut_that_dropped_a_row_of_either_file(unpacked, selected):
    frame = unpacked[1]
    outside, cut = ~is_contained(frame), is_contained(frame) & ~passes(frame)
    for rows, condition in ((outside, "edge_charge < 50"), (cut, CUT)):
        file, row = frame[rows].iloc[-1][["file", "row"]]
        for name in (file, file.replace("recon3D", "labels")):
            said = " ".join(invoke_cli("trace", selected, name, row).output.split())
            assert f"failed the cut {condition}" in said


def test_new_folders_take_a_datasets_cuts_or_just_its_scales(unpacked, selected, build, tmp_path):
    new, scale = unpack(tmp_path, [7]), expected(unpacked[1][passes(unpacked[1])])[2]
    like = build(like_job(Model.at(selected), [str(tmp_path)]))
    uncut = build(recipe(tmp_path, statistics_from=selected))
    for out, rows in ((like, new[passes(new)]), (uncut, new)):
        (batch,) = daskshard.load(out)
        np.testing.assert_allclose(batch["y"], rows[LABELS] / scale["labels_scale"], rtol=2e-7)
    shutil.rmtree(tmp_path / "labels")
    with pytest.warns(DaskshardWarning, match="is left out") as left_out:
        job = like_job(Model.at(selected), [str(tmp_path)], fields=["X"])
    assert any(CUT in str(warning.message) for warning in left_out)
    assert sum(len(batch["X"]) for batch in daskshard.load(build(job))) == is_contained(new).sum()


def test_new_pairs_are_appended(build, tmp_path):
    def job():
        made = recipe(tmp_path, contained_by="pixels", cut=CUT)
        return replace(made, row_id="id")

    old = unpack(tmp_path, [2])
    out = build(job())
    frame = pd.concat([old, unpack(tmp_path, [1])], ignore_index=True)
    build(job(), out, append=True)
    places = ["file", "row"]
    found = rows_in(out, "train", frame)[places].to_numpy().tolist()
    assert found == frame[passes(frame)][places].to_numpy().tolist()
