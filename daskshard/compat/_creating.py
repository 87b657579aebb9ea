"""The job that a call in create mode stands for."""

from __future__ import annotations

import hashlib
import json
import math
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

import daskshard
from daskshard.compat._call import GIVEN_SCALES, SEED, Call, native, noise_numbers
from daskshard.core.wording import listing
from daskshard.errors import UsageError, warn

if TYPE_CHECKING:
    from daskshard.job.job import Job
    from daskshard.sources.base import Input
    from daskshard.steps.base import Step


@dataclass(frozen=True)
class Creation:
    """A job, with the recipe's `options` and own steps that it was made from."""

    call: Call
    options: dict[str, Any]
    recipe_steps: Sequence[Step]
    job: Job
    inputs: Sequence[Input]

    @classmethod
    def of(cls, call: Call) -> Creation:
        options, scales = _recipe_options(call), _given_scales(call)
        plain = daskshard.recipes.smartpixels(call.dataset_base_dir, **options)
        inputs = plain.source.locate()[0]
        steps: list[Any] = [
            replace(step, **scales) if isinstance(step, daskshard.steps.ScaleNonzero) else step
            for step in plain.steps
        ]
        if call.stores_noise:
            steps[:0] = _steps_on_raw_charges(call, noise_seed(plain.seed, inputs))
        job = replace(plain, steps=steps)
        if job.shuffle:
            job = replace(job, layout=replace(job.layout, metadata="shuffling_generator"))
        return cls(call, options, plain.steps, job, inputs)

    def unscaled(self) -> Creation:
        """Return that of the same call without `to_standardize`."""
        own = {"to_standardize": False, "log_compression": self.options["log_compress"]}
        return Creation.of(replace(self.call, own={**self.call.own, **own}))


def noise_seed(seed: int, inputs: Sequence[Input]) -> int:
    """Return a seed that is the same for the same files anywhere, and another for other files.

    Noise follows from a row's number, so with one seed for both, a validation folder's rows would
    get the very noise of the training folder's.
    """
    files = [(posixpath.basename(file.path), file.size) for own in inputs for file in own.files]
    return int(hashlib.sha256(json.dumps([seed, files]).encode()).hexdigest()[:12], 16)


def _recipe_options(call: Call) -> dict[str, Any]:
    labels_scale = call.labels_scale
    return {
        "time_slices": _time_slices(call.use_time_stamps, call.input_shape),
        "sensor": native(call.input_shape[-2:]),
        "labels": native(np.atleast_1d(call.labels_list)),
        "contained": bool(call.select_contained),
        "contained_by": call.contained_by if call.select_contained else None,
        "log_compress": _takes_logarithm(call),
        "standardize": bool(call.to_standardize),
        "transpose": native(call.transpose),
        "batch_size": native(call.batch_size),
        "optimize_batch_size": bool(call.optimize_batch_size),
        "tail_tol": native(call.tail_tol),
        "label_scale_pctl": native(call.label_scale_pctl),
        "norm_pos_pctl": native(call.norm_pos_pctl),
        "norm_neg_pctl": native(call.norm_neg_pctl),
        "labels_scale": None if labels_scale is None else native(np.ravel(labels_scale)),
        "file_count": native(call.file_count),
        "files_from_end": bool(call.files_from_end),
        "shuffle": bool(call.shuffle),
        "seed": SEED if call.seed is None else native(call.seed),
        "statistics_from": call.statistics_from,
    }


def _time_slices(stamps: Any, input_shape: Sequence[int]) -> list[int]:
    """Return the time slices that `use_time_stamps` picks, which must fit `input_shape`."""
    slices: list[int] = list(range(20)) if native(stamps) == -1 else native(np.ravel(stamps))
    if np.shape(input_shape) not in ((2,), (3,)):
        raise UsageError(f"input_shape must be (time slices, height, width), not {input_shape!r}.")
    if len(input_shape) == 3 and input_shape[0] != len(slices):
        raise UsageError(
            f"input_shape has {input_shape[0]} time slices, but use_time_stamps picks "
            f"{len(slices)}. Make them agree."
        )
    return slices


def _takes_logarithm(call: Call) -> bool:
    if call.log_compression is not None or not call.stores_noise:
        return bool(call.log_compression)
    # The forks without this keyword measure their scales on logarithms, and are used without
    # `to_standardize` for raw charges.
    if call.to_standardize:
        warn(
            "Forks of v2p5 differ on the logarithm: these records get standardized logarithms, as "
            "with log_compression=True. Pass that to confirm it. If your fork stores raw charges "
            "whatever to_standardize says, pass log_compression=False and to_standardize=False."
        )
    else:
        warn(
            "Forks of v2p5 differ on the logarithm: these records get none, as with "
            "log_compression=False. Pass that to confirm it, or log_compression=True."
        )
    return bool(call.to_standardize)


def _given_scales(call: Call) -> dict[str, Any]:
    """Return the values that `custom_standardization` gives to `ScaleNonzero`."""
    if not call.custom_standardization:
        return {}
    if lacking := [name for name in GIVEN_SCALES if native(call.values[name]) is None]:
        if not call.to_standardize:
            return {}  # they would scale nothing
        raise UsageError(f"custom_standardization needs all six scales. Give {listing(lacking)}.")
    scales = {}
    for name, option in GIVEN_SCALES.items():
        value = np.ravel(call.values[name])
        least = 0 if option in ("std", "positive", "negative") else -math.inf
        if value.size != 1 or value.dtype.kind not in "iuf" or not least < value[0] < math.inf:
            kind = "positive" if least == 0 else "finite"
            raise UsageError(f"{name} must be one {kind} number, not {call.values[name]!r:.80}.")
        scales[option] = float(value[0])
    if scales["minimum"] > scales["maximum"]:
        raise UsageError("dataset_min is above dataset_max. Are they swapped?")
    return scales


def _steps_on_raw_charges(call: Call, seed: int) -> list[Step]:
    """Return the noise and the thresholds of v2p5."""
    steps: list[Step] = []
    if noise := noise_numbers(call.noise):
        mean, std, rho = (*noise, 0.0)[:3]
        steps.append(daskshard.steps.GaussianNoise("X", std, mean=mean, correlation=rho, seed=seed))
    least, most = native(call.min_threshold), native(call.max_threshold)
    least, most = None if least == -math.inf else least, None if most == math.inf else most
    if isinstance(least, Real) and isinstance(most, Real) and float(least) > float(most):
        raise UsageError(f"max_threshold is {most}, and so below min_threshold. Are they swapped?")
    if least is not None or most is not None:
        steps.append(daskshard.steps.Threshold("X", minimum=least, maximum=most))
    return steps
