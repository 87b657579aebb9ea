"""Finding the members of an open HDF5 file, through links of every kind."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import h5py
from h5py import h5, h5d, h5g, h5l, h5o, h5p, h5t

from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.opening import reading, refuse_if_being_written
from daskshard.sources.hdf5.stored_types import Dataset

MOST_MEMBERS = 50_000
MOST_DEPTH = 64
_MOST_HOPS = 16  # as in HDF5


def open_member(group: Any, path: str, hops: int = 0) -> Any:
    """Return the group or dataset at a path, or None if it is absent or a dead soft link."""
    item = group
    for name in (part for part in path.split("/") if part not in ("", ".")):
        key = name.encode(errors="surrogateescape")
        if not isinstance(item, h5py.Group) or not (id := item.id).links.exists(key):
            return None
        kind = id.links.get_info(key).type
        if kind == h5l.TYPE_HARD:
            item = _wrapped(h5o.open(id, key))
        elif kind == h5l.TYPE_SOFT:
            item = _linked(item, key, hops)
        else:
            item = _external(item, key, path)
    return item


def _wrapped(id: Any) -> Any:
    """Return what indexing would, without its slow look at the file's mode."""
    if isinstance(id, h5d.DatasetID):
        return Dataset(id, readonly=True)
    return h5py.Datatype(id) if isinstance(id, h5t.TypeID) else h5py.Group(id)


def _linked(group: Any, key: bytes, hops: int) -> Any:
    """Follow a soft link step by step, since it may lead through an external one."""
    target = group.id.links.get_val(key).decode(errors="surrogateescape")
    start = group.file if target.startswith("/") else group
    return open_member(start, target, hops + 1) if hops < _MOST_HOPS else None


def _external(group: Any, key: bytes, path: str) -> Any:
    file, inner = map(os.fsdecode, group.id.links.get_val(key))
    if group.file.driver == "fileobj":
        raise beyond_url(path, file)
    if (item := group.get(key)) is None:
        raise absent_part(path, f"{inner!r} of {file}")
    refuse_if_being_written(item.file.filename)
    return _wrapped(item.id)


def beyond_url(name: str, other: str) -> DaskshardError:
    """Return the error for a member that lies in another file than the remote one."""
    return DaskshardError(
        f"{name!r} lies in another file, {other}, which can't be reached from a URL. "
        "Copy both to a disk."
    )


def absent_part(name: str, place: str) -> DaskshardError:
    """Return the error for a member that lies in a file that can't be read."""
    return DaskshardError(
        f"{name!r} lies in {place}, which is missing, unreadable or cut short. "
        "Restore that file, or list only the other fields in `fields`."
    )


def names_in(group: Any) -> list[str]:
    """Return the names of a group's members as text, also those that aren't UTF-8."""
    # In h5py's order, but in one call: h5py searches the group anew for each name.
    # A file's own properties don't tell whether its root keeps the order of creation.
    id = h5g.open(group.id, b"/") if isinstance(group, h5py.File) else group.id
    is_tracked = id.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    names: list[bytes] = []
    id.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if is_tracked else h5.INDEX_NAME)
    return [name.decode(errors="surrogateescape") for name in names]


class _Visit(NamedTuple):
    """A group that a walk has entered, and the names in it that are still to come."""

    prefix: str
    group: Any
    names: Iterator[str]


def walk(top: Any, is_whole: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Yield each dataset below a group with its path, and a broken link as None.

    A group for which `is_whole` holds is yielded itself, in the place of its members.
    """
    stack = [_Visit("", top, iter(names_in(top)))]
    for _ in range(MOST_MEMBERS):
        while stack and (name := next(stack[-1].names, None)) is None:
            stack.pop()
        if not stack:
            return
        path = f"{stack[-1].prefix}{name}"
        with reading(path):
            item = open_member(stack[-1].group, str(name))
            if isinstance(item, h5py.Group) and not is_whole(item):
                if len(stack) == MOST_DEPTH:
                    break
                if item not in (visit.group for visit in stack):  # links may form a loop
                    stack.append(_Visit(f"{path}/", item, iter(names_in(item))))
                continue
        if not isinstance(item, h5py.Datatype):
            yield path, item
    raise DaskshardError(
        f"it has over {MOST_MEMBERS:,} members or {MOST_DEPTH} levels. Name the datasets to read."
    )


def group_at(root: Any, pattern: str | None) -> Any:
    """Return the one group whose path fits a glob."""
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


def outside(root: Any, pattern: str) -> list[str]:
    """Return the paths of what lies beside each group on the way to the one that fits a glob."""
    paths, group, prefix = [], root, ""
    for part in filter(None, pattern.split("/")):
        names = names_in(group)
        own = part if part in names else _name_of_group(group, fnmatch.filter(names, part))
        paths += [prefix + name for name in names if name != own]
        group, prefix = open_member(group, own), f"{prefix}{own}/"
    return paths


def _name_of_group(parent: Any, names: list[str]) -> str:
    return next(name for name in names if isinstance(open_member(parent, name), h5py.Group))
