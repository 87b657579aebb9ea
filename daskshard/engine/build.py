"""`build`: run a job."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from daskshard.cluster.connection import Cluster
from daskshard.cluster.existing import ActiveClient
from daskshard.cluster.local.cluster import Local
from daskshard.core.calls import WrongCall, checked_function, require_path, shown
from daskshard.core.causes import cause_in_words
from daskshard.core.storage.drivers import require_output
from daskshard.core.storage.files import Folder
from daskshard.core.storage.urls import PathLike, absolute
from daskshard.core.wording import counted, listing, one_line, printable, size_text
from daskshard.display.captions import effective_sizes
from daskshard.engine.attempt import Attempt
from daskshard.errors import UsageError, warn
from daskshard.format.manifest import Manifest
from daskshard.job.job import OPTIONS_OF_A_JOB, Job, require_job
from daskshard.planning.skipping import error_lines


@dataclass(frozen=True)
class BuildResult:
    """What a dataset holds. Print it for a summary.

    Attributes
    ----------
    path
        The dataset's folder or URL.
    rows_read
        The number of input rows. It equals the rows written plus the rows dropped.
    rows, shards
        How many rows and shards each split has.
    dropped
        How many rows were read but not written, for each cause.
    changed
        How many values the steps filled or clipped, for each cause.
    not_finite
        How many NaN and infinite values were written, for each field.
    bytes
        The size of all shards.
    seconds
        How long the call took.
    up_to_date
        Whether the dataset was there already, so that nothing was built.
    skipped_files
        The bad files that were left out, each with its error. No count includes their rows.
    cut_flow
        How many rows are left after each filter and each other cause of `dropped`, in order.
    classes
        The number of rows of each class, as ``classes[field][split][label]``. It has the fields
        of `stratify`, `balance`, `Weight` and `Vocabulary`.
    """

    path: str
    rows_read: int
    rows: dict[str, int]
    dropped: dict[str, int]
    changed: dict[str, int]
    not_finite: dict[str, int]
    shards: dict[str, int]
    bytes: int
    seconds: float
    up_to_date: bool
    skipped_files: dict[str, str] = field(default_factory=dict)
    cut_flow: dict[str, int] = field(default_factory=dict)
    classes: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    _weights: tuple[str, ...] = field(default=(), init=False, repr=False, compare=False)
    _job: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    _appended: str = field(default="", init=False, repr=False, compare=False)

    def __str__(self) -> str:
        written = f"{sum(self.rows.values()):,}"
        if len(self.rows) > 1:
            written += f" ({', '.join(f'{name} {rows:,}' for name, rows in self.rows.items())})"
        lines = [f"{self.path} is up to date." if self.up_to_date else f"Built {self.path}"]
        if self._appended:
            lines = [f"Appended {self._appended} to {self.path}. The whole dataset:"]
        if self.skipped_files:
            lines.append(f"  files skipped {len(self.skipped_files):,}")
            lines += [f"    {line}" for line in error_lines(self.skipped_files)]
        lines += [
            f"  rows read     {self.rows_read:,}",
            f"  rows dropped  {sum(self.dropped.values()):,}",
            *self._cut_lines(),
            f"  rows written  {written}",
            *self._value_lines(),
            *self._class_lines(),
            *(f"  weights       {line}" for line in self._weights),
            f"  shards        {sum(self.shards.values()):,} ({size_text(self.bytes)})",
            f"  time          {self.seconds:.1f} s",
        ]
        return printable("\n".join(lines))

    def _cut_lines(self) -> Iterator[str]:
        for cause in self.cut_flow or self.dropped:  # the first release kept no cut flow
            left = f" ({self.cut_flow[cause]:,} left)" if self.cut_flow else ""
            rows = self.dropped.get(cause, 0)
            yield f"    {counted(rows, 'row')} {cause_in_words(cause, self._job, rows)}{left}"

    def _value_lines(self) -> Iterator[str]:
        if self.changed:
            yield "  changed by steps"
            yield from (f"    {count:,} {change}" for change, count in self.changed.items())
        if self.not_finite:
            yield "  written as NaN or infinity"
            for name, count in self.not_finite.items():
                yield f"    {counted(count, 'value')} of {name}"

    def _class_lines(self) -> Iterator[str]:
        for name, splits in self.classes.items():
            yield f"  rows in each class of {one_line(name)}"
            for split, classes in splits.items():
                counts = (f"{n:,} in class {one_line(label):.40}" for label, n in classes.items())
                yield f"    {split}: {listing(counts, 6)}"


@checked_function(OPTIONS_OF_A_JOB)
def build(
    job: Job,
    output: PathLike,
    *,
    overwrite: bool = False,
    append: bool = False,
    quiet: bool = False,
    workers: int | None = None,
    cluster: Cluster | None = None,
    performance_report: PathLike | None = None,
) -> BuildResult:
    """Run a job, and write its dataset to a folder.

    If a build is interrupted, the same call finishes it. If the dataset is up to date, the call
    builds nothing.

    Parameters
    ----------
    job
        What to build: a `Job` of your own, or one from `read_job` or `daskshard.recipes`.
    output
        The dataset's folder, as a path or an fsspec URL.
    overwrite
        Replace the dataset that is there, once the new one is whole. No other file is touched.
    append
        Add the job's new files to the dataset that the same job built earlier. The old shards, the
        split of each old row and the fitted values stay as they are.
    quiet
        Show warnings only.
    workers
        The number of local worker processes to start, if no Dask client is active.
    cluster
        A cluster from `daskshard.cluster` to run on, instead of local workers.
    performance_report
        The path of an HTML file to write Dask's performance report to.

    Examples
    --------
    >>> build(daskshard.recipes.auto("trips.parquet"), "trips", quiet=True).rows
    {'train': 1000}
    """
    started = time.perf_counter()
    _check_arguments(job, output, workers, cluster)
    if overwrite and append:
        raise UsageError(
            "A build can't both replace a dataset and add to it. Give either `overwrite` or "
            "`append`."
        )
    cluster = cluster or ActiveClient.find() or Local(workers)
    folder = Folder(absolute(output))
    require_output(folder.url, own_workers=isinstance(cluster, Local))
    report = None if performance_report is None else os.fspath(performance_report)
    manifest, up_to_date = Attempt(folder, overwrite, append, cluster, quiet, report).run(job)
    if manifest.taken_for_masks and (job.filters or job.steps):
        warn(
            f"{manifest.written_by} built {folder}, and took {listing(manifest.taken_for_masks)} "
            "for a null mask. If that is a column of your own, build it again with --overwrite."
        )
    result = _result(folder, manifest, time.perf_counter() - started, up_to_date)
    if not quiet:
        print(result)
    return result


def _check_arguments(job: object, output: object, workers: object, cluster: object) -> None:
    require_job("build", job)
    require_path("build: output", output, "a folder or a URL")
    if workers is not None and cluster is not None:
        raise UsageError("Give either `workers` or `cluster`.")
    # A Dask client has a `start` too, and is the likeliest mistake.
    is_cluster = hasattr(cluster, "start") and not hasattr(cluster, "submit")
    if cluster and (isinstance(cluster, type) or not is_cluster):
        raise WrongCall(
            f"build: cluster: expected one of daskshard.cluster, such as Local(4), not "
            f"{shown(cluster)}. An active Dask client is used without it."
        )


def _result(folder: Folder, manifest: Manifest, seconds: float, up_to_date: bool) -> BuildResult:
    missing: dict[str, int] = {}
    for split in manifest.splits.values():
        for name, distribution in split.after.items():
            if distribution.missing:
                missing[name] = missing.get(name, 0) + distribution.missing
    result = BuildResult(
        path=str(folder),
        rows_read=manifest.rows_read,
        rows={name: split.rows for name, split in manifest.splits.items()},
        dropped=manifest.dropped,
        changed=manifest.changed,
        not_finite=missing,
        shards={name: len(split.shards) for name, split in manifest.splits.items()},
        bytes=manifest.bytes,
        seconds=seconds,
        up_to_date=up_to_date,
        skipped_files=manifest.skipped_files,
        cut_flow=manifest.cut_flow,
        classes=manifest.classes,
    )
    object.__setattr__(result, "_job", manifest.origin.job)
    object.__setattr__(result, "_weights", tuple(effective_sizes(manifest.statistics)))
    if len(manifest.segments) > 1 and not up_to_date:
        object.__setattr__(result, "_appended", _last_segment(manifest))
    return result


def _last_segment(manifest: Manifest) -> str:
    """Say what the last append added."""
    segment, rows = manifest.segments[-1], {}
    for name, split in manifest.splits.items():
        added = split.shards[len(split.shards) - segment.shards[name] :]
        rows[name] = sum(shard.rows for shard in added)
    each = f" ({', '.join(f'{name} {count:,}' for name, count in rows.items())})"
    written = counted(sum(rows.values()), "row") + (each if len(rows) > 1 else "")
    return f"{written} from {counted(len(segment.inputs), 'file')}"
