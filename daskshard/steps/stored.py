"""The steps that a dataset lists, with a user's own held back unless they are handed in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from daskshard.core.batch import Batch, row_count
from daskshard.core.calls import shown
from daskshard.core.missing import flatten_schema, fold_schema
from daskshard.core.schema import Schema, empty_batch, schema_of
from daskshard.core.user_code.options import check_function_name
from daskshard.core.wording import listing
from daskshard.errors import UsageError
from daskshard.steps import steps_from_data
from daskshard.steps.base import Step
from daskshard.steps.changes import Changed
from daskshard.steps.footprints import Footprint, footprints_from_data
from daskshard.steps.function import Function

if TYPE_CHECKING:
    from daskshard.core.user_code.finding import UserCode

Functions = Mapping[str, "Callable[..., Any] | str"]
"""By the name that a dataset has for a function: the function, or a `module:name` to import.

Different functions of one name, such as lambdas, go by `module:<lambda> (number 2)` and so on.
"""

_Kind = TypeVar("_Kind", bound="StoredFunction")


class Withheld(UsageError):
    """Rows need a user's step that wasn't handed in. Whoever catches this says how to hand it."""

    function: str


class StoredFunction(Function):
    """A user's step as a dataset lists it.

    Attributes
    ----------
    key
        Its name among `Functions`.
    footprint
        None if the dataset keeps none.
    """

    key: str
    footprint: Footprint | None

    @classmethod
    def of(cls: type[_Kind], step: Function, **attributes: Any) -> _Kind:
        """Return a step as one of this kind. It has the same options, and so the same data."""
        made = object.__new__(cls)
        vars(made).update(vars(step), **attributes)
        return made

    @property
    def known_writes(self) -> tuple[str, ...]:
        return self.footprint.writes if self.footprint else tuple(self.makes)


class HandedFunction(StoredFunction):
    """One that was handed in. It runs as in the build, and in new rows may change any field."""


class WithheldFunction(StoredFunction):
    """One that is known only by what the dataset says of it."""

    @property
    def writes(self) -> tuple[str, ...] | None:
        return self.footprint.writes if self.footprint else super().writes

    @property
    def error(self) -> Withheld:
        """The error for rows that need it."""
        of = f" for {listing(map(repr, self.writes))}" if self.writes else ""
        error = Withheld(f"The step {self.key} is needed{of}, and wasn't handed in.")
        error.function = self.key
        return error

    @property
    def _code(self) -> UserCode:
        raise self.error

    @property
    def digest(self) -> str:
        return self.footprint.digest if self.footprint else ""

    def dependencies(self) -> dict[str, str]:
        return {str(self.function): self.digest}

    def rewrites(self, before: Schema) -> list[str]:
        return list(self.footprint.rewrites) if self.footprint else []

    def field_order(self, before: Schema) -> list[str]:
        if self.footprint is None:
            return super().field_order(before)
        return list(self.footprint.fields_after(before))

    def apply(self, batch: Batch, changed: Changed, order: Sequence[str] = ()) -> Batch:
        if self.footprint is None:
            return super().apply(batch, changed, order)
        if batch and row_count(batch):
            raise self.error
        before = flatten_schema(schema_of(batch))
        return empty_batch(fold_schema(self.footprint.fields_after(before)))


def stored_steps(
    data: Sequence[dict[str, Any]],
    footprints: Mapping[str, Any],
    where: str,
    functions: Functions | None = None,
) -> tuple[Step, ...]:
    """Return a manifest's `steps`, which may go in a `Job`. Only `functions` are ever imported.

    A user's step that isn't among `functions` `writes` just the fields that it touched, by the
    manifest's `footprints`. It takes a batch with no rows if its types are known, and otherwise
    raises `Withheld`. One that is among them runs as it did in the build.
    """
    steps, known = list(steps_from_data(data, where)), footprints_from_data(footprints, where)
    own = {number: step for number, step in enumerate(steps) if isinstance(step, Function)}
    keys, handed = _keys(own, known), functions or {}
    for name in handed:
        if name not in keys.values():
            names = listing(dict.fromkeys(map(repr, keys.values())), len(keys))
            fix = f"Its functions are {names}." if keys else "It runs none, so hand in none."
            raise UsageError(f"{where} has no function {name!r} among its steps. {fix}")
    for number, step in own.items():
        key, footprint = keys[number], known.get(number)
        if key in handed and footprint and footprint.cut_down:
            raise UsageError(
                f"{where} has only some of the fields that {key} works on, so the function "
                "can't run. Use the original dataset, which was given to --like."
            )
        if key in handed:
            code = _code_of(handed[key], key)
            steps[number] = HandedFunction.of(step, key=key, footprint=footprint, _code=code)
        else:
            steps[number] = WithheldFunction.of(step, key=key, footprint=footprint)
    return tuple(steps)


def warn_of_other_code(steps: Sequence[Step], dependencies: Mapping[str, str]) -> list[str]:
    """Warn of each function that was handed to `stored_steps`, and isn't the one that was built by.

    `dependencies` are those of the manifest's origin, which a dataset without footprints needs.
    """
    warnings = {}
    for step in (step for step in steps if isinstance(step, HandedFunction)):
        built = step.footprint.digest if step.footprint else dependencies.get(step.key)
        if built and built != step.digest:
            warnings[step.key] = (
                f"The function that was handed in as {step.key} isn't the code that built the "
                "dataset, or runs on another version of Python. Its values may differ."
            )
    return list(warnings.values())


def _keys(steps: Mapping[int, Function], footprints: Mapping[int, Footprint]) -> dict[int, str]:
    """Return each step's name among `Functions`, as a manifest's origin has it too."""
    by_name, keys = defaultdict(list), {}
    for number, step in steps.items():
        by_name[str(step.function)].append(number)
    for name, numbers in by_name.items():
        if all(number in footprints for number in numbers):
            differ = len({footprints[number].digest for number in numbers}) > 1
        else:
            differ = len(numbers) > 1 and "<" in name  # lambdas, and functions within functions
        for place, number in enumerate(numbers, 1):
            keys[number] = f"{name} (number {place})" if differ else name
    return keys


def _code_of(function: Callable[..., Any] | str, key: str) -> UserCode:
    from daskshard.core.user_code.finding import UserCode

    if callable(function):
        return UserCode.of_callable(function, role="step")
    if not isinstance(function, str):
        raise UsageError(f"Hand in {key} as a function or a module:name, not {shown(function)}.")
    check_function_name(function)
    # Never from the step's `folder`: the dataset would then choose what is imported.
    return UserCode.of_name(function, None, role="step")
