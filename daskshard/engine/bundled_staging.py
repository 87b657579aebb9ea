"""One staged file for the rows of all pieces in a bundle."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from daskshard.core.batch import Array, Batch, concat, take


@dataclass
class BundledStaging:
    """Takes what each of so many `pieces` stages, and joins it."""

    pieces: int
    _held: list[tuple[Batch, Array, int]] = field(default_factory=list)

    def stage(self, batch: Batch, sections: Array, count: int) -> None:
        """Take a piece's rows, in the order of their `sections`, which are below `count`."""
        if self.pieces > 1:  # a user's step may fill the same arrays for the next piece
            batch = take(batch, np.arange(len(sections)))
        self._held.append((batch, sections, count))

    def joined(self) -> tuple[Batch, Array, int]:
        """Give up all rows, in the same form. Within a section, pieces stay in their order."""
        held, self._held = [own for own in self._held if len(own[1])] or self._held[:1], []
        if len(held) == 1:
            return held[0]
        batch = {name: concat([own[0][name] for own in held]) for name in held[0][0]}
        sections = np.concatenate([own[1] for own in held])
        order = np.argsort(sections, kind="stable")
        return take(batch, order), sections[order], held[0][2]
