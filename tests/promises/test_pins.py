"""Rows, splits, order and seeded batches never change: pins.json holds what each first gave.

A pin is never written again. To add the pins of new cases, run this with the release that first
has them: python -m tests.promises.test_pins
"""

import functools
import gzip
import hashlib
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import recipes, samplers, transforms
from tests.promises.pinned_jobs import JOBS
from tests.support import manifest_of

PINS = Path(__file__).with_name("pins.json")
GROUP_CLASSES = "segment-00000.tfclasses"  # holds no row, and has a pin of its own
SEEDS, EPOCHS = (0, 1234), (0, 3)

pytestmark = pytest.mark.filterwarnings("ignore::daskshard.DaskshardWarning")

# Each is a job, its split and the arguments of `load`.
LOADS = {
    "in_order": ("read_once", "train", {}),
    "batches_shuffled": ("read_once", "train", {"shuffle": True}),
    "batches_resized": ("read_once", "train", {"shuffle": True, "batch_size": 50}),
    "batches_of_a_rank": ("read_once", "train", {"shuffle": True, "rank": 1, "world_size": 3}),
    "rows_shuffled": ("auto", "train", {"shuffle": True, "batch_size": 64}),
    "rows_of_a_rank": (
        "shuffled",
        "val",
        {"shuffle": True, "batch_size": 20, "rank": 0, "world_size": 2, "drop_remainder": True},
    ),
    "groups_in_order": ("shuffled_in_groups", "train", {}),
    "groups_shuffled": ("brain2text", "train", {"shuffle": True, "sampler": samplers.ByGroup()}),
    "groups_drawn": ("brain2text", "train", {"sampler": samplers.RandomGroups(2, 6)}),
    "rows_drawn_by_weight": (
        "groups_by_class_weighted",
        ["val", "train"],
        {"sampler": samplers.Weighted("weight"), "batch_size": 50},
    ),
    "windows_of_a_rank": (
        "read_twice",
        "train",
        {"sampler": samplers.Windows(3, 2), "shuffle": True, "rank": 1, "world_size": 2},
    ),
    "fraction_of_batches": ("read_once", "train", {"shuffle": True, "fraction": 0.3}),
    "fraction_of_rows": ("auto", "train", {"shuffle": True, "fraction": 0.3, "batch_size": 20}),
    "fraction_of_groups": ("brain2text", "train", {"fraction": 0.6, "sampler": samplers.ByGroup()}),
    "fraction_of_windows": (
        "read_twice",
        "train",
        {"sampler": samplers.Windows(3, 2), "fraction": 0.5},
    ),
    "share_of_global_batches": (
        "read_once",
        "train",
        {"shuffle": True, "global_batch_size": 47, "rank": 1, "world_size": 3},
    ),
    "noise_in_global_batches": (
        "smartpixels",
        "train",
        {
            "transforms": [transforms.GaussianNoise("X", 0.1), transforms.RandomCrop("X", (5, 1))],
            "global_batch_size": 20,
            "rank": 1,
            "world_size": 2,
        },
    ),
    "pixels_cropped": (
        "smartpixels",
        "train",
        {"transforms": [transforms.RandomCrop("X", (5, 1))]},
    ),
    "pixels_quantized": (
        "smartpixels",
        "train",
        {"shuffle": True, "transforms": [transforms.QuantizedBits("X")]},
    ),
    "series_cut": (
        "brain2text",
        "val",
        {"transforms": [transforms.RandomCut("input_features", 5)]},
    ),
}

# These use float32 logarithms and sines, whose last bits depend on the CPU.
NOISES = {
    "noise": transforms.GaussianNoise("input_features", 0.5, 1),
    "offset": transforms.RandomOffset("input_features", 2),
    "gain": transforms.RandomGain("input_features", 0.3),
    "walk": transforms.RandomWalk("input_features", 0.2),
    "smooth": transforms.GaussianSmooth("input_features", 2),
}


def digest(content):
    return hashlib.sha256(content).hexdigest()[:24]


def dataset_pin(folder):
    """Each file's digest, and the accounts. Gzip's own bytes depend on zlib, so it is undone."""
    manifest = manifest_of(folder)
    packed = manifest["records"].get("compression") == "gzip"
    if others := [name for name in manifest.pop("other_files", ()) if name != GROUP_CLASSES]:
        manifest["other_files"] = others
    files = {}
    for path in sorted({*folder.rglob("*.tf*")} - {folder / GROUP_CLASSES}):
        if not (packed and path.suffix == ".tfindex"):
            content = gzip.decompress(path.read_bytes()) if packed else path.read_bytes()
            files[path.relative_to(folder).as_posix()] = digest(content)
    kept = ("format_version", "rows_read", "dropped", "changed", "group_by", "other_files")
    fields = {"input_fields": manifest["input_fields"], "fields": manifest["records"]["fields"]}
    return {
        **{key: manifest[key] for key in kept if key in manifest},
        **{key: json.dumps(schema) for key, schema in fields.items()},
        "files": files,
    }


