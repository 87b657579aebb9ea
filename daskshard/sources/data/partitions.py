"""Cutting a user's data into partitions, each of which becomes a `Table` by itself.

Dask is imported only for data that is Dask's, and so has imported it already.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from daskshard.core.cuts import fill
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError, naming
from daskshard.sources.arrays.columns import (
    Columns,
    common_length,
    guessed_row_bytes,
    is_xarray,
    named_arrays,
    overlap,
    rows_between,
)
from daskshard.sources.arrays.conversion import table_of
from daskshard.sources.arrays.table import Table
from daskshard.sources.data import NAME
from daskshard.sources.netcdf.xarray import dataset_table, narrowed

if TYPE_CHECKING:
    from daskshard.sources.data.calls import Calls

Result = TypeVar("Result")

_PRINTED_OBJECT = re.compile(r"\[.*\]|b'.*'|True|False", re.DOTALL)
_PARTITION_BYTES = 32 * 2**20  # not the job's `piece_bytes`, on which shards must not depend


@dataclass(frozen=True)
class Partitions:
    """The parts of some data in order, and what makes a table of one.

    A part is the arguments of `convert`. Some are Dask's delayed values if `delayed`, and the
    others are views of what this process holds.
    """

    parts: Sequence[tuple[Any, ...]]
    convert: Callable[..., Table]
    delayed: bool

    def apply(self, function: Callable[[Table], Result], number: int) -> Result:
        """Return `function` of a partition that this process holds."""
        return _apply(self.convert, function, number, *self.parts[number])

    def tasks(self, function: Callable[[Table], Any]) -> Calls:
        """Return a call of `function` for each of Dask's partitions."""
        from daskshard.sources.data.calls import Calls

        call = functools.partial(_apply, self.convert, function)
        return Calls.of(call, [(n, *part) for n, part in enumerate(self.parts)], "read-data")

    def results(self, function: Callable[[Table], Result]) -> Sequence[Result]:
        """Return `function` of each partition, from whichever scheduler Dask has now."""
        if not (self.delayed and self.parts):
            return [self.apply(function, number) for number in range(len(self.parts))]
        import dask

        return list(dask.compute(self.tasks(function))[0])


@contextlib.contextmanager
def computing(but: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Give a short error where the user's own computation raises. Theirs is its cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (DaskshardError, MemoryError, *but)):
            raise
        from daskshard.core.user_code.packing import describe

        raise DaskshardError(
            # Dask's own errors give their fix last.
            f"Computing {NAME} failed with {describe(error, most=1000)}. "
            "Correct the code that makes the data."
        ) from error


def _apply(
    convert: Callable[..., Table], function: Callable[[Table], Result], number: int, *part: Any
) -> Result:
    with naming(f"{NAME}, partition {number}"):
        table = convert(*part)
    return function(table)


def partitions_of(data: Any, fields: Sequence[str] | None, dimension: str | None) -> Partitions:
    """Cut a dataframe, an xarray Dataset, or arrays. None of their values is computed."""
    if dimension is not None and not is_xarray(data):
        raise UsageError("`dimension` is for an xarray Dataset. Leave it out.")
    with naming(NAME):
        if is_xarray(data):
            return _of_dataset(data, fields, dimension)
        if _is_dask(data) and hasattr(type(data), "key"):  # a delayed value
            return Partitions([(data,)], functools.partial(_table, fields), True)
        if _is_dask(data) and hasattr(data, "index"):
            return _of_dask_frame(data, fields)
        if not isinstance(data, (pd.DataFrame, pd.Series)):
            arrays = named_arrays(data, fields)
            if any(map(_is_dask, arrays.values())):
                return _of_dask_arrays(arrays, fields)
        columns = Columns.of(data, fields)
        parts = _ranges(columns.rows, columns.row_bytes)
        return Partitions(parts, lambda *rows: table_of(columns.between(*rows), fields), False)


def _is_dask(data: Any) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(data))


