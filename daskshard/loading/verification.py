"""`verify`: every byte of a dataset against its manifest."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, islice, pairwise

import numpy as np

from daskshard.core.calls import checked_function, require_path
from daskshard.core.cuts import Cuts
from daskshard.core.schema import TEXT, row_width
from daskshard.core.storage.files import Folder
from daskshard.core.storage.urls import PathLike
from daskshard.core.storage.waiting import MOST_AT_ONCE, side_by_side
from daskshard.core.wording import counted, listing, size_text
from daskshard.errors import DaskshardError
from daskshard.format.breaks import read_breaks
from daskshard.format.columns import read_columns
from daskshard.format.damage import BadRecord, missing
from daskshard.format.descriptions import check_extra_file
from daskshard.format.frames import crc32c
from daskshard.format.groups import read_groups
from daskshard.format.layout import RecordFormat, breaks_name, columns_name, groups_name
from daskshard.format.manifest import Shard, Totals
from daskshard.format.shard import Codec, codec_of
from daskshard.loading.buffers import Pool
from daskshard.loading.checkers import Checkers
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.loading.prefetch import thread_count, usable_cores
from daskshard.loading.shards import ShardFile

_BLOCK_BYTES = 8 * 2**20
_HELD_BYTES = 2**30  # by all shards that are checked at one time, unless those are few
_SHARDS_QUEUED = 2**10
_SHOWN = 10
# About how long the interpreter takes for a feature by itself, for one among many, and for a text.
_STEP_SECONDS, _ARRAY_SECONDS, _TEXT_SECONDS = 5e-6, 5e-8, 5e-7
_WORTH_PROCESSES_SECONDS = 1.5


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
    problems = _problems(dataset)
    dataset.description.check()
    if problems:
        lines = list(problems.values())[:_SHOWN]
        if others := list(problems)[_SHOWN:]:
            lines.append(f"Also missing or damaged: {listing(others, 100)}.")
        raise DaskshardError("\n".join(lines))
    return Verified(**Totals.of(dataset.splits.values())._asdict())


def _problems(dataset: Dataset) -> dict[str, str]:
    """Return what is wrong with each file that isn't as it was written, in the manifest's order."""
    folder, manifest, format = dataset.folder, dataset.manifest, dataset.format
    codec, pool = codec_of(format), Pool()
    checkers, in_processes = Checkers(), _needs_processes(dataset)

    def check_shard(shard: Shard, records: Cuts) -> None:
        elsewhere = partial(_check_shard_alone, folder, shard, records, format)
        if not (in_processes and checkers.passes(elsewhere)):
            _check_shard(folder, shard, records, codec, pool)

    def of_shard(planned: tuple[Shard, Cuts]) -> list[tuple[str, str]]:
        shard, records = planned
        checks: dict[str, Callable[[], object]] = {shard.name: partial(check_shard, shard, records)}
        if shard.groups_crc32c is not None:
            checks[groups_name(shard.name)] = partial(read_groups, folder, manifest, shard)
        if shard.columns_crc32c is not None:
            checks[columns_name(shard.name)] = partial(read_columns, folder, manifest, shard)
        if shard.breaks_crc32c is not None:
            checks[breaks_name(shard.name)] = partial(read_breaks, folder, shard)
        return [(name, text) for name in checks if (text := _problem(folder, name, checks[name]))]

    def of_other(name: str) -> list[tuple[str, str]]:
        text = _problem(
            folder, name, partial(check_extra_file, folder, name, dataset.splits.values())
        )
        return [(name, text)] if text else []

    shards, found = _shards_and_records(dataset, codec), list[list[tuple[str, str]]]()
    # Only as many threads as decode at once, since each keeps the memory that it has used.
    with contextlib.closing(checkers), ThreadPoolExecutor(_shards_at_once(dataset)) as threads:
        while some := list(islice(shards, _SHARDS_QUEUED)):
            found += filter(None, threads.map(of_shard, some))
    found += side_by_side(of_other, dataset.other_files, remote=not folder.local)
    return dict(chain.from_iterable(found))


def _shards_and_records(dataset: Dataset, codec: Codec) -> Iterator[tuple[Shard, Cuts]]:
    for split in dataset.splits.values():
        edges = accumulate((shard.records for shard in split.shards), initial=0)
        records = codec.records(split.batches).divided(pairwise(edges))
        yield from zip(split.shards, records, strict=True)


def _shards_at_once(dataset: Dataset) -> int:
    """Return one for each core, or many where reads wait for a store, as far as memory allows."""
    width, held = row_width(dataset.format.fields), 1.0
    for split in dataset.splits.values():
        for shard in split.shards:
            stored = max(shard.bytes / shard.records, min(shard.bytes, _BLOCK_BYTES))
            held = max(held, stored * (1 + shard.rows * width / shard.bytes))  # and decoded
    most = thread_count(MOST_AT_ONCE) if dataset.folder.local else MOST_AT_ONCE
    return min(most, max(thread_count(4), int(_HELD_BYTES / held)))


def _needs_processes(dataset: Dataset) -> bool:
    """Tell whether threads would spend long waiting for the interpreter, as with small records.

    A store is read from this process alone, since another may not find it set up in the same way.
    """
    format, totals = dataset.format, Totals.of(dataset.splits.values())
    each_feature = _STEP_SECONDS if format.layout == "batches" else _ARRAY_SECONDS
    seconds = totals.records * len(format.features()) * each_feature
    if format.compression == "gzip":
        seconds += totals.records * _STEP_SECONDS
    texts = sum(field.dtype == TEXT for field in format.fields.values())
    seconds += totals.rows * texts * _TEXT_SECONDS
    has_use = dataset.folder.local and totals.shards > 1 and usable_cores() > 1
    return has_use and seconds > _WORTH_PROCESSES_SECONDS


def _problem(folder: Folder, name: str, check: Callable[[], object]) -> str | None:
    """Return what is wrong with a file, if anything."""
    try:
        if folder.find(name) is None:
            raise missing(folder / name)
        check()
    except DaskshardError as error:
        return str(error)
    return None


def _check_shard_alone(folder: Folder, shard: Shard, records: Cuts, format: RecordFormat) -> None:
    _check_shard(folder, shard, records, codec_of(format), Pool())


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
