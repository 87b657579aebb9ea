"""`preprocessing`, and the `Preprocessing` that it gives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch, concat, take, values_of
from daskshard.core.calls import WrongCall, checked_function, require_path, shown, values_to_restore
from daskshard.core.causes import cause_in_words
from daskshard.core.declarations import as_data
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Schema
from daskshard.core.storage.urls import PathLike
from daskshard.core.wording import listing, printable
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.format.layout import Feature
from daskshard.inference.parts import (
    Arrays,
    OtherType,
    Part,
    as_loaded,
    refuse_new_masks,
    written,
)
from daskshard.inference.raw import Raw
from daskshard.inference.reading import LackingInputs, Rows, numbered, read_rows
from daskshard.inference.saved import Saved, open_saved, write_saved
from daskshard.steps.base import Step
from daskshard.steps.chain import hint_for_absent
from daskshard.steps.narrowed_function import Lacking
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.stored import Functions, Withheld, stored_steps, warn_of_other_code

__all__ = ["Preprocessing", "preprocessing"]

_MOST_LISTED, _MOST_TRACED = 30, 60  # fields whose inputs are sought, for a repr and for an error


@checked_function()
def preprocessing(path: PathLike, *, functions: Functions | None = None) -> Preprocessing:
    """Return a dataset's fitted steps, to apply to new rows. It needs no Dask and no framework.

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
    prepare = Preprocessing(*open_saved(path), dict(functions or {}))
    for warning in warn_of_other_code(prepare._steps, {}):
        warn(warning)
    return prepare


