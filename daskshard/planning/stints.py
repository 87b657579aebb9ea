"""How many bundles or shards a task works through, one after another: its stint.

A task costs the scheduler a few milliseconds, whatever it does. So a large build has a few tasks
for each worker. Unlike bundles, stints leave no trace, so they may differ between clusters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from daskshard.core.batch import Array, offsets_of

MOST_ALONE = 128  # up to so many things, each has a task of its own
FEWEST_STINTS = 64
_STINTS_A_THREAD = 2  # so that quick workers can make up for slow ones
_MOST_BYTES = 2**33  # about half a minute, which all others may wait for the last task
_LEAST_READS = 4  # of a stint that shares one with its neighbour
_FIXED_BYTES = 2**18  # what a thing costs however small it is


def stint_count(things: int, nbytes: float, threads: int) -> int:
    """Return the number of tasks for so many things, of `nbytes` in all."""
    if things <= MOST_ALONE:
        return things
    rounds = max(_STINTS_A_THREAD, FEWEST_STINTS / threads, nbytes / _MOST_BYTES / threads)
    return min(things, math.ceil(rounds) * threads)


def shard_stints(cuts: Array, edges: Array, nbytes: float, threads: int) -> list[range] | None:
    """Return the numbers of each stint's shards, or None if each is best given a task of its own.

    The shards' rows are cut at `cuts`, and the reads that give them at `edges`.
    """
    shards, reads = len(cuts) - 1, len(edges) - 1
    count = stint_count(max(shards, reads), nbytes, threads)
    if count == max(shards, reads):
        return None
    if not np.isin(cuts, edges).all():  # then two stints each make the read at their border
        count = min(count, reads // _LEAST_READS)
    if min(count, shards) < threads:
        return None
    return cut_stints(np.diff(cuts) * (nbytes / cuts[-1]), count)


def cut_stints(sizes: Sequence[float] | Array, count: int) -> list[range]:
    """Return the numbers of the things in each of up to `count` stints of about the same work."""
    if count >= len(sizes):
        return [range(number, number + 1) for number in range(len(sizes))]
    ends = offsets_of(np.asarray(sizes, np.int64) + _FIXED_BYTES)
    middles = (ends[:-1] + ends[1:]) / 2
    cuts = np.unique(middles.searchsorted(np.linspace(0, ends[-1], count + 1)))
    return [range(start, stop) for start, stop in pairwise(cuts.tolist())]
