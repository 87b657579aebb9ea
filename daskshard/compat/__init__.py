"""`OptimizedDataGenerator` for programs that were written for version 3 of the Smart Pixels script.

`daskshard.compat.v2` and `daskshard.compat.v2p5` stand in for those versions.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

import daskshard
from daskshard.compat import _creating, _keywords, _overrides
from daskshard.compat._call import LABELS, SEED, Call, native, noise_numbers
from daskshard.compat._tensors import as_tensor, transformed
from daskshard.core import cuts
from daskshard.core.batch import Array
from daskshard.core.optional import require
from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import is_folder
from daskshard.core.storage.urls import PathLike, absolute
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.format.generator import folders, writing
from daskshard.format.generator.account import Account
from daskshard.loading.adapters.keras_dataset import KerasPasses
from daskshard.loading.loader import Loader, load, shard_of_each_batch
from daskshard.transforms import Digitize, GaussianNoise, QuantizedBits

__all__ = ["OptimizedDataGenerator", "QKeras_data_prep_quantizer"]

# The script's attributes that are the metadata's values as they are, or None where it has none.
_COPIED_KEYS = (
    *("batch_size", "recon_cols", "labels_list", "transpose", "tail_tol", "to_standardize"),
    *("label_scale_pctl", "norm_pos_pctl", "norm_neg_pctl", "norm_factor_pos", "norm_factor_neg"),
)


def QKeras_data_prep_quantizer(data: Any, bits: int = 4, int_bits: int = 0, alpha: Any = 1) -> Any:
    """Return ``quantized_bits(bits, int_bits, alpha=alpha)(data)``.

    Only an `alpha` other than 1 needs QKeras.

    Examples
    --------
    >>> QKeras_data_prep_quantizer([0.3, 3.0]).numpy().tolist()
    [0.25, 0.875]
    """
    if alpha not in (1, None):
        qkeras = require("qkeras", f"alpha={alpha!r}")
        return qkeras.quantized_bits(bits, int_bits, alpha=alpha)(data)
    return transformed(QuantizedBits("X", bits, int_bits), data)


class OptimizedDataGenerator(KerasPasses):
    """Batches ``(X, y)`` of TensorFlow tensors, with the script's arguments and defaults.

    Without `load_from_tfrecords_dir`, it first builds `tfrecords_dir` from the parquet files in
    `dataset_base_dir`. Every key of the folder's `metadata.json` becomes an attribute.

    Parameters
    ----------
    shuffle, seed
        Stored when the folder is built. In load mode the stored ones count, whatever is passed.
    noise
        The mean and standard deviation of Gaussian noise, or -1 for none.
    quantize, digitize
        Applied at load, in this order, after the noise.
    max_workers
        The number of local workers, unless a Dask client is active.
    custom_standardization
        Take `dataset_mean`, `dataset_std`, `dataset_max`, `dataset_min`, `norm_factor_pos` and
        `norm_factor_neg` as given, and don't measure them. Without it, they do nothing.
    statistics_from
        Another folder, whose scales to use.

    Examples
    --------
    >>> batches = OptimizedDataGenerator(load_from_tfrecords_dir="out/train")
    >>> X, y = batches[0]
    >>> X.shape.as_list(), y.shape.as_list()
    ([8, 2, 16, 16], [8, 4])
    """

    _at_load: ClassVar[tuple[str, ...]] = ("noise", "quantize", "digitize")
    # Every script does, but subclasses that were written for release 0.1.0 don't expect it.
    _ends_an_epoch_at_first: ClassVar[bool] = False

    def __init__(
        self,
        dataset_base_dir: PathLike = "./",
        batch_size: int = 32,
        optimize_batch_size: bool = False,
        file_count: int | None = None,
        labels_list: Sequence[str] | str = list(LABELS),
        to_standardize: bool = False,
        log_compression: bool = False,
        input_shape: Sequence[int] = (13, 21),
        transpose: Sequence[int] | None = None,
        files_from_end: bool = False,
        shuffle: bool = False,
        load_from_tfrecords_dir: PathLike | None = None,
        tfrecords_dir: PathLike | None = None,
        use_time_stamps: Sequence[int] | Array | int = -1,
        select_contained: bool = False,
        noise: Sequence[float] | Array | int = -1,
        seed: int | None = None,
        quantize: bool = False,
        digitize: bool = False,
        digitize_levels: Sequence[float] | Array | None = None,
        digitize_thresholds: Sequence[float] | Array | None = None,
        max_workers: int = 1,
        label_scale_pctl: float = 99,
        norm_pos_pctl: float = 99.7,
        norm_neg_pctl: float = 99.7,
        tail_tol: float = 0.75,
        labels_scale: Sequence[float] | Array | None = None,
        custom_standardization: bool = False,
        dataset_mean: float | Array | None = None,
        dataset_std: float | Array | None = None,
        dataset_max: float | Array | None = None,
        dataset_min: float | Array | None = None,
        norm_factor_pos: float | Array | None = None,
        norm_factor_neg: float | Array | None = None,
        *,
        statistics_from: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        self._set_up(Call.of(locals()))

    def _set_up(self, call: Call) -> None:
        """Create the folder if that is asked for, and open it. Each version's call ends here."""
        super().__init__()
        _keywords.check(call)
        for name in self._at_load:
            setattr(self, name, getattr(call, name))
        levels, thresholds = call.digitize_levels, call.digitize_thresholds
        self.digitize_levels = np.array((0, 1, 2, 3) if levels is None else levels, np.float32)
        self.digitize_thresholds = np.array(
            (400, 1000, 2000) if thresholds is None else thresholds, np.float32
        )
        self._transforms()  # a wrong option shouldn't wait for the build
        _overrides.check_loading(self, _OWN_MEMBERS)

        if call.creates:
            self._create(call)
        elif call.statistics_from is not None:
            raise UsageError("statistics_from is for creating a folder; loading changes no scale.")
        self.tfrecords_dir = call.tfrecords_dir if call.creates else call.load_from_tfrecords_dir
        self._folder = Folder(absolute(self.tfrecords_dir))
        account = _account_of(self._folder)
        self._take_metadata(account)
        self._warn_of_unused(call, account)
        self.epoch_count = 1
        self._opened: tuple[dict[str, Any], Loader] | None = None  # the options, and their loader
        self._loader()  # a damaged folder shouldn't wait for the first batch
        if self._ends_an_epoch_at_first and _overrides.has(self, _OWN_MEMBERS, "on_epoch_end"):
            self.epoch_count = 0
            self.on_epoch_end()
            self.epoch_count = 1

    def _create(self, call: Call) -> None:
        """Build the folder, and set the attributes that the script has only after creating one."""
        if call.tfrecords_dir is None:
            raise UsageError("Give tfrecords_dir to create, or load_from_tfrecords_dir.")
        creation = _creating.Creation.of(call)
        _overrides.check_creating(self, _OWN_MEMBERS, creation)
        workers = native(call.max_workers)
        daskshard.build(creation.job, call.tfrecords_dir, overwrite=True, workers=workers)
        self.files = [input.files[0].path for input in creation.inputs]
        self.max_workers = call.max_workers
        if not hasattr(self, "custom_standardization"):  # a subclass's own stays
            self.custom_standardization = call.custom_standardization

    def _take_metadata(self, account: Account) -> None:
        """Set an attribute for each key of the metadata, of the type that the script gives it."""
        metadata = account.metadata
        for key in _COPIED_KEYS:
            setattr(self, key, metadata.get(key))
        self.log_compression = account.logarithm
        self.select_contained = metadata.get("select_contained", False)
        self.batch_metadata = [_with_guarded_segments(one) for one in metadata["batch_metadata"]]
        self.shuffle, self.seed = metadata.get("shuffle", False), metadata.get("seed", SEED)
        self.input_shape = tuple(metadata.get("input_shape", ()))
        self.labels_scale = np.array(metadata.get("labels_scale"))
        self.dataset_mean = np.array(metadata.get("dataset_mean"))
        self.dataset_std = np.array(metadata.get("dataset_std"))
        self.dataset_min = np.float64(metadata.get("dataset_min"))
        self.dataset_max = np.float64(metadata.get("dataset_max"))
        for key, value in account.charge_keys.items():
            if not hasattr(self, key):  # the noise to add at load stays, as does a subclass's own
                setattr(self, key, value)

    def _warn_of_unused(self, call: Call, account: Account) -> None:
        """Warn where the folder makes an argument do other than it says."""
        if (call.shuffle and not self.shuffle) or call.seed not in (None, self.seed):
            warn(
                "In load mode, OptimizedDataGenerator takes `shuffle` and `seed` from the folder's "
                "metadata, and ignores those passed. To choose them, use daskshard.load."
            )
        if call.creates or not (noise := noise_numbers(call.noise)):
            return
        stored = account.charge_keys["noise"]
        if not call.stores_noise and account.holds_noise:
            warn(
                f"The records in {self._folder} hold noise already, and `noise` adds more at load. "
                "If this program was written for v2p5, import from daskshard.compat.v2p5."
            )
        elif call.stores_noise and noise != stored:
            warn(
                f"v2p5 adds noise only when creating, and {self._folder} was created with noise="
                f"{stored}, not {noise}. Create it again, or add noise at load by daskshard.compat."
            )

    def _asks_for(self, switch: str) -> bool:
        return switch in self._at_load and bool(getattr(self, switch))

    def _digitizes_its_own_way(self) -> bool:
        return self._asks_for("digitize") and _overrides.has(self, _OWN_MEMBERS, "map_to_levels")

    def _transforms(self) -> list[Callable[..., Any]]:
        """Return the transforms that the attributes ask for, in the script's order."""
        transforms: list[Callable[..., Any]] = []
        if "noise" in self._at_load and (noise := noise_numbers(self.noise)):
            if len(noise) == 3:
                raise UsageError(
                    f"noise must be (mean, standard deviation) or -1, not {noise}. For noise that "
                    "is correlated between slices, create the folder with daskshard.compat.v2p5."
                )
            transforms.append(GaussianNoise("X", mean=noise[0], std=noise[1]))
        if self._asks_for("quantize"):
            transforms.append(QuantizedBits("X"))
        if self._asks_for("digitize") and not self._digitizes_its_own_way():
            transforms.append(Digitize("X", self.digitize_thresholds, self.digitize_levels))
        return transforms

    def _loader(self) -> Loader:
        """Return a loader for the attributes as they are now, since programs change them."""
        options: dict[str, Any] = {
            "shuffle": bool(self.shuffle),
            "seed": SEED if self.seed is None else self.seed,
            "transforms": self._transforms(),
        }
        if self._opened is None or self._opened[0] != options:
            self._opened = options, load(self._folder.url, **options)
        loader = self._opened[1]
        loader.set_epoch(self.epoch_count - 1)
        return loader

    def __len__(self) -> int:
        return len(self._loader())

    def __getitem__(self, batch_index: int) -> tuple[Any, Any]:
        _overrides.check_loading(self, _OWN_MEMBERS)  # a method may have been assigned since
        batch = self._loader()[batch_index]
        self._gave(batch_index)
        X, y = as_tensor(batch["X"]), as_tensor(batch["y"])
        return self.map_to_levels(X) if self._digitizes_its_own_way() else X, y

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[index] for index in range(len(self)))

    def _position(self) -> int:
        return self.epoch_count

    def _finish(self, position: int) -> None:
        if position == self.epoch_count:
            self.epoch_count += 1

    @property
    def tfrecord_filenames(self) -> Array:
        """Each batch's file, in this epoch's order."""
        names = shard_of_each_batch(self._loader())
        return np.array([os.path.join(self.tfrecords_dir, name) for name in names])

    def standardize(self, x: Any) -> Array:
        """Scale all given charges, zeros too, as `to_standardize` scales the non-zero ones."""
        # `ScaleNonzero` can't serve: it leaves zeros alone, and the script's method doesn't.
        z = (np.asarray(x) - self.dataset_mean) / self.dataset_std
        z /= np.where(z > 0, self.norm_factor_pos, self.norm_factor_neg)
        scaled: Array = z.clip(self.dataset_min, self.dataset_max)
        return scaled

    def map_to_levels(self, x: Any) -> Any:
        """Digitize a tensor by `digitize_thresholds` and `digitize_levels`."""
        return transformed(Digitize("X", self.digitize_thresholds, self.digitize_levels), x)

    @staticmethod
    def get_best_batch_size(file_offsets: Any, target_bs: int = 5000) -> tuple[int, int]:
        """Return the size within half of the target that leaves the fewest rows, and how many."""
        return cuts.best_batch_size(int(file_offsets[-1]), int(target_bs))

    @classmethod
    def build_batch_metadata(
        cls, batch_size: int, file_offsets: Any, tail_tol: float = 0.75
    ) -> list[dict[str, Any]]:
        """Return each batch's size, and the rows that it takes from each file."""
        batches = cuts.fill(int(file_offsets[-1]), int(batch_size), tail_tol)
        return writing.batch_metadata(int(batch_size), batches, np.asarray(file_offsets))


