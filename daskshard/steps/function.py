"""A user's own step."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Ragged,
    Sparse,
    offsets_of,
    row_count,
    values_of,
    with_zeros,
)
from daskshard.core.declarations import declaration, tag
from daskshard.core.schema import DTYPES, TEXT, Field, Schema, empty_batch, field_of, schema_of
from daskshard.core.user_code.options import ModuleFolder, Reference, check_function_name
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.steps.base import Earlier, Step, no_way_back
from daskshard.steps.changes import Changed

if TYPE_CHECKING:
    from daskshard.core.user_code.finding import Resolved, UserCode

_TRIAL_ROWS, _TRIAL_LENGTH = 3, 64
_TYPE = re.compile(r"\s*(\w+)\s*(?:\(\s*((?:ragged|\d+)(?:\s*,\s*\d+)*)\s*,?\s*\))?\s*")


class _Raised(DaskshardError):
    """The function itself raised an exception."""


class _Trial(NamedTuple):
    """The fields that a function gave for made-up rows, and those that it only handed on."""

    fields: Schema
    handed_on: dict[str, str]


# For each version of a step's function, by the schema that it was tried on.
_TRIALS: WeakKeyDictionary[Resolved, dict[tuple[tuple[str, Field], ...], _Trial]]
_TRIALS = WeakKeyDictionary()


@declaration
class Function(Step):
    """A function of your own, from a dict of arrays with the rows first to another.

    The function must return one row for each row, computed from that row alone. Text is an object
    array of bytes, and a ragged field is a list with an array for each row. The flags of missing
    values come as fields such as ``age_missing``. The function may change the arrays that it gets.

    Parameters
    ----------
    function
        ``module:function``, or in Python any callable. The module may lie beside the job file.
    options
        Keyword arguments for the function.
    makes
        The types of the fields that it adds or changes, such as ``float32 (3, 4)``, ``bytes`` or
        ``int32 (ragged)``. All other fields then stay as they are. Without this, types are found
        by calling it on a few made-up rows.
    folder
        Where to look for the module first: by default, the job file's or the working folder.

    Examples
    --------
    >>> step = Function(lambda batch: {**batch, "square": batch["a"] ** 2})
    >>> step.apply({"a": np.array([2, 3])}, {})
    {'a': array([2, 3]), 'square': array([4, 9])}
    """

    function: Reference
    _: KW_ONLY
    options: dict[str, pydantic.JsonValue] = dataclasses.field(default_factory=dict)
    makes: dict[str, str] = dataclasses.field(default_factory=dict)
    folder: ModuleFolder = None
    type: Literal["function"] = tag("function")
    incidental_options = ("folder",)
    runs_user_code = True
    rescales = False  # as far as is known

    def __post_init__(self) -> None:
        if callable(self.function):
            from daskshard.core.user_code.finding import UserCode

            # The option stays JSON data, so only the code object holds the callable.
            code = UserCode.of_callable(self.function, role="step")
            object.__setattr__(self, "function", code.name)
            object.__setattr__(self, "_code", code)
        else:
            check_function_name(self.function)
        for text in self.makes.values():
            parse_type(text)

    @property
    def reads(self) -> None:
        return None

    @property
    def writes(self) -> tuple[str, ...] | None:
        return self.stated_writes

    @property
    def stated_writes(self) -> tuple[str, ...] | None:
        return tuple(self.makes) or None

    @cached_property
    def _code(self) -> UserCode:
        from daskshard.core.user_code.finding import UserCode

        return UserCode.of_name(str(self.function), self.folder, role="step")

    @property
    def digest(self) -> str:
        """A digest of the code that it runs."""
        return self._code.resolved.packed.digest

    def dependencies(self) -> dict[str, str]:
        # A build starts here, so it runs the code as it is now, and as the digest describes it.
        self._code.refresh()
        return {str(self.function): self.digest}

    def field_order(self, before: Schema) -> list[str]:
        if self.makes:
            return list(before)
        return list(self._types(schema_of(empty_batch(before))))

    @property
    def known_writes(self) -> tuple[str, ...]:
        """The fields that it changed in the build that it is taken from, if it is."""
        return ()

    def is_cut_down(self, before: Schema, after: Schema) -> bool:
        """Tell whether it gets or keeps only some of the fields that its code expects."""
        return False

    def rewrites(self, before: Schema) -> list[str]:
        """Return the flat fields that it assigns to, though their values may stay the same."""
        if self.makes:
            return []
        handed_on = self.handed_on(empty_batch(before))
        kept = {name for name, source in handed_on.items() if name == source}
        # One that hands on no array may just have copied the batch.
        if not kept or not self._runs_with_frozen(before, ()):
            return [name for name in before if kept and name not in kept]
        in_place = self._written_in_place(before, [name for name in before if name in kept])
        return [name for name in before if name not in kept or name in in_place]

    def _written_in_place(self, fields: Schema, names: list[str]) -> list[str]:
        """Return those of `names` that it fails on if they are read-only, found by halving."""
        if self._runs_with_frozen(fields, names):
            return []
        if len(names) == 1:
            return names
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        return [name for half in halves for name in self._written_in_place(fields, half)]

    def _runs_with_frozen(self, fields: Schema, names: Collection[str]) -> bool:
        arrays = {name: for_user(made_up(field)) for name, field in fields.items()}
        for name in names:
            for array in arrays[name] if fields[name].ragged else [arrays[name]]:
                np.asarray(array).flags.writeable = False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # some libraries warn of read-only arrays
                self._run(arrays)
        except DaskshardError:
            return False
        return True

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        if earlier.rescaled():
            raise no_way_back(name, f"{self.function} may have changed it after a scaling")
        warn(f"{name!r} is restored to what {self.function} gave, which can't be undone.")
        return values

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        expected = self._types(schema_of(batch))
        result = self._call(batch)[0] if row_count(batch) else empty_batch(expected)
        if self.makes:
            untouched = batch.keys() - self.makes.keys()
            result = {name: column for name, column in result.items() if name not in untouched}
        self._check_types(schema_of(result), expected)
        result = {name: as_sparse_as(batch.get(name), result[name]) for name in expected}
        return {**batch, **result} if self.makes else result

    def _check_types(self, found: Schema, expected: Schema) -> None:
        for name in sorted(found.keys() | expected.keys()):
            if found.get(name) != expected.get(name):
                raise DaskshardError(
                    f"The step {self.function} gave {found.get(name, 'nothing')} for {name!r}, "
                    f"where {expected.get(name, 'no such field')} was expected. Give one type for "
                    "all rows, and state it under `makes` if made-up rows give another."
                )

    def handed_on(self, batch: Batch) -> dict[str, str]:
        return {} if self.makes else self._tried(schema_of(batch)).handed_on

    def _call(self, batch: Batch) -> tuple[Batch, dict[str, str]]:
        """Run the function on copies of the columns. Return its columns, and those `handed_on`."""
        arrays = {name: for_user(column) for name, column in batch.items()}
        result = self._run(arrays)
        sources = {id(array): name for name, array in arrays.items()}
        handed_on = {n: sources[id(v)] for n, v in result.items() if id(v) in sources}
        return self._columns(result, batch), handed_on

    def _run(self, arrays: Mapping[str, Any]) -> Mapping[Any, Any]:
        from daskshard.core.user_code.packing import describe

        code = self._code.resolved
        try:
            result = code.function(dict(arrays), **self.options)  # it may change its dict
        except (Exception, SystemExit) as error:
            raise _Raised(f"The step {self.function} failed with {describe(error)}.") from None
        if not isinstance(result, Mapping) or not result:
            raise DaskshardError(
                f"The step {self.function} gave {result!r:.40}. Return the batch, a dict of arrays."
            )
        return result

    def _columns(self, result: Mapping[Any, Any], batch: Batch) -> Batch:
        rows = row_count(batch)
        columns = {name: self._column(name, value, batch) for name, value in result.items()}
        for name, column in columns.items():
            if len(column) != rows:
                raise DaskshardError(
                    f"The step {self.function} gave {len(column):,} rows of {name!r} for {rows:,}. "
                    "A step must keep every row; use a filter to drop some."
                )
        return columns

    def _column(self, name: Any, value: Any, batch: Batch) -> Column:
        try:
            if not (isinstance(name, str) and name.isprintable() and name):
                raise ValueError("its name is no printable text")
            if isinstance(value, list) and not value and isinstance(batch.get(name), Ragged):
                return batch[name]
            if isinstance(value, list) and value and all(np.ndim(row) for row in value):
                rows = [_stored(row) for row in value]
                values = np.concatenate([row for row in rows if len(row)] or rows)
                return Ragged(values, offsets_of([len(row) for row in rows]))
            return _stored(value)
        except (TypeError, ValueError) as error:
            raise DaskshardError(
                f"The step {self.function} gave a field {name!r} that can't be stored: {error}. "
                "Give an array of numbers or text with the rows first, or a list of arrays."
            ) from None

    def _types(self, schema: Schema) -> Schema:
        """Return the fields that the function gives for rows of a schema."""
        if self.makes:
            return {name: parse_type(text) for name, text in self.makes.items()}
        return self._tried(schema).fields

    def _tried(self, schema: Schema) -> _Trial:
        """Return what the function does to rows of a schema. It is tried once for each."""
        trials, key = _TRIALS.setdefault(self._code.resolved, {}), tuple(schema.items())
        if key not in trials:
            with np.errstate(all="ignore"):
                columns, handed_on = self._trial(schema)
            trials[key] = _Trial(schema_of(columns), handed_on)
        return trials[key]

    def _trial(self, schema: Schema) -> tuple[Batch, dict[str, str]]:
        """Call the function on made-up rows first: many fail on no rows, or mistype them."""
        try:
            return self._call({name: made_up(field) for name, field in schema.items()})
        except _Raised as error:
            try:
                return self._call(empty_batch(schema))
            except DaskshardError:
                raise DaskshardError(
                    f"{error} That was on made-up rows, to learn its fields' types. "
                    "Correct it, or if it needs real rows, state the types under `makes`."
                ) from None


def parse_type(text: str) -> Field:
    """Return a type that is written as under `makes`."""
    match = _TYPE.fullmatch(text)
    if not match or match[1] not in DTYPES:
        raise UsageError(f"{text!r} is no type. Write one like int64, bytes or float32 (3, 4).")
    lengths = re.findall(r"\w+", match[2] or "")
    return Field(match[1], tuple(None if length == "ragged" else int(length) for length in lengths))


def made_up(field: Field) -> Column:
    """Return the rows that a function is tried on."""
    length = _TRIAL_LENGTH if field.ragged else 1
    shape = (_TRIAL_ROWS * length, *field.item_shape)
    values = np.full(shape, b"1" if field.dtype == TEXT else 1, field.numpy_dtype)
    return Ragged(values, np.arange(_TRIAL_ROWS + 1) * length) if field.ragged else values


def for_user(column: Column) -> Array | list[Array]:
    """Return a column as arrays that the function may change."""
    if isinstance(column, Ragged):
        return np.split(column.values.copy(), column.offsets[1:-1]) if len(column) else []
    return column.copy() if isinstance(column, np.ndarray) else values_of(with_zeros(column))


def _stored(value: Any) -> Array:
    """Return a user's array in a dtype that records hold."""
    if np.ma.is_masked(value):  # `asarray` would lay bare what is under the mask
        if value.dtype.kind not in "fc":
            raise ValueError(f"it has masked values, and {value.dtype} has no NaN to put for them")
        value = value.filled(np.nan)
    # NumPy's own text types would lose trailing zero bytes.
    text = isinstance(value, list) and value and isinstance(value[0], (str, bytes))
    values = np.asarray(value, object if text else None)
    if not values.ndim:
        raise ValueError("it is one value for all rows")
    if values.dtype.kind not in "OSUT":
        if values.dtype.name not in DTYPES:
            raise ValueError(f"it is {values.dtype}")
        return values.astype(values.dtype.name, copy=False)
    items = values.reshape(-1).tolist()
    for item in items:
        if not isinstance(item, (str, bytes)):
            raise ValueError(f"it holds objects of type {type(item).__name__}")
    texts = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    return np.array(texts, object).reshape(values.shape)


def as_sparse_as(before: Column | None, column: Column) -> Column:
    """Make a column sparse again if it was so before, and has kept its shape."""
    if not (isinstance(before, Sparse) and isinstance(column, np.ndarray)):
        return column
    same = field_of(column).shape == before.shape and column.dtype != object
    return Sparse.from_dense(column) if same else column
