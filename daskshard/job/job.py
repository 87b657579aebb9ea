"""A job: all that decides a dataset, as frozen data."""

from __future__ import annotations

import dataclasses
import math
import re
from dataclasses import KW_ONLY
from typing import Annotated, Literal

import pydantic

from daskshard.core.calls import WrongCall, shown
from daskshard.core.declarations import Count, Items, Location, Names, declaration
from daskshard.core.storage.names import is_inside
from daskshard.core.wording import suggestion
from daskshard.errors import UsageError
from daskshard.filters import AnyFilter, Where
from daskshard.sources import AnySource
from daskshard.steps import AnyStep
from daskshard.steps.fields import Name
from daskshard.steps.fitting import unfitted

TRAIN = "train"
# What follows an unknown keyword of a function that takes a job
OPTIONS_OF_A_JOB = "What decides the dataset, such as a batch size, goes in the Job or the recipe."
_PLACEHOLDER = r"\{split\}|\{(index|number|count)(:0(\d\d?|\{digits\})d?)?\}"

# Each way to split by the rows' values, and the others that may be given with it
_WAYS_BY_VALUE = {
    "by": ("fractions", "stratify"),
    "by_file": ("fractions", "stratify"),
    "stratify": ("fractions", "by", "by_file"),
    "where": (),
}
_WAYS = ("fractions", "contiguous", "within", "rows", "files", *_WAYS_BY_VALUE)

# What follows the error for a value of the wrong type in one of a job's options
_ADVICE = {
    option: {"advice": text}
    for option, text in {
        "source": "Name the files in one of daskshard.sources, as in sources.Parquet(path), or "
        "give rows as sources.Data(rows).",
        "derive": 'Use daskshard.steps, as in derive=[steps.Compute("r", "hypot(x, y)")].',
        "filters": 'Use daskshard.filters, as in filters=[filters.Where("x", above=0)].',
        "steps": "Use daskshard.steps; your own function goes in as steps=[steps.Function(f)].",
        "split": 'Write it like Split({"train": 0.8, "val": 0.2}).',
        "batches": "Write it like Batches(256).",
        "layout": 'Write it like Layout("rows").',
    }.items()
}


@declaration
class Split:
    """How rows are divided into splits, such as train, val and test.

    `by`, `by_file`, `stratify`, `where` and `balance` work on the rows that the filters keep.
    Every other way to split works on the input's rows, before the filters.

    Parameters
    ----------
    fractions
        Each split's share of the rows. The shares sum to 1. The counts are exact, unless `by` or
        `by_file` keeps groups of rows together.
    contiguous
        Cut the rows into consecutive blocks by the fractions, instead of drawing them at random.
    within
        A field that comes from the files' paths. The rows of each of its values are divided by the
        fractions separately, with at least one row in each split if there are enough.
    rows
        Instead of fractions, a file of row numbers for each split. Other rows are left out.
    files
        A glob of file names for each split that takes whole files. The other files are divided by
        the fractions, or left out if there are none.
    by
        A field of integers or text, such as a patient's number. Rows with the same value stay in
        one split, and the splits come as close to the fractions as that allows.
    by_file
        Keep the rows of each file in one split, as close to the fractions as that allows.
    stratify
        A field of classes. Each class is divided by the fractions, to within one row. With `by` or
        `by_file`, the whole groups of each class are divided.
    where
        Instead of fractions, a condition for each split. Rows that meet none are left out.
    balance
        A field of classes. In each split that statistics come from, rows are dropped at random
        until every class is as small as the smallest.
    fit_on
        The splits that statistics come from. By default that is ``train``, or else the first split.

    Examples
    --------
    >>> Split({"train": 0.8, "val": 0.2}).names
    ('train', 'val')
    """

    fractions: dict[str, float] = dataclasses.field(default_factory=dict)
    _: KW_ONLY
    contiguous: bool = False
    within: str | None = None
    rows: dict[str, Location] = dataclasses.field(default_factory=dict)
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    by: str | None = None
    by_file: bool = False
    stratify: str | None = None
    where: dict[str, Where] = dataclasses.field(default_factory=dict)
    balance: str | None = None
    fit_on: Names = ()

    def __post_init__(self) -> None:
        self._check_ways_by_value()
        if self.balance is not None and not self.names:
            raise UsageError('`balance` needs splits. For a single one, give {"train": 1}.')
        if not self.names or (self.rows and (self.fractions or self.files)):
            raise UsageError(
                "A split needs `fractions`, `files`, `rows` or `where`, and `rows` goes with "
                "none of the others."
            )
        if (self.contiguous or self.within) and not self.fractions:
            raise UsageError("`contiguous` and `within` need split fractions.")
        total = sum(self.fractions.values())
        if self.fractions and not (math.isclose(total, 1) and min(self.fractions.values()) > 0):
            raise UsageError(f"Split fractions must be above 0 and sum to 1; these make {total:g}.")
        for name in self.names:
            if not re.fullmatch(r"\w[\w-]{0,63}", name):
                raise UsageError(
                    f"{name!r} can't be a split's name. Name splits with up to 64 letters, "
                    "digits, _ and -."
                )
        if len(self.names) > 100 or len(set(map(str.casefold, self.names))) < len(self.names):
            raise UsageError("Give at most 100 splits, whose names differ by more than case.")
        for name in self.fit_on:
            if name not in self.names:
                raise UsageError(
                    f"`fit_on` names no split {name!r}. {suggestion(name, self.names)}"
                )

    def _check_ways_by_value(self) -> None:
        given = [name for name in _WAYS if getattr(self, name) not in (None, False, {})]
        for way, allowed in _WAYS_BY_VALUE.items():
            if way in given and (others := [name for name in given if name not in (way, *allowed)]):
                raise UsageError(f"A split can't have both `{way}` and `{others[0]}`. Choose one.")
            if way in given and "fractions" in allowed and not self.fractions:
                raise UsageError(f"`{way}` needs split fractions, such as train=0.8,val=0.2.")

    @property
    def names(self) -> tuple[str, ...]:
        """The splits' names, in the order in which they were given."""
        return tuple({**self.fractions, **self.rows, **self.files, **self.where})


