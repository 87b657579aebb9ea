"""`OptimizedDataGenerator` for programs that import `OptimizedDataGenerator_v2p5`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from daskshard import compat
from daskshard.compat import QKeras_data_prep_quantizer
from daskshard.compat._call import LABELS, Call
from daskshard.core.batch import Array
from daskshard.core.storage.urls import PathLike

__all__ = ["OptimizedDataGenerator", "QKeras_data_prep_quantizer"]


class OptimizedDataGenerator(compat.OptimizedDataGenerator):
    """The generator with the arguments of version 2p5, whose noise is in the records.

    Parameters
    ----------
    select_contained
        Keep the clusters whose `original_atEdge` is false.
    noise
        Gaussian noise for the raw charges when creating: ``[mu, sigma]``, or ``[mu, sigma, rho]``
        with the correlation of neighbours among the chosen slices, or -1 for none. It follows from
        `seed` and the names and sizes of the files.
    min_threshold, max_threshold
        After the noise, charges below or above these become 0.
    log_compression
        Whether to take the logarithm then. By default as `to_standardize`, with a warning.
    statistics_from
        Another folder, whose scales to use.

    Examples
    --------
    >>> X, y = OptimizedDataGenerator(load_from_tfrecords_dir="out/train")[0]
    >>> X.shape.as_list()
    [8, 2, 16, 16]
    """

    _at_load = ("quantize", "digitize")
    _ends_an_epoch_at_first = True

    def __init__(
        self,
        dataset_base_dir: PathLike = "./",
        batch_size: int = 32,
        optimize_batch_size: bool = False,
        file_count: int | None = None,
        labels_list: Sequence[str] | str = list(LABELS),
        to_standardize: bool = False,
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
        min_threshold: float | None = None,
        max_threshold: float | None = None,
        quantize: bool = False,
        max_workers: int = 1,
        label_scale_pctl: float = 99,
        norm_pos_pctl: float = 99.7,
        norm_neg_pctl: float = 99.7,
        tail_tol: float = 0.75,
        *,
        log_compression: bool | None = None,
        labels_scale: Sequence[float] | Array | None = None,
        digitize: bool = False,
        digitize_levels: Sequence[float] | Array | None = None,
        digitize_thresholds: Sequence[float] | Array | None = None,
        statistics_from: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        self._set_up(Call.of(locals(), stores_noise=True, contained_by="original_atEdge"))
