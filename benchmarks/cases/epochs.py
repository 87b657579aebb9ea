"""Shuffled epochs over small and large rows, beside other stores and readers."""

import math
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa

import daskshard
from benchmarks.comparison import Comparison, Contender, program
from benchmarks.programs import epochs, readers

KINDS = {"narrow": (2_000_000, (27,)), "wide": (100_000, (1024, 2))}
EXACT_PEERS = ["ArrayRecord", "Hugging Face"]
# Each contender's reader, its store, and the module that it needs
READERS = {
    "daskshard rows": (readers.loader, "rows", None),
    "daskshard batches": (readers.loader, "batches", None),
    "daskshard to_tensorflow": (readers.to_tensorflow, "batches", "tensorflow"),
    "memory map": (readers.memory_map, "array", None),
    "ArrayRecord": (readers.array_record, "array-record", "array_record"),
    "Hugging Face": (readers.hugging_face, "hugging-face", "datasets"),
    "tf.data rows": (readers.tf_data_rows, "rows", "tensorflow"),
    "tf.data batches": (readers.tf_data_batches, "batches", "tensorflow"),
}
AGAINST = {
    "daskshard rows": (EXACT_PEERS,),
    "daskshard batches": (EXACT_PEERS, ["memory map"]),
    "daskshard to_tensorflow": (["tf.data rows"], ["tf.data batches"]),
}


def write_array(folder, rows, shape):
    x = np.random.default_rng(0).standard_normal((rows, *shape), "f4")
    np.save(folder / "x.npy", x)
    np.save(folder / "digests.npy", epochs.row_digests(x))


def write_shards(folder, array, layout):
    x = np.load(array.ready())
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        source = Path(scratch, "rows.h5")
        with h5py.File(source, "w") as file:
            file.update(x=x, number=np.arange(len(x)))
        job = daskshard.recipes.auto(source, layout=layout, batch_size=readers.BATCH_SIZE)
        daskshard.build(job, folder, quiet=True)


def write_array_record(folder, array):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(folder / "rows.array_record"), "group_size:1,uncompressed")
    for number, row in enumerate(np.load(array.ready())):
        writer.write(row.tobytes() + np.int64(number).tobytes())
    writer.close()


def write_hugging_face(folder, array):
    import datasets

    x = np.load(array.ready())
    flat = pa.FixedSizeListArray.from_arrays(x.reshape(-1), x[0].size)
    datasets.disable_progress_bars()
    datasets.Dataset(pa.table({"x": flat, "number": np.arange(len(x))})).save_to_disk(folder)


def _row_count(settings, kind):
    return settings.scaled(KINDS[kind][0], 8 * readers.BATCH_SIZE)


def _contenders(settings, kind, timer, *arguments):
    shape = KINDS[kind][1]
    array = (
        settings.input(f"{kind}-array", write_array, _row_count(settings, kind), shape) / "x.npy"
    )

    def copy(name, write, *options):
        return settings.input(f"{kind}-{name}", write, array, *options)

    stores = {
        "array": array,
        "rows": copy("rows", write_shards, "rows"),
        "batches": copy("batches", write_shards, "batches"),
        "array-record": copy("array-record", write_array_record) / "rows.array_record",
        "hugging-face": copy("hugging-face", write_hugging_face),
    }
    digests = array / "digests.npy"
    return [
        Contender(
            name,
            program(timer, reader.__name__, stores[store], list(shape), digests, *arguments),
            ours=name in AGAINST,
            against=AGAINST.get(name, ()),
            needs=module,
        )
        for name, (reader, store, module) in READERS.items()
    ]


def shuffled_epoch(settings, kind):
    row_bytes = 4 * math.prod(KINDS[kind][1]) + 8
    title = f"A shuffled epoch of {_row_count(settings, kind):,} rows of {row_bytes:,} bytes"
    yield Comparison(title, _contenders(settings, kind, epochs.second_epoch), "printed")


def first_batch(settings):
    rows = _row_count(settings, "narrow")
    for since in ("opening", "imports"):
        contenders = _contenders(settings, "narrow", epochs.first_batch, since)
        yield Comparison(
            f"The first shuffled batch of {rows:,} rows, from before the {since}",
            [contender for contender in contenders if contender.needs != "tensorflow"],
            "printed",
        )
