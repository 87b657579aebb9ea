"""An xarray Dataset, which is read as a NetCDF file is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskshard.core.batch import Batch, values_of
from daskshard.core.schema import Schema
from daskshard.core.storage.files import File
from daskshard.sources.arrays.table import Table
from daskshard.sources.convert import nullable, with_mask
from daskshard.sources.netcdf.file import related
from daskshard.sources.netcdf.header import Header, header_of, with_repeated
from daskshard.sources.netcdf.meanings import Describer
from daskshard.sources.netcdf.pieces import with_shape
from daskshard.sources.netcdf.series import no_variable, require_rows
from daskshard.sources.netcdf.stored import StoredArrays
from daskshard.sources.netcdf.values import DEFAULT_FILLS
from daskshard.sources.netcdf.xarray_variables import coordinate_links, dataset_arrays

_DATASET = File("the Dataset", 0, "")  # its name in messages
# Attributes for what only the whole dataset tells. Every range of it keeps them.
_WARNINGS, _LINKS = "daskshard_warnings", "daskshard_links"


def narrowed(dataset: Any, fields: Sequence[str] | None, dimension: str | None) -> tuple[Any, str]:
    """Return the dataset with just what the fields need, and its row axis. Nothing is computed."""
    dataset = _with_names(dataset)
    links = coordinate_links(dataset)
    arrays = dataset_arrays(dataset, links, loaded=False)
    header = header_of(_DATASET, arrays, dimension, fields, exact=False)
    require_rows([header], fields, dimension)
    axis = str(header.axis)
    needed = _needed(header, arrays, [*header.types, *_repeated(header, fields)])
    indexes = dataset.xindexes
    kept = dataset.drop_vars([n for n in dataset.variables if not (n in needed or n in indexes)])
    # A snapshot's variables gain the row axis, as its one step.
    snapshot = {variable.path for variable in header.known.values() if variable.repeated}
    stepped = {
        name: variable.set_dims({axis: 1, **variable.sizes})
        for name, variable in kept.variables.items()
        if name in snapshot
    }
    kept = kept.drop_vars(stepped).assign(stepped)
    warnings = () if fields else tuple(map(_as_clause, header.warnings()))
    kept.attrs = {_WARNINGS: warnings, _LINKS: links}
    return kept, axis


def _with_names(data: Any) -> Any:
    """Return a Dataset, or a DataArray as one, in which every name is text."""
    if not hasattr(data, "data_vars"):
        free = next(name for name in ("x", "values") if name not in {*data.dims, *data.coords})
        data = data.to_dataset(name=free if data.name is None else data.name)
    others = {name: str(name) for name in (*data.variables, *data.dims) if type(name) is not str}
    return data.rename(others) if others else data


def dataset_table(dataset: Any, fields: Sequence[str] | None, dimension: str) -> Table:
    """Return all rows of a dataset in memory: what `narrowed` gave, or a range of its rows."""
    links = dataset.attrs.get(_LINKS) or coordinate_links(dataset)
    arrays = dataset_arrays(dataset, links, loaded=True)
    header = header_of(_DATASET, arrays, dimension, fields, exact=True, whole=False)
    require_rows([header], fields, dimension)
    describer = Describer(arrays, header.known, dimension, header.types)
    meanings = {name: describer.meaning(header.known[name]) for name in header.types}
    header = replace(header, meanings=meanings)
    header = with_repeated(header, arrays, _repeated(header, fields), exact=True)

    batch: Batch = {}
    schema: Schema = {}
    for name, value in header.types.items():
        variable = header.known[name]
        raw = np.ascontiguousarray(variable.raw(arrays, variable.dimensions.index(dimension)))
        field = with_shape(value, (None,) if variable.ragged else raw.shape[1:])
        column = variable.decode(raw, field)
        if raw.dtype == object and not variable.ragged:
            missing = np.equal(raw, np.array(None))
            if missing.any():
                column = with_mask(np.where(missing, b"", values_of(column)), missing)
                field = nullable(field)
            field = replace(field, all_null=bool(missing.all()))
        batch[name], schema[name] = column, field

    # Only its values tell that a variable of objects has no type.
    untyped = [] if fields else replace(header, grid=frozenset(arrays)).warnings()
    untyped += [
        f"{name!r} holds {DEFAULT_FILLS['float64']:.3g}, which NetCDF stores where nothing was "
        "written. It stays a number: mask it with `where`, or read the file with sources.NetCDF."
        for name, column in batch.items()
        if schema[name].dtype in ("float32", "float64")
        and (values_of(column) == DEFAULT_FILLS["float64"]).any()
    ]
    warnings = (*dataset.attrs.get(_WARNINGS, ()), *map(_as_clause, untyped))
    return Table(batch, schema, header.meanings, tuple(dict.fromkeys(warnings)))


def _repeated(header: Header, fields: Sequence[str] | None) -> list[str]:
    """Return the variables among `fields` that lack the row axis, or raise if one gives nothing."""
    found = []
    for name in fields or ():
        if not any(own in header.types for own in header.named(name)):
            if not (variables := header.repeatable(name, header.axis)):
                raise no_variable(name, [header], header.axis)
            found += variables
    return found


def _needed(header: Header, arrays: StoredArrays, fields: Sequence[str]) -> set[str]:
    """Return the fields' variables, and those that may say where their values are."""
    needed = {header.known[name].path for name in fields}
    # Bounds take their unit from the variable that names them.
    needed |= {
        path for path in arrays if needed & {*related(arrays, path, "bounds", "climatology")}
    }
    return needed | {
        path
        for path, array in arrays.items()
        if header.axis not in array.dimensions and (path in header.grid or len(array.shape) < 2)
    }


def _as_clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
