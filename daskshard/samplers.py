"""Samplers choose each batch's rows by group, for `daskshard.load`.

A dataset has groups where its job names a field in ``Batches(group_by=...)``.
"""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated

from daskshard.core.declarations import Count, OneOrMore, declaration
from daskshard.core.wording import listing
from daskshard.errors import UsageError
from daskshard.loading.orders import Draws, Group, Order, Request, WithinGroups

__all__ = ["ByGroup", "RandomGroups"]


@declaration
class ByGroup:
    """Every row once an epoch, in batches that each hold one group.

    Groups and their rows come in their stored order, as they do without a sampler. With
    ``shuffle=True``, each epoch deals every group's rows anew, and mixes the batches.

    Examples
    --------
    >>> sampler = ByGroup()
    """

    def _order(self, groups: list[Group], request: Request) -> Order:
        return WithinGroups(groups, request)


@declaration
class RandomGroups:
    """Each batch draws a few distinct groups, then rows from them with replacement.

    Groups are equally likely, whatever their size, and share the batch evenly. Every batch has
    exactly `batch_size` rows. Each epoch and rank has draws of its own.

    Parameters
    ----------
    groups_per_batch
        Distinct groups in a batch.
    n_batches
        Batches in an epoch, for each rank.
    must_include
        Groups that are in every batch, by their value. -1 is the group with the highest value,
        -2 the one before, and so on.

    Examples
    --------
    >>> RandomGroups(4, n_batches=1000, must_include=[-1]).must_include
    (-1,)
    """

    groups_per_batch: Count
    n_batches: Count
    _: KW_ONLY
    must_include: Annotated[tuple[int, ...], OneOrMore] = ()

    def _order(self, groups: list[Group], request: Request) -> Order:
        values = sorted(group.value for group in groups)
        wanted = {values[v] if -len(values) <= v < 0 else v for v in self.must_include}
        if unknown := sorted(wanted.difference(values)):
            raise UsageError(
                f"must_include names {listing(unknown)}, but this split's {len(values):,} groups "
                f"are {listing(values)}."
            )
        least, most = max(len(wanted), 1), min(len(groups), request.batch_size)
        if not least <= self.groups_per_batch <= most:
            raise UsageError(
                f"groups_per_batch is {self.groups_per_batch}, but can't be under the "
                f"{len(wanted)} groups of must_include, nor over this split's {len(groups):,} "
                f"groups or the batch size of {request.batch_size:,}."
            )
        return Draws(
            required=[group for group in groups if group.value in wanted],
            others=[group for group in groups if group.value not in wanted],
            more=self.groups_per_batch - len(wanted),
            count=self.n_batches,
            request=request,
        )
