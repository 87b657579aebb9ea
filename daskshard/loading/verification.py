"""`verify`: every byte of a dataset against its manifest."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.cuts import Cuts
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import listing, size_text
from daskshard.errors import DaskshardError
from daskshard.format import generator as generator_format
from daskshard.format.decode_batches import decode_batch
from daskshard.format.framing import unframe
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import Shard
from daskshard.format.protobuf import BadRecord
from daskshard.format.wire import FOOTER_BYTES, HEADER_BYTES, crc32c
from daskshard.loading.buffers import Pool
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.prefetch import thread_count
from daskshard.loading.shards import ShardFile, damaged, largest_frame, missing, rows_of, unpack

_BLOCK_BYTES = 8 * 2**20
_SHOWN = 10


@dataclass(frozen=True)
class Verified:
    """What `verify` checked."""

    shards: int
    records: int
    rows: int
    bytes: int

    def __str__(self) -> str:
        counts = {"shard": self.shards, "record": self.records, "row": self.rows}
        words = [f"{count:,} {name}{'s' * (count != 1)}" for name, count in counts.items()]
        return f"Verified {', '.join(words)}, {size_text(self.bytes)}."


def verify(path: PathLike) -> Verified:
    """Check every shard and index against the manifest, and every record's checksum and rows.

    Parameters
    ----------
    path
        The folder or URL that a build, or the Smart Pixels generator, wrote.

    Returns
    -------
    The numbers of `shards`, `records`, `rows` and `bytes` that were checked.

    Raises
    ------
    DaskshardError
        Names the files that are missing or damaged.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> pandas.DataFrame({"fare": range(10)}).to_parquet(f"{folder}/trips.parquet")
    >>> job = daskshard.recipes.auto(f"{folder}/trips.parquet", batch_size=4)
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> verify(f"{folder}/out").records
    3
    """
    dataset, pool = open_dataset(path), Pool()
    shards, batches = list[Shard](), list[Cuts]()
    for split in dataset.splits.values():
        first = 0
        for shard in split.shards:
            shards.append(shard)
            batches.append(split.batches.between(first, first + shard.records))
            first += shard.records
    with ThreadPoolExecutor(thread_count(4)) as threads:
        found = threads.map(functools.partial(_shard_problem, dataset, pool), shards, batches)
        problems = {shard.name: problem for shard, problem in zip(shards, found, strict=True)}
    problems |= {name: _file_problem(dataset, name) for name in dataset.other_files}
    dataset.description.check()
    if failed := [name for name, problem in problems.items() if problem]:
        lines = [str(problems[name]) for name in failed[:_SHOWN]]
        if failed[_SHOWN:]:
            lines.append(f"Also missing or damaged: {listing(failed[_SHOWN:], 100)}.")
        raise DaskshardError("\n".join(lines))
    return Verified(
        shards=len(shards),
        records=sum(shard.records for shard in shards),
        rows=sum(shard.rows for shard in shards),
        bytes=sum(shard.bytes for shard in shards),
    )


def _file_problem(dataset: Dataset, name: str) -> str | None:
    where, (parent, _, base) = dataset.folder / name, name.rpartition("/")
    if dataset.folder.find(name) is None:
        return str(missing(where))
    if base == generator_format.METADATA:
        metadata = generator_format.read_metadata(dataset.folder / parent)
        listed = generator_format.shard_names(metadata) if metadata else []
        paths = [(dataset.folder / parent).path(shard) for shard in listed]
        splits = dataset.splits.values()
        if paths not in ([dataset.folder.path(s.name) for s in split.shards] for split in splits):
            return str(damaged(where, "it doesn't describe the batches beside it"))
    return None


def _shard_problem(dataset: Dataset, pool: Pool, shard: Shard, batches: Cuts) -> str | None:
    file = ShardFile(dataset.folder, shard)
    try:
        if dataset.folder.find(shard.name) is None:
            raise missing(dataset.folder / shard.name)
        with file.blamed():
            _check_shard(file, dataset.format, batches, pool)
    except DaskshardError as error:
        return str(error)
    return None


def _check_shard(file: ShardFile, format: RecordFormat, batches: Cuts, pool: Pool) -> None:
    crc, sizes = 0, (stop - start for start, stop in batches)
    file.read([])  # checks its size, before the manifest's word for it takes any memory
    firsts = np.flatnonzero(np.diff(file.offsets[:-1] // _BLOCK_BYTES, prepend=-1))
    for first, stop in pairwise([*firsts.tolist(), file.shard.records]):
        offsets = file.offsets[first : stop + 1] - file.offsets[first]
        block = pool.take(int(offsets[-1]))
        file.read([(int(file.offsets[first]), block.data)])
        crc = crc32c(block.data, crc)
        if format.layout == "rows":
            rows_of(block, offsets, format, pool)
            continue
        for start, end in pairwise(offsets.tolist()):
            _check_batch(block[start:end], format, next(sizes), pool)
    if file.shard.crc32c not in (None, crc):
        raise BadRecord("its checksum is not the one in the manifest")


def _check_batch(stored: Array, format: RecordFormat, rows: int, pool: Pool) -> None:
    if format.compression == "gzip":
        frame = unpack(stored.data, largest_frame(format, rows), pool)
        decode_batch(frame.data[HEADER_BYTES:-FOOTER_BYTES], format, rows)
    else:
        decode_batch(unframe(stored.data), format, rows)
