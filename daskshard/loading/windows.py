"""Windows of consecutive rows, as an order: numbered through the runs, and never listed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.cuts import Cuts
from daskshard.core.wording import counted
from daskshard.errors import UsageError, warn
from daskshard.loading.dataset import Dataset
from daskshard.loading.fractions import InSample, Sample
from daskshard.loading.orders import AllRows, Request, at_once
from daskshard.loading.runs import Runs


class WindowOrder:
    """The order of `Windows`: `AllRows` deals the windows' numbers as it would deal rows.

    Attributes
    ----------
    count
        The windows of all ranks together.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        request: Request,
        runs: Runs,
        *,
        length: int,
        stride: int,
        step: int,
    ) -> None:
        reach, sizes = (length - 1) * step + 1, np.diff(runs.edges)
        _check_runs(f"split {split} of {dataset.folder}", sizes, reach, runs.causes)
        long = sizes >= reach
        if runs.doubtful and reach > 1 and long.all():  # or else that warning has told of them
            warn(
                f"No window runs on into the next file, at {counted(runs.doubtful, 'place')} in "
                f"split {split} of {dataset.folder}. If the files are one series, give Windows "
                "its time or counter as `along`. If they are separate series, build with a field "
                "from their paths that tells them apart, and this warning goes away."
            )
        self.length, self._stride, self._step = length, stride, step
        self._first_rows = runs.edges[:-1][long]
        self._first_windows = offsets_of((sizes[long] - reach) // stride + 1)
        request = replace(request, as_planned=False, items="windows")
        sample = Sample.of(int(self._first_windows[-1]), request)
        self.count = sample.count

        # A window belongs to the record that it starts in, so a shuffled batch reads few records.
        stored, in_batches = dataset.splits[split], dataset.format.layout == "batches"
        starts = self._windows_before(stored.batches.edges()) if in_batches else [0, sample.total]
        records = Cuts.of((1, windows) for windows in np.diff(starts).tolist())
        self._numbers = InSample(AllRows(sample.within(records), in_batches, request), sample)
        self.left_out = self._numbers.left_out

    def _windows_before(self, rows: Array) -> Array:
        """Return how many windows start before each of these rows."""
        runs = np.maximum(self._first_rows.searchsorted(rows, "right") - 1, 0)
        begun = -((self._first_rows[runs] - rows) // self._stride)
        first, stop = self._first_windows[runs], self._first_windows[runs + 1]
        return np.asarray(np.clip(first + begun, first, stop))

    def __len__(self) -> int:
        return len(self._numbers)

    def rows(self, index: int, epoch: int) -> Array:
        return self._rows_in(self._numbers.rows(index, epoch))

    def rows_of_each(self, stretch: range, epoch: int) -> list[Array]:
        return at_once(self._rows_in, self._numbers.rows_of_each(stretch, epoch))

    def _rows_in(self, numbers: Array) -> Array:
        runs = self._first_windows.searchsorted(numbers, "right") - 1
        starts = self._first_rows[runs] + (numbers - self._first_windows[runs]) * self._stride
        return np.asarray(starts[:, None] + np.arange(self.length) * self._step)


def _check_runs(where: str, sizes: Array, reach: int, causes: dict[str, int]) -> None:
    """Raise if no run has the rows that a window reaches over, and warn if some haven't."""
    places = ", and ".join(f"at {counted(n, 'place')} by {cause}" for cause, n in causes.items())
    breaks = f" The rows are interrupted {places}." if causes else ""
    if (longest := int(sizes.max())) < reach:
        fix = "Choose a shorter window, or sort the input by series and then by time."
        raise UsageError(
            f"A window reaches over {reach:,} rows, but the longest unbroken series in {where} has "
            f"{longest:,}.{breaks} {fix}"
        )
    if (short := sizes[sizes < reach]).size:
        warn(
            f"No window holds {counted(int(short.sum()), 'row')} of {where}. They lie in "
            f"{len(short):,} of its {len(sizes):,} unbroken series, too short for the {reach:,} "
            f"rows that a window reaches over.{breaks} Choose a shorter window to use them."
        )
