"""What another program's description may say of a job. `Job` itself lies in a higher layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol


class Tagged(Protocol):
    """A source, a filter or a step."""

    @property
    def type(self) -> str: ...


class FilterView(Tagged, Protocol):
    @property
    def reads(self) -> tuple[str, ...]: ...


class TensorView(Protocol):
    """A tensor that a source makes of many columns."""

    @property
    def shape(self) -> Sequence[int] | None: ...

    def names(self) -> list[str]: ...


class BatchesView(Protocol):
    @property
    def tail_tol(self) -> float: ...


class LayoutView(Protocol):
    @property
    def records(self) -> str: ...

    @property
    def records_per_shard(self) -> int | None: ...

    @property
    def names(self) -> str: ...

    @property
    def metadata(self) -> str: ...


class JobView(Protocol):
    @property
    def source(self) -> Tagged: ...

    @property
    def filters(self) -> Sequence[FilterView]: ...

    @property
    def derive(self) -> Sequence[Tagged]: ...

    @property
    def steps(self) -> Sequence[Tagged]: ...

    @property
    def seed(self) -> int: ...

    @property
    def batches(self) -> BatchesView: ...

    @property
    def layout(self) -> LayoutView: ...
