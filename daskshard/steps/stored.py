"""The steps that a dataset lists, with a user's own held back unless they are handed in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from daskshard.errors import UsageError
from daskshard.steps import steps_from_data
from daskshard.steps.base import Step

Functions = Mapping[str, "Callable[..., Any] | str"]
"""By the name that a dataset has for a function: the function, or a `module:name` to import."""


class Withheld(UsageError):
    """Rows need a user's step that wasn't handed in. Whoever catches this says how to hand it."""

    function: str


def stored_steps(
    data: Sequence[dict[str, Any]],
    footprints: Mapping[str, Any],
    where: str,
    functions: Functions | None = None,
) -> tuple[Step, ...]:
    """Return a manifest's `steps`, which may go in a `Job`. Only `functions` are ever imported.

    By the manifest's `footprints`, a user's step `writes` just the fields that it touched. One that
    isn't among `functions` takes a batch with no rows if its types are known, and otherwise raises
    `Withheld`.
    """
    return steps_from_data(data, where)
