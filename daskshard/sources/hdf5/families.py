"""Groups or datasets that look like a row each, though a file doesn't say what its rows are."""

from __future__ import annotations

import fnmatch
import glob
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import h5py

from daskshard.sources.hdf5.members import names_in, open_member
from daskshard.sources.hdf5.pandas import is_frame
from daskshard.sources.hdf5.wholes import is_whole

FEW, _MANY = 3, 20  # members that pass for rows: if their names are numbered, and if not
_FEW_VECTORS = 10  # fewer numbered vectors are columns, like x1, x2 and x3
_MANY_WORDS = 30  # fewer datasets that are named by words are columns, like a model's variables
_MOST_VARIABLES = 200  # more arrays of one shape are no model's, however many rows they have
_MOST_IN_GROUP = 8  # families that are told apart
_MOST_SEARCHED = 200  # members that are opened in search of rows


class _Form(NamedTuple):
    """What datasets must share to be the rows of one field."""

    type: Any
    row_shape: tuple[int, ...]


@dataclass(frozen=True)
class Family:
    """The members of the group at `parent` that fit a glob, and are alike. Groups have no form."""

    parent: str
    pattern: str
    names: tuple[str, ...]
    form: _Form | None

    @property
    def groups(self) -> str:
        """The option of `HDF5Groups` that makes each a row."""
        return posixpath.join(self.parent, self.pattern)

    def holds(self, path: str) -> bool:
        """Tell whether a path is that of a member, or of something in one."""
        above = f"{self.parent}/".lstrip("/")
        member = path.removeprefix(above).partition("/")[0]
        return path.startswith(above) and fnmatch.fnmatchcase(member, self.pattern)


def are_rows(root: Any) -> bool:
    """Tell whether the root's members look like rows: enough groups, with a name in common."""
    names = names_in(root)
    numbered = len(set(map(_pattern, names))) == 1
    return len(names) >= (FEW if numbered else _MANY) and _are_like_groups(_sample(root, names))


def families_in(top: Any, datasets: Container[str] = ()) -> Iterator[Family]:
    """Yield the families below a group, from the top down, as far as a short search goes.

    Paths that are known to be `datasets` needn't be opened to see whether they are groups.
    """
    queue, left = deque([("", top)]), _MOST_SEARCHED
    while queue:
        path, group = queue.popleft()
        names = names_in(group)
        families = _families(path, group, names)
        yield from families
        members = {name for family in families for name in family.names}
        names = [name for name in names if name not in members]
        for name in names[: max(left, 0)]:
            if posixpath.join(path, name) in datasets:
                continue
            if isinstance(item := open_member(group, name), h5py.Group) and not is_whole(item):
                queue.append((posixpath.join(path, name), item))
        left -= len(names)


def _families(path: str, group: Any, names: list[str]) -> list[Family]:
    """Return a group's sets of alike members whose names differ only in numbers, or else all."""
    numbered = _numbered(names)
    found = []
    for pattern, own in list(numbered.items())[:_MOST_IN_GROUP]:
        sample = _sample(group, own)
        if _are_like_groups(sample) or _are_like_datasets(sample):
            if len(fnmatch.filter(names, pattern)) > len(own):  # such as `demo_notes`
                pattern = pattern.replace("*", "[0-9]*")
            found.append(Family(path, pattern, tuple(own), _form(sample[0])))
    if all(family.form and not family.form.row_shape for family in found):  # these may be columns
        least = max(_FEW_VECTORS, len(names) // 2 + 1)
        found = [family for family in found if len(family.names) >= least]
    if len(names) < _MANY or (found and len(numbered) <= _MOST_IN_GROUP):
        return found
    sample = _sample(group, names)
    are_samples = _are_like_datasets(sample) and (found or _are_samples(names, sample))
    if are_samples or _are_like_groups(sample):
        return [Family(path, "*", tuple(names), _form(sample[0]))]
    return found


def _numbered(names: list[str]) -> dict[str, list[str]]:
    """Return the sets of names that differ only in numbers, and are counted or are the most."""
    by_pattern = defaultdict(list)
    for name in names:
        by_pattern[_pattern(name)].append(name)
    return {
        pattern: own
        for pattern, own in by_pattern.items()
        if len(own) >= FEW and (2 * len(own) > len(names) or _are_counted(own))
    }


def _are_counted(names: list[str]) -> bool:
    """Tell names that count things, like `cat_0` to `cat_14`, from those of levels, like `t850`."""
    numbers = {int(re.findall(r"\d+", name)[-1]) for name in names}
    return max(numbers) - min(numbers) < 2 * len(names)


def _are_samples(names: list[str], sample: list[Any]) -> bool:
    """Tell many alike datasets from columns, which are named by words and are fewer than rows."""
    if 2 * sum(len(re.findall(r"\d", name)) >= 4 for name in names) > len(names):  # identifiers
        return True
    if sample[0].ndim > 1 and len(names) >= _MOST_VARIABLES:
        return True
    rows, *other_lengths = {len(dataset) for dataset in sample}
    return not other_lengths and len(names) >= max(_MANY_WORDS, rows)


def _form(item: Any) -> _Form | None:
    return _Form(item.id.get_type(), item.shape[1:]) if isinstance(item, h5py.Dataset) else None


def _pattern(name: str) -> str:
    return "*".join(map(glob.escape, re.split(r"\d+", name)))


def _sample(group: Any, names: Sequence[str]) -> list[Any]:
    return [open_member(group, name) for name in (*names[:_MANY], names[-1])]


def _are_like_groups(items: list[Any]) -> bool:
    if not all(isinstance(item, h5py.Group) and not is_frame(item) for item in items):
        return False
    return bool(set.intersection(*({*names_in(group), *group.attrs} for group in items)))


def _are_like_datasets(items: list[Any]) -> bool:
    if not all(isinstance(item, h5py.Dataset) and item.shape for item in items):
        return False
    first = _form(items[0])
    return "MATLAB_class" not in items[0].attrs and all(_form(item) == first for item in items)
