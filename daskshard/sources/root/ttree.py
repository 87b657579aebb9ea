"""A TTree: its leaves, the sizes of their baskets, and their rows."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import awkward as ak
import numpy as np
import uproot

from daskshard.core.batch import Array
from daskshard.core.schema import TEXT, Field
from daskshard.errors import DaskshardError
from daskshard.sources.root.leaves import Leaf, leaves_of
from daskshard.sources.root.names import Names
from daskshard.sources.root.pieces import Baskets

# Double32 or Float16, as in `x[n]/d[0,100,20]`. uproot looks for the range in the first brackets.
_ARRAY_WITH_RANGE = re.compile(r"\]/[df]\[")
_KEY_BYTES = 63  # before each basket, besides the names of its branch and tree
_GUESSED_TEXT_BYTES = 8  # where a row has any number of texts


class TTree:
    """Branches are read as objects and never by name, which uproot would take for an expression."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self.rows = int(tree.num_entries)
        self._branches = list(_without_sub_branches(tree.branches))
        self.is_empty = not any(branch.num_entries for _, branch in self._branches)

    @cached_property
    def names(self) -> Names:
        return Names(
            leaf
            for number, (name, branch) in enumerate(self._branches)
            for leaf in _leaves(Leaf(name, number), branch)
        )

    def check_rows(self, leaves: Sequence[Leaf]) -> None:
        """Raise unless each leaf has the tree's rows. ROOT lets a branch be filled by itself."""
        for leaf in leaves:
            if (own := self._branch(leaf).num_entries) != self.rows:
                raise DaskshardError(
                    f"{leaf.name!r} has {own:,} entries, but its tree has {self.rows:,}. "
                    "Leave it out of the fields, or write the file again."
                )

    def _branch(self, leaf: Leaf) -> Any:
        return self._branches[leaf.branch][1]

    def baskets(self, leaf: Leaf, field: Field) -> Baskets:
        branch = self._branch(leaf)
        fixed = Baskets.of_fixed_size(field, np.array(branch.entry_offsets, np.int64))
        if field.fixed_size:
            return fixed
        stored = self._value_bytes(branch, np.diff(fixed.edges))
        if field.dtype == TEXT:
            texts = stored / _GUESSED_TEXT_BYTES if field.ragged else fixed.values
            return fixed._replace(values=texts, characters=(stored - texts).clip(0))
        item = getattr(branch.interpretation, "content", None)
        items = stored / max(1, item.itemsize if item else field.item_bytes)
        return fixed._replace(values=items * math.prod(field.item_shape))

    def _value_bytes(self, branch: Any, rows: Array) -> Array:
        """Return the bytes of each basket's values, as if all were compressed alike."""
        embedded = [len(basket.data) for basket in branch.embedded_baskets]
        count = len(rows) - len(embedded)
        ratio = branch.member("fTotBytes") / max(1, branch.member("fZipBytes"))
        key = _KEY_BYTES + len(branch.name) + len(self._tree.name)
        offsets = 4 * (rows[:count] + 2)
        sizes = np.append(branch.member("fBasketBytes")[:count] * ratio - key - offsets, embedded)
        return (sizes - rows * getattr(branch.interpretation, "header_bytes", 0)).clip(0)

    def byte_ranges(self, leaves: Sequence[Leaf], start: int, stop: int) -> list[tuple[int, int]]:
        """Return where in the file the baskets of some rows are."""
        return [
            (int(place[0]), int(place[1]))
            for leaf in leaves
            for _, place in self._branch(leaf).entries_to_ranges_or_baskets(start, stop)
            if isinstance(place, tuple)
        ]

    def read(self, leaves: Sequence[Leaf], start: int, stop: int) -> Any:
        """Return the Awkward layout of some rows of the one branch that holds these leaves."""
        branch, first = self._branch(leaves[0]), leaves[0]
        # Plain numbers are most of the branches, and are read twice as fast without Awkward.
        if isinstance(branch.interpretation, uproot.AsDtype) and not first.members:
            values = branch.array(entry_start=start, entry_stop=stop, library="np")
            return ak.contents.NumpyArray(values)
        return branch.array(entry_start=start, entry_stop=stop, library="ak").layout


def _without_sub_branches(branches: Sequence[Any], top: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the branches that hold values, with the members of a split object as `object.member`.

    ROOT names a member from the top-level branch on, but only sometimes with that in front.
    """
    for branch in branches:
        name = branch.name if branch.name.startswith(top) else top + branch.name
        if branch.branches:
            yield from _without_sub_branches(branch.branches, top or f"{name.rstrip('.')}.")
        else:
            yield name, branch


def _leaves(leaf: Leaf, branch: Any) -> list[Leaf]:
    interpretation = branch.interpretation
    if isinstance(interpretation, uproot.interpretation.identify.UnknownInterpretation):
        return [leaf]
    try:
        leaves = list(leaves_of(leaf, _form(interpretation, branch.file)))
    except (uproot.interpretation.objects.CannotBeAwkward, NotImplementedError, ValueError):
        return [leaf]
    # uproot has forms for unsplit classes, but fails on many, or on some ranges of their rows.
    is_leaf_list = type(getattr(interpretation, "content", interpretation)) is uproot.AsDtype
    if not is_leaf_list and any(one.members for one in leaves):
        return [leaf]
    if any(_ARRAY_WITH_RANGE.search(own.member("fTitle")) for own in branch.member("fLeaves")):
        return [leaf._replace(flaw="is an array with a range of values, which uproot misreads")]
    return leaves


def _form(interpretation: Any, file: Any) -> Any:
    if type(interpretation) is uproot.AsDtype and (dtype := interpretation.to_dtype).names:
        # A leaf list. uproot reads those with arrays too, but has no form for them.
        return ak.from_numpy(np.zeros(1, dtype)).layout.form
    return interpretation.awkward_form(file)
