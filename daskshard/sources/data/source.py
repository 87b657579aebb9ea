"""Rows of a dataframe, a Dataset or arrays that a program holds."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import pydantic

from daskshard.core.batch import Batch
from daskshard.core.calls import shown
from daskshard.core.declarations import Names, declaration, tag
from daskshard.core.schema import Schema, unify
from daskshard.core.storage.files import Folder
from daskshard.errors import DaskshardError
from daskshard.sources.base import Description, Input, Piece, Source
from daskshard.sources.data import NAME

if TYPE_CHECKING:
    from daskshard.sources.data.copying import Computed
    from daskshard.sources.data.partitions import Partitions

_LOCATION = "python://data"


def is_data(value: Any) -> bool:
    """Tell rows from paths, which may come in an array or a series of text too."""
    if isinstance(value, Mapping) or any(hasattr(value, n) for n in ("columns", "dask", "layout")):
        return True
    return getattr(getattr(value, "dtype", None), "kind", "O") not in "OSUT"


@dataclass(frozen=True, eq=False)
class _Given:
    """A user's data, or the name and folder of their function that returns it.

    Within a build, `rows` is the copy of it.
    """

    value: Any
    folder: str | None = None
    rows: Input | None = None

    def __eq__(self, other: object) -> bool:  # a dataframe's own gives a dataframe
        if not isinstance(other, _Given):
            return False
        return self.value is other.value or (
            isinstance(self.value, str) and str(self) == str(other)
        )

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return self.value if isinstance(self.value, str) else f"<{type(self.value).__name__}>"

    def get(self) -> Any:
        if not isinstance(self.value, str):
            return self.value
        from daskshard.core.user_code.finding import UserCode
        from daskshard.core.user_code.packing import describe

        function = UserCode.of_name(self.value, self.folder, "function").resolved.function
        try:
            return function()
        except (Exception, SystemExit) as error:
            raise DaskshardError(
                f"{self.value} failed with {describe(error)}. It must take no arguments, and "
                "return the data."
            ) from error


def _given(value: Any, _: Any, info: pydantic.ValidationInfo) -> _Given:
    if isinstance(value, _Given):
        return value
    folder = (info.context or {}).get("folder")
    is_name = isinstance(value, str) and re.fullmatch(r"\w[^:/\\]*:[\w.]+", value)
    if not (is_name or (info.context is None and (is_data(value) or hasattr(value, "dtype")))):
        raise ValueError(
            "expected a dataframe, an xarray Dataset or a dict of arrays, or the module:function "
            f"that returns one, not {shown(value)}."
        )
    return _Given(value, folder or None)


if TYPE_CHECKING:
    _Data: TypeAlias = Any
else:
    _Data = Annotated[str, pydantic.WrapValidator(_given)]


@dataclass(frozen=True)
class _Rows(Input):
    """The data. Once a build has computed it into a `folder`, its content is its `version`."""

    folder: Folder | None = None
    size: int = 0
    version: str = ""
    computed: Sequence[Computed] = dataclasses.field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        return NAME

    def versions(self) -> list[tuple[str, int, str]]:
        return [(_LOCATION, self.size, self.version)] if self.version else []

    def check_unchanged(self) -> None:
        """A build reads its own copy, which it checks piece by piece."""

    def sole_location(self) -> None:
        """There is no file to blame or to skip."""


@declaration
class Data(Source):
    """A Dask or pandas dataframe, an xarray Dataset, or a dict of arrays with the rows first.

    A build computes it once, partition by partition, into the output folder. What is Dask's is
    computed on the cluster. The dataset is up to date only if every value is as before.

    Parameters
    ----------
    data
        The data, or ``module:function`` for a function without arguments that returns it.
    fields
        The columns or variables to read; by default, all.
    dimension
        A Dataset's row axis; by default time, or else the first axis.

    Examples
    --------
    >>> import numpy as np
    >>> source = Data({"image": np.zeros((100, 8, 8), "uint8"), "label": np.arange(100) % 10})
    >>> daskshard.plan(daskshard.Job(source)).fields
    {'image': 'uint8 (8, 8)', 'label': 'int64'}
    """

    data: _Data = dataclasses.field(metadata={"opaque": True})
    fields: Names | None = None
    _: KW_ONLY
    dimension: str | None = None
    type: Literal["data"] = tag("data")

    def partitions(self, data: Any) -> Partitions:
        """Cut the data that was given, or that its function has returned."""
        from daskshard.sources.data.partitions import partitions_of

        return partitions_of(data, self.fields, self.dimension)

    def copied_to(self, folder: Folder, computed: Sequence[Computed]) -> Data:
        """Return the source that reads the computed partitions from their folder."""
        from daskshard.sources.data.copying import digest_of

        size = sum(size for one in computed for _, size in one.row_sizes)
        rows = _Rows(folder, size, digest_of(computed), computed)
        return dataclasses.replace(self, data=dataclasses.replace(self.data, rows=rows))

    def locate(self) -> tuple[list[Input], list[str]]:
        return [self.data.rows or _Rows()], []  # one input, so that windows span partitions

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        assert isinstance(input, _Rows)
        computed = input.computed if input.folder else self._looked_at(piece_bytes)
        filled = {f"partition {n}": one for n, one in enumerate(computed) if one.copies}
        if not filled:
            return Description({}, [])
        pieces, start = [], 0
        light = dataclasses.replace(input, computed=())  # every task carries it
        for copy in (copy for one in computed for copy in one.copies):
            pieces.append(Piece(light, start, start + copy.rows, copy.nbytes, copy.digest))
            start += copy.rows
        return Description(
            unify(((name, one.schema) for name, one in filled.items()), parts="partitions"),
            pieces,
            row_sizes=[run for one in computed for run in one.row_sizes],
            file_warnings=list(dict.fromkeys(text for one in computed for text in one.warnings)),
            meanings=next(iter(filled.values())).meanings,
        )

    def _looked_at(self, piece_bytes: int) -> Sequence[Computed]:
        """Compute the partitions for a dry run, which keeps none of their rows."""
        from daskshard.sources.data.copying import copy_table
        from daskshard.sources.data.partitions import computing

        with computing():
            partitions = self.partitions(self.data.get())
            return partitions.results(functools.partial(copy_table, None, piece_bytes))

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        from daskshard.sources.data.copying import read_copy

        assert isinstance(piece.input, _Rows)
        assert piece.input.folder is not None
        return read_copy(piece.input.folder, piece.detail).in_schema(schema)

    @property
    def location(self) -> str:
        return NAME

    def for_tasks(self) -> Source:
        return dataclasses.replace(self, data={}) if self.data.rows else self
