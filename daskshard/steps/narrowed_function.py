"""A user's step within a slice, where it gets only some of the fields that it had in the build."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from daskshard.core.batch import Batch, row_count
from daskshard.core.missing import Mask, absorb_masks, expose_masks, fold_schema
from daskshard.core.schema import Field, Schema, empty_batch, schema_of
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.absent import Absent, absent_name
from daskshard.steps.changes import Changed
from daskshard.steps.function import as_sparse_as, for_user
from daskshard.steps.stored import HandedFunction, WithheldFunction


class Lacking(UsageError):
    """A user's step reads what comes from one of the input `fields`, which it wasn't given."""

    function: str
    fields: list[str]


class NarrowedFunction(HandedFunction):
    """It gives the values that it would give with all fields, or raises `Lacking` or `Withheld`.

    Attributes
    ----------
    before, after
        The flat fields around it in the whole pipeline.
    gives
        The flat fields that are kept of those after it.
    needed
        Those that it must give. Only a later step of the user's may read the others.
    touches
        The fields that it can't be passed over for.
    lacks
        Why each field is absent: for want of an input, or of a function.
    """

    before: Schema
    after: Schema
    gives: Collection[str]
    needed: Collection[str]
    touches: Collection[str]
    lacks: Mapping[str, str | WithheldFunction]

    def field_order(self, before: Schema) -> list[str]:
        return list(self.after)

    def is_cut_down(self, before: Schema, after: Schema) -> bool:
        return (before.keys(), after.keys()) != (self.before.keys(), self.after.keys())

    def rewrites(self, before: Schema) -> list[str]:
        return list(self.footprint.rewrites) if self.footprint else []

    def apply(self, batch: Batch, changed: Changed, order: Sequence[str] = ()) -> Batch:
        if not batch:
            if self.needed:
                raise self._lacking(self.before)
            return {}
        if not row_count(batch):
            return empty_batch(fold_schema({name: self.after[name] for name in self.gives}))
        exposed, _ = expose_masks(batch, None)
        made, absent = self._outputs(exposed)
        for name in self.needed:
            if name in absent:
                raise self._lacking([absent[name]])
        result = {
            name: as_sparse_as(exposed.get(name), made[name])
            for name in self.gives
            if not absent.keys() & {name, self.after[name].mask_of}
        }
        masks = [
            mask
            for name in result
            for mask in Mask.written_as(name)
            if mask.field == self.after[name].mask_of
        ]
        return absorb_masks(result, masks)

    def _outputs(self, batch: Batch) -> tuple[Batch, dict[str, str]]:
        """Return the fields that it can give, and for each other the absent one that it needs."""
        uses: list[str] = []
        try:
            made, absent = self._attempt(batch, uses)
        except (DaskshardError, LookupError) as error:
            if not (lacking := [name for name in self.before if name not in batch]):
                raise
            if not uses:
                raise self._lacking(lacking, error) from None
        if uses:  # it is passed over, like one that wasn't handed in
            made, absent = {}, dict.fromkeys(self.touches, uses[0])
        absent |= {name: name for name in self.after.keys() - {*made, *absent, *batch}}
        return batch | made, absent

    def _attempt(self, batch: Batch, uses: list[str]) -> tuple[Batch, dict[str, str]]:
        """Return the fields that the function gives, and those for which it gives stand-ins."""
        arrays = {n: for_user(batch[n]) if n in batch else Absent(n, uses) for n in self.before}
        result = self._run(arrays)
        if self.makes:
            result = {n: own for n, own in result.items() if n in self.makes or n not in arrays}
        absent = {n: name for n, own in result.items() if (name := absent_name(own)) is not None}
        made = self._columns({n: own for n, own in result.items() if n not in absent}, batch)
        names = [name for name in self.makes or self.after if name not in absent]
        self._check_types(schema_of(made), {name: _plain(self.after[name]) for name in names})
        return made, absent

    def _lacking(self, names: Collection[str], failure: Exception | None = None) -> UsageError:
        """Return the error for a function that needed one of some absent fields, or may have."""
        # Where an earlier step of the user's couldn't give a field, any lack may be the cause.
        known = self.lacks.keys() >= set(names)
        lacks = [self.lacks[name] for name in (names if known else self.lacks)] or list(names)
        inputs = list(dict.fromkeys(lack for lack in lacks if isinstance(lack, str)))
        if not inputs and isinstance(lacks[0], WithheldFunction):
            return lacks[0].error
        named = listing(map(repr, inputs))
        if failure:
            error = Lacking(f"{failure} The cause may be that the rows lack {named}.")
        else:
            what = "the input" if len(inputs) == 1 else "one of the inputs"
            error = Lacking(
                f"The step {self.key} reads {what} {named}, which the rows lack. Give it, with "
                "any values if the result doesn't depend on them."
            )
        error.function, error.fields = self.key, inputs
        return error


def _plain(field: Field) -> Field:
    """Return a type as a function's arrays have it."""
    return Field(field.dtype, field.shape)
