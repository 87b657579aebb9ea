"""The part of a pipeline that some written fields need.

It is worked out by columns, each of which is a field with its null masks. At every step, the
slice's batch is a part of the whole pipeline's: what a step that is passed over would have changed
is dropped in its place. So no step meets a stale field, or a name that should be free.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from daskshard.core.schema import Schema
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError
from daskshard.steps.base import Step
from daskshard.steps.chain import fields_along
from daskshard.steps.fields import Drop
from daskshard.steps.function import Function
from daskshard.steps.narrowed_function import NarrowedFunction
from daskshard.steps.pad import Pad
from daskshard.steps.stored import StoredFunction, WithheldFunction

_Lacks = dict[str, "str | WithheldFunction"]
"""The columns that can't be made, each with the input or the function that it waits for."""


class Slice(NamedTuple):
    """Steps that give some fields just as the whole pipeline does, from fewer inputs.

    Attributes
    ----------
    inputs
        The flat input fields that the steps need.
    optional
        Further inputs, which only a user's step may or may not read. The steps expect these too:
        name those that you don't have as `absent`.
    steps
        By their numbers in the whole pipeline. One that treats several fields apart, such as a
        `Drop`, is narrowed to those that are there. They may leave fields besides those asked for.
    """

    inputs: Schema
    optional: Schema
    steps: dict[int, Step]


def sliced(
    steps: Sequence[Step],
    input_fields: Schema,
    names: Collection[str],
    absent: Collection[str] = (),
) -> Slice:
    """Return what the flat fields `names` need, as they are after all the fitted `steps`.

    The slice does without the `absent` inputs if it can, and otherwise has them among its `inputs`.
    A user's step that turns out to read one raises `narrowed_function.Lacking` when it runs.

    A user's step that wasn't handed in raises `Withheld` here, if the fields need it. One that was
    is run whatever it touched in the build, since in other rows it may touch more.
    """
    along = fields_along([_by_footprint(step) for step in steps], input_fields)
    for name in names:
        if name not in along[-1]:
            raise UsageError(f"There is no field {name!r}. {suggestion(name, along[-1])}")
    links = [_Link(*parts) for parts in zip(steps, along, along[1:], strict=False)]
    needed = _needed(links, _columns(along[-1], names))
    for link, columns in zip(links, needed[1:], strict=True):
        if isinstance(link.step, WithheldFunction) and link.made & columns:
            raise link.step.error
    lacks = _lacks(links, _columns(input_fields, input_fields).intersection(absent) - needed[0])
    wanted = _needed(links, needed[-1], lacks)

    kept, present = dict[int, Step](), wanted[0]
    for number, link in enumerate(links):
        own = wanted[number + 1]
        if link.is_handed:
            sure = _read_for_sure(links[number + 1 :], wanted[number + 2 :], needed[-1])
            kept[number], present = link.function(own, sure, lacks[number]), own
        elif link.made & own:
            kept[number], present = link.narrowed(present, own)
        elif stale := link.stale(present):
            kept[number], present = Drop(stale), present.difference(stale)
    optional = _fields(input_fields, wanted[0] - needed[0])
    return Slice(_fields(input_fields, needed[0]), optional, kept)


def _by_footprint(step: Step) -> Step:
    """Return a step that tells its types without running a user's code, if the dataset has them."""
    return (
        WithheldFunction.of(step) if isinstance(step, StoredFunction) and step.footprint else step
    )


