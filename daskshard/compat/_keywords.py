"""Keywords that a version doesn't have. One that was meant to change the data is an error.

The scripts swallow them all, so one that means nothing to any version only gets a warning.
"""

from __future__ import annotations

import difflib
import math
from typing import Any

from daskshard.compat._call import GIVEN_SCALES, Call, native
from daskshard.errors import UsageError, warn

_IGNORED_BY_ALL = {"file_type", "data_format", "include_y_local", "is_directory_recursive"}
_USED_AT_LOAD = {
    *("load_from_tfrecords_dir", "noise", "quantize"),
    *("digitize", "digitize_levels", "digitize_thresholds", "statistics_from"),
}
# The switch without which an argument does nothing.
_SWITCHES = {
    **dict.fromkeys(GIVEN_SCALES, "custom_standardization"),
    **dict.fromkeys(("digitize_levels", "digitize_thresholds"), "digitize"),
}
_ALSO_OFF: dict[str, tuple[Any, ...]] = {
    "noise": (False,),
    "min_threshold": (-math.inf,),
    "max_threshold": (math.inf,),
    "load_roi": (False,),
    "current": (False,),
    "normalization": (1,),
}

_V3 = "Import OptimizedDataGenerator from daskshard.compat"
_V2P5 = "Import OptimizedDataGenerator from daskshard.compat.v2p5"
_THRESHOLD = (
    f"{_V2P5}, which sets charges beyond a threshold to 0, stores its noise in the records, and "
    "selects clusters by original_atEdge."
)
_INSTEAD = {
    "min_threshold": _THRESHOLD,
    "max_threshold": _THRESHOLD,
    "noise": f"{_V2P5} for noise in the records, or from daskshard.compat for noise at load.",
    **dict.fromkeys(
        ("log_compression", "labels_scale", "digitize"),
        f"{_V2P5}, which has it, and the cut of v2. There, the logarithm needs "
        "log_compression=True.",
    ),
    "custom_standardization": (
        f"{_V3}, which has it. There, the logarithm needs log_compression=True, and "
        "select_contained goes by chargeOriginal_atEdge."
    ),
    "data_directory_path": "Give that folder as dataset_base_dir.",
    "labels_directory_path": (
        "Give dataset_base_dir: a folder with both the recon3D and the labels files, or the one "
        "above their folders."
    ),
    **dict.fromkeys(
        ("scaling_list", "normalization"),
        "Give the labels' divisors as labels_scale, which daskshard.compat has.",
    ),
    "current": "Add a step of your own to the job of daskshard.recipes.smartpixels.",
    "load_roi": "Name those columns in a daskshard.sources.Tensor, in a job of your own.",
    **dict.fromkeys(("contained_by", "cut"), "Build the folder by daskshard.recipes.smartpixels."),
}
# The names that other versions and the recipe have for the same arguments.
_SYNONYMS = {
    "time_stamps": "use_time_stamps",
    "time_slices": "use_time_stamps",
    "labels": "labels_list",
    "contained": "select_contained",
}


def check(call: Call) -> None:
    """Refuse each keyword that would have changed the data, and warn of unknown ones."""
    known = {*call.values, *_INSTEAD}
    for keyword in sorted(call.others.keys() - _IGNORED_BY_ALL):
        meant = keyword if keyword in known else _SYNONYMS.get(keyword) or _nearest(keyword, known)
        lacks = f"OptimizedDataGenerator has no argument {keyword!r}"
        if meant is not None and _would_change_data(call, meant, call.others[keyword]):
            if meant in call.own:
                raise UsageError(f"{lacks}. Did you mean {meant!r}?")
            raise UsageError(f"This {lacks}. {_INSTEAD[_SWITCHES.get(meant, meant)]}")
        if meant != keyword:
            warn(f"{lacks}, and ignores it.")


def _nearest(keyword: str, known: set[str]) -> str | None:
    """Return the argument that a keyword misspells. One with a word more is another name."""
    alike = [name for name in sorted(known | _IGNORED_BY_ALL) if abs(len(name) - len(keyword)) <= 3]
    near = difflib.get_close_matches(keyword.casefold(), alike, n=1, cutoff=0.8)
    return near[0] if near and near[0] in known else None


def _would_change_data(call: Call, name: str, value: Any) -> bool:
    """Tell whether the batches would be others if an argument had this value."""
    if value is None or name == "max_workers" or not (call.creates or name in _USED_AT_LOAD):
        return False
    if name == "noise" and call.stores_noise and not call.creates:
        return False
    if (switch := _SWITCHES.get(name)) and not call.values[switch]:
        return False  # the switch itself is refused, if it is on and this version lacks it
    unchanged = (call.values.get(name), *_ALSO_OFF.get(name, ()))
    try:
        return native(value) not in map(native, unchanged)
    except ValueError:  # ragged, and so no value of ours
        return True