@declaration
class Batches:
    """The batches that a dataset is planned for.

    Parameters
    ----------
    size
        The number of rows in a batch.
    optimize
        Use the batch size, between half and one and a half times `size`, that leaves the fewest
        rows over.
    tail_tol
        If the last batch would be smaller than this share of `size`, the last two batches share
        their rows evenly.
    group_by
        An integer field. Batches that are loaded in order never mix two of its values, and
        samplers can draw by it.

    Examples
    --------
    >>> Batches(64, tail_tol=0.5)
    Batches(size=64, optimize=False, tail_tol=0.5, group_by=None)
    """

    size: Annotated[int, pydantic.Field(ge=1, lt=2**31)] = 256
    _: KW_ONLY
    optimize: bool = False
    tail_tol: Annotated[float, pydantic.Field(ge=0, le=1)] = 0.0
    group_by: str | None = None


@declaration
class Layout:
    """How rows are stored.

    Parameters
    ----------
    records
        ``batches``: a record is a batch, with a serialized tensor for each field. ``rows``: a
        record is a row, in plain float, int64 and bytes lists where those lose nothing.
    records_per_shard
        The most records in a shard. By default, a shard has about 64 MB.
    even
        Share the records evenly among the shards. If false, each shard is filled in turn.
    names
        The pattern of the shards' names. It may have ``{split}``, ``{index}`` (from 0),
        ``{number}`` (from 1) and ``{count}``. ``{index:05}`` pads to 5 digits, and
        ``{index:0{digits}}`` to as many digits as the count has.
    compression
        ``none`` or ``gzip``.
    tensors
        Fields that the ``rows`` layout stores as serialized tensors, even if lists could hold them.
    lengths
        For each ragged field, the name of the field of its lengths, instead of ``<name>_length``.
        With None as the name, batches come without the lengths.
    metadata
        ``generator`` adds the `metadata.json` that `OptimizedDataGenerator` loads;
        ``shuffling_generator`` also tells it to shuffle as it loads.

    Examples
    --------
    >>> Layout(names="{split}/{number}-of-{count}.tfrecord").name("val", 0, 12)
    'val/1-of-12.tfrecord'
    """

    records: Literal["batches", "rows"] = "batches"
    _: KW_ONLY
    records_per_shard: Count | None = None
    even: bool = True
    names: str = "{split}-{index:05}-of-{count:05}.tfrecord"
    compression: Literal["none", "gzip"] = "none"
    tensors: Names = ()
    lengths: dict[str, str | None] = dataclasses.field(default_factory=dict)
    metadata: Literal["none", "generator", "shuffling_generator"] = "none"

    def __post_init__(self) -> None:
        example = re.sub(_PLACEHOLDER, "0", self.names)
        numbered = "{index" in self.names or "{number" in self.names
        if re.search("[{}]", example) or not numbered or not is_inside(example):
            raise UsageError(
                f"{self.names!r} can't name the shards. Shard names need {{index}} or {{number}}, "
                f"may have {{split}} and {{count}}, and must stay in the output folder."
            )
        if not re.search(r"\.tfrec\w*(\.gz)?$", example):
            raise UsageError(
                f"{self.names!r} can't name the shards. Shard names must end in .tfrecord."
            )

    def name(self, split: str, index: int, count: int) -> str:
        """Return the file name of a split's shard number `index`, of `count`."""
        digits = len(str(count))
        return self.names.format(
            split=split, index=index, number=index + 1, count=count, digits=digits
        )