@dataclass(frozen=True)
class _Link:
    """A step, with the flat fields before and after it."""

    step: Step
    before: Schema
    after: Schema

    @property
    def is_handed(self) -> bool:
        return isinstance(self.step, Function) and not isinstance(self.step, WithheldFunction)

    @cached_property
    def writes(self) -> set[str]:
        """The flat fields that it gives new values or types."""
        step = _by_footprint(self.step)
        names = set(self.after if step.writes is None else step.writes)
        if isinstance(step, WithheldFunction):
            names.update(step.rewrites(self.before))
        for name, field in self.after.items():
            old = self.before.get(name)
            if old is not field and (old is None or replace(old, unit=field.unit) != field):
                names.add(name)
        return names & self.after.keys()

    @cached_property
    def made(self) -> set[str]:
        """The columns that only running it gives."""
        return _columns(self.after, self.writes)

    def sources(self, columns: set[str]) -> set[str]:
        """Return the columns before it that some after it need, but for those a function reads."""
        made = self.made & columns
        if not made:
            return set(columns)
        if isinstance(self.step, Function):
            return _columns(self.before, _fields(self.after, columns))
        # A step may give a mask to a column that it doesn't name.
        unnamed = self.made.difference(self.step.writes or ())
        found = columns - made | _columns(self.before, [*(self._for(made).reads or ()), *unnamed])
        # Even what comes from no field needs the number of rows.
        return found or _columns(self.before, list(self.before)[:1])

    def _for(self, columns: set[str]) -> Step:
        if isinstance(self.step, Pad):
            return self.step.narrowed(columns, self.before)
        return self.step

    def narrowed(self, present: set[str], wanted: set[str]) -> tuple[Step, set[str]]:
        """Return the step for a batch of the `present` columns, and the columns that it leaves."""
        step = self._for(self.made & wanted | present)
        return step, _columns(self.after, [*present, *(step.writes or ())])

    def function(self, wanted: set[str], sure: set[str], lacks: _Lacks) -> NarrowedFunction:
        """Return a user's step that gives the `sure` columns, and if it can, all `wanted` ones."""
        step = self.step
        assert isinstance(step, Function)
        stored = {"key": str(step.function), "footprint": None}
        return NarrowedFunction.of(
            step,
            **({} if isinstance(step, StoredFunction) else stored),
            _code=step._code,
            before=self.before,
            after=self.after,
            gives=list(_fields(self.after, wanted)),
            needed=list(_fields(self.after, sure & wanted)),
            touches=list(_fields(self.after, self.made)),
            lacks=lacks
            | {n: lacks[f.mask_of] for n, f in self.before.items() if f.mask_of in lacks},
        )

    def stale(self, present: set[str]) -> list[str]:
        """Return the fields of `present` columns that it removes or changes."""
        gone = [
            name
            for name in _fields(self.before, present)
            if name not in self.after or name in self.writes or name in self.made
        ]
        return [name for name in gone if self.before[name].mask_of not in gone]


def _needed(links: Sequence[_Link], last: set[str], lacks: Sequence[_Lacks] = ()) -> list[set[str]]:
    """Return the columns that are needed before each step, and after the last.

    With `lacks`, a user's step takes every column that it can have.
    """
    needed = [last]
    for number, link in reversed(list(enumerate(links))):
        columns = link.sources(needed[-1])
        if lacks and link.is_handed:
            columns |= _columns(link.before, link.before) - lacks[number].keys()
        needed.append(columns)
    return needed[::-1]


def _read_for_sure(links: Sequence[_Link], wanted: Sequence[set[str]], last: set[str]) -> set[str]:
    """Return the columns without which steps fail that are to leave the `wanted` ones."""
    sure = last
    for link, columns in zip(reversed(links), reversed(wanted), strict=True):
        sure = link.sources(sure if link.is_handed else sure | link.made & columns)
    return sure


def _lacks(links: Sequence[_Link], absent: set[str]) -> list[_Lacks]:
    """Return what is lacking before each step."""
    along: list[_Lacks] = [{name: name for name in absent}]
    for link in links:
        old = along[-1]
        # What is gone stays listed, under a name that no field has, as a cause of later lacks.
        new = {
            name if name in link.after and name not in link.made else f"\0{name}": lack
            for name, lack in old.items()
        }
        for name in link.made:
            if isinstance(link.step, WithheldFunction):
                new[name] = link.step
            elif unmet := link.sources({name}) & old.keys():
                new[name] = old[min(unmet)]
        along.append(new)
    return along


def _columns(fields: Schema, names: Iterable[str]) -> set[str]:
    """Return the columns of those names that are among flat fields."""
    return {fields[name].mask_of or name for name in names if name in fields}


def _fields(fields: Schema, columns: Collection[str]) -> Schema:
    """Return the flat fields of some columns."""
    return {name: field for name, field in fields.items() if (field.mask_of or name) in columns}