# As they are now, so that a method which a program assigns to the class itself shows too.
_OWN_MEMBERS = _overrides.Members(OptimizedDataGenerator, dict(vars(OptimizedDataGenerator)))


def _account_of(folder: Folder) -> Account:
    """Read a folder's metadata, or raise the script's kind of error."""
    if (metadata := folders.read_metadata(folder)) is not None:
        return folders.account_of(folder, metadata)
    if folder.local and not is_folder(folder.url):
        raise UsageError(f"There is no folder {folder}. Check load_from_tfrecords_dir.")
    if folder.find(folders.METADATA) is None:
        advice = folders.advice_without_metadata(folder)
        advice = advice or "Give one split's folder, or use daskshard.load."
        raise FileNotFoundError(f"{folder} has no {folders.METADATA}. {advice}")
    raise DaskshardError(f"{folder.path(folders.METADATA)} is damaged. Create the folder again.")


class _NoSegments(list[Any]):
    """The segments of a batch whose rows have no order. A loop over them would find no row."""

    def __iter__(self) -> Iterator[Any]:
        warn(
            "This folder's rows are shuffled across files, or were appended to, so batch_metadata "
            "has no segments. To find each row's source, build with a `row_id`."
        )
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _NoSegments, ()  # without a loop, which would warn


def _with_guarded_segments(batch: Any) -> Any:
    if isinstance(batch, dict) and batch.get("segments") == []:
        return {**batch, "segments": _NoSegments()}
    return batch
