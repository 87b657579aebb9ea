"""Steps that change each value by a fixed rule."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from daskshard.batch import Column, with_values
from daskshard.declarations import declaration, tag
from daskshard.errors import DaskshardError
from daskshard.steps.base import Changed, FieldStep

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


@declaration
class Cast(FieldStep):
    """Change a field's dtype. Floats may round; any other change of a value is an error."""

    dtype: Dtype
    type: Literal["cast"] = tag("cast")

    def transform(self, column: Column, changed: Changed) -> Column:
        values = self.numbers(column)
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(self.dtype, copy=False)
            if np.can_cast(values.dtype, cast.dtype):
                return with_values(column, cast)
            if cast.dtype.kind != "f":
                wrong = (cast.astype(values.dtype) != values) | ((cast < 0) != (values < 0))
            elif (wrong := np.isinf(cast)).any():
                wrong &= np.isfinite(values)
        if wrong.any():
            raise DaskshardError(
                f"{self.field!r} holds {values[wrong][0]}, which {self.dtype} can't hold. "
                "Choose a wider dtype, or filter out such rows."
            )
        return with_values(column, cast)


@declaration
class LogCompress(FieldStep):
    """``sign(x) * log2(1 + |x|)``, in float64. Zeros stay."""

    type: Literal["log_compress"] = tag("log_compress")

    def transform(self, column: Column, changed: Changed) -> Column:
        values = self.numbers(column)
        result = np.abs(values, dtype=np.float64)
        np.log1p(result, out=result)
        result /= math.log(2)
        return with_values(column, np.copysign(result, values, out=result))
