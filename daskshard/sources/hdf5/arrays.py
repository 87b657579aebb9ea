"""Which fields the arrays of an HDF5 file make, and reading rows of them."""

from __future__ import annotations

import fnmatch
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from daskshard.core.batch import Array, Batch
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.file import names_in, open_member, read_rows, reading, walk
from daskshard.sources.hdf5.pandas import frame_leaves, is_frame
from daskshard.sources.hdf5.values import Leaf, Unfit, leaves

_MATLAB_NUMBERS = re.compile(r"double|single|logical|u?int\d+")
_MOST_CHOICES = 12


@dataclass(frozen=True)
class Holder:
    """A dataset or a pandas frame at `path`, whose fields' names start with `prefix`."""

    path: str
    prefix: str
    flipped: bool = True  # whether a MATLAB variable is read as MATLAB shows it

    def leaves(self, item: Any) -> dict[str, Leaf | Unfit]:
        with reading(self.path):
            if item is None:
                return {self.path: Unfit("is a link to nothing")}
            if is_frame(item):
                return {self.prefix + name: leaf for name, leaf in frame_leaves(item).items()}
            if "MATLAB_class" in item.attrs:
                return _matlab_leaves(self.path, item, self.flipped)
            return leaves(self.path, item)


@dataclass(frozen=True)
class Selection:
    """Fields of one length, what holds them, and warnings about the rest."""

    leaves: dict[str, Leaf]
    holders: tuple[Holder, ...]
    warnings: list[str]


def group_at(root: Any, pattern: str | None) -> Any:
    """The one group whose path fits a glob."""
    group = root
    for part in filter(None, (pattern or "").split("/")):
        names = names_in(group)
        fits = [part] if part in names else fnmatch.filter(names, part)
        found = {n: g for n in fits if isinstance(g := open_member(group, n), h5py.Group)}
        if len(found) != 1:
            raise DaskshardError(
                f"one group {pattern!r} was expected, but {group.name!r} holds "
                f"{listing(found or names) or 'nothing'}. Check the file, or name the group."
            )
        (group,) = found.values()
    return group


