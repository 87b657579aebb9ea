"""Which of a piece's rows are written, and to which split. Every pass over the input asks here."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskshard.core.batch import Array, Batch, take
from daskshard.core.causes import balance_cause
from daskshard.core.schema import Schema
from daskshard.planning.splits import LEFT_OUT, LEFT_OUT_CAUSE
from daskshard.planning.value_splits.rule import Candidates, Decision, Rule
from daskshard.sources.base import Piece
from daskshard.steps.pipeline import Pipeline, RowFilter
from daskshard.steps.selection import Selection, Watch, unwatched


class Rows(NamedTuple):
    """Input rows of a piece, with each one's number in the input and its split by headers."""

    piece: Piece
    batch: Batch
    numbers: Array
    splits: Array

    def only(self, places: Array) -> Rows:
        return Rows(self.piece, take(self.batch, places), self.numbers[places], self.splits[places])


class Chosen(NamedTuple):
    """The places of the rows that stay, their splits and some fields, and the others by cause."""

    places: Array
    splits: Array
    fields: Batch
    dropped: dict[str, int]

    def without(self, cut: Array, cause: str) -> Chosen:
        if not cut.any():
            return self
        dropped = {**self.dropped, cause: int(np.count_nonzero(cut))}
        return Chosen(self.places[~cut], self.splits[~cut], take(self.fields, ~cut), dropped)


@dataclass(frozen=True)
class InASplit:
    """The filter that keeps the rows which pass any split's condition."""

    conditions: tuple[RowFilter, ...]
    cause = LEFT_OUT_CAUSE

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for condition in self.conditions for name in condition.reads)

    def keep(self, batch: Batch) -> Array:
        return np.asarray(np.any([condition.keep(batch) for condition in self.conditions], axis=0))


@dataclass(frozen=True)
class Chooser:
    """The filters and, for a split by value, its rule and what was decided. Tasks carry it."""

    selection: Selection
    rule: Rule | None = None
    decision: Decision | None = None

    @classmethod
    def of(
        cls, pipeline: Pipeline, schema: Schema, rule: Rule | None, rows_at_once: int | None = None
    ) -> Chooser:
        further = (InASplit(rule.conditions),) if rule and rule.conditions else ()
        return cls(Selection(pipeline, schema, further, rows_at_once), rule)

    @property
    def causes(self) -> list[str]:
        """The causes that rows may be dropped for, in the order in which they apply."""
        filtered = list(self.selection.filters)
        by_headers = [] if LEFT_OUT_CAUSE in filtered else [LEFT_OUT_CAUSE]
        return by_headers + filtered + self._balancing

    @property
    def _balancing(self) -> list[str]:
        balance = self.rule and self.rule.split.balance
        return [balance_cause(balance)] if balance else []

    @property
    def inputs(self) -> Schema:
        """The input fields that decide."""
        return self.selection.inputs(self.rule.reads if self.rule else ())

    def candidates(
        self,
        rows: Rows,
        names: Collection[str] = (),
        watch: Watch = unwatched,
        touches: dict[str, int] | None = None,
    ) -> tuple[Chosen, Candidates]:
        """Return the rows that filters and conditions keep, and what the rule needs of those."""
        rule, in_a_split = self.rule, rows.splits != LEFT_OUT
        names = [*names, *(rule.reads if rule else ())]
        places, fields, dropped = self.selection.select(
            rows.batch, in_a_split, names, watch, touches, rows.numbers
        )
        if not in_a_split.all():
            dropped = {LEFT_OUT_CAUSE: int(np.count_nonzero(~in_a_split)), **dropped}
        chosen = Chosen(places, rows.splits[places], fields, dropped)
        if rule is None:
            return chosen, Candidates(chosen.splits)
        if rule.conditions:
            chosen = chosen._replace(splits=rule.splits_by_condition(fields))
        numbers = rows.numbers[chosen.places]
        return chosen, rule.candidates(chosen.fields, chosen.splits, numbers, rows.piece)

    def choose(
        self,
        rows: Rows,
        names: Collection[str] = (),
        watch: Watch = unwatched,
        touches: dict[str, int] | None = None,
    ) -> Chosen:
        """Return the rows that are written, with their values of the fields `names`."""
        chosen, candidates = self.candidates(rows, names, watch, touches)
        if self.rule is None:
            return chosen
        assert self.decision is not None
        chosen = chosen._replace(splits=self.decision.splits_of(candidates))
        for cause in self._balancing:
            surplus = self.decision.surplus(candidates, chosen.splits, self.rule.split.names)
            chosen = chosen.without(surplus, cause)
        return chosen
