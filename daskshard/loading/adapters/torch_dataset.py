"""A loader as a PyTorch dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

if TYPE_CHECKING:
    from daskshard.loading.adapters.frameworks import Selection
    from daskshard.loading.loader import Loader


class TorchDataset(Dataset):  # type: ignore[misc]
    """Whole batches of tensors: iterate it, or use ``DataLoader(dataset, batch_size=None)``."""

    def __init__(self, loader: Loader, selection: Selection) -> None:
        self._loader, self._selection = loader, selection
        # Persistent workers keep their copy of the dataset, so the epoch is in shared memory.
        self._epoch = torch.tensor(loader.epoch).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, here and in a `DataLoader`'s workers."""
        self._loader.set_epoch(epoch)
        self._epoch.fill_(self._loader.epoch)

    def __len__(self) -> int:
        # Samplers ask for this as an epoch starts, so `Loader.set_epoch` reaches workers too.
        if get_worker_info() is None:
            self.set_epoch(self._loader.epoch)
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        if get_worker_info() is None:
            return self._tensors(self._loader[index])
        return self._tensors(self._loader.batch(index, int(self._epoch)))

    def __iter__(self) -> Iterator[Any]:
        return map(self._tensors, self._loader)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # a plain pickle or a deep copy gives private memory

    def _tensors(self, batch: Mapping[str, Any]) -> Any:
        selection = self._selection
        tensors = {name: _tensor(values) for name, values in selection.flat(batch).items()}
        if isinstance(selection.x, str) and selection.y is None:
            return tensors[selection.x]
        return tuple(tensors[name] for name in selection.names) or tensors


def _tensor(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind in "OSU":  # PyTorch has no tensors of text
        return array.tolist()
    # NumPy calls an array contiguous even if an axis of length 1 is reversed.
    usable = array.flags.carray and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if usable else array.copy())