def _ranges(rows: int, row_bytes: int) -> list[tuple[int, int]]:
    return list(fill(rows, max(1, _PARTITION_BYTES // max(1, row_bytes)))) if rows else []


def _table(fields: Sequence[str] | None, part: Any) -> Table:
    return table_of(Columns.of(part, fields), fields)


def _of_dask_frame(frame: Any, fields: Sequence[str] | None) -> Partitions:
    if fields is not None and frame.ndim == 2 and frame.columns.nlevels == 1:
        header = pd.DataFrame(columns=frame.columns).rename_axis(frame.index.name)
        named_arrays(header, fields)  # refuses unknown names before anything is computed
        # So that Dask reads and computes no other column.
        frame = frame[[c for c in frame.columns if any(overlap(f, str(c)) for f in fields)]]
    parts = [(part,) for part in frame.to_delayed()]
    return Partitions(parts, functools.partial(_frame_table, fields), True)


def _frame_table(fields: Sequence[str] | None, frame: Any) -> Table:
    """Convert a partition of a Dask dataframe, with a warning if Dask has made text of lists."""
    columns = Columns.of(frame, fields)
    table = table_of(columns, fields)
    firsts = {
        name: series.dropna().head(1).tolist()
        for name, series in columns.arrays.items()
        if isinstance(series.dtype, pd.StringDtype)
    }
    warnings = (
        f"{name!r} holds text that looks like lists, bytes or booleans. Dask makes text of all "
        "objects, unless you make the dataframe under "
        'dask.config.set({"dataframe.convert-string": False}).'
        for name, first in firsts.items()
        if first and _PRINTED_OBJECT.fullmatch(first[0])
    )
    return replace(table, warnings=(*table.warnings, *warnings))


def _of_dask_arrays(arrays: dict[str, Any], fields: Sequence[str] | None) -> Partitions:
    arrays = {name: one.data if is_xarray(one) else one for name, one in arrays.items()}
    if any(_is_dask(one) and not _has_known_rows(one) for one in arrays.values()):
        blocks = {name: _own_blocks(name, one) for name, one in arrays.items()}
        if len(set(map(len, blocks.values()))) > 1:
            counts = listing(f"{name!r} has {len(own):,}" for name, own in blocks.items())
            raise DaskshardError(
                f"Fields of unknown length need the same partitions, but {counts}. Take them from "
                "one dataframe, or call compute_chunk_sizes() on each array."
            )
    else:
        ranges = _ranges(common_length(arrays), sum(map(guessed_row_bytes, arrays.values())))
        blocks = {name: _blocks(one, 0, ranges) for name, one in arrays.items()}
    parts = list(zip(*blocks.values(), strict=True))
    return Partitions(parts, functools.partial(_table_of_blocks, fields, list(blocks)), True)


def _has_known_rows(array: Any) -> bool:
    return hasattr(array, "chunks") and not (array.ndim and math.isnan(array.shape[0]))


def _own_blocks(name: str, collection: Any) -> list[Any]:
    """Return the blocks of rows of an array or a series that can't be cut anew."""
    if not _is_dask(collection):
        raise DaskshardError(
            f"{name!r} can't be lined up with Dask's fields of unknown length. Make it a column "
            "of their dataframe, or call compute_chunk_sizes() on each array."
        )
    if not hasattr(collection, "chunks"):
        return list(collection.to_delayed(optimize_graph=False))
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed(optimize_graph=False).ravel())


def _blocks(array: Any, axis: int, ranges: Sequence[tuple[int, int]]) -> list[Any]:
    """Return a block for each range along an axis, which is delayed if the array is Dask's."""
    if not _is_dask(array):
        return [rows_between(array, *rows) for rows in ranges]
    if not ranges:
        return []
    chunks: list[Any] = [-1] * array.ndim
    chunks[axis] = tuple(stop - start for start, stop in ranges)
    # Arrays that are optimized one by one would each compute what they share.
    return list(array.rechunk(tuple(chunks)).to_delayed(optimize_graph=False).ravel())


def _table_of_blocks(fields: Sequence[str] | None, names: Sequence[str], *blocks: Any) -> Table:
    return _table(fields, dict(zip(names, blocks, strict=True)))


def _of_dataset(dataset: Any, fields: Sequence[str] | None, dimension: str | None) -> Partitions:
    dataset, axis = narrowed(dataset, fields, dimension)
    steps = dataset.sizes[axis]
    row_bytes = sum(
        one.nbytes // (max(1, steps) if axis in one.dims else 1)
        for name, one in dataset.variables.items()
        if axis in one.dims or name in (fields or ())
    )
    ranges = _ranges(steps, row_bytes)
    lazy = {name: one for name, one in dataset.variables.items() if _is_dask(one)}
    if not lazy:
        views = [(dataset.isel({axis: slice(*rows)}),) for rows in ranges]
        return Partitions(views, functools.partial(_dataset_table, fields, axis), False)

    blocks = [
        _blocks(one.data, one.dims.index(axis), ranges)
        if axis in one.dims
        else [one.data.rechunk(-1).to_delayed(optimize_graph=False).item()] * len(ranges)
        for one in lazy.values()
    ]
    headers = {
        name: (one.dims, one.attrs, one.encoding, name in dataset.coords)
        for name, one in lazy.items()
    }
    rest, order = dataset.drop_vars(list(lazy)), list(dataset.variables)
    parts = [
        (rest.isel({axis: slice(*rows)}, missing_dims="ignore"), *own)
        for rows, *own in zip(ranges, *blocks, strict=True)
    ]
    join = functools.partial(_joined, headers, order)
    return Partitions(parts, functools.partial(_joined_table, fields, axis, join), True)


def _joined_table(
    fields: Sequence[str] | None, axis: str, join: Callable[..., Any], *part: Any
) -> Table:
    return _dataset_table(fields, axis, join(*part))


def _joined(headers: dict[Any, Any], order: list[Any], rest: Any, *blocks: Any) -> Any:
    """Return a dataset in memory again, from the computed blocks and all that wasn't Dask's."""
    import xarray

    variables, coordinates = dict(rest.variables), list(rest.coords)
    for (name, header), block in zip(headers.items(), blocks, strict=True):
        dimensions, attributes, encoding, is_coordinate = header
        variables[name] = xarray.Variable(dimensions, block, attributes, encoding)
        if is_coordinate:
            coordinates.append(name)
    dataset = xarray.Dataset({name: variables[name] for name in order}, attrs=rest.attrs)
    return dataset.set_coords(coordinates)


def _dataset_table(fields: Sequence[str] | None, axis: str, dataset: Any) -> Table:
    return dataset_table(dataset.compute(), fields, axis)
