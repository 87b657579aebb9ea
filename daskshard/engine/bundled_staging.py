"""One staged file for the rows of all pieces in a bundle."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from daskshard.core.batch import Array, Batch, concat, take
from daskshard.planning.route import Stage


@dataclass
class BundledStaging:
    """Takes what each of so many `pieces` stages, and hands it all to `write` with the last.

    Within a section, rows stay in the order of their pieces.
    """

    write: Stage
    pieces: int
    _held: list[tuple[Batch, Array]] = field(default_factory=list)

    def stage(self, batch: Batch, sections: Array, count: int) -> None:
        """Take a piece's rows, in the order of their `sections`, which are below `count`."""
        if self.pieces == 1:
            self.write(batch, sections, count)
            return
        # A copy, since a user's step may fill the same arrays for the next piece.
        self._held.append((take(batch, np.arange(len(sections))), sections))
        if len(self._held) == self.pieces:
            held, self._held = [own for own in self._held if len(own[1])] or self._held, []
            joined = {name: concat([own[name] for own, _ in held]) for name in batch}
            sections = np.concatenate([own for _, own in held])
            order = np.argsort(sections, kind="stable")
            self.write(take(joined, order), sections[order], count)
