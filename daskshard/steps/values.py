"""Steps that change each value by a fixed rule."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import (
    Array,
    Batch,
    Column,
    Unmasked,
    unmasked,
    values_of,
    with_data,
    with_values,
)
from daskshard.core.declarations import declaration, tag
from daskshard.core.missing import missing_values
from daskshard.errors import DaskshardError
from daskshard.steps.base import Earlier, InvertibleStep, ValueStep
from daskshard.steps.changes import Changed
from daskshard.steps.columns import column_named
from daskshard.steps.spelling import shown, spelled_numbers

Dtype = Literal[
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]


_NUMBER: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
    int | float | bool, config=pydantic.ConfigDict(defer_build=True)
)


def number_from(name: str, value: Any) -> Any:
    """Return a user's value for a field of numbers, which a job file may give as text."""
    try:
        return _NUMBER.validate_python(value) if isinstance(value, str) else value
    except ValueError:
        raise DaskshardError(
            f"{name!r} holds numbers, so it can't take the text {value!r}. Give a number."
        ) from None


def cast(name: str, values: Array, dtype: str) -> Array:
    """Return the values of a field in another dtype, which may round them if it is a float."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = values.astype(dtype, copy=False)
        if np.can_cast(values.dtype, result.dtype):
            return result
        if result.dtype.kind != "f":
            wrong = (result.astype(values.dtype) != values) | ((result < 0) != (values < 0))
        elif (wrong := np.isinf(result)).any():
            wrong &= np.isfinite(values)
    if wrong.any():
        raise _not_held(name, values[wrong][0], dtype)
    return result


def _not_held(name: str, value: Any, dtype: str) -> DaskshardError:
    fix = "Choose a wider dtype" if value == value else "Fill it with a fill_missing step first"
    return DaskshardError(
        f"{name!r} holds {value}, which {dtype} can't hold. {fix}, or filter out such rows."
    )


@declaration
class Cast(ValueStep):
    """Change a field's dtype. Floats may round; any other change of a value is an error.

    Text that spells numbers, as that of `mass=2.5` folders does, becomes those numbers.

    Examples
    --------
    >>> Cast("a", "uint8").apply({"a": np.array([1.0, 255.0])}, {})
    {'a': array([  1, 255], dtype=uint8)}
    """

    dtype: Dtype
    type: Literal["cast"] = tag("cast")
    keeps_units = True
    rescales = False

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        column = column_named(batch, self.field)
        if values_of(column).dtype == object:
            data = with_values(unmasked(column), self._spelled(column))
            column = with_data(column, data)
            batch = {**batch, self.field: column}
        if self.dtype.startswith("float"):
            return super().compute(batch, changed)
        # Only floats have NaN, so here the fillers of missing values stay.
        return {**batch, self.field: with_data(column, self.transform(unmasked(column), changed))}

    def _spelled(self, column: Column) -> Array:
        """Return the numbers of a column of text, in the widest type of the dtype's kind."""
        texts, floats = values_of(column), self.dtype.startswith("float")
        if (missing := missing_values(column)) is not None:
            texts = np.where(missing, np.array(b"nan" if floats else b"0", object), texts)
        numbers, wordy = spelled_numbers(texts)
        if wordy.any():
            raise DaskshardError(
                f"{self.field!r} holds the text {shown(texts[wordy][0])}, which is no number. "
                "Filter out such rows, or number the texts with a Vocabulary step."
            )
        if floats:
            return numbers.astype(np.float64)
        limits = np.iinfo("uint64" if self.dtype == "uint64" else "int64")
        for number in numbers.flat:
            if not (isinstance(number, int) and limits.min <= number <= limits.max):
                raise _not_held(self.field, number, self.dtype)
        return numbers.astype(limits.dtype)

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        return with_values(column, cast(self.field, self.numbers(column), self.dtype))

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        return earlier.restore(name, values)


@declaration
class LogCompress(InvertibleStep):
    """Compress a wide range of values to ``sign(x) * log2(1 + |x|)``, in float64. Zeros stay.

    Examples
    --------
    >>> LogCompress("a").apply({"a": np.array([-3, 0, 1])}, {})
    {'a': array([-2.,  0.,  1.])}
    """

    type: Literal["log_compress"] = tag("log_compress")

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        values = self.numbers(column)
        result = np.abs(values, dtype=np.float64)
        np.log1p(result, out=result)
        result /= math.log(2)
        return with_values(column, np.copysign(result, values, out=result))

    def undo(self, values: Array) -> Array:
        return np.asarray(np.copysign(np.expm1(np.abs(values) * math.log(2)), values))


@declaration
class Log10(InvertibleStep):
    """Take the base-10 logarithm, in float64. Zeros stay 0, and a negative value is an error.

    Examples
    --------
    >>> Log10("a").apply({"a": np.array([0, 100])}, {})
    {'a': array([0., 2.])}
    """

    type: Literal["log10"] = tag("log10")

    def transform(self, column: Unmasked, changed: Changed) -> Unmasked:
        values = self.numbers(column).astype(np.float64, order="C")
        if (negative := values < 0).any():
            raise DaskshardError(
                f"{self.field!r} holds {values[negative][0]}, which has no logarithm. "
                "Use log_compress, which keeps signs."
            )
        values[values == 0] = 1
        return with_values(column, np.log10(values, out=values))

    def undo(self, values: Array) -> Array:
        return np.where(values == 0, 0.0, 10.0**values)