def batches_digest(batches):
    described = [
        (name, str(values.dtype), values.shape, values.tolist())
        for batch in batches
        for name, values in batch.items()
    ]
    return digest(repr(described).encode())


def loader_pin(folder, split, options):
    return {
        f"seed {seed}, epoch {epoch}": batches_digest(loader.iterate(epoch=epoch))
        for seed in SEEDS
        for loader in [daskshard.load(folder, split, seed=seed, **options)]
        for epoch in EPOCHS
    }


def noise_pin(folder, transform):
    """A few values of the second batch, for each seed and epoch."""
    return [
        value
        for seed in SEEDS
        for loader in [daskshard.load(folder, "train", seed=seed, transforms=transform)]
        for epoch in EPOCHS
        for value in loader.batch(1, epoch)["input_features"][::3, 11, 5].tolist()
    ]


def long_shuffle_pin(folder, build):
    """The loader orders more than 2**20 batches in another way than fewer."""
    pq.write_table(pa.table({"row": np.arange(2**20 + 5, dtype="i4")}), folder / "a.parquet")
    out = build(recipes.auto(folder / "a.parquet", layout="rows", batch_size=4), folder / "out")
    loaders = (daskshard.load(out, shuffle=True, seed=seed) for seed in SEEDS)
    return [loader.batch(7, epoch)["row"].tolist() for loader in loaders for epoch in EPOCHS]


def drop_in_pin(folder):
    from daskshard.compat import OptimizedDataGenerator

    digests = []
    for seed in SEEDS:
        options = {"shuffle": True, "seed": seed, "quantize": True}
        generator = OptimizedDataGenerator(load_from_tfrecords_dir=str(folder), **options)
        for _ in EPOCHS:
            pairs = [generator[index] for index in range(len(generator))]
            digests.append(batches_digest({"X": x.numpy(), "y": y.numpy()} for x, y in pairs))
            generator.on_epoch_end()
    return digests


@functools.cache
def pins():
    return json.loads(PINS.read_text())


@pytest.fixture(scope="module")
def built(build, tmp_path_factory):
    return functools.cache(lambda name: build(JOBS[name](tmp_path_factory.mktemp(name))))


@pytest.mark.parametrize("name", JOBS)
def test_a_job_gives_its_pinned_shards(built, name):
    assert dataset_pin(built(name)) == pins()[f"build {name}"]


@pytest.mark.parametrize("name", ["shuffled", "wide_rows_shuffled", "chained_fits_shuffled"])
def test_a_shuffle_that_regroups_gives_the_same_shards(build, tmp_path, monkeypatch, name):
    monkeypatch.setattr("daskshard.planning.regrouping.MOST_READS", 1)
    assert dataset_pin(build(JOBS[name](tmp_path))) == pins()[f"build {name}"]


@pytest.mark.parametrize("name", LOADS)
def test_a_loader_gives_its_pinned_batches(built, name):
    job, split, options = LOADS[name]
    assert loader_pin(built(job), split, options) == pins()[f"load {name}"]


@pytest.mark.parametrize("name", NOISES)
def test_a_transform_gives_its_pinned_noise(built, name):
    found = noise_pin(built("brain2text"), NOISES[name])
    assert found == pytest.approx(pins()[f"transform {name}"], abs=1e-4)


def test_the_classes_of_groups_have_their_pinned_hashes(built):
    content = (built("groups_by_class_weighted") / GROUP_CLASSES).read_bytes()
    assert digest(content) == pins()["classes of groups"]


def test_a_long_shuffle_gives_its_pinned_rows(build, tmp_path):
    assert long_shuffle_pin(tmp_path, build) == pins()["load a long shuffle"]


def test_the_drop_in_gives_its_pinned_batches(built):
    assert drop_in_pin(built("smartpixels")) == pins()["load with the drop-in"]


def add_new_pins(scratch):
    def build(job, out):
        daskshard.build(job, out, quiet=True)
        return out

    found = {}
    for name, make in JOBS.items():
        (scratch / name).mkdir()
        found[f"build {name}"] = dataset_pin(build(make(scratch / name), scratch / "out" / name))
    for name, (job, split, options) in LOADS.items():
        found[f"load {name}"] = loader_pin(scratch / "out" / job, split, options)
    for name, transform in NOISES.items():
        found[f"transform {name}"] = noise_pin(scratch / "out/brain2text", transform)
    classes = scratch / "out/groups_by_class_weighted" / GROUP_CLASSES
    found["classes of groups"] = digest(classes.read_bytes())
    found["load a long shuffle"] = long_shuffle_pin(scratch, build)
    found["load with the drop-in"] = drop_in_pin(scratch / "out/smartpixels")
    PINS.write_text(json.dumps(found | pins(), indent=1) + "\n")


if __name__ == "__main__":
    from distributed import Client

    warnings.simplefilter("ignore", daskshard.DaskshardWarning)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder, Client(n_workers=1, **loopback):
        add_new_pins(Path(folder))
