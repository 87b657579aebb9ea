"""Fields from a small table, by a key."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, Column, null_rows_of, values_of
from daskshard.core.dates import holds_dates
from daskshard.core.declarations import Location, Names, declaration, tag
from daskshard.core.meaning.meaning import UNKNOWN, Meaning, Meanings
from daskshard.core.schema import TEXT, Field, Schema, blank, field_of
from daskshard.core.storage.files import read_file
from daskshard.core.storage.urls import redact
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier, Step
from daskshard.steps.cells import (
    CellType,
    field_of_type,
    read_column,
    type_of_field,
    warn_of_missing_words,
)
from daskshard.steps.chain import meanings_after
from daskshard.steps.changes import Changed
from daskshard.steps.columns import NoSuchField, column_named, with_field
from daskshard.steps.fields import Name
from daskshard.steps.sheets import SIZE_LIMIT, Sheet, read_sheet
from daskshard.steps.spelling import shown
from daskshard.steps.table_keys import IntegerKeys, TextKeys
from daskshard.steps.vocabulary import Vocabulary

_FILTER_FIRST = "leave such rows out with a filter, before any filter that needs the table."


class _Table(NamedTuple):
    """All that a worker needs of the file."""

    keys: TextKeys | IntegerKeys
    columns: Batch
    warnings: list[str]


@declaration
class Lookup(Step):
    """Add columns of a small CSV or parquet table, matched to the rows by a key.

    A key that the table lacks, or has twice, is an error. An edit of the table makes the dataset
    out of date. Workers don't need the file, and neither does the finished dataset.

    Parameters
    ----------
    key
        A field with one text or whole number a row, and the table's column of the same name.
    table
        The table's path or URL.
    fields
        The columns to add. An empty cell is a missing value.
    types
        For any of those columns, the type to read it as: ``float64``, or one of ``int64``,
        ``uint64``, ``bool`` and ``bytes`` (text), with ``or missing`` after it if cells may be
        empty. By default the cells decide.
    missing
        Further cells that stand for a missing value in any of those columns, such as ``n/a`` or
        ``-99``. They must be spelt as in the table.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     table = pathlib.Path(folder, "ages.csv")
    ...     _ = table.write_text("patient,age\\n7,61\\n8,45\\n")
    ...     Lookup("patient", table, ["age"]).apply({"patient": np.array([8, 7, 8])}, {})["age"]
    array([45, 61, 45])
    """

    key: Name
    table: Location
    fields: Annotated[Names, pydantic.Field(min_length=1)]
    _: KW_ONLY
    types: dict[str, CellType] = dataclasses.field(default_factory=dict)
    missing: Names = ()
    type: Literal["lookup"] = tag("lookup")
    format_version = 2
    needs_fields = makes_null_masks = True
    incidental_options = ("table", "fields", "types")  # a column's name says what it holds
    rescales = False

    def __post_init__(self) -> None:
        for place, name in enumerate(self.fields):
            if not name or name in (self.key, *self.fields[:place]):
                raise UsageError(
                    f"`fields` can't list {name!r}. Name each column to add once, and not the key."
                )
        for name in self.types:
            if name not in self.fields:
                hint = suggestion(name, self.fields)
                raise UsageError(f"`types` names {name!r}, which isn't among `fields`. {hint}")

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.key,)

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @cached_property
    def _tables(self) -> dict[str, _Table]:
        """The table, by the type of the keys that are sought in it."""
        return {}

    @cached_property
    def _copy(self) -> tuple[Sheet, Meaning] | None:
        """What `with_sheet` was given."""
        return None

    def dependencies(self) -> dict[str, str]:
        return {self.table: hashlib.sha256(read_file(self.table, SIZE_LIMIT)).hexdigest()}

    def for_fields(
        self, fields: Schema, meanings: Meanings, earlier: Sequence[Step] = ()
    ) -> Lookup:
        """Return the step as it is applied and stored, after the flat `fields`.

        Its options state every type, so a batch with no rows needs no table. It carries the table
        to the workers, but not into the manifest, and has no need of a URL's credentials.
        """
        if self.key not in fields:
            raise NoSuchField.among(self.key, fields)
        dtype = self._key_dtype(fields[self.key])
        # Anew for each build, since a job may outlive an edit.
        table = self._read(dtype, self.key_meaning(meanings, earlier))
        types = {name: type_of_field(field_of(column)) for name, column in table.columns.items()}
        step = replace(self, table=redact(self.table), types=types)  # type: ignore[arg-type]
        step._tables[dtype] = table
        return step

    def sheet_as_built(self, dependencies: Mapping[str, str]) -> Sheet:
        """Return the table's columns, if the file is as a dataset's `dependencies` describe it."""
        where, content = redact(self.table), read_file(self.table, SIZE_LIMIT)
        digests = [own for name, own in dependencies.items() if name.startswith(where)]
        if hashlib.sha256(content).hexdigest() not in digests:
            raise DaskshardError(f"{where} has changed since the build.", file=where)
        return read_sheet(content, where, (self.key, *self.fields))

    def with_sheet(self, sheet: Sheet, meaning: Meaning) -> Lookup:
        """Return the step with a copy of its table, so that it never opens the file."""
        step = replace(self)
        object.__setattr__(step, "_copy", (sheet, meaning))
        return step

    def key_meaning(self, meanings: Meanings, earlier: Sequence[Step]) -> Meaning:
        """Return what the key's numbers stand for. Ranks that have lost their names are no keys."""
        for number in reversed(range(len(earlier))):
            step = earlier[number]
            if isinstance(step, Vocabulary) and step.field == self.key:
                cause = "a vocabulary has numbered it anew. Put the Lookup before the vocabulary"
            elif step.writes is None and _has_ranks(
                meanings_after(earlier[:number], meanings), self.key
            ):
                cause = (
                    "it holds numbers for names, which your own step may have changed. Put the "
                    "Lookup before that step, or state what it `makes`"
                )
            else:
                continue
            raise UsageError(f"{self.key!r} can't be looked up in {redact(self.table)}: {cause}.")
        return meanings_after(earlier, meanings).get(self.key, UNKNOWN)

    def doubts(self, fields: Schema, later: Sequence[Step]) -> list[str]:
        return [warning for table in self._tables.values() for warning in table.warnings]

    def _key_dtype(self, field: Field) -> str:
        """Return the type in which keys are compared."""
        if field.shape or holds_dates(field.unit) or field.numpy_dtype.kind not in "iufO":
            raise UsageError(
                f"A lookup step needs one text or whole number a row, and {self.key!r} is "
                f"{field}. Choose another key, or Compute one."
            )
        return field.dtype if field.dtype in (TEXT, "uint64") else "int64"

    def _read(self, dtype: str, meaning: Meaning = UNKNOWN) -> _Table:
        if self._copy:
            sheet, meaning = self._copy
        else:
            content = read_file(self.table, SIZE_LIMIT)
            sheet = read_sheet(content, redact(self.table), (self.key, *self.fields))
        if self.missing:
            cells = {
                n: ["" if c in self.missing else c for c in sheet.cells[n]] for n in self.fields
            }
            sheet = sheet._replace(cells=sheet.cells | cells)
        key = self.key
        keys = (
            TextKeys.of(sheet, key) if dtype == TEXT else IntegerKeys.of(sheet, key, dtype, meaning)
        )
        columns = {name: read_column(sheet, name, self.types.get(name)) for name in self.fields}
        unstated = {name: own for name, own in columns.items() if name not in self.types}
        return _Table(keys, columns, warn_of_missing_words(sheet, unstated))

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        column = column_named(batch, self.key)
        dtype = self._key_dtype(field_of(column))
        if not len(column) and len(self.types) == len(self.fields):
            found = {name: blank(field_of_type(self.types[name])) for name in self.fields}
        else:
            if dtype not in self._tables:
                self._tables[dtype] = self._read(dtype)
            table = self._tables[dtype]
            rows = self._rows(self._keys(column), table.keys)
            found = {name: own[rows] for name, own in table.columns.items()}
        for name, own in found.items():
            batch = with_field(batch, name, own)
        return batch

    def _keys(self, column: Column) -> Array:
        keys, null_rows = values_of(column), null_rows_of(column)
        is_float = keys.dtype.kind == "f"
        if (null_rows is not None and null_rows.any()) or (is_float and np.isnan(keys).any()):
            raise DaskshardError(
                f"A row has no {self.key!r} to look up in {redact(self.table)}. Fill it in with "
                f"FillMissing, or {_FILTER_FIRST}"
            )
        if is_float:
            # From here on, one float stands for several integers.
            inexact = np.abs(keys) >= 2.0 ** (np.finfo(keys.dtype).nmant + 1)
            if (bad := inexact | (keys != np.floor(keys))).any():
                raise DaskshardError(
                    f"{self.key!r} holds {keys[bad][0]}, which is no exact whole number in "
                    f"{keys.dtype}, so it is no key for {redact(self.table)}. Save keys as "
                    "integers or text."
                )
            return keys.astype(np.int64)
        return keys

    def _rows(self, keys: Array, known: TextKeys | IntegerKeys) -> Array:
        rows = known.find(keys)
        if not (unknown := rows < 0).any():
            return rows
        key = keys[unknown.argmax()]
        named = shown(key) if isinstance(known, TextKeys) else known.names.get(int(key), str(key))
        if isinstance(known, TextKeys) and (near := known.near(key)) is not None:
            named += f", though it has {shown(near)}"
        raise DaskshardError(
            f"{redact(self.table)} has no {self.key!r} {named}. Add that key to the table, or "
            f"{_FILTER_FIRST}"
        )

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return values  # the table is their input


def _has_ranks(meanings: Meanings, name: str) -> bool:
    meaning = meanings.get(name, UNKNOWN)
    return bool(meaning.classes) and not meaning.fixed_numbers
