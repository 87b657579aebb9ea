"""`build --like`: the job that treats new files as a dataset's own were treated."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from daskshard.core.declarations import Count
from daskshard.core.missing import fold_schema
from daskshard.core.schema import Schema
from daskshard.core.storage.files import Folder
from daskshard.core.storage.names import MANIFEST
from daskshard.core.storage.urls import absolute
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.filters import AnyFilter, Finite, Where, filter_text, without_fields
from daskshard.format.descriptions import check_layout
from daskshard.format.manifest import Manifest
from daskshard.inference.new_files import NewFiles, finds_files, sources_for
from daskshard.job.job import Batches, Job, Layout
from daskshard.job.stored import SlicedJob, own_steps, stored_option, stored_source
from daskshard.planning.appending import edited_table
from daskshard.sources import AnySource
from daskshard.steps import Cast, Drop, Lookup, Stack
from daskshard.steps.base import Step, ValueStep
from daskshard.steps.chain import fields_after, hint_for_absent
from daskshard.steps.noise import noisy_fields
from daskshard.steps.slicing import sliced
from daskshard.steps.stored import Functions, HandedFunction, Withheld, warn_of_other_code

_MOST_SEARCHED = 200  # inputs or fields, among which an error looks for those that can be had


class Model(NamedTuple):
    """The dataset that another is to be like."""

    folder: Folder
    manifest: Manifest

    @classmethod
    def at(cls, path: str) -> Model:
        folder = Folder(absolute(path))
        if (manifest := Manifest.find(folder)) is None:
            raise DaskshardError(
                f"{folder} has no {MANIFEST} to take a job from. Give --like the folder of a "
                "dataset that daskshard built."
            )
        return cls(folder, manifest)

    @property
    def where(self) -> str:
        return str(self.folder)

    def option(self, name: str, hint: Any, default: Any) -> Any:
        return stored_option(self.manifest, self.where, name, hint, default)


@dataclass(frozen=True)
class _Steps:
    """A dataset's fitted steps, before and after the filters, and its flat input fields."""

    derive: Sequence[Step]
    later: Sequence[Step]
    input_fields: Schema

    @cached_property
    def derived_fields(self) -> Schema:
        """The flat fields that filters see."""
        return fields_after(self.derive, self.input_fields)

    def needs(self, names: Collection[str]) -> list[str]:
        """Return the inputs that some written fields need."""
        steps = [*self.derive, *self.later]
        return list(fold_schema(sliced(steps, self.input_fields, names).inputs))

    def derived_needs(self, name: str) -> set[str] | None:
        """Return the inputs of a field that filters see, or None if it needs a withheld step."""
        try:
            return set(fold_schema(sliced(self.derive, self.input_fields, [name]).inputs))
        except Withheld:
            return None

    def can_derive(self, name: str, inputs: set[str]) -> bool:
        needs = self.derived_needs(name)
        return needs is not None and needs <= inputs


