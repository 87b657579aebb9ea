"""Real Dask workers, many to a process, that sleep in the place of reading and writing.

Their tasks report and merge as ever. What they return has the size that real results would have.
"""

import asyncio
import functools
import logging
import math
import time
from dataclasses import replace

import dask
import numpy as np
from distributed import Worker

from benchmarks.simulation.sample import PIECE_ROWS, ROW_BYTES
from daskshard import sources
from daskshard.core.statistics.profile import SAMPLE
from daskshard.engine import clearing, shard_stints
from daskshard.engine.first_pass import FirstPass, PassSummary
from daskshard.engine.merging import Branches
from daskshard.engine.receipts import Receipts
from daskshard.engine.regroup import RegroupPass
from daskshard.engine.stints import Advance
from daskshard.format.layout import index_name

FILE_PIECES = 32
UNITS_A_SLEEP = 4
# A hundred workers share a process, so each does less of what the scheduler never hears of.
QUIET = {
    "distributed.admin.tick.interval": "30s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.tick.cycle": "30s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.use-file-locking": False,
}


class Sleeper:
    """Stands in for the work on files, pieces and shards. `slept` adds up all workers' seconds."""

    def __init__(self, sample, slept):
        self.sample, self.slept = sample, slept

    def install(self):
        def method(function):
            return lambda *arguments, **options: function(*arguments, **options)

        sources.Parquet.describe = method(self.describe)
        FirstPass.in_turn = method(self.summarize)
        RegroupPass.in_turn = method(self.regroup)
        shard_stints.write_in_turn = self.write
        clearing._remove = lambda *_: None  # nothing was staged

    def sleep(self, stage, amount):
        seconds = amount * self.sample.seconds[stage]
        time.sleep(seconds)
        with self.slept.get_lock():
            self.slept.value += seconds

    def describe(self, source, input, piece_bytes, exact):
        self.sleep("survey", 1)
        real, starts = self.sample.description, range(0, FILE_PIECES * PIECE_ROWS, PIECE_ROWS)
        pieces = [
            replace(real.pieces[0], input=input, start=n, stop=n + PIECE_ROWS) for n in starts
        ]
        return replace(real, pieces=pieces, row_sizes=real.row_sizes * FILE_PIECES)

    def summarize(self, work, bundles):
        real, all_pieces = self.sample.summary, bundles[0].all_pieces
        before = {n: sampled(own, len(bundles), all_pieces) for n, own in real.before.items()}
        for own in in_parts(bundles):
            summaries = [PassSummary({}, {})] * len(own)
            if own[0] is bundles[0]:
                summaries[0] = replace(real, before=before)
            rows = sum(bundle.rows for bundle in own)
            self.sleep("summarize", rows)
            found = Branches.of(summaries, own[0].number, all_pieces)
            yield ended(found, Advance(rows, rows * ROW_BYTES, units=len(own)))

    def regroup(self, work, numbers):
        way, rows = work.rows.way, work.context.route.shuffle.rows
        files = way.file_count(work.level)
        for own in in_parts(numbers):
            self.sleep("regroup", rows * len(own) / files)
            buckets = range(*(way.buckets * n // files for n in (own.start, own.stop)))
            counts = {n: rows * (n + 1) // way.buckets - rows * n // way.buckets for n in buckets}
            total = sum(counts.values())
            found = counts if work.level == way.passes else {0: total}
            yield ended(found, Advance(total, units=len(own)))

    def write(self, writer, stint):
        """Shards are files of holes, so that the commit has real ones to check and to move."""
        real, folder = self.sample.receipts, writer.context.checkpoints.shards
        for own in in_parts(stint.shards):
            rows = sum(task.planned.records.rows for task in own)
            self.sleep("write", rows)
            shards = [self.shard(task.planned, folder) for task in own]
            receipts = Receipts(shards)
            for split in {task.planned.split for task in own}:
                count = sum(task.planned.split == split for task in own)
                receipts.before[split] = {}
                receipts.after[split] = sampled(real.after[split], count, writer.shards)
            yield ended(receipts, Advance(rows, rows * ROW_BYTES, units=len(own)))

    def shard(self, planned, folder):
        rows, records = planned.records.rows, len(planned.records)
        for name, size in (
            (planned.name, rows * ROW_BYTES),
            (index_name(planned.name), records * 16),
        ):
            with open(folder.path(name), "wb") as file:
                file.truncate(size)
        real = self.sample.receipts.shards[0]
        return replace(real, name=planned.name, rows=rows, records=records, bytes=rows * ROW_BYTES)


def in_parts(units):
    return [units[start : start + UNITS_A_SLEEP] for start in range(0, len(units), UNITS_A_SLEEP)]


def ended(summary, advance):
    return functools.partial(tuple, (summary, advance))


def sampled(profiles, parts, all_parts):
    """Return profiles with samples as large as those of so many pieces or shards."""
    size = parts * math.ceil(SAMPLE / all_parts)
    return {
        name: replace(own, sample=np.resize(own.sample, size)) for name, own in profiles.items()
    }


def run(address, security, count, sample, slept, scratch):
    """Run so many workers in this process, until it is ended."""
    Sleeper(sample, slept).install()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    options |= {"nthreads": 1, "memory_limit": 0, "security": security, "local_directory": scratch}

    async def serve():
        workers = [await Worker(address, **options) for _ in range(count)]
        await asyncio.gather(*(worker.finished() for worker in workers))

    with dask.config.set(QUIET):
        asyncio.run(serve())