@declaration
class Job:
    """What to read, how to change it, and how to store it. `build` runs it.

    Parameters
    ----------
    source
        The input, from `daskshard.sources`.
    derive
        Steps that need no statistics, such as `Compute` and `Lookup`. They run first, so filters
        and splits can use their results.
    filters
        Tests that a row must pass, from `daskshard.filters`, in order. They can use the source's
        fields and the derived ones.
    steps
        What is done to the rows, from `daskshard.steps`, in order.
    split
        How rows are divided into splits. By default, every row is in ``train``.
    shuffle
        Store each split's rows in a random order.
    seed
        The seed of random splits and of the shuffle.
    batches
        The size of the batches that the dataset is planned for.
    layout
        How rows are stored in records and shards.
    statistics_from
        The folder of another dataset. Its fitted values and input types are used, and nothing is
        fitted on this job's rows.
    piece_bytes
        About how many bytes of input one task holds in memory.
    skip_bad_files
        Go on without up to this many files that can't be read. The manifest names each.
    row_id
        The name of an int64 field to add, with each row's number in the input. Filters and steps
        don't see it. `Loader.origin` turns it into the file and the row.

    Examples
    --------
    >>> from daskshard import filters, sources, steps
    >>> job = Job(
    ...     sources.Parquet("trips", fields=["fare", "miles"]),
    ...     filters=[filters.Finite("fare")],
    ...     steps=[steps.Standardize("miles")],
    ...     split=Split({"train": 0.9, "val": 0.1}),
    ...     shuffle=True,
    ... )
    >>> job.split_names, job.batches.size
    (('train', 'val'), 256)
    """

    source: AnySource = dataclasses.field(metadata=_ADVICE["source"])
    _: KW_ONLY
    derive: Items[AnyStep] = dataclasses.field(default=(), metadata=_ADVICE["derive"])
    filters: Items[AnyFilter] = dataclasses.field(default=(), metadata=_ADVICE["filters"])
    steps: Items[AnyStep] = dataclasses.field(default=(), metadata=_ADVICE["steps"])
    split: Split | None = dataclasses.field(default=None, metadata=_ADVICE["split"])
    shuffle: bool = False
    seed: Annotated[int, pydantic.Field(ge=0)] = 0
    batches: Batches = dataclasses.field(default_factory=Batches, metadata=_ADVICE["batches"])
    layout: Layout = dataclasses.field(default_factory=Layout, metadata=_ADVICE["layout"])
    statistics_from: Location | None = None
    piece_bytes: Count = 32 * 2**20
    skip_bad_files: Annotated[int, pydantic.Field(ge=0)] = 0
    row_id: Name | None = None

    def __post_init__(self) -> None:
        if len(self.split_names) > 1 and "{split}" not in self.layout.names:
            raise UsageError("With several splits, the layout's names need {split}.")
        for step in filter(unfitted, self.derive):
            raise UsageError(
                f"`derive` runs before the split, so {step.type} of {step.field!r} has no training "
                "rows to be fitted on. Move it to `steps`, or give its values."
            )

    @property
    def split_names(self) -> tuple[str, ...]:
        """The names of the dataset's splits."""
        return self.split.names if self.split else (TRAIN,)

    @property
    def training_split(self) -> int:
        """The number of the split that statistics come from, or of the first of those."""
        return fitted_splits(self)[0]


def fitted_splits(job: Job) -> tuple[int, ...]:
    """Return the numbers of the splits that statistics come from, in rising order."""
    names = job.split_names
    chosen = job.split.fit_on if job.split and job.split.fit_on else (TRAIN,)
    return tuple(number for number, name in enumerate(names) if name in chosen) or (0,)


def steps_of(job: Job) -> tuple[AnyStep, ...]:
    """Return all steps that rows go through: the derived ones, and then the others."""
    return (*job.derive, *job.steps)


def conditions_of(job: Job) -> list[Where]:
    """Return the tests of single values among the filters, and then those of the split."""
    filters = [one for one in job.filters if isinstance(one, Where)]
    return [*filters, *(job.split.where.values() if job.split else ())]


def require_job(caller: str, job: object) -> None:
    """Refuse anything but a `Job`, and say how to get one."""
    if not isinstance(job, Job):
        raise WrongCall(
            f"{caller}: expected a Job, not {shown(job)}. Make one with recipes.auto(paths), "
            "Job(source) or read_job(file)."
        )
