"""From the numbers in a dataset's `row_id` field to the files and rows that they name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from daskshard.core.calls import off_device
from daskshard.errors import UsageError
from daskshard.format.segments import Places
from daskshard.loading.dataset import Dataset

if TYPE_CHECKING:
    import pandas as pd


class Origins:
    """Answers `Loader.origin` for one dataset."""

    def __init__(self, dataset: Dataset) -> None:
        manifest = dataset.manifest
        self._folder, self._field = dataset.folder, manifest.origin.job.get("row_id")
        if self._field is None:
            raise UsageError(
                f"{dataset.folder} has no field that names its rows. Build it with --row-id id, or "
                'with row_id="id" in Python. To follow an input row into the dataset instead, use '
                "`daskshard trace`, which needs no such field."
            )
        self._files = np.array(list(manifest.origin.inputs), object)
        self._places = Places(manifest.segments)

    def of(self, ids: Any) -> pd.DataFrame:
        import pandas as pd

        numbers = np.asarray(off_device(ids)).reshape(-1)
        if numbers.size and numbers.dtype.kind not in "iu":
            error = f"origin: expected integers of batch[{self._field!r}], not {numbers.dtype}."
            if numbers.dtype.kind == "f":
                error += " Keep that field out of any conversion to floats, which would round it."
            raise UsageError(error)
        if (outside := (numbers < 0) | (numbers >= self._places.rows)).any():
            raise UsageError(
                f"{self._folder} has no row {numbers[outside][0]}: its {self._field!r} lies from 0 "
                f"to {self._places.rows - 1:,}. Give values of that field, from this dataset."
            )
        inputs, rows = self._places.of(numbers)
        return pd.DataFrame({"file": self._files[inputs], "row": rows})
