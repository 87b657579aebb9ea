"""A compressed dataset of any recipe is the uncompressed one, only smaller."""

import dataclasses
import shutil

import numpy as np
import pytest

import daskshard
from tests.recipe_jobs import JOBS
from tests.support import invoke_cli, manifest_of, shard_bytes, shard_paths


@pytest.fixture(scope="module")
def built(build, tmp_path_factory):
    """`built(recipe)` gives its compressed job, that job's dataset, and the unpacked one."""
    made = {}

    def once(recipe):
        if recipe not in made:
            unpacked = JOBS[recipe](tmp_path_factory.mktemp(recipe))
            layout = dataclasses.replace(unpacked.layout, compression="gzip")
            job = dataclasses.replace(unpacked, layout=layout)
            made[recipe] = job, build(job), build(unpacked)
        return made[recipe]

    return once


@pytest.mark.slow
@pytest.mark.parametrize("recipe", JOBS)
def test_it_loads_equal_to_the_uncompressed_one_in_any_order(built, recipe):
    _, packed, unpacked = built(recipe)
    assert daskshard.verify(packed).bytes < daskshard.verify(unpacked).bytes
    for split in manifest_of(unpacked)["splits"]:
        for options in ({}, {"shuffle": True, "batch_size": 3}):
            loaders = [daskshard.load(out, split, **options) for out in (packed, unpacked)]
            for found, expected in zip(*loaders, strict=True):
                assert list(found) == list(expected)
                for name, values in expected.items():
                    np.testing.assert_array_equal(found[name], values, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", JOBS)
def test_a_second_build_gives_the_same_bytes(built, build, recipe):
    job, packed, _ = built(recipe)
    assert shard_bytes(build(job)) == shard_bytes(packed)


@pytest.mark.parametrize("recipe", JOBS)
def test_tensorflow_alone_finds_the_same_records(built, recipe):
    import tensorflow as tf

    def records(out, split, compression):
        paths = list(map(str, shard_paths(out, split)))
        return list(tf.data.TFRecordDataset(paths, compression).as_numpy_iterator())

    _, packed, unpacked = built(recipe)
    for split in manifest_of(unpacked)["splits"]:
        assert records(packed, split, "GZIP") == records(unpacked, split, "") != []


@pytest.mark.parametrize("recipe", JOBS)
def test_verify_names_a_damaged_shard(built, recipe, tmp_path):
    out = shutil.copytree(built(recipe)[1], tmp_path / "out")
    shard = shard_paths(out)[-1]
    whole = shard.read_bytes()
    # Byte 4 is in gzip's time stamp, which no checksum of gzip's own covers.
    places = (4, len(whole) // 2, len(whole) - 1)
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in places]
    for damaged in [*flipped, whole[:-1], b""]:
        shard.write_bytes(damaged)
        result = invoke_cli("verify", out)
        assert result.exit_code == 1
        assert shard.name in result.output


def test_the_drop_in_needs_no_flag(built):
    from daskshard.compat import OptimizedDataGenerator

    packed, unpacked = (
        OptimizedDataGenerator(load_from_tfrecords_dir=str(shard_paths(out)[0].parent))
        for out in built("smartpixels")[1:]
    )
    assert len(packed) == len(unpacked) > 1
    for index in range(len(unpacked)):
        for found, expected in zip(packed[index], unpacked[index], strict=True):
            np.testing.assert_array_equal(found, expected)
