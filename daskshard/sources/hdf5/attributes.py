"""The attributes of a dataset that say what its values mean. No other is read."""

from __future__ import annotations

import posixpath
import re
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5i

from daskshard.core.storage.probing import tolerating
from daskshard.sources.conventions.attributes import attribute_text
from daskshard.sources.hdf5.opening import FAILURES, marked_as_netcdf
from daskshard.sources.hdf5.stored_types import attribute_values, plist_of

Attributes: TypeAlias = "dict[str, Any]"

FILLS = frozenset({"fillvalue", "missingvalue", "codemissingvalue", "nodata", "nodatavalue"})
FILLS |= {"dataignorevalue", "badvaluescaled"}
SCALES = ("scalefactor", "conversion", "rescaleslope", "scalingfactor", "gain", "slope", "scale")
OFFSETS = ("addoffset", "rescaleintercept", "intercept", "offset")
CLASS_LISTS = ("classnames", "classes", "categories")
EVERYDAY = frozenset({"gain", "slope", "scale", "intercept", "offset", "axis", "positive"})
"""Words that often mean something else."""

_WORDS = {"units", "unit", "flagvalues", "flagmasks", "flagmeanings", "dtype", "unsigned"}
_RANGES = {"validrange", "validmin", "validmax"}
_AXES = {"dimensionlist", "dimensionlabels", "axis", "standardname", "positive", "cfrole"}
_KNOWN = FILLS.union(SCALES, OFFSETS, CLASS_LISTS, _WORDS, _RANGES, _AXES)
_CONVENTIONS = _KNOWN.difference(EVERYDAY, CLASS_LISTS)
_OF_LIBRARIES = ("CLASS", "FLAVOR", "TITLE", "VERSION", "IMAGE_SUBCLASS", "IMAGE_VERSION")
_LABELS = re.compile(r"(.*_)?(y|labels?|targets?|class)(_(train|val\w*|test))?", re.IGNORECASE)
_LEAST_SENTINEL = 99  # a smaller fill, such as a weight of 1, is likelier a value that is meant


def folded(name: str) -> str:
    """Return what the spellings of a name share: `_FillValue` and `fill_value` are one."""
    return name.lower().replace("_", "").replace(" ", "")


def is_convention(name: str) -> bool:
    """Tell whether an attribute is about its dataset's values, and no value of its own."""
    return folded(name) in _CONVENTIONS or name in _OF_LIBRARIES


def attributes_of(item: Any) -> Attributes:
    """Return those that a convention knows, with text as `str`. An unreadable one says nothing."""
    names: list[bytes] = []
    if h5a.get_num_attrs(item.id):
        h5a.iterate(item.id, names.append)
    found = {}
    for key in names:
        if folded(name := key.decode(errors="replace")) in _KNOWN:
            with tolerating(*FAILURES):
                found[name] = attribute(item, key)
    return found


def own_fill(dataset: Any, attributes: Attributes) -> Attributes:
    """Return HDF5's own fill value as an attribute, if it marks values that were never written.

    A virtual dataset's gaps are found exactly, and NetCDF gives a fill value to every variable.
    """
    plist = plist_of(dataset)
    is_given = plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if not is_given or plist.get_layout() == h5d.VIRTUAL or dataset.dtype.kind not in "iuf":
        return {}
    fill = dataset.fillvalue
    declared = (np.ravel(own).tolist() for key, own in attributes.items() if folded(key) in FILLS)
    if 0 <= fill < _LEAST_SENTINEL or np.isnan(fill) or any(fill in own for own in declared):
        return {}
    return {} if marked_as_netcdf(dataset.file, dataset) else {"fillvalue": fill}


def inherited_classes(path: str, dataset: Any, attributes: Attributes) -> Attributes:
    """Return the class names that a dataset of labels takes from its group, or else its file."""
    has_own = any(folded(key) in CLASS_LISTS for key in attributes)
    if has_own or not _LABELS.fullmatch(posixpath.basename(path)):
        return {}
    for folder in dict.fromkeys([posixpath.dirname(h5i.get_name(dataset.id)), b"/"]):
        for key, names in attributes_of(h5py.Group(h5g.open(dataset.id, folder))).items():
            if folded(key) in CLASS_LISTS and isinstance(names, list):
                return {key: names}
    return {}


def attribute(item: Any, key: bytes) -> Any:
    """Return one attribute: an array, a number, a text or a list of texts. An empty one is ()."""
    opened = h5a.open(item.id, key)
    if opened.shape is None:
        return ()
    values = attribute_values(opened)
    if not h5py.check_string_dtype(values.dtype):
        return values[()]
    texts = [attribute_text(text) for text in values.flat]
    return texts[0] if len(texts) == 1 else texts
