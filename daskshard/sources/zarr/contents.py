"""Which arrays a store holds, and a version that changes whenever their files do."""

from __future__ import annotations

import functools
import hashlib
import json
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from daskshard.core.storage.files import Folder
from daskshard.core.storage.stores import MARKERS, Store, can_be_listed, subfolders
from daskshard.core.storage.urls import redact
from daskshard.core.storage.waiting import side_by_side
from daskshard.errors import DaskshardError, MissingFileError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_requests(
    folder: Folder, call: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return a call's results in order. Calls that have to wait do so side by side."""
    return side_by_side(call, items, remote=not folder.local)


def format_of(store: Store) -> int:
    """Return a store's Zarr format, 2 or 3."""
    if store.marker is None:
        raise DaskshardError(
            f"{store} has none of {', '.join(MARKERS)}, so it isn't a Zarr store. Copy it again, "
            "with its hidden files.",
            file=store,
        )
    return 3 if store.marker.path == store.folder.path("zarr.json") else 2


def damaged(store: Store, what: str, cause: object) -> DaskshardError:
    """Return the error for a part of a store that can't be decoded."""
    words = " ".join(redact(str(cause)).split()).rstrip(".") or type(cause).__name__
    return DaskshardError(
        f"{store}: {what} is damaged ({words}). Write or copy the store again.", file=store
    )


@dataclass(frozen=True)
class Node:
    """An array or a group. `metadata` is laid out as in format 3, with its `attributes`."""

    path: str
    is_array: bool
    metadata: dict[str, Any]

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self.metadata.get("attributes") or {})

    @property
    def dimension_names(self) -> list[str | None] | None:
        """The names of its axes, or None if it was written without any."""
        names = self.metadata.get("dimension_names") or self.attributes.get("_ARRAY_DIMENSIONS")
        if names is None and self.metadata.get("zarr_format") == 3 and not self.metadata["shape"]:
            return []  # format 3 stores no empty list
        return names


def _document(store: Store, name: str) -> dict[str, Any] | None:
    """Return one of a store's JSON files, or None if there is no such file."""
    try:
        return dict(json.loads(store.folder.read(name)))
    except MissingFileError:
        return None
    except (ValueError, TypeError) as error:
        raise damaged(store, name, error) from error


def node_at(store: Store, path: str) -> Node | None:
    """Return what lies at a path in a store, by its own metadata, which is never out of date."""
    name = posixpath.join(path, "zarr.json" if format_of(store) == 3 else ".zarray")
    metadata = _document(store, name)
    if format_of(store) == 3:
        if metadata is None:
            return None
        node = Node(path, metadata.get("node_type") != "group", metadata)
    elif metadata is not None:
        attributes = _document(store, posixpath.join(path, ".zattrs"))
        node = Node(path, True, metadata | {"attributes": attributes})
    else:
        group = _document(store, posixpath.join(path, ".zgroup"))
        return None if group is None else Node(path, False, group)
    if node.is_array and not isinstance(node.metadata.get("shape"), list):
        raise damaged(store, name, "it gives no shape")
    return node


def nodes_at(store: Store, paths: Iterable[str]) -> list[Node]:
    """Return the nodes at those of some paths that have one."""
    return list(filter(None, map_requests(store.folder, functools.partial(node_at, store), paths)))


def arrays_of(store: Store) -> list[Node]:
    """Return a store's arrays, at any depth, in the order of their paths."""
    if (root := node_at(store, "")) is None or root.is_array:
        return [root] if root else []
    if can_be_listed(store.path):
        found = list(_below(store, ""))
    elif (paths := _consolidated(store, root)) is not None:
        found = nodes_at(store, paths)
    elif store.fields:
        found = _named(store, store.fields)
    else:
        raise UsageError(
            f"{store} can't be listed, and has no consolidated metadata. Name its arrays with "
            "`fields` (--fields), or run zarr.consolidate_metadata on it.",
            file=store,
        )
    return sorted((node for node in found if node.is_array), key=lambda node: node.path)


def _below(store: Store, group: str) -> Iterator[Node]:
    names = subfolders(store.folder / group)
    for node in nodes_at(store, (posixpath.join(group, name) for name in names)):
        yield from [node] if node.is_array else _below(store, node.path)


def _consolidated(store: Store, root: Node) -> list[str] | None:
    """Return the paths that the consolidated metadata lists, if there is any."""
    if format_of(store) == 3:
        listed = root.metadata.get("consolidated_metadata")
        return list(listed.get("metadata", ())) if listed else None
    listed = _document(store, ".zmetadata")
    if listed is None:
        return None
    names = map(posixpath.split, listed.get("metadata", ()))
    return [path for path, name in names if name == ".zarray"]


def _named(store: Store, fields: Collection[str]) -> list[Node]:
    """Return some arrays, and the coordinates that their metadata leads to."""
    found: list[Node] = []
    paths, tried = {name.strip("/") for name in fields}, set[str]()
    while paths:
        tried |= paths
        found += nodes_at(store, paths)
        paths = {path for node in found if node.is_array for path in _linked(node)} - tried
    return found


def _linked(node: Node) -> Iterator[str]:
    """Yield the paths at which an array's coordinates may be: in its group, or in any above."""
    coordinates = str(node.attributes.get("coordinates", "")).split()
    groups = node.path.split("/")[:-1]
    for name in filter(None, [*(node.dimension_names or ()), *coordinates]):
        for depth in range(len(groups) + 1):
            yield "/".join([*groups[:depth], name])


def present_state(store: Store) -> Store:
    """Return the store with the size and the version of its arrays as they are now."""
    states = map_requests(store.folder, functools.partial(_state, store), arrays_of(store))
    digest = hashlib.sha256("".join(version for _, version in states).encode())
    return replace(store, size=sum(size for size, _ in states), version=digest.hexdigest()[:32])


def _state(store: Store, array: Node) -> tuple[int, str]:
    """Return the size of an array's files, and a digest of its metadata and of their states."""
    folder, files = store.folder / array.path, {}
    if not can_be_listed(store.path):
        name = "zarr.json" if format_of(store) == 3 else ".zarray"
        files = {name: file} if (file := folder.find(name)) else {}
    elif _may_be_read(array, store.fields):
        files = folder.files(follow_links=True)
    digest = hashlib.sha256(json.dumps([array.path, array.metadata], sort_keys=True).encode())
    for name, file in sorted(files.items()):
        digest.update(repr((name, file.size, file.version)).encode())
    return sum(file.size for file in files.values()), digest.hexdigest()


def is_asked(path: str, fields: Collection[str]) -> bool:
    """Tell whether some fields name an array, its group or a member of it, or it is the store."""
    names = (name.strip("/") for name in fields)
    return not path or any(
        f"{path}/".startswith(f"{n}/") or n.startswith(f"{path}.") for n in names
    )


def _may_be_read(array: Node, fields: Collection[str]) -> bool:
    """Tell a field, or what may be its coordinate, from other data, of which there may be much."""
    return not fields or is_asked(array.path, fields) or len(array.metadata["shape"]) < 3
