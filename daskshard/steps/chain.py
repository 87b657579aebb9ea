"""What follows from a chain of steps without any row: its fields, and where they come from."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from daskshard.core.meaning.meaning import Meanings
from daskshard.core.missing import flatten_schema, fold_schema
from daskshard.core.schema import ITEM_MASK_ENDING, ROW_MASK_ENDING, Schema, empty_batch, schema_of
from daskshard.core.units import is_enum
from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError
from daskshard.steps.base import FieldStep, Step
from daskshard.steps.columns import NoSuchField
from daskshard.steps.fields import Drop, Rename, Stack
from daskshard.steps.fitting import unfitted


def fields_along(steps: Sequence[Step], fields: Schema) -> list[Schema]:
    """Return the fields before each step and after the last, by running the steps on no rows.

    That checks them too. All schemas are flat, and in the order in which they are written.
    """
    batch, along = empty_batch(fold_schema(fields)), [dict(fields)]
    types: dict[str, Schema] = {}
    for number, step in enumerate(steps):
        with explaining_absence(steps, number):
            if unfitted(step):
                step = step.fit(step.summarize(batch)).step
            earlier, batch = batch, step.apply(batch, Counter(), list(fields))
        # Among thousands of columns, a step leaves nearly all as they were.
        types = {
            name: types[name]
            if name in types and column is earlier[name]
            else flatten_schema(schema_of({name: column}))
            for name, column in batch.items()
        }
        found = {name: field for own in types.values() for name, field in own.items()}
        if len(found) < sum(map(len, types.values())):
            flatten_schema(schema_of(batch))  # refuses the column that has a null mask's name
        in_place = {name: found[name] for name in step.field_order(fields) if name in found}
        fields = _with_units(step, fields, in_place | found)
        along.append(fields)
    if not batch:
        raise DaskshardError("No field is left to write. Name at least one.")
    return along


def fields_after(steps: Sequence[Step], fields: Schema) -> Schema:
    """Return the last of `fields_along`."""
    return fields_along(steps, fields)[-1]


@contextlib.contextmanager
def explaining_absence(steps: Sequence[Step], done: int) -> Iterator[None]:
    """If a field is lacking after `done` of the steps, say which step took it, or will make it."""
    try:
        yield
    except NoSuchField as error:
        name = error.name
        if fate := _fate_of(name, steps[:done]):
            raise DaskshardError(
                f"There is no field {name!r} any more. {fate} Whatever needs {name!r} by that name "
                "must come before that step."
            ) from None
        for step in steps[done:]:
            if name in (step.stated_writes or ()) and name not in (step.reads or ()):
                raise DaskshardError(
                    f"There is no field {name!r} yet. A later {step.type} step makes it. Move that "
                    "step forward, and into `derive` if a filter or a split needs the field."
                ) from None
        raise


def hint_for_absent(name: str, known: Iterable[str], steps: Sequence[Step]) -> str:
    """Return a sentence on a field that isn't among those `known` after the steps."""
    return _fate_of(name, steps) or suggestion(name, known)


def _fate_of(name: str, steps: Sequence[Step]) -> str | None:
    """Say which step took a field away, if one did."""
    for step in reversed(steps):
        if name in (step.stated_writes or ()):
            break
        if isinstance(step, Stack) and name in step.fields:
            return f"A stack step made it a channel of {step.into!r}."
        if isinstance(step, Rename) and name == step.field:
            return f"A rename step named it {step.into!r}."
        if isinstance(step, Drop) and name in step.fields:
            return "A drop step removed it."
    return None


def _with_units(step: Step, before: Schema, after: Schema) -> Schema:
    """Carry units over a step, since arrays don't tell them."""
    written = set(() if step.keeps_fields_apart else step.stated_writes or ())
    units = {
        name: before[name].unit
        for name in (after.keys() & before.keys()) - written
        if before[name].unit and before[name].dtype == after[name].dtype
        # A step that may write any field may give an enum's classes other numbers.
        if not (step.stated_writes is None and is_enum(before[name].unit))
    }
    if step.keeps_units:
        sources = (step.field,) if isinstance(step, FieldStep) else step.reads or ()
        source_units = [before[source].unit for source in sources]
        for name in written:
            if len(set(source_units)) == 1 and after[name].numpy_dtype.kind in "iu":
                units[name] = source_units[0]
    return after | {name: replace(after[name], unit=unit) for name, unit in units.items()}


