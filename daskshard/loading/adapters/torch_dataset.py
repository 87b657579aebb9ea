"""A loader as a PyTorch dataset."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, DistributedSampler, get_worker_info

from daskshard.errors import UsageError, warn
from daskshard.loading.adapters import torch_callers
from daskshard.loading.adapters.base import BatchSource, Selection
from daskshard.loading.adapters.epochs import Epochs
from daskshard.loading.orders import Request

_SAME_ORDER = (
    "This pass repeats the order of the last, as a PyTorch loop doesn't tell a dataset its epoch. "
    "At the start of each epoch, add: dataset.set_epoch(epoch)"
)
_GIVE_RANKS = (
    "give load: rank=torch.distributed.get_rank(), world_size=torch.distributed.get_world_size()"
)


class TorchDataset(Dataset):  # type: ignore[misc]
    """Whole batches of tensors: iterate it, or use ``DataLoader(dataset, batch_size=None)``."""

    def __init__(self, loader: BatchSource, selection: Selection, request: Request) -> None:
        self._loader, self._selection, self._request = loader, selection, request
        self._own = copy.copy(loader)  # so that a framework's epoch leaves the user's alone
        self._epochs = Epochs(loader)
        # Persistent workers keep their copy of the dataset, so these are in shared memory.
        self._epoch = torch.tensor(loader.epoch).share_memory_()
        self._given = torch.tensor(0).share_memory_()  # batches so far, for the warnings
        self._knows_its_callers = False
        loader._followers.append(weakref.ref(self))

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, here and in a `DataLoader`'s workers."""
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        # A sampler asks for this as it is made and as a pass starts, before any worker does a
        # thing. It is the only call that a `DataLoader` with workers makes in this process.
        if get_worker_info() is None:
            callers = torch_callers.find()
            if callers.new_distributed_sampler:
                _share_rows_once(callers.distributed_sampler, len(self._loader), self._request)
            if callers.starts_pass:
                self._start_pass(callers)
            self._share_epoch()
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        if not self._knows_its_callers:
            self._check_wrapped()
        if (worker := get_worker_info()) is None:
            self._own.set_epoch(self._epochs.position().epoch)
            return self._give(self._own[index])
        return self._give(self._loader._batch_in_turns(index, int(self._epoch), worker.num_workers))

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is None:
            self._start_pass(torch_callers.find())
        return map(self._give, self._loader.iterate(epoch=self._epochs.position().epoch))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for tensor in (self._epoch, self._given):
            tensor.share_memory_()  # an ordinary pickle or a deep copy gives private memory
        self._loader._followers.append(weakref.ref(self))

    def _share_epoch(self) -> None:
        self._epoch.fill_(self._epochs.position().epoch)

    def _start_pass(self, callers: torch_callers.Callers) -> None:
        """Take the epoch from a caller that counts them, and warn of a loop that lacks a line."""
        self._knows_its_callers = True
        if callers.epoch is not None:
            self._epochs.follow(callers.epoch)
        self._share_epoch()
        if not self._request.shuffle or int(self._given) < len(self._loader):
            return  # so far, it may be validation or a look
        if callers.trainer is None and not callers.epoch and not self._loader._times_set:
            warn(_SAME_ORDER)
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        ranks = torch.distributed.get_world_size() if in_group else 1
        if ranks > 1 and self._request.world_size == 1 and callers.distributed_sampler is None:
            warn(f"Each of the {ranks} ranks gets all rows. To share them, {_GIVE_RANKS}")

    def _check_wrapped(self) -> None:
        """Warn of a loop that lacks a line, behind a dataset that doesn't pass on its `len`."""
        trainer = torch_callers.find().trainer
        never_set = self._request.shuffle and not (self._loader._times_set or int(self._epoch))
        if trainer is None and never_set and int(self._given) >= 2 * len(self._loader):
            self._knows_its_callers = True
            warn(_SAME_ORDER)
        if trainer is None or not trainer.training:
            return
        self._knows_its_callers = True
        wrapped = "Behind a wrapper such as ConcatDataset or Subset,"
        sampler = getattr(trainer.train_dataloader, "sampler", None)
        if self._request.world_size > 1 and isinstance(sampler, DistributedSampler):
            warn(
                f"{wrapped} this rank's rows are shared among the ranks again, and only a part "
                "is trained on. Give the Trainer: use_distributed_sampler=False"
            )
        if never_set:
            warn(
                f"{wrapped} every epoch has the same order. In on_train_epoch_start, add: "
                "dataset.set_epoch(self.current_epoch)"
            )

    def _give(self, batch: Mapping[str, Any]) -> Any:
        self._given += 1
        return self._tensors(batch)

    def _tensors(self, batch: Mapping[str, Any]) -> Any:
        """Return the chosen fields as a tuple, or one input alone; without a choice, a dict."""
        names = self._selection.names
        tensors = {name: _tensor(values) for name, values in self._selection.flat(batch).items()}
        if not names:
            return tensors
        if self._selection.is_one_input:
            return tensors[names[0]]
        return tuple(tensors[name] for name in names)


def _share_rows_once(sampler: Any, batches: int, request: Request) -> None:
    """Keep a `DistributedSampler`, which Lightning adds unasked, from sharing a rank's rows out."""
    ranks = sampler.num_replicas
    if ranks == request.world_size:
        if sampler.rank != request.rank:
            raise UsageError(
                f"Rank {sampler.rank} has loaded the rows of rank {request.rank}, so some would "
                f"never be seen. Load in each process once it has started, and {_GIVE_RANKS}"
            )
        sampler.num_replicas, sampler.rank = 1, 0
    elif ranks > 1 and request.shared_by == 1:
        warn(
            f"A DistributedSampler gives each of {ranks} ranks whole global batches, so a step has "
            f"{ranks} times global_batch_size rows. Instead, {_GIVE_RANKS}"
        )
    elif ranks > 1 and (request.world_size > 1 or batches % ranks):
        warn(
            f"A DistributedSampler for {ranks} ranks repeats or misses rows of these {batches:,} "
            f"batches, loaded with world_size={request.world_size}. Instead, {_GIVE_RANKS}"
        )


def _tensor(values: Any) -> Any:
    """Return a tensor on the array's own memory where PyTorch can use that, and else on a copy."""
    array = np.asarray(values)
    if array.dtype.kind in "OSU":  # PyTorch has no tensors of text
        return array.tolist()
    # NumPy calls an array contiguous even if an axis of length 1 is reversed.
    usable = array.flags.carray and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if usable else array.copy())
