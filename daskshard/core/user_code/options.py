"""The options by which a declaration names a user's function."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import pydantic

from daskshard.core.declarations import Location
from daskshard.errors import UsageError

if TYPE_CHECKING:
    Reference: TypeAlias = str | Callable[..., Any]
else:
    Reference = Annotated[
        str, pydantic.WrapValidator(lambda value, check: value if callable(value) else check(value))
    ]


def _beside_job_file(folder: str | None, info: pydantic.ValidationInfo) -> str | None:
    return folder or (info.context or {}).get("folder") or None


ModuleFolder: TypeAlias = Annotated[
    Location | None,
    pydantic.AfterValidator(_beside_job_file),
    pydantic.Field(validate_default=True),
]


def check_function_name(name: str) -> None:
    if not re.fullmatch(r"\w[^:/\\]*:[^:]+", name):
        raise UsageError(f"Name a function as module:function, not as {name!r}.")