def meanings_after(steps: Sequence[Step], meanings: Meanings) -> Meanings:
    """Return the meanings that last through steps. Fields that are gone may be among them."""
    kept = dict(meanings)
    for step in steps:
        if step.writes is None or step.stated_writes is None:
            return {}
        if isinstance(step, FieldStep) and step.keeps_units and step.field in kept:
            own = kept[step.field]
            unplaced = replace(own, axes=(), coordinates=own.scalars)
            kept[step.target] = unplaced if step.moves_values else own
        elif step.keeps_fields_apart:
            for name in kept.keys() & step.writes:
                kept[name] = replace(kept[name], axes=(), coordinates=kept[name].scalars)
        elif not step.only_measures:
            for name in step.writes:
                kept.pop(name, None)
    return kept


@dataclass(frozen=True)
class Lineage:
    """Which steps bear on which fields. A null mask counts as its field, since steps move both.

    Attributes
    ----------
    masked_fields
        The field of each null mask that there may be along the steps, by its written name.
    """

    masked_fields: dict[str, str]

    @classmethod
    def of(cls, steps: Sequence[Step], schema: Schema) -> Lineage:
        """Follow the null masks of fields in memory through steps, without running those.

        An empty schema stands for unknown fields, any of which may have masks.
        """
        if schema:
            with_rows = {name for name, field in schema.items() if field.null_rows}
            with_items = {name for name, field in schema.items() if field.null_items}
        else:
            with_rows = {name for step in steps for name in named_by(step)}
            with_items = set(with_rows)
        masked_fields: dict[str, str] = {}
        for ending, masked in ((ROW_MASK_ENDING, with_rows), (ITEM_MASK_ENDING, with_items)):
            for step in steps:
                if masked.intersection(step.reads or ()):
                    masked.update(step.writes or ())
                elif step.makes_null_masks:
                    masked.update(n for n in step.writes or () if n + ending not in schema)
            masked_fields |= {name + ending: name for name in masked}
        return cls(masked_fields)

    def fields(self, names: Iterable[str]) -> set[str]:
        """Return the names, with each null mask's replaced by that of its field."""
        found = set()
        for name in names:
            while name in self.masked_fields:
                name = self.masked_fields[name]
            found.add(name)
        return found

    def steps_behind(self, name: str, steps: Sequence[Step]) -> list[Step]:
        """Return the steps that the values of a field went through, or that made it, in order."""
        return [steps[number] for number in self.numbers_behind([name], steps)]

    def rescaled(self, name: str, steps: Sequence[Step]) -> bool:
        """Tell whether steps rescaled a field's values. Those that it was only sorted by may be."""
        mixing = [step for step in steps if not step.keeps_fields_apart]
        return any(step.rescales for step in self.steps_behind(name, mixing))

    def numbers_behind(self, names: Iterable[str], steps: Sequence[Step]) -> list[int]:
        """Return the numbers of the `steps_behind` any of some fields."""
        found = []
        needed, needs_all = self.fields(names), False
        for number, step in reversed(list(enumerate(steps))):
            if step.writes is not None:
                written = self.fields(step.writes)
                if not (written if needs_all else written & needed):
                    continue
            found.append(number)
            needed |= self.fields(step.reads or ())
            needs_all = needs_all or step.reads is None
        return found[::-1]


def dropped_unread(steps: Sequence[Step]) -> set[str]:
    """Return the input fields that are dropped before any other step sees them."""
    dropped, read = set[str](), set[str]()
    for step in steps:
        if step.reads is None:
            break
        if isinstance(step, Drop):
            dropped |= set(step.fields) - read
        read.update(step.reads)
    return dropped


def named_by(step: Step) -> tuple[str, ...]:
    """Return the fields that a step reads or writes by name."""
    return (*(step.reads or ()), *(step.writes or ()))
