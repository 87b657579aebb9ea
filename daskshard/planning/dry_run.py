"""`plan`: what a build would do, from the files' headers and small samples."""

from __future__ import annotations

import dataclasses
import functools
import html
from dataclasses import dataclass

from daskshard.core.causes import condition_in_words
from daskshard.core.declarations import as_data
from daskshard.core.storage.files import Folder
from daskshard.core.wording import counted, printable, size_text
from daskshard.errors import warn
from daskshard.job.job import Job, require_job
from daskshard.planning.base import Base
from daskshard.planning.build_plan import plan_build
from daskshard.planning.disk import output_bytes, staging_bytes
from daskshard.planning.memory import worker_memory
from daskshard.planning.skipping import despite_bad_files
from daskshard.planning.split_warnings import split_warnings
from daskshard.planning.splits import with_file_splits
from daskshard.planning.survey import survey_inputs
from daskshard.sources.base import Input


@dataclass(frozen=True)
class Plan:
    """What a job would read and write. Print it for a table.

    Attributes
    ----------
    files, pieces, rows_read
        How many input files, pieces and rows the build would read.
    fields
        Each written field's type, as text.
    rows, batch_size, batches, shards
        These numbers for each split, by its name.
    upper_bounds
        Whether the numbers are uncertain, because they depend on values that a plan doesn't read.
        Filters and `balance` may make them smaller. With `by`, `by_file` or `stratify` they are
        estimates. With `where`, each split is given all rows, since any one could take them all.
    output_bytes
        About the size of the shards and their indexes, before any compression.
    staging_bytes
        About the size of the temporary files in the output folder, while the build runs.
    worker_bytes
        The memory that a worker needs for each of its threads.
    """

    files: int
    pieces: int
    rows_read: int
    fields: dict[str, str]
    rows: dict[str, int]
    batch_size: dict[str, int]
    batches: dict[str, int]
    shards: dict[str, int]
    upper_bounds: bool
    output_bytes: int
    staging_bytes: int
    worker_bytes: int
    # Only printed: the constructor and the attributes are released, and the routes may change.
    _route: str = dataclasses.field(default="", init=False, repr=False, compare=False)
    _dealt: bool = dataclasses.field(default=False, init=False, repr=False, compare=False)
    _conditions: tuple[str, ...] = dataclasses.field(
        default=(), init=False, repr=False, compare=False
    )

    def __str__(self) -> str:
        read = {"row": self.rows_read, "file": self.files, "piece": self.pieces}
        lines = [("input", ", ".join(counted(count, noun) for noun, count in read.items()))]
        lines += [("field", f"{name}: {field}") for name, field in self.fields.items()]
        lines += [("split", f"{name}: {self._split_text(name)}") for name in self.rows]
        if self._route:
            lines.append(("route", self._route))
        bound = "at most" if self.upper_bounds else "about"
        lines += [
            ("output", f"{bound} {size_text(self.output_bytes)}"),
            ("staging", f"about {size_text(self.staging_bytes)} of temporary files, while it runs"),
            ("memory", f"about {size_text(self.worker_bytes)} a worker"),
        ]
        if self.upper_bounds:
            lines.append(("note", f"A dry run reads no rows, so {self._unknown()}."))
        return printable("\n".join(f"{label:<8} {text}" for label, text in lines))

    def _split_text(self, name: str) -> str:
        size = f"of up to {self.batch_size[name]:,}"
        if self._conditions:
            condition = self._conditions[list(self.rows).index(name)]
            return f"the rows where {condition}, in batches {size}"
        rows, batches = counted(self.rows[name], "row"), counted(self.batches[name], "batch")
        bound = "roughly " if self._dealt else "at most " if self.upper_bounds else ""
        return f"{bound}{rows}, {batches} {size}, {counted(self.shards[name], 'shard')}"

    def _unknown(self) -> str:
        if self._conditions:
            return "it can't count the rows of each split"
        if self._dealt:
            return "the splits' sizes are estimates"
        return "it can't tell how many will be dropped"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def plan(job: Job) -> Plan:
    """Work out a job's batches, shards and needs. It starts no cluster, and writes nothing.

    Examples
    --------
    >>> plan(daskshard.recipes.auto("trips.parquet", batch_size=500)).batches
    {'train': 2}
    """
    require_job("plan", job)
    job.source.refresh()
    return plan_inputs(job, *job.source.locate())


def plan_inputs(
    job: Job,
    inputs: list[Input],
    warnings: list[str],
    base: Base | None = None,
    output: Folder | None = None,
) -> Plan:
    """Return the plan for some inputs, which with a `base` are the new ones of an append."""
    describe = functools.partial(
        survey_inputs, job.source, piece_bytes=job.piece_bytes, exact=False
    )
    survey = despite_bad_files(
        job, inputs, lambda good, _: describe(with_file_splits(job.split, good))
    )
    for warning in warnings:
        warn(warning)
    build_plan = plan_build(job, survey, base).for_output(output)
    for warning in build_plan.survey.warnings:
        warn(warning)
    if build_plan.awaits_census and not base:  # by the guessed sizes
        for warning in split_warnings(job, survey, build_plan.pipeline, build_plan.assignment):
            warn(warning)
    splits = shown = build_plan.shards()
    rule = build_plan.chooser.rule
    if rule and rule.conditions:  # any one split may take every row
        numbers = range(len(splits))
        shown = build_plan.shards([build_plan.row_sizes(n, survey.rows) for n in numbers])
    filled = {name: split for name, split in splits.items() if split.shards}
    result = Plan(
        files=len({version for input in survey.inputs for version in input.versions()}),
        pieces=len(survey.pieces),
        rows_read=survey.rows_read,
        fields={name: str(field) for name, field in build_plan.format.fields.items()},
        rows={name: split.batches.rows for name, split in shown.items()},
        batch_size={name: split.batch_size for name, split in shown.items()},
        batches={name: len(split.batches) for name, split in shown.items()},
        shards={name: len(split.shards) for name, split in shown.items()},
        upper_bounds=bool(job.filters or rule),
        output_bytes=output_bytes(build_plan, filled),
        staging_bytes=staging_bytes(build_plan, filled) if filled else 0,
        worker_bytes=worker_memory(build_plan, filled) if filled else 0,
    )
    census = "The fields that decide the split are read first. " if rule else ""
    conditions = as_data(job.split.where).values() if job.split else ()
    object.__setattr__(result, "_route", census + str(build_plan.route))
    object.__setattr__(result, "_conditions", tuple(map(condition_in_words, conditions)))
    object.__setattr__(result, "_dealt", bool(rule and rule.deals))
    return result
