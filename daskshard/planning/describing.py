"""Describing many inputs in one process: side by side where that is safe, and in little room."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from daskshard.core.storage.urls import is_url
from daskshard.core.storage.waiting import MOST_AT_ONCE, side_by_side
from daskshard.sources.bad_files import BadFiles, blaming_input
from daskshard.sources.base import Description, Input, Source

Described: TypeAlias = "Description | BadFiles"

_MOST_IN_A_RUN = 8 * MOST_AT_ONCE
_PIECES_IN_A_RUN = 4
_OFTEN_ALIKE = ("schema", "meanings", "order", "extents", "warnings", "file_warnings")


def stored_bytes(input: Input) -> int:
    return sum(size for _, size, _ in input.versions())


@dataclass(frozen=True)
class Describer:
    """A source, and what it is to describe its inputs with. Tasks carry it."""

    source: Source
    piece_bytes: int
    exact: bool

    def __call__(self, input: Input) -> Described:
        """Return an input's description, or else the errors of its bad files."""
        try:
            with blaming_input(input):
                return self.source.describe(input, self.piece_bytes, self.exact)
        except BadFiles as bad:
            return bad.as_result()

    def part(self, part: Input) -> Any:
        """Return what the source finds in one of an input's parts."""
        try:
            return self.source.describe_part(part, self.exact)
        except Exception:
            part.check_unchanged()  # which would explain any failure
            raise

    def runs(self, inputs: Iterable[Input]) -> Iterator[list[Input]]:
        """Yield the inputs in runs, each of which may be read side by side.

        The first is alone, so that one thread imports the libraries and logs in to the store.
        """
        in_threads = vars(type(self.source)).get("describes_in_threads", False)
        run, held, room = list[Input](), 0, 0
        for input in inputs:
            # An exact description may read whole columns, so memory limits a run.
            size = stored_bytes(input) if self.exact else 0
            # On a disk, workers are many enough, and a stalled one can name its very file.
            joins = in_threads and (is_remote(input) or not self.exact)
            if run and not (joins and held + size < room and len(run) < _MOST_IN_A_RUN):
                yield run
                run, held, room = [], 0, _PIECES_IN_A_RUN * self.piece_bytes
            run.append(input)
            held += size
        if run:
            yield run


def is_remote(input: Input) -> bool:
    return bool(input.files) and is_url(input.files[0].path)


def describe_here(describe: Describer, inputs: Sequence[Input]) -> list[Described]:
    """Describe inputs in this process."""
    runs = describe.runs(inputs)
    return sharing(
        found for run in runs for found in side_by_side(describe, run, remote=is_remote(run[0]))
    )


def sharing(described: Iterable[Described]) -> list[Described]:
    """Return the descriptions with one copy of all that is the same in several.

    Most files have the same fields. Those are then pickled, held and compared once.
    """
    copies: dict[bytes, Any] = {}

    def shared(value: Any) -> Any:
        # Not by equality, which overlooks the order of fields and the values of coordinates.
        return copies.setdefault(hashlib.sha256(pickle.dumps(value)).digest(), value)

    return [
        replace(one, **{name: shared(getattr(one, name)) for name in _OFTEN_ALIKE})
        if isinstance(one, Description)
        else one
        for one in described
    ]