def like_job(
    model: Model,
    paths: Sequence[str],
    *,
    fields: Sequence[str] | None = None,
    functions: Functions | None = None,
    batch_size: int | None = None,
    skip_bad_files: int = 0,
    no_filters: bool = False,
) -> Job:
    """Return a dataset's job with its fitted values, for one split of new files in their order.

    Only the inputs of the written `fields` are needed. It warns of each filter that it leaves out.
    """
    manifest, where = model.manifest, model.where
    row_id = model.option("row_id", str | None, None)
    written = {name: own for name, own in manifest.records.fields.items() if name != row_id}
    stored, derived = own_steps(manifest, where, functions), len(model.option("derive", list, []))
    wanted = _chosen(written, fields, row_id, stored, where)
    steps = _Steps(stored[:derived], stored[derived:], manifest.input_fields)
    filters = [] if no_filters else model.option("filters", list[AnyFilter], [])

    needed = _needs(steps, wanted, written)
    for warning in warn_of_other_code(stored, manifest.origin.dependencies):
        warn(warning)
    ways = [
        NewFiles(source, fold_schema(manifest.input_fields), where, skip_bad_files)
        for source in sources_for(stored_source(manifest, where, functions), paths)
    ]
    files = _first_that_reads(ways, needed, steps, written)
    useful = [name for name in _useful(steps, filters, files.theirs) if name not in needed]
    present = {*needed, *files.available(useful, besides=needed)}
    filters = _applicable(filters, steps, present, model)

    # Sliced from the end: what the later steps and the filters read is what `derive` must give.
    absent = files.theirs.keys() - present
    optional = steps.derived_fields if _has_handed(steps.later) else {}
    underived = [name for name in optional if not steps.can_derive(name, present)]
    late = sliced(steps.later, steps.derived_fields, wanted, underived)
    late_inputs = late.inputs | late.optional
    tested = [name for one in filters for name in one.reads]
    early = sliced(steps.derive, steps.input_fields, [*late_inputs, *tested], absent)
    inputs = early.inputs | early.optional

    found = files.fields(fold_schema(inputs))
    _warn_of_edited_tables(stored, {*early.steps, *(derived + n for n in late.steps)}, model)
    derive = [*_casts(found, inputs, stored, where), *early.steps.values()]
    later, read = list(late.steps.values()), found | inputs  # a source may give more than is asked
    later = [
        *_dropping(fields_after(derive, read), late_inputs),
        *later,
        *_dropping(fields_after(later, late_inputs), wanted),
    ]
    if noisy := noisy_fields([*derive, *later]):
        warn(
            f"Noise is added to {listing(map(repr, noisy))}, as in {where}. For rows that have "
            "their own, call daskshard.preprocessing with noise=False instead."
        )
    job = SlicedJob(
        cast(AnySource, files.reading(fold_schema(inputs))),
        derive=derive,
        filters=filters,
        steps=later,
        seed=model.option("seed", int, 0),
        batches=_batches(model, wanted, batch_size),
        layout=_layout(model, wanted),
        statistics_from=model.folder.url,
        piece_bytes=model.option("piece_bytes", Count, Job.piece_bytes),
        skip_bad_files=skip_bad_files,
        row_id=row_id,
    )
    try:
        check_layout(job)
    except UsageError:  # another program's description, which needs fields that are left out
        return replace(job, layout=replace(job.layout, metadata="none"))
    return job


def _chosen(
    written: Schema,
    names: Sequence[str] | None,
    row_id: str | None,
    steps: Sequence[Step],
    where: str,
) -> Schema:
    """Return the flat fields to write. A field and its null masks stay together."""
    if names is None:
        return written
    names = [name for name in names if name != row_id]
    for name in names:
        if name not in written:
            hint = hint_for_absent(name, written, steps)
            raise UsageError(f"{where} has no field {name!r}. {hint}")
    if not names:
        raise UsageError(f"Give --fields at least one of {listing(written)}.")
    columns = {written[name].mask_of or name for name in names}
    return {name: own for name, own in written.items() if (own.mask_of or name) in columns}


def _needs(steps: _Steps, wanted: Schema, written: Schema) -> list[str]:
    """Return the inputs that the wanted fields need, or say which fields need no withheld step."""
    try:
        return steps.needs(wanted)
    except Withheld as error:
        if not (free := _possible(steps, written, set(steps.input_fields))):
            raise
        better = Withheld(f"{error} {_fields_flag(free)} does without it.")
        better.function = error.function
        raise better from None


def _first_that_reads(
    ways: Sequence[NewFiles], needed: Sequence[str], steps: _Steps, written: Schema
) -> NewFiles:
    """Return the first way to read that gives the needed inputs, or say what the files lack."""
    errors = []
    for files in ways:
        try:
            files.fields(needed)
            return files
        except DaskshardError as error:
            errors.append((files, error))
    found = [(files, error) for files, error in errors if finds_files(files.source)]
    if not found:
        raise errors[0][1]
    for files, failure in found if len(steps.input_fields) <= _MOST_SEARCHED else ():
        if possible := _possible(steps, written, files.available(list(files.theirs))):
            lacking = listing(repr(name) for name in fold_schema(written) if name not in possible)
            raise DaskshardError(
                f"{failure} So these files can't give {lacking} of {files.where}. To write only "
                f"the other fields, give {_fields_flag(possible)}.",
                file=failure.file,
            )
    failure = found[0][1]
    raise DaskshardError(
        f"{failure} With --fields, only the inputs of those fields are needed, and "
        "--skip-bad-files N goes on without files that can't be read.",
        file=failure.file,
    )


