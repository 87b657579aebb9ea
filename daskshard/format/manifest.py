"""`manifest.json`: what a dataset holds, and how it was made."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pydantic

from daskshard.core.declarations import as_data, checker, explain
from daskshard.core.missing import lookalikes
from daskshard.core.schema import DTYPES, Field
from daskshard.core.storage.files import Folder, read_file
from daskshard.core.storage.names import MANIFEST, is_inside
from daskshard.errors import DaskshardError
from daskshard.format.layout import RecordFormat
from daskshard.format.segments import Segment
from daskshard.format.splits import Shard as Shard
from daskshard.format.splits import Spread as Spread
from daskshard.format.splits import StoredSplit as StoredSplit
from daskshard.format.splits import as_json, rows_add_up, split_json_parts

FIRST_VERSION = 1
FORMAT_VERSION = 2  # the newest, which only a dataset that needs it is given
SIZE_LIMIT = 128 * 2**20
_FIRST_RELEASE = "daskshard 0.1.0"
_MOST_AXES = 31  # NumPy 1 has 32, and one is the rows

RowOrder = Literal["input", "shuffled", "drawn", "unknown"]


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
                yield as_json(value)
                continue
            yield "{\n"
            for place, (name, split) in enumerate(self.splits.items()):
                yield (",\n  " if place else "  ") + f"{as_json(name)}: "
                yield from split_json_parts(split)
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
                f"{where} is damaged, or is not a daskshard manifest: {cause} "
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
            if not rows_add_up(split):
                raise ValueError(f"the rows of split {name!r} don't add up")
        if not self.splits or not fields:
            raise ValueError("it lists no rows")


def _is_valid(field: Field) -> bool:
    return (
        field.dtype in DTYPES
        and len(field.shape) <= _MOST_AXES
        and None not in field.shape[1:]
        and min(field.item_shape, default=0) >= 0
    )
