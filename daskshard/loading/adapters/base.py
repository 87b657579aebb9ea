"""What the adapters share: their view of a loader, and the choice of fields."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from daskshard.core.schema import Field
from daskshard.core.wording import counted, suggestion
from daskshard.errors import UsageError, warn
from daskshard.loading.prefetch import Arrays

Names: TypeAlias = "str | tuple[str, ...] | None"

_REAL = "biuf"


class BatchSource(Protocol):
    """All that an adapter may use of a `Loader`, whose members of these names say what they do."""

    fields: dict[str, Field]
    _times_set: int
    _followers: list[weakref.ref[Any]]

    @property
    def epoch(self) -> int: ...

    def set_epoch(self, epoch: int) -> None: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Arrays: ...

    def iterate(self, start: int = 0, epoch: int | None = None) -> Iterator[Arrays]: ...

    def batch(self, index: int, epoch: int) -> Arrays: ...

    def _batch_in_turns(self, index: int, epoch: int, processes: int) -> Arrays: ...


@dataclass(frozen=True)
class Selection:
    """The fields that a model takes as inputs and as targets, and its loss as weights."""

    x: Names
    y: Names
    weight: Names

    @classmethod
    def of(cls, loader: BatchSource, x: object, y: object, weight: object) -> Selection:
        """Check a user's `x`, `y` and `weight` against the loader's batches, and return them."""
        if x is None and y is not None:
            raise UsageError("With `y`, name the model's inputs too, as `x`.")
        if y is None and weight is not None:
            raise UsageError("With `weight`, name the model's inputs and targets, as `x` and `y`.")
        selection = cls(
            _checked_names("x", x), _checked_names("y", y), _checked_names("weight", weight)
        )
        if any(name not in loader.fields for name in selection.names):
            selection.flat(loader.batch(0, loader.epoch))  # raises, unless a transform adds them
        selection._check_weights(loader)
        return selection

    def _check_weights(self, loader: BatchSource) -> None:
        targets, weights = _listed(self.y), self.weights
        if isinstance(self.weight, tuple) and len(weights) != len(targets):
            raise UsageError(
                f"`weight` lists {counted(len(weights), 'field')} for "
                f"{counted(len(targets), 'target')}. Give one name for all, or one for each."
            )
        for mask, field in loader.fields.items():
            if field.mask_of in weights:
                warn(
                    f"Where {mask!r} is set, the weight {field.mask_of!r} is 0 or NaN. Build with "
                    "steps.FillMissing to choose those rows' weight."
                )
        for name in weights:
            if name in loader.fields and loader.fields[name].numpy_dtype.kind in _REAL:
                continue
            if np.asarray(loader.batch(0, loader.epoch)[name]).dtype.kind not in _REAL:
                raise UsageError(f"`weight` needs real numbers, which {name!r} doesn't hold.")

    @property
    def names(self) -> list[str]:
        """The inputs' names, then the targets', then the weights'."""
        return [*_listed(self.x), *_listed(self.y), *self.weights]

    @property
    def weights(self) -> tuple[str, ...]:
        return _listed(self.weight)

    @property
    def is_one_input(self) -> bool:
        """Whether the choice is a single name as `x`, with no targets."""
        return isinstance(self.x, str) and self.y is None

    def flat(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Return the chosen fields by name; without a choice, all."""
        for name in self.names:
            if name not in batch:
                raise UsageError(f"Batches have no field {name!r}. {suggestion(name, batch)}")
        return {name: batch[name] for name in self.names or batch}

    def nested(self, batch: Mapping[str, Any]) -> Any:
        """Return Keras's ``(inputs, targets, weights)``, as far as chosen; with none, a dict."""
        fields = self.flat(batch)
        if self.x is None:
            return fields
        return tuple(
            fields[side] if isinstance(side, str) else tuple(fields[name] for name in side)
            for side in (self.x, self.y, self.weight)
            if side is not None
        )


def _listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def _checked_names(role: str, names: object) -> Names:
    if names is None or isinstance(names, str):
        return names
    if isinstance(names, Sequence) and names and all(isinstance(name, str) for name in names):
        return tuple(names)
    raise UsageError(f"`{role}` must be a field's name or a list of names, not {names!r}.")
