"""The trees of an open file, and the choice of one."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from daskshard.core.storage.files import File
from daskshard.core.wording import one_line, suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.root.names import no_such_branch
from daskshard.sources.root.stream import Stream

if TYPE_CHECKING:
    from daskshard.sources.root.rntuple import RNTuple
    from daskshard.sources.root.ttree import TTree

Tree: TypeAlias = "TTree | RNTuple"

_RNTUPLE = "ROOT::RNTuple"
_TREES = ("TTree", "TNtuple", "TNtupleD", _RNTUPLE)
_FOLDERS = ("TDirectory", "TDirectoryFile")
_MOST_SHOWN = 12


class Choice(NamedTuple):
    tree: str
    rows: int

    @property
    def option(self) -> str:
        """The option that makes this choice on a command line."""
        return f"--tree {one_line(shlex.quote(self.tree))}"


class SeveralTrees(DaskshardError):
    """A file has several trees that may be meant. `others` counts those that aren't `shown`."""

    def __init__(self, shown: Sequence[Choice], others: int, file: object) -> None:
        self.shown, self.others = tuple(shown), others
        self.heading = f"{file} has several trees. Choose one with `tree`, or with a flag:"
        self.footer = f"and {others:,} more." if others else None
        lines = [f"{one.option}  # {_entries(one.rows)}" for one in shown]
        lines += filter(None, [self.footer])
        super().__init__("\n  ".join([self.heading, *lines]), file=file)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.shown, self.others, self.file)


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"


def _keys_below(directory: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each tree's path and key. Given a whole path, uproot would cut it at a colon."""
    for name in directory.keys(recursive=False, cycle=False, filter_classname=_TREES + _FOLDERS):
        key = directory.key(name)
        if key.fClassName in _FOLDERS:
            yield from _keys_below(key.get(), f"{above}{name}/")
        elif key.fClassName in _TREES:
            yield above + name, key


class Trees:
    """A file's trees by their paths, each in its highest cycle, and parsed when first needed."""

    def __init__(self, file: File, directory: Any, stream: Stream) -> None:
        self._file, self._directory, self._stream = file, directory, stream
        self._parsed: dict[str, Tree] = {}

    @cached_property
    def _keys(self) -> dict[str, Any]:
        return dict(_keys_below(self._directory))

    def __getitem__(self, path: str) -> Tree:
        from daskshard.sources.root.rntuple import RNTuple
        from daskshard.sources.root.ttree import TTree

        if path not in self._parsed:
            key = self._keys[path]
            tree, is_rntuple = key.get(), key.fClassName == _RNTUPLE
            self._parsed[path] = RNTuple(tree, self._stream) if is_rntuple else TTree(tree)
        return self._parsed[path]

    def choose(self, asked: str | None, wanted: Sequence[str] | None) -> str:
        """Return the path of the tree that was asked for, or else of the only one that will do."""
        file, paths = self._file, list(self._keys)
        if not paths:
            raise DaskshardError(
                f"{file} holds no TTree or RNTuple. Check that it is the file that you meant, and "
                "that its writer closed it.",
                file=file,
            )
        if asked is not None:
            if (path := asked.strip("/")) not in paths:
                raise DaskshardError(
                    f"{file} has no tree {asked!r}. {suggestion(asked, paths)}", file=file
                )
            return path
        if wanted and len(paths) > 1:
            paths = self._holding_most(wanted)
        if len(paths) == 1:
            return paths[0]
        shown = [Choice(path, self[path].rows) for path in paths[:_MOST_SHOWN]]
        raise SeveralTrees(shown, len(paths) - len(shown), file)

    def _holding_most(self, wanted: Sequence[str]) -> list[str]:
        """Return the trees with most of the names. Any that they lack is refused later."""
        counts = {
            path: sum(bool(self[path].names.fitting(name)) for name in wanted)
            for path in self._keys
        }
        if not (most := max(counts.values())):
            known = {name: None for path in counts for name in self[path].names.leaves}
            raise no_such_branch(wanted[0], known)
        return [path for path, count in counts.items() if count == most]
