"""Small datasets, written straight from arrays, for tests of the reading side."""

from pathlib import Path

import numpy as np

from daskshard.core.batch import Ragged, offsets_of, row_count, take
from daskshard.core.cuts import Cuts, fill
from daskshard.core.schema import DTYPES, schema_of
from daskshard.core.storage.files import Folder
from daskshard.format import frames
from daskshard.format.columns import with_columns
from daskshard.format.layout import RecordFormat, index_name
from daskshard.format.manifest import Manifest, Origin, Shard, StoredSplit, version_for
from daskshard.format.shard import ShardEncoder

FORMS = [(layout, packing) for layout in ("batches", "rows") for packing in ("none", "gzip")]


def write_dataset(folder, columns, batch_size=4, shard_batches=2, group_by=None, **options):
    """Write one split, with `shard_batches` batches in a shard, and return the folder."""
    splits = {"train": fill(row_count(columns), batch_size)}
    sizes = {"train": batch_size}
    return write_splits(folder, columns, splits, sizes, shard_batches, group_by, **options)


def write_splits(
    folder, columns, splits, sizes=None, shard_batches=2, group_by=None, side_fields=(), **format
):
    """Deal the rows in turn to splits, which are given by their batches, and return the folder."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    records = RecordFormat(schema_of(columns), **format)
    stored, start = {}, 0
    for split, batches in splits.items():
        shards = []
        for number, (first, stop) in enumerate(fill(len(batches), shard_batches)):
            cuts = batches.between(first, stop)
            rows, start = take(columns, slice(start, start + cuts.rows)), start + cuts.rows
            shard = _write_shard(
                folder / f"{split}-{number}.tfrecord", rows, cuts, records, group_by
            )
            if side_fields:
                shard = with_columns(shard, rows, side_fields, Folder(str(folder)))
            shards.append(shard)
        size = sizes[split] if sizes else batches.largest
        stored[split] = StoredSplit(batches.rows, size, batches, tuple(shards))
    manifest = Manifest(
        format_version=version_for(shard for split in stored.values() for shard in split.shards),
        written_by="tests",
        origin=Origin({}, {}),
        input_fields=records.fields,
        records=records,
        splits=stored,
        rows_read=start,
        group_by=group_by,
        side_fields=tuple(side_fields),
    )
    (folder / "manifest.json").write_text(manifest.to_json())
    return folder


def _write_shard(path, rows, batches, records, group_by):
    cuts = Cuts.of([(batches.rows, 1)]) if records.layout == "rows" else batches
    encoder = ShardEncoder(rows, cuts, records)
    content = b"".join(map(bytes, encoder))
    path.write_bytes(content)
    path.with_name(index_name(path.name)).write_bytes(encoder.index())
    return Shard(
        name=path.name,
        rows=cuts.rows,
        records=len(cuts),
        bytes=len(content),
        crc32c=frames.crc32c(content),
        tail=content[-16:].hex(),
        index_crc32c=frames.crc32c(encoder.index()),
        groups=tuple((int(value), 1) for value in rows[group_by]) if group_by else (),
    )


def framed(record):
    """Return a record's bytes in their frame."""
    return b"".join(frames.framed(len(record), [record]))


def numbered(rows, width=3):
    """Return columns whose values follow from `row`, so that a misplaced one shows."""
    row = np.arange(rows)
    return {
        "row": row,
        "x": (row[:, None] + np.arange(width) / width).astype(np.float32),
        "steps": Ragged(np.repeat(row + 1, row % 4).astype(np.int16), offsets_of(row % 4)),
    }


def assert_rows_are_whole(batch):
    """Check that every row of a batch of `numbered` columns has its own values."""
    row, width = batch["row"], batch["x"].shape[1]
    assert np.array_equal(batch["x"], (row[:, None] + np.arange(width) / width).astype(np.float32))
    assert np.array_equal(batch["steps_length"], row % 4)
    filled = np.arange((row % 4).max()) < (row % 4)[:, None]
    assert np.array_equal(batch["steps"], np.where(filled, (row + 1)[:, None], 0))


def every_type(rows=7):
    """Return each dtype as a scalar, a tensor and a ragged field, with extremes and empty rows."""
    rng, columns = np.random.default_rng(0), {}
    lengths = np.resize([2, 0, 0, 0, 70, 1, 3], rows)
    for dtype in sorted(DTYPES):
        columns[dtype] = _values(rng, dtype, (rows,))
        columns[f"{dtype}/tensor"] = _values(rng, dtype, (rows, 2, 40))
        columns[f"{dtype}/nothing"] = _values(rng, dtype, (rows, 0))
        values = _values(rng, dtype, (lengths.sum(), 2))
        columns[f"{dtype}/ragged é"] = Ragged(values, offsets_of(lengths))
    return columns


def _values(rng, dtype, shape):
    size = int(np.prod(shape))
    if dtype == "bytes":
        values = np.fromiter((rng.bytes(n) for n in rng.choice([0, 1, 5, 200], size)), object)
    elif dtype == "bool":
        values = rng.random(size) < 0.5
    elif "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(low, high, size, dtype, endpoint=True)
        values[:3] = np.array([low, high, 0], dtype)[:size]
    else:
        values = rng.normal(size=size).astype(dtype) * (1 + 2j if "complex" in dtype else 1)
        values[:4] = [np.nan, -np.inf, -0.0, np.finfo(dtype).max][:size]
    return values.reshape(shape)


def row_of(column, row):
    """Return one row of a column as an array, even if it is a single value."""
    if isinstance(column, Ragged):
        return column.values[column.offsets[row] : column.offsets[row + 1]]
    return column[row : row + 1].reshape(column.shape[1:])


def assert_same(found, expected):
    """Check that two arrays are equal in type, shape and bits."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype == object:
        assert found.tolist() == expected.tolist()
    else:
        assert found.tobytes() == expected.tobytes()