def _possible(steps: _Steps, written: Schema, inputs: set[str]) -> list[str]:
    """Return the written fields that some inputs are enough for."""
    names = list(fold_schema(written))
    found = []
    for name in names if len(names) <= _MOST_SEARCHED else ():
        try:
            if inputs.issuperset(steps.needs([name])):
                found.append(name)
        except Withheld:
            continue
    return found


def _fields_flag(names: Sequence[str]) -> str:
    return "--fields " + shlex.quote(",".join(name.replace(",", "\\,") for name in names))


def _has_handed(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, HandedFunction) for step in steps)


def _useful(steps: _Steps, filters: Sequence[Finite | Where], inputs: Schema) -> list[str]:
    """Return the inputs that filters need, or that a user's step may read."""
    if _has_handed([*steps.derive, *steps.later]):
        return list(inputs)
    needs = (steps.derived_needs(name) or () for one in filters for name in one.reads)
    tested = {name for own in needs for name in own}
    return [name for name in inputs if name in tested]


def _applicable(
    filters: Sequence[Finite | Where], steps: _Steps, present: set[str], model: Model
) -> list[Finite | Where]:
    """Return the filters that the `present` inputs allow, and warn of each other one."""
    kept: list[Finite | Where] = []
    hidden = model.manifest.origin.hidden_options
    for number, one in enumerate(filters):
        unknown = [name for name in one.reads if not steps.can_derive(name, present)]
        if any(place.startswith(f"filters[{number}]") for place in hidden):
            unknown, cause = (
                list(one.reads),
                "the dataset keeps its URL without the query or password",
            )
        elif not unknown:
            kept.append(one)
            continue
        elif None in (needs := [steps.derived_needs(name) for name in unknown]):
            cause = "it needs a step of your own, which --function would hand in"
        else:
            lacking = sorted({name for own in needs for name in own or ()} - present)
            cause = f"the new files don't give {listing(map(repr, lacking))}"
        warn(
            f"The filter `{filter_text(one, unknown)}` of {model.where} is left out, since "
            f"{cause}. Rows that it would drop are written."
        )
        kept += without_fields(one, unknown)
    return kept


def _warn_of_edited_tables(steps: Sequence[Step], used: Collection[int], model: Model) -> None:
    lookups = {n: step for n, step in enumerate(steps) if n in used and isinstance(step, Lookup)}
    if edit := edited_table(lookups, model.manifest.all_segments[-1]):
        warn(f"New rows may get other values than those of {model.where} did: {edit}.")


def _casts(found: Schema, theirs: Schema, steps: Sequence[Step], where: str) -> list[Step]:
    """Return the steps that bring inputs of a wider type to the dataset's, and so to its bits.

    Floats for integers, as pandas saves a column with nulls, are left to any step that scales them.
    """
    scaled = {step.field for step in steps if isinstance(step, ValueStep) and step.rescales}
    scaled |= {name for step in steps if isinstance(step, Stack) for name in step.reads}
    casts: list[Step] = []
    for name, field in theirs.items():
        own, dtype = found.get(name, field), field.numpy_dtype
        is_number = {own.numpy_dtype.kind, dtype.kind} <= set("iuf")
        if own.all_null or not is_number or np.can_cast(own.numpy_dtype, dtype):
            continue
        if dtype.kind == "f":
            warn(f"{name!r} is {own.dtype} here, and is rounded to {dtype}, as it was in {where}.")
        elif own.numpy_dtype.kind == "f" and name in scaled and not _has_handed(steps):
            continue
        casts.append(Cast(name, cast(Any, field.dtype)))
    return casts


def _dropping(fields: Schema, kept: Collection[str]) -> list[Step]:
    """Return the step that leaves only the `kept` fields, if one is needed."""
    others = [name for name in fold_schema(fields) if name not in kept]
    return [Drop(others)] if others else []


def _batches(model: Model, wanted: Schema, size: int | None) -> Batches:
    batches: Batches = model.option("batches", Batches, Batches())
    if batches.group_by not in wanted:
        batches = replace(batches, group_by=None)
    return batches if size is None else replace(batches, size=size, optimize=False)


def _layout(model: Model, wanted: Schema) -> Layout:
    layout: Layout = model.option("layout", Layout, Layout())
    return replace(
        layout,
        tensors=[name for name in layout.tensors if name in wanted],
        lengths={name: own for name, own in layout.lengths.items() if name in wanted},
        metadata="generator" if layout.metadata == "shuffling_generator" else layout.metadata,
    )
