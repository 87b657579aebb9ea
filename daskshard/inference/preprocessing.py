"""`preprocessing`, and the `Preprocessing` that it gives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch, concat, take
from daskshard.core.calls import WrongCall, checked_function, require_path, shown
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Schema
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import listing, printable, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.format.layout import Feature
from daskshard.inference.parts import (
    Arrays,
    OtherType,
    Part,
    as_loaded,
    refuse_new_masks,
    written,
)
from daskshard.inference.reading import Rows, read_rows
from daskshard.inference.saved import Saved, open_saved, write_saved
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.stored import Functions, Withheld, stored_steps

__all__ = ["Preprocessing", "preprocessing"]

_LISTED = 20  # fields in a repr


@checked_function()
def preprocessing(path: PathLike, *, functions: Functions | None = None) -> Preprocessing:
    """Return what a build did to its rows, to do to new ones. It needs no Dask and no framework.

    Parameters
    ----------
    path
        A dataset's folder or URL, or the file that `Preprocessing.save` wrote.
    functions
        Your own steps, each under the name that the dataset has for it, as in
        ``{"module:name": f}``. No other code is imported or run.

    Examples
    --------
    >>> import tempfile, daskshard, pandas
    >>> folder = tempfile.mkdtemp()
    >>> trips = pandas.DataFrame({"miles": [1.0, 3.0], "fare": [5.0, 9.0]})
    >>> job = daskshard.recipes.auto(trips, standardize=["miles", "fare"])
    >>> _ = daskshard.build(job, f"{folder}/out", quiet=True)
    >>> preprocessing(f"{folder}/out").save(f"{folder}/model.json")
    >>> prepare = preprocessing(f"{folder}/model.json")
    >>> prepare({"miles": [2.0, 4.0]}, fields=["miles"])
    {'miles': array([0., 2.], dtype=float32)}
    >>> prepare.restore("fare", [0.5])
    array([8.])
    """
    require_path("preprocessing: path", path, "a dataset's folder, or a file that `save` wrote")
    if not isinstance(functions, Mapping | None):
        raise WrongCall(
            f"preprocessing: functions: expected a dict, not {shown(functions)}. "
            'Write it like functions={"module:name": f}.'
        )
    return Preprocessing(*open_saved(path), dict(functions or {}))


class _Request(NamedTuple):
    """Some fields with their null masks, the arrays that they are loaded as, and their steps."""

    fields: Schema
    features: list[Feature]
    part: Part


class Preprocessing:
    """A dataset's filters and fitted steps, for rows in memory. `preprocessing` makes it.

    Call it on rows. It can be pickled, and shared among threads.

    See Also
    --------
    preprocessing : Has an example.
    """

    def __init__(self, saved: Saved, where: str, functions: Functions) -> None:
        self._saved, self._where, self._functions = saved, where, functions
        self._steps = stored_steps(saved.steps, saved.footprints, where, functions)
        # Threads may work out the same entry at once, and come to equal ones.
        self._requests: dict[tuple[str, ...] | None, _Request] = {}

    @checked_function()
    def __call__(self, raw: Any, fields: Sequence[str] | str | None = None) -> Arrays:
        """Return rows as a loader's batch would hold them, bit for bit. No row is dropped.

        Parameters
        ----------
        raw
            A dataframe with the input's columns, or a dict of arrays with the rows first.
        fields
            The fields to give; by default, all. Only their inputs are needed.
        """
        request = self._request(fields)
        with self._running(request.part, "These fields"):
            groups = read_rows(raw, request.part, partial(self._advice, request))
            results = [self._written(rows, request) for rows in groups]
        return as_loaded(_in_order(groups, results), request.features)

    @checked_function()
    def keep(self, raw: Any) -> Array:
        """Return whether each row passes the job's filters. Only their inputs are needed."""
        if cause := self._saved.unknown_filters:
            raise DaskshardError(f"The filters of {self._where} can't be repeated: {cause}.")
        part = self._filters
        with self._running(part, "The filters"):
            groups = read_rows(raw, part, lambda names: "The filters need that.")
            results: list[Batch] = [{"kept": part.keep(rows.batch)} for rows in groups]
        return np.asarray(_in_order(groups, results)["kept"])

    @checked_function()
    def restore(self, name: str, values: Any) -> Array:
        """Bring rows of a scaled field, or a model's predictions of it, back to physical units."""
        if not isinstance(name, str):
            raise WrongCall(
                f"restore: expected a field's name first, not {shown(name)}. "
                'Write it like restore("y", predictions).'
            )
        if hasattr(values, "detach"):  # PyTorch's, which may track gradients or be on a GPU
            values = values.detach().cpu()
        saved = self._saved
        return self._way_back.restore(
            saved.input_fields, name, np.asarray(values), saved.fields.get(name)
        )

    @checked_function()
    def save(self, path: PathLike) -> None:
        """Write one JSON file, with any `Lookup`'s table, from which `preprocessing` gives this."""
        require_path("save: path", path, "the path or URL of a file")
        write_saved(self._saved, path)

    @cached_property
    def _way_back(self) -> Pipeline:
        return Pipeline(steps=stored_steps(self._saved.steps, self._saved.footprints, self._where))

    @cached_property
    def _filters(self) -> Part:
        names = [name for one in self._saved.filters for name in one.reads]
        with self._naming_functions("The filters"):
            return Part.of(self._saved, self._steps[: self._saved.derived], names)

    def _request(self, fields: Any) -> _Request:
        key = None if fields is None else _as_names(fields)
        if key not in self._requests:
            features = self._saved.format.loaded_features()
            owners = {own.name: own.lengths_of or own.name for own in features}
            for name in key or ():
                if name not in owners:
                    raise UsageError(f"There is no field {name!r}. {suggestion(name, owners)}")
            asked = {owners[name] for name in key or owners}
            chosen = {
                name: field
                for name, field in self._saved.fields.items()
                if name in asked or field.mask_of in asked
            }
            features = [own for own in features if owners[own.name] in chosen]
            with self._naming_functions("These fields"):
                part = Part.of(self._saved, self._steps, list(chosen))
            self._requests[key] = _Request(chosen, features, part)
        return self._requests[key]

    def _written(self, rows: Rows, request: _Request) -> Batch:
        flat = request.part.apply(rows.batch)
        try:
            if rows.misfit:
                refuse_new_masks(flat, request.fields, self._saved.fields)
            return written(flat, request.fields)
        except OtherType as error:
            name = str(error)
            fix = (
                "Hand in the functions that the dataset was built with."
                if request.part.runs_user_code
                else f"{self._where} is damaged: save or build it again."
            )
            raise DaskshardError(
                rows.misfit or f"The steps didn't give {name!r} as {request.fields[name]}. {fix}"
            ) from None

    def _running(self, part: Part, subject: str) -> contextlib.AbstractContextManager[None]:
        """Refuse a part that can't run, and say how to hand in a step that it lacks."""
        if part.held_up:
            raise DaskshardError(f"{subject} need a step that can't run. {part.held_up}")
        return self._naming_functions(subject)

    @contextlib.contextmanager
    def _naming_functions(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Withheld as withheld:
            raise UsageError(
                f"{subject} need your own step {withheld.function}, which runs only if you hand it "
                f'in: preprocessing(path, functions={{"{withheld.function}": f}}).'
            ) from None

    def _advice(self, request: _Request, inputs: set[str]) -> str:
        """Say which of the fields that were asked for can do without some inputs."""
        own = (name for name, field in request.fields.items() if field.mask_of is None)
        others = [name for name in own if inputs.isdisjoint(self._request(name).part.inputs)]
        if not others:
            return ""
        return f"For the fields that do without, give fields=[{listing(map(repr, others), 12)}]."

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessing, (self._saved, self._where, self._functions)

    def __repr__(self) -> str:
        saved, inputs = self._saved, fold_schema(self._saved.input_fields)
        used = {*self._request(None).part.inputs, *self._request(None).part.optional}
        used.update(self._filters.inputs)
        needs = [
            f"{name}: {field}" + self._columns_text(name)
            for name, field in inputs.items()
            if name in used
        ]
        gives = [
            f"{name}: {field}{self._needs_text(name) if place < _LISTED else ''}"
            for place, (name, field) in enumerate(saved.fields.items())
        ]
        drops = list(dict.fromkeys(one.cause for one in saved.filters))
        lines = [f"Preprocessing of {self._where}"]
        for title, entries in {"inputs": needs, "fields": gives, "`keep` drops": drops}.items():
            lines += [f"  {title}"] if entries else []
            lines += [f"    {entry}" for entry in entries[:_LISTED]]
            if len(entries) > _LISTED:
                lines.append(f"    and {len(entries) - _LISTED:,} more")
        return printable("\n".join(lines))

    def _columns_text(self, name: str) -> str:
        tensor = self._saved.tensors.get(name)
        return f", or the columns {listing(tensor.columns, 4)}" if tensor else ""

    def _needs_text(self, name: str) -> str:
        part = self._request(name).part
        functions = (str(getattr(step, "function", "")) for step in part.steps)
        lacking = [own for own in dict.fromkeys(functions) if own and own not in self._functions]
        text = f", from {listing(part.inputs)}" if part.inputs else ""
        text += f"; needs the function {listing(lacking)}" if lacking else ""
        return text + ("; has a step that can't run" if part.held_up else "")


def _as_names(fields: Any) -> tuple[str, ...]:
    if isinstance(fields, str):
        return (fields,)
    names = tuple(fields) if hasattr(fields, "__iter__") else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise WrongCall(f'fields: expected names, as in fields=["X"], not {shown(fields)}.')
    return names


def _in_order(groups: list[Rows], results: list[Batch]) -> Batch:
    """Join what the groups of rows gave, in the order in which the rows came."""
    if len(groups) == 1:
        return results[0]
    places = np.concatenate([rows.places for rows in groups if rows.places is not None])
    joined = {name: concat([own[name] for own in results]) for name in results[0]}
    return take(joined, places.argsort())
