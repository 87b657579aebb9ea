"""`OptimizedDataGenerator` for programs that were written for the Smart Pixels script."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import daskshard
from daskshard.core import cuts
from daskshard.core.batch import Array
from daskshard.core.optional import require
from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import is_folder
from daskshard.core.storage.urls import PathLike, absolute
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.format import generator as generator_format
from daskshard.loading.adapters.keras_dataset import KerasPasses
from daskshard.loading.buffers import ALIGNMENT, address
from daskshard.loading.loader import Loader, load, shard_of_each_batch
from daskshard.transforms import Digitize, GaussianNoise, QuantizedBits

if TYPE_CHECKING:
    from daskshard.job.job import Job

__all__ = ["OptimizedDataGenerator", "QKeras_data_prep_quantizer"]

tf = require("tensorflow", "daskshard.compat")

_SEED = 13
_LABELS = ("x-midplane", "y-midplane", "cotAlpha", "cotBeta")
_IGNORED_KEYWORDS = {"file_type", "data_format", "include_y_local", "is_directory_recursive"}
# The script's attributes that are the metadata's values as they are, or None where it has none.
_COPIED_KEYS = (
    *("batch_size", "batch_metadata", "recon_cols", "labels_list", "transpose", "tail_tol"),
    *("to_standardize", "log_compression", "select_contained", "label_scale_pctl"),
    *("norm_pos_pctl", "norm_neg_pctl", "norm_factor_pos", "norm_factor_neg"),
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
    return _transformed(QuantizedBits("X", bits, int_bits), data)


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
    statistics_from
        Another folder, whose scales to use.

    Examples
    --------
    >>> batches = OptimizedDataGenerator(load_from_tfrecords_dir="out/train")
    >>> X, y = batches[0]
    >>> X.shape.as_list(), y.shape.as_list()
    ([8, 2, 16, 16], [8, 4])
    """

    def __init__(
        self,
        dataset_base_dir: PathLike = "./",
        batch_size: int = 32,
        optimize_batch_size: bool = False,
        file_count: int | None = None,
        labels_list: Sequence[str] | str = list(_LABELS),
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
        *,
        statistics_from: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        for keyword in sorted(kwargs.keys() - _IGNORED_KEYWORDS):
            warn(f"OptimizedDataGenerator has no argument {keyword!r}, and ignores it.")
        self.noise, self.quantize, self.digitize = noise, quantize, digitize
        levels = (0, 1, 2, 3) if digitize_levels is None else digitize_levels
        thresholds = (400, 1000, 2000) if digitize_thresholds is None else digitize_thresholds
        self.digitize_levels = np.array(levels, np.float32)
        self.digitize_thresholds = np.array(thresholds, np.float32)
        self._transforms()  # a wrong option shouldn't wait for the build

        if load_from_tfrecords_dir is None:
            if tfrecords_dir is None:
                raise UsageError("Give tfrecords_dir to create, or load_from_tfrecords_dir.")
            job = daskshard.recipes.smartpixels(
                dataset_base_dir,
                time_slices=_time_slices(use_time_stamps, input_shape),
                sensor=_native(input_shape[-2:]),
                labels=_native(np.atleast_1d(labels_list)),
                contained=bool(select_contained),
                log_compress=bool(log_compression),
                standardize=bool(to_standardize),
                transpose=_native(transpose),
                batch_size=_native(batch_size),
                optimize_batch_size=bool(optimize_batch_size),
                tail_tol=_native(tail_tol),
                label_scale_pctl=_native(label_scale_pctl),
                norm_pos_pctl=_native(norm_pos_pctl),
                norm_neg_pctl=_native(norm_neg_pctl),
                labels_scale=None if labels_scale is None else _native(np.ravel(labels_scale)),
                file_count=_native(file_count),
                files_from_end=bool(files_from_end),
                shuffle=bool(shuffle),
                seed=_SEED if seed is None else _native(seed),
                statistics_from=statistics_from,
            )
            self._create(job, tfrecords_dir, max_workers)
            load_from_tfrecords_dir = tfrecords_dir
        elif statistics_from is not None:
            raise UsageError("statistics_from is for creating a folder; loading changes no scale.")

        self.tfrecords_dir = load_from_tfrecords_dir
        self._folder = Folder(absolute(load_from_tfrecords_dir))
        self._take_metadata()
        if (shuffle and not self.shuffle) or seed not in (None, self.seed):
            warn(
                "In load mode, OptimizedDataGenerator takes `shuffle` and `seed` from the folder's "
                "metadata, and ignores those passed. To choose them, use daskshard.load."
            )
        self.epoch_count = 1
        self._opened: tuple[dict[str, Any], Loader] | None = None  # the options, and their loader
        self._loader()  # a damaged folder shouldn't wait for the first batch

    def _create(self, job: Job, folder: PathLike, max_workers: int) -> None:
        """Build the folder, and set the attributes that the script has only after creating one."""
        if job.shuffle:
            job = replace(job, layout=replace(job.layout, metadata="shuffling_generator"))
        daskshard.build(job, folder, overwrite=True, workers=_native(max_workers))
        self.files = [input.files[0].path for input in job.source.locate()[0]]
        self.max_workers = max_workers

    def _take_metadata(self) -> None:
        """Set an attribute for each key of the metadata, of the type that the script gives it."""
        folder, name = self._folder, generator_format.METADATA
        metadata = generator_format.read_metadata(folder)
        if metadata is None:
            if folder.local and not is_folder(folder.url):
                raise UsageError(f"There is no folder {folder}. Check load_from_tfrecords_dir.")
            if folder.find(name) is None:
                raise FileNotFoundError(
                    f"{folder} has no {name}. Give one split's folder, or use daskshard.load."
                )
            raise DaskshardError(f"{folder.path(name)} is damaged. Create the folder again.")
        for key in _COPIED_KEYS:
            setattr(self, key, metadata.get(key))
        self.shuffle, self.seed = metadata.get("shuffle", False), metadata.get("seed", _SEED)
        self.input_shape = tuple(metadata.get("input_shape", ()))
        self.labels_scale = np.array(metadata.get("labels_scale"))
        self.dataset_mean = np.array(metadata.get("dataset_mean"))
        self.dataset_std = np.array(metadata.get("dataset_std"))
        self.dataset_min = np.float64(metadata.get("dataset_min"))
        self.dataset_max = np.float64(metadata.get("dataset_max"))

    def _transforms(self) -> list[Callable[..., Any]]:
        """Return the transforms that the attributes ask for, in the script's order."""
        transforms: list[Callable[..., Any]] = []
        noise = _native(self.noise)
        if noise not in (-1, None, False):
            if np.shape(noise) != (2,):
                raise UsageError(f"noise must be (mean, standard deviation) or -1, not {noise!r}.")
            transforms.append(GaussianNoise("X", mean=noise[0], std=noise[1]))
        if self.quantize:
            transforms.append(QuantizedBits("X"))
        if self.digitize:
            transforms.append(Digitize("X", self.digitize_thresholds, self.digitize_levels))
        return transforms

    def _loader(self) -> Loader:
        """Return a loader for the attributes as they are now, since programs change them."""
        options: dict[str, Any] = {
            "shuffle": bool(self.shuffle),
            "seed": _SEED if self.seed is None else self.seed,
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
        batch = self._loader()[batch_index]
        self._gave(batch_index)
        return _tensor(batch["X"]), _tensor(batch["y"])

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
        return _transformed(Digitize("X", self.digitize_thresholds, self.digitize_levels), x)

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
        return generator_format.batch_metadata(int(batch_size), batches, np.asarray(file_offsets))


def _native(value: Any) -> Any:
    """Return Python's numbers and lists for NumPy's, and for tensors."""
    return np.asarray(value).tolist()


def _time_slices(stamps: Any, input_shape: Sequence[int]) -> list[int]:
    """Return the time slices that `use_time_stamps` picks, which must fit `input_shape`."""
    slices: list[int] = list(range(20)) if _native(stamps) == -1 else _native(np.ravel(stamps))
    if np.shape(input_shape) not in ((2,), (3,)):
        raise UsageError(f"input_shape must be (time slices, height, width), not {input_shape!r}.")
    if len(input_shape) == 3 and input_shape[0] != len(slices):
        raise UsageError(
            f"input_shape has {input_shape[0]} time slices, but use_time_stamps picks "
            f"{len(slices)}. Make them agree."
        )
    return slices


def _tensor(array: Array) -> Any:
    """Return a tensor on the array's own memory where TensorFlow can use that, or on a copy."""
    # TensorFlow takes an unaligned array too, and then ends the process in the first kernel.
    aligned = array.flags.carray and address(array) % ALIGNMENT == 0
    if aligned and min(array.shape) > 0 and tf.executing_eagerly():
        flat = tf.experimental.dlpack.from_dlpack(array.reshape(-1).__dlpack__())
        with tf.device(flat.device):
            return tf.reshape(flat, array.shape)
    return tf.convert_to_tensor(array)


def _transformed(transform: Callable[..., Any], data: Any) -> Any:
    """Run a transform on a tensor, also inside `tf.function` and `Dataset.map`."""
    x = tf.cast(data, tf.float32)
    result = tf.numpy_function(lambda X: transform({"X": X})["X"], [x], tf.float32, stateful=False)
    return tf.ensure_shape(result, x.shape)