class _Request(NamedTuple):
    """The arrays that are asked for, their fields with all null masks, and the steps for those.

    Without the `unseen_masks`, which weren't asked for, nothing shows that a value is missing.
    """

    features: list[Feature]
    fields: Schema
    unseen_masks: list[str]
    part: Part

    @classmethod
    def of(cls, saved: Saved, steps: Sequence[Step], names: Sequence[str] | None) -> _Request:
        known = {feature.name: feature for feature in saved.format.loaded_features()}
        lengths = {own.lengths_of: own for own in known.values() if own.lengths_of}
        chosen = {}
        for name in names or known:
            if name not in known:
                hint = hint_for_absent(name, known, steps)
                raise UsageError(f"There is no field {name!r}. {hint}")
            chosen[name] = known[name]
            if name in lengths:
                chosen[lengths[name].name] = lengths[name]
        unseen = [
            name
            for name, mask in saved.fields.items()
            if name not in chosen and mask.mask_of in chosen
            if chosen[mask.mask_of].field.numpy_dtype.kind not in "fc"
        ]
        needed = [*(own.lengths_of or own.name for own in chosen.values()), *unseen]
        fields = {name: saved.fields[name] for name in needed}
        return cls(list(chosen.values()), fields, unseen, Part(saved, steps, list(fields)))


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
    def __call__(
        self, raw: Any, fields: Sequence[str] | str | None = None, *, noise: Any = None
    ) -> Arrays:
        """Return rows as a loader's batch would hold them, bit for bit. No row is dropped.

        Parameters
        ----------
        raw
            A dataframe with the input's columns, or a dict of arrays with the rows first.
        fields
            The fields to give; by default, all. Only their inputs are needed.
        noise
            Needed only if a step adds noise. Give a whole number for each row, such as its
            `row_id`, from which its noise follows. False adds none, for measured rows.
        """
        with self._explained():
            request = self._request(fields)
            if noise is False:
                request = request._replace(part=request.part.without_noise)
            groups = read_rows(raw, request.part, partial(self._advice, request))
            groups = numbered(groups, request.part, noise)
            try:
                columns = _in_order(groups, [self._written(rows, request) for rows in groups])
            except Lacking as error:
                if request.part.unusable.intersection(error.fields):
                    raise DaskshardError(
                        f"The step {error.function} needs a table. {request.part.held_up}"
                    ) from None
                advice = self._advice(request, set(error.fields))
                raise DaskshardError(f"{error} {advice}".rstrip()) from None
        for mask in request.unseen_masks:
            if values_of(columns[mask]).any():
                warn(
                    f"Missing values of {request.fields[mask].mask_of!r} look like real ones "
                    f"without {mask!r}. Add that to `fields`."
                )
        return as_loaded(columns, request.features)

    @checked_function()
    def keep(self, raw: Any, *, noise: Any = None) -> Array:
        """Return whether each row passes the job's filters. Only their inputs are needed.

        A filter whose input the rows lack, such as one on the labels, is left out with a warning.
        It is an error if no filter can be applied.

        Parameters
        ----------
        raw
            A dataframe with the input's columns, or a dict of arrays with the rows first.
        noise
            As in a call. It is needed only if a filter tests a field that a step adds noise to.
        """
        if cause := self._saved.unknown_filters:
            raise DaskshardError(f"The filters of {self._where} can't be repeated: {cause}.")
        if not self._saved.filters:
            return np.ones(Raw(raw, {}).rows, bool)
        results: list[Batch] = []
        with self._explained():
            whole, groups = self._read_for_filters(raw)
            whole = whole.without_noise if noise is False else whole
            for rows in numbered(groups, whole, noise):
                part, batch = whole.for_batch(rows.batch)
                results.append({"kept": part.keep(batch, rows.numbers)})
        return values_of(_in_order(groups, results)["kept"])

    @checked_function()
    def restore(self, name: str, values: Any) -> Array:
        """Bring rows of a scaled field, or a model's predictions of it, back to physical units."""
        values = values_to_restore(name, values, 'restore("y", predictions)')
        inputs, stored = self._saved.input_fields, self._saved.fields.get(name)
        return Pipeline(steps=self._own_steps).restore(inputs, name, np.asarray(values), stored)

    @checked_function()
    def save(self, path: PathLike) -> None:
        """Write a JSON file that `preprocessing` opens. It includes the tables of any `Lookup`."""
        require_path("save: path", path, "the path or URL of a file")
        write_saved(self._saved, path)

    @cached_property
    def _own_steps(self) -> tuple[Step, ...]:
        """The steps as a loader has them, with none of the user's handed in."""
        return stored_steps(self._saved.steps, self._saved.footprints, self._where)

    @cached_property
    def _filters(self) -> Part:
        return Part.of_filters(self._saved, self._steps)

    def _read_for_filters(self, raw: Any) -> tuple[Part, list[Rows]]:
        """Return the filters whose inputs the rows have, and those inputs."""
        try:
            return self._filters, read_rows(raw, self._filters, _for_filters)
        except LackingInputs as error:
            part, left_out = self._filters.filters_without(error.names)
            if part is None:
                raise
            for text in left_out:
                warn(
                    f"The filter `{text}` is left out, since the rows lack "
                    f"{listing(map(repr, error.names))}. Rows that it would drop are kept."
                )
        return part, read_rows(raw, part, _for_filters)

    def _request(self, fields: Any) -> _Request:
        key = None if fields is None else _as_names(fields)
        if key not in self._requests:
            self._requests[key] = _Request.of(self._saved, self._steps, key)
        return self._requests[key]

    def _written(self, rows: Rows, request: _Request) -> Batch:
        part, batch = request.part.for_batch(rows.batch)
        flat = part.apply(batch, rows.numbers)
        try:
            if rows.misfit:
                refuse_new_masks(flat, request.fields, self._saved.fields)
            return written(flat, request.fields)
        except OtherType as error:
            name = str(error)
            raise DaskshardError(
                rows.misfit
                or f"{self._where} is damaged: its steps don't give {name!r} as "
                f"{request.fields[name]}. Save or build it again."
            ) from None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Withheld as withheld:
            raise UsageError(
                f"That needs your own step {withheld.function}, which runs only if you hand it "
                f'in: preprocessing(path, functions={{"{withheld.function}": f}}).'
            ) from None

    def _advice(self, request: _Request, inputs: set[str]) -> str:
        """Say which of the fields that were asked for can do without some inputs."""
        asked = [own.name for own in request.features if own.lengths_of is None]
        if len(asked) > _MOST_TRACED:
            return "Name only the fields that you need in `fields`, so that fewer inputs will do."
        others = []
        for name in asked:
            with contextlib.suppress(Withheld):  # what a user's step reads is unknown
                if inputs.isdisjoint(Part(self._saved, self._own_steps, [name]).inputs):
                    others.append(name)
        return (
            f"To get only the fields that don't need this, give fields={others}." if others else ""
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessing, (self._saved, self._where, self._functions)

    def __repr__(self) -> str:
        saved, inputs = self._saved, fold_schema(self._saved.input_fields)
        job = {"filters": as_data(saved.filters)}
        causes = dict.fromkeys(cause_in_words(own.cause, job) for own in saved.filters)
        sections = {
            "inputs": _listed(inputs, self._input_text),
            "fields": _listed(saved.fields, self._field_text),
            "`keep` is False for rows that": list(causes),
        }
        lines = [f"Preprocessing of {self._where}"]
        for title, entries in sections.items():
            lines += [f"  {title}", *(f"    {entry}" for entry in entries)] if entries else []
        return printable("\n".join(lines))

    def _input_text(self, name: str) -> str:
        tensor = self._saved.tensors.get(name)
        return f", or the columns {listing(tensor.columns, 4)}" if tensor else ""

    def _field_text(self, name: str) -> str:
        try:
            part = Part(self._saved, self._own_steps, [name])
        except Withheld as withheld:
            verb = "from" if withheld.function in self._functions else "needs"
            return f", {verb} the function {withheld.function}"
        held_up = ", by a step that can't run" if part.held_up else ""
        return f", from {listing(part.inputs)}{held_up}"


def _for_filters(inputs: set[str]) -> str:
    return "The job's filters need this input."


def _listed(fields: Schema, remark: Callable[[str], str]) -> list[str]:
    """Return a line for each of the first few fields."""
    lines = [f"{name}: {fields[name]}{remark(name)}" for name in list(fields)[:_MOST_LISTED]]
    if len(fields) > len(lines):
        lines.append(f"and {len(fields) - len(lines):,} more")
    return lines


def _as_names(fields: Any) -> tuple[str, ...]:
    if isinstance(fields, str):
        return (fields,)
    if isinstance(fields, (set, frozenset)):  # whose order differs from process to process
        fields = sorted(fields, key=str)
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
