"""`manifest.json`: what a dataset holds, and how it was made."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import json
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pydantic

from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data, checker, explain
from daskshard.core.missing import lookalikes
from daskshard.core.schema import DTYPES, Field
from daskshard.core.statistics.profile import Distribution
from daskshard.core.storage.files import Folder, read_file
from daskshard.core.storage.names import MANIFEST, is_inside
from daskshard.errors import DaskshardError
from daskshard.format.layout import RecordFormat, breaks_name, columns_name, groups_name, index_name
from daskshard.format.segments import Segment

FIRST_VERSION = 1
FORMAT_VERSION = 2  # the newest, which only a dataset that needs it is given
SIZE_LIMIT = 128 * 2**20
_FIRST_RELEASE = "daskshard 0.1.0"
_SHARDS_AT_ONCE = 2**10  # that are held as JSON data
_MOST_AXES = 31  # NumPy 1 has 32, and one is the rows

RowOrder = Literal["input", "shuffled", "drawn", "unknown"]


@dataclass(frozen=True, slots=True)
class Shard:
    """One file of records.

    Attributes
    ----------
    name
        Its path within the dataset's folder.
    crc32c, tail
        The checksum of the whole file, and its last bytes in hex. Those end in the last record's
        checksum, so that a reader can tell one shard from another without reading it all.
    index_crc32c
        The checksum of its `.tfindex`, if it has one.
    groups
        Where batches are grouped by a field: runs of its values, as (value, rows).
    group_runs, groups_crc32c
        Where there are too many runs for `groups`: their number, and their `.tfgroups`' checksum.
    columns_crc32c
        The checksum of its `.tfcolumns`, if the dataset has `side_fields`.
    breaks
        Its rows before which input rows are left out of the split.
    breaks_crc32c
        Where there are too many for `breaks`: the checksum of their `.tfbreaks`.
    """

    name: str
    rows: int
    records: int
    bytes: int
    crc32c: int | None = None
    tail: str | None = None
    index_crc32c: int | None = None
    groups: tuple[tuple[int, int], ...] = ()
    group_runs: int = 0
    groups_crc32c: int | None = None
    columns_crc32c: int | None = None
    breaks: tuple[int, ...] = ()
    breaks_crc32c: int | None = None

    def files(self) -> list[str]:
        """Return the names of the shard and of the files beside it."""
        names = [self.name]
        if self.index_crc32c is not None:
            names.append(index_name(self.name))
        if self.groups_crc32c is not None:
            names.append(groups_name(self.name))
        if self.columns_crc32c is not None:
            names.append(columns_name(self.name))
        if self.breaks_crc32c is not None:
            names.append(breaks_name(self.name))
        return names


def version_for(shards: Iterable[Shard]) -> int:
    """Return the oldest format version that can describe these shards."""
    has_side_files = any((s.groups_crc32c, s.columns_crc32c) != (None, None) for s in shards)
    return 2 if has_side_files else FIRST_VERSION


class Totals(NamedTuple):
    """How much some splits hold together."""

    shards: int
    records: int
    rows: int
    bytes: int

    @classmethod
    def of(cls, splits: Iterable[StoredSplit]) -> Totals:
        shards = [shard for split in splits for shard in split.shards]
        return cls(
            shards=len(shards),
            records=sum(shard.records for shard in shards),
            rows=sum(shard.rows for shard in shards),
            bytes=sum(shard.bytes for shard in shards),
        )


@dataclass(frozen=True)
class StoredSplit:
    """One split's shards, in the order of its rows.

    Attributes
    ----------
    batches
        The planned batches. In the ``batches`` layout these are the records.
    before, after
        The spread of each field of numbers, as read and as written.
    classes
        For each field that the job took for classes, if they are few: the rows of each.
    new_series
        The rows that start a file whose path fields or coordinates differ from the one before.
    new_files
        The rows that start any other file, unless its times show that it continues the one before.
    """

    rows: int
    batch_size: int
    batches: Cuts
    shards: tuple[Shard, ...]
    before: dict[str, Distribution] = dataclasses.field(default_factory=dict)
    after: dict[str, Distribution] = dataclasses.field(default_factory=dict)
    classes: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    new_series: tuple[int, ...] = ()
    new_files: tuple[int, ...] = ()


@dataclass(frozen=True)
class Spread:
    """A split's rows and distributions, as in a `StoredSplit`, before any append."""

    rows: int
    before: dict[str, Distribution] = dataclasses.field(default_factory=dict)
    after: dict[str, Distribution] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """All that decides a dataset's bytes.

    Attributes
    ----------
    job
        The job, as its job file would give it.
    inputs
        The size and version of each input file, in order.
    dependencies
        A digest of everything else that the job reads, such as lists of row numbers.
    hidden_options
        A digest of each option that `job` shows without a URL's query or password.
    """

    job: dict[str, Any]
    inputs: dict[str, tuple[int, str]]
    dependencies: dict[str, str] = dataclasses.field(default_factory=dict)
    hidden_options: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class FittedUnder:
    """What held where a dataset's statistics were fitted, as far as it differs in the dataset.

    Attributes
    ----------
    meanings
        As in `Manifest`. A field's is empty if nothing is known of it.
    functions
        By a function's name, the digest of its code in each step that ran it.
    """

    meanings: dict[str, Any] = dataclasses.field(default_factory=dict)
    functions: dict[str, list[str]] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    """A dataset's own description.

    Attributes
    ----------
    input_fields
        The fields as they were read, before the steps.
    steps
        The steps as they were applied, with their fitted values.
    statistics
        For each step that was fitted here, what it measured, with error bounds.
    dropped
        Rows that were read and not written, by cause.
    changed
        Values that a step filled or clipped, by cause.
    group_by
        The field whose value all rows of a planned batch share, if any.
    other_files
        Files of the dataset besides the manifest, the shards and the files beside them. Files of
        breaks are here too, so that release 0.1.0 knows them for the dataset's own.
    meanings
        What the input fields' numbers stand for. `format/meanings.py` reads it, for those who ask.
    fitted_under
        What came with the statistics that it took from another dataset, for those who take them on.
    skipped_files
        The bad files among the origin's inputs, each with its error. No count includes their rows.
    cut_flow
        The rows that are left after each cause of `dropped`, and each filter, in their order.
    side_fields
        The fields of which a copy lies beside each shard, for samplers that draw by them.
    channels
        The names of the places along a written field's last axis, where steps have given any.
    row_order
        ``input`` if each split has its rows in the input's order, and all breaks in that are
        recorded. Otherwise why not: they are ``shuffled``, or ``drawn`` into splits one by one, or
        the source left rows out in ``unknown`` places. None in release 0.1.0.
    segments
        What the build and each append added. Release 0.1.0 kept none: see `all_segments`.
    footprints
        What each of a user's own steps touched. `steps/footprints.py` reads it.
    as_fitted
        After an append: the splits that statistics came from, as they were then.
    """

    format_version: int
    written_by: str
    origin: Origin
    input_fields: dict[str, Field]
    records: RecordFormat
    splits: dict[str, StoredSplit]
    rows_read: int
    steps: tuple[dict[str, Any], ...] = ()
    statistics: tuple[dict[str, Any], ...] = ()
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)
    changed: dict[str, int] = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    group_by: str | None = None
    other_files: tuple[str, ...] = ()
    meanings: dict[str, Any] = dataclasses.field(default_factory=dict)
    fitted_under: FittedUnder = dataclasses.field(default_factory=FittedUnder)
    skipped_files: dict[str, str] = dataclasses.field(default_factory=dict)
    cut_flow: dict[str, int] = dataclasses.field(default_factory=dict)
    side_fields: tuple[str, ...] = ()
    channels: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    row_order: RowOrder | None = None
    segments: tuple[Segment, ...] = ()
    footprints: dict[str, Any] = dataclasses.field(default_factory=dict)
    as_fitted: dict[str, Spread] = dataclasses.field(default_factory=dict)

    @property
    def all_segments(self) -> tuple[Segment, ...]:
        """The segments. The first release's datasets are one, with at most so many `rows`."""
        shards = {name: len(split.shards) for name, split in self.splits.items()}
        inputs = tuple(range(len(self.origin.inputs)))
        return self.segments or (Segment(inputs, 0, self.rows_read, shards),)

    @property
    def has_meanings(self) -> bool:
        """Whether a field without a meaning had none. The first release kept no meanings."""
        return self.written_by != _FIRST_RELEASE

    @property
    def taken_for_masks(self) -> dict[str, str]:
        """The input fields that were taken for another's null mask by their name, each with that.

        Only the first release did so.
        """
        return lookalikes(self.input_fields) if self.written_by == _FIRST_RELEASE else {}

    @property
    def classes(self) -> dict[str, dict[str, dict[str, int]]]:
        """The rows of each class, by field and then by split."""
        by_field: dict[str, dict[str, dict[str, int]]] = {}
        for split, stored in self.splits.items():
            for name, counts in stored.classes.items():
                by_field.setdefault(name, {})[split] = counts
        return by_field

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits.values())

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    def files(self) -> list[str]:
        """Return the name of every file of the dataset but the manifest."""
        of_shards = (name for shard in self.shards for name in shard.files())
        return list(dict.fromkeys([*of_shards, *self.other_files]))

    def to_json(self) -> str:
        """Return the file's text, with one line for each key and for each split."""
        return self._json

    @functools.cached_property
    def _json(self) -> str:
        """Kept, since a commit measures it before it writes it, and many fields make it slow."""
        return "".join(self._json_parts())

    def _json_parts(self) -> Iterator[str]:
        for number, (key, value) in enumerate(
            as_data(dataclasses.replace(self, splits={})).items()
        ):
            yield f'{"," if number else "{"}\n "{key}": '
            if key != "splits":
                yield _compact(value)
                continue
            yield "{\n"
            for place, (name, split) in enumerate(self.splits.items()):
                yield (",\n  " if place else "  ") + f"{_compact(name)}: "
                yield from _split_parts(split)
            yield "\n }"
        yield "\n}\n"

    @classmethod
    def from_json(cls, content: str | builtins.bytes, where: str) -> Manifest:
        """Parse and check a manifest. An error names the file as `where`."""
        try:
            data = json.loads(content)
            version = data.get("format_version") if isinstance(data, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise DaskshardError(
                    f"{where} has format version {version}, and this daskshard reads up to "
                    f"{FORMAT_VERSION}. Upgrade daskshard."
                )
            manifest = checker(Manifest).validate_python(data)
            del data  # it takes more memory than the manifest does
            manifest._check()
        except (ValueError, RecursionError) as error:
            cause = (
                explain(error, cls) if isinstance(error, pydantic.ValidationError) else f"{error}."
            )
            raise DaskshardError(
                f"{where} is damaged, or is no daskshard manifest: {cause} "
                "Restore it, or build the dataset again in another folder."
            ) from None
        return manifest

    @classmethod
    def find(cls, folder: Folder, *, to_replace: bool = False) -> Manifest | None:
        """Return the folder's manifest, if it has one.

        Release 0.1.0 could write one beyond the limit, which is read only `to_replace` its dataset.
        """
        file, limit = folder.find(MANIFEST), SIZE_LIMIT * (8 if to_replace else 1)
        return None if file is None else cls.from_json(read_file(file.path, limit), str(file))

    def _check(self) -> None:
        """Raise `ValueError` for what has the right types, and still can't be a dataset."""
        files, fields = self.files(), self.records.fields
        length_names = filter(None, self.records.lengths.values())
        # JSON can spell a lone surrogate, which no path and no feature's name can hold.
        "".join([*files, *self.splits, *fields, *length_names]).encode()
        for name in files:
            if not is_inside(name):
                raise ValueError(f"it names {name!r}, which is outside its folder")
        for name, field in fields.items():
            if not _is_valid(field):
                raise ValueError(f"field {name!r} has no valid type")
        for name, split in self.splits.items():
            if not _rows_add_up(split):
                raise ValueError(f"the rows of split {name!r} don't add up")
        if not self.splits or not fields:
            raise ValueError("it lists no rows")


def _split_parts(split: StoredSplit) -> Iterator[str]:
    """Yield the text of `as_data(split)`, but spare its many shards that function's care."""
    names = [field.name for field in dataclasses.fields(Shard)]
    defaults = [field.default for field in dataclasses.fields(Shard)]
    values_of = operator.attrgetter(*names)

    def data_of(shard: Shard) -> dict[str, Any]:
        options = zip(names, values_of(shard), defaults, strict=True)
        return {name: value for name, value, default in options if value != default}

    for number, (key, value) in enumerate(as_data(dataclasses.replace(split, shards=())).items()):
        yield f'{", " if number else "{"}"{key}": '
        if key != "shards":
            yield _compact(value)
            continue
        yield "["
        for start in range(0, len(split.shards), _SHARDS_AT_ONCE):
            some = split.shards[start : start + _SHARDS_AT_ONCE]
            yield (", " if start else "") + _compact(list(map(data_of, some)))[1:-1]
        yield "]"
    yield "}"


def _is_valid(field: Field) -> bool:
    return (
        field.dtype in DTYPES
        and len(field.shape) <= _MOST_AXES
        and None not in field.shape[1:]
        and min(field.item_shape, default=0) >= 0
    )


def _rows_add_up(split: StoredSplit) -> bool:
    counts = [split.rows, split.batch_size]
    for run in split.batches.runs:
        counts += run
    for shard in split.shards:
        counts += [shard.rows, shard.records, shard.bytes]
    in_shards = sum(shard.rows for shard in split.shards)
    in_range = min(counts) >= 1 and max(counts) < 2**62
    return in_range and split.rows == split.batches.rows == in_shards


_compact = functools.partial(json.dumps, allow_nan=False)
