"""`verify`: every byte of a dataset against its manifest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from daskshard.core.calls import checked_function, require_path
from daskshard.core.cuts import Cuts
from daskshard.core.storage.files import Folder
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import counted, listing, size_text
from daskshard.errors import DaskshardError
from daskshard.format.breaks import read_breaks
from daskshard.format.columns import read_columns
from daskshard.format.damage import BadRecord, missing
from daskshard.format.descriptions import check_extra_file
from daskshard.format.frames import crc32c
from daskshard.format.groups import read_groups
from daskshard.format.layout import breaks_name, columns_name, groups_name
from daskshard.format.manifest import Shard, Totals
from daskshard.format.shard import Codec, codec_of
from daskshard.loading.buffers import Pool
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.prefetch import thread_count
from daskshard.loading.shards import ShardFile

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
        return (
            f"Verified {counted(self.shards, 'shard')}, {counted(self.records, 'record')}, "
            f"{counted(self.rows, 'row')}, {size_text(self.bytes)}."
        )


@checked_function()
def verify(path: PathLike) -> Verified:
    """Check every file against the manifest, and every record's checksum and rows.

    Parameters
    ----------
    path
        Any folder or URL that `load` takes.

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
    require_path("verify: path", path, "the folder or URL that a build wrote")
    dataset = open_dataset(path)
    checks = list(_checks(dataset))
    with ThreadPoolExecutor(thread_count(4)) as threads:
        found = threads.map(lambda check: _problem(dataset.folder, *check), checks)
        problems = {name: text for (name, _), text in zip(checks, found, strict=True) if text}
    dataset.description.check()
    if problems:
        lines = list(problems.values())[:_SHOWN]
        if others := list(problems)[_SHOWN:]:
            lines.append(f"Also missing or damaged: {listing(others, 100)}.")
        raise DaskshardError("\n".join(lines))
    return Verified(**Totals.of(dataset.splits.values())._asdict())


def _checks(dataset: Dataset) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each file's name, with a function that raises if the file is damaged."""
    folder, codec, pool = dataset.folder, codec_of(dataset.format), Pool()
    manifest = dataset.manifest
    for split in dataset.splits.values():
        records, first = codec.records(split.batches), 0
        for shard in split.shards:
            own = records.between(first, first + shard.records)
            yield shard.name, partial(_check_shard, folder, shard, own, codec, pool)
            if shard.groups_crc32c is not None:
                yield groups_name(shard.name), partial(read_groups, folder, manifest, shard)
            if shard.columns_crc32c is not None:
                yield columns_name(shard.name), partial(read_columns, folder, manifest, shard)
            if shard.breaks_crc32c is not None:
                yield breaks_name(shard.name), partial(read_breaks, folder, shard)
            first += shard.records
    for name in dataset.other_files:
        yield name, partial(check_extra_file, folder, name, dataset.splits.values())


def _problem(folder: Folder, name: str, check: Callable[[], object]) -> str | None:
    """Return what is wrong with a file, if anything."""
    try:
        if folder.find(name) is None:
            raise missing(folder / name)
        check()
    except DaskshardError as error:
        return str(error)
    return None


def _check_shard(folder: Folder, shard: Shard, records: Cuts, codec: Codec, pool: Pool) -> None:
    """Decode all of a shard, a block of records at a time, and compare its checksum."""
    file, crc = ShardFile(folder, shard), 0
    with file.blamed():
        file.read([])  # checks its size, before the manifest's word for it takes any memory
        edges = file.read_index().astype(np.int64)
        blocks = edges[:-1] // _BLOCK_BYTES
        firsts = np.flatnonzero(np.diff(blocks, prepend=-1)).tolist()
        for first, stop in pairwise([*firsts, shard.records]):
            stored = file.read_stored(edges.item(first), edges.item(stop), pool)
            crc = crc32c(stored.data, crc)
            offsets = edges[first : stop + 1] - edges[first]
            codec.check(stored, offsets, records.between(first, stop), pool.take)
        if shard.crc32c not in (None, crc):
            raise BadRecord("its checksum is not the one in the manifest")
