"""A loader as a PyTorch dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from daskshard.loading.adapters.base import BatchSource, Selection


class TorchDataset(Dataset):  # type: ignore[misc]
    """Whole batches of tensors: iterate it, or use ``DataLoader(dataset, batch_size=None)``."""

    def __init__(self, loader: BatchSource, selection: Selection) -> None:
        self._loader, self._selection = loader, selection
        # Persistent workers keep their copy of the dataset, so the epoch is in shared memory.
        self._epoch = torch.tensor(loader.epoch).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, here and in a `DataLoader`'s workers."""
        self._loader.set_epoch(epoch)
        self._epoch.fill_(self._loader.epoch)

    def __len__(self) -> int:
        # A `DataLoader` asks for this as an epoch starts, so `Loader.set_epoch` reaches workers.
        if get_worker_info() is None:
            self.set_epoch(self._loader.epoch)
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        if get_worker_info() is None:
            return self._tensors(self._loader[index])
        return self._tensors(self._loader.batch(index, int(self._epoch)))

    def __iter__(self) -> Iterator[Any]:
        return map(self._tensors, self._loader.iterate())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # an ordinary pickle or a deep copy gives private memory

    def _tensors(self, batch: Mapping[str, Any]) -> Any:
        """Return the chosen fields as a tuple, or one input alone; without a choice, a dict."""
        names = self._selection.names
        tensors = {name: _tensor(values) for name, values in self._selection.flat(batch).items()}
        if not names:
            return tensors
        if self._selection.is_one_input:
            return tensors[names[0]]
        return tuple(tensors[name] for name in names)


def _tensor(values: Any) -> Any:
    """Return a tensor on the array's own memory where PyTorch can use that, and else on a copy."""
    array = np.asarray(values)
    if array.dtype.kind in "OSU":  # PyTorch has no tensors of text
        return array.tolist()
    # NumPy calls an array contiguous even if an axis of length 1 is reversed.
    usable = array.flags.carray and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if usable else array.copy())