def _matlab_class(item: Any) -> str:
    value = item.attrs.get("MATLAB_class", "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_internal(item: Any) -> bool:
    """Whether a group is MATLAB's store of cells, or PyTables' index of a table."""
    if not isinstance(item, h5py.Group):
        return False
    index = "/_i_" in item.name and "CLASS" in item.attrs
    return index or item.name in ("/#refs#", "/#subsystem#")


def _is_whole(group: Any) -> bool:
    return _is_internal(group) or is_frame(group) or _matlab_class(group) not in ("", "struct")


def _matlab_leaves(name: str, item: Any, flipped: bool) -> dict[str, Leaf | Unfit]:
    kind = _matlab_class(item)
    if isinstance(item, h5py.Group) or not _MATLAB_NUMBERS.fullmatch(kind):
        kind = "sparse matrix" if "MATLAB_sparse" in item.attrs else kind
        return {name: Unfit(f"is a MATLAB {kind}, not a full array of numbers")}
    if "MATLAB_empty" in item.attrs or item.size == 1:
        return {name: Unfit("is a single value or empty, with no rows")}
    found = leaves(name, item, flipped)
    first = next(iter(found.values()))
    if isinstance(first, Leaf) and kind == "logical":
        field = replace(first.field, dtype="bool")
        return {name: replace(first, field=field, decode=lambda flags: flags != 0)}
    if isinstance(first, Leaf) and item.dtype.names == ("real", "imag") and "int" not in kind:
        field = replace(first.field, dtype=np.result_type(first.field.dtype, np.complex64).name)
        return {name: replace(first, field=field, keys=(), decode=_complex)}
    return found


def _complex(pairs: Array) -> Array:
    values = pairs["real"].astype(np.result_type(pairs.dtype["real"], np.complex64))
    values.imag = pairs["imag"]
    return values


def _holders(group: Any, wanted: Sequence[str] | None) -> dict[Holder, Any]:
    """Everything that may hold the wanted fields. A file's only frame gives bare names."""
    items = {}
    for name in wanted or ():
        with reading(name):
            items[name] = open_member(group, name)
    if not wanted or not all(isinstance(item, h5py.Dataset) for item in items.values()):
        if is_frame(group):
            return {Holder("", ""): group}
        items = {path: item for path, item in walk(group, _is_whole) if not _is_internal(item)}
    alone = len(items) == 1
    return {Holder(path, "" if alone else f"{path}/"): item for path, item in items.items()}


def _covers(wanted: str, name: str) -> bool:
    """Whether a name is the wanted one, or that of something in it."""
    return name == wanted or name.startswith((f"{wanted}/", f"{wanted}."))


def select(group: Any, wanted: Sequence[str] | None) -> Selection:
    """The wanted fields, or all that there can be."""
    wanted = wanted and [name.strip("/") for name in wanted]
    items = _holders(group, wanted)
    selection = _select(items, wanted)
    if len(lengths := _by_length(selection.leaves)) < 2:
        return selection
    if any(leaf.flipped for leaf in selection.leaves.values()):
        stored = _select({replace(h, flipped=False): item for h, item in items.items()}, wanted)
        if len(_by_length(stored.leaves)) == 1:
            note = "MATLAB variables agree in their last axis only, so their axes are reversed."
            return replace(stored, warnings=[*stored.warnings, note])
    raise DaskshardError(_choices(lengths, selection))


def _select(items: dict[Holder, Any], wanted: Sequence[str] | None) -> Selection:
    found: dict[str, tuple[Holder, Leaf | Unfit]] = {}
    for holder, item in items.items():
        related = (_covers(n, holder.path) or _covers(holder.path, n) for n in wanted or ())
        if wanted is None or not holder.prefix or any(related):
            for name, leaf in holder.leaves(item).items():
                if found.setdefault(name, (holder, leaf))[0] != holder:
                    raise DaskshardError(f"two of its fields would be named {name!r}. Rename one.")
    chosen: dict[str, Leaf] = {}
    left_out = []
    for name in found if wanted is None else _named(wanted, found, items):
        leaf = found[name][1]
        if isinstance(leaf, Leaf):
            chosen[name] = leaf
        elif leaf.fatal or name in (wanted or ()):
            raise DaskshardError(f"{name!r} {leaf.cause}. {leaf.fix}")
        else:
            left_out.append(f"{name!r} ({leaf.cause})")
    if left_out and not chosen:
        raise DaskshardError(
            f"nothing in it can be a field: {listing(left_out, 2)}. Check the file."
        )
    notes = [f"Left out {listing(left_out)}."] * bool(left_out)
    return Selection(chosen, tuple(dict.fromkeys(found[name][0] for name in chosen)), notes)


def _named(
    wanted: Sequence[str], found: dict[str, tuple[Holder, Any]], holders: Iterable[Holder]
) -> list[str]:
    names = []
    for want in wanted:
        own = [want] if want in found else []
        own = own or [
            name
            for name, (holder, _) in found.items()
            if _covers(want, name) or _covers(want, f"{holder.path}/{name}" * (not holder.prefix))
        ]
        if not own and (found or want not in {holder.path for holder in holders}):
            known = dict.fromkeys([*found, *(holder.path for holder in holders)])
            raise DaskshardError(f"there is no dataset {want!r}. {suggestion(want, known)}")
        names += own
    return list(dict.fromkeys(names))


def _by_length(found: dict[str, Leaf]) -> dict[int, list[str]]:
    lengths = defaultdict(list)
    for name, leaf in found.items():
        lengths[leaf.rows].append(name)
    return lengths


def _choices(lengths: dict[int, list[str]], selection: Selection) -> str:
    lines = ["its datasets differ in length. Choose those that belong together:"]
    for rows in sorted(lengths, reverse=True)[:_MOST_CHOICES]:
        names = [name.replace(",", "\\,") for name in _shortest(lengths[rows], selection)]
        lines.append(f"  --fields {shlex.quote(','.join(names))}  # {rows:,} rows")
    if len(lengths) > _MOST_CHOICES:
        lines.append(f"  and {len(lengths) - _MOST_CHOICES:,} shorter ones.")
    return "\n".join(lines)


def _shortest(names: list[str], selection: Selection) -> list[str]:
    """The same choice, with the path of a frame or a dataset in the place of its many fields."""
    paths = {holder.path for holder in selection.holders}

    def holder_of(name: str) -> str:
        cuts = (match.start() for match in re.finditer(r"[/.]|$", name))
        return next((name[:cut] for cut in sorted(cuts, reverse=True) if name[:cut] in paths), name)

    return list(dict.fromkeys(map(holder_of, names)))


def reopen(group: Any, holders: Sequence[Holder]) -> dict[str, Leaf]:
    found = (holder.leaves(open_member(group, holder.path)) for holder in holders)
    return {name: leaf for own in found for name, leaf in own.items() if isinstance(leaf, Leaf)}


def read_leaves(found: dict[str, Leaf], rows: slice) -> tuple[Batch, dict[str, Array]]:
    """Rows of some fields, and which of their values are missing. Each dataset is read once."""
    stored: dict[Any, Array] = {}
    batch: Batch = {}
    marks = {}
    for name, leaf in found.items():
        if (key := (leaf.dataset, leaf.flipped)) not in stored:
            stored[key] = read_rows(name, leaf.dataset, rows, leaf.flipped)
        with reading(name):
            batch[name], missing = leaf.column(stored[key])
        if missing is not None:
            marks[name] = missing
    return batch, marks
