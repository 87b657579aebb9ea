"""Steps that choose and name fields."""

from __future__ import annotations

from typing import Literal

from daskshard.batch import Batch
from daskshard.declarations import Names, declaration, tag
from daskshard.steps.base import Changed, Step, column_named


@declaration
class Drop(Step):
    """Leave out fields that only a filter or an earlier step needed, with their marks."""

    fields: Names
    type: Literal["drop"] = tag("drop")

    def apply(self, batch: Batch, changed: Changed) -> Batch:
        for name in self.fields:
            column_named(batch, name)
        gone = {name + ending for name in self.fields for ending in ("", "_missing")}
        return {name: column for name, column in batch.items() if name not in gone}
