"""Which of a tree's leaves the names and globs in `fields` mean."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from daskshard.core.wording import suggestion
from daskshard.errors import DaskshardError
from daskshard.sources.root.leaves import Leaf


class Names:
    """A tree's leaves, by their own names and by those of the records that hold them."""

    def __init__(self, leaves: Iterable[Leaf]) -> None:
        leaves = list(leaves)
        counts = Counter(leaf.name for leaf in leaves)
        self.leaves = {leaf.name: leaf for leaf in leaves}
        self._members: dict[str, list[Leaf]] = defaultdict(list)
        for name, leaf in self.leaves.items():
            if counts[name] > 1:
                leaf = leaf._replace(field=None, flaw="is the name of several branches")
                self.leaves[name] = leaf
            while name := name.rpartition(".")[0]:
                self._members[name].append(leaf)

    def named(self, name: str) -> list[Leaf]:
        """Return the leaf of just this name, or else the members of such a record."""
        return [self.leaves[name]] if name in self.leaves else self._members.get(name, [])

    def fitting(self, name: str) -> list[Leaf]:
        """Return what has this name, or else all that it fits as a glob."""
        if named := self.named(name):
            return named
        fits = [known for known in (*self.leaves, *self._members) if fnmatchcase(known, name)]
        found = {leaf.name for known in fits for leaf in self.named(known)}
        return [leaf for leaf in self.leaves.values() if leaf.name in found]

    def choose(self, wanted: Sequence[str] | None) -> tuple[list[Leaf], list[str]]:
        """Return the wanted leaves, and the names of those among them that no field can hold."""
        chosen: dict[str, Leaf] = {}
        for name in ["*"] if wanted is None else wanted:
            leaves = list(self.leaves.values()) if wanted is None else self.fitting(name)
            if not leaves:
                raise no_such_branch(name, self.leaves)
            flawed = [leaf for leaf in leaves if leaf.field is None]
            if flawed and (len(flawed) == len(leaves) or (wanted and self.named(name))):
                fix = "Leave it out of the fields." if wanted else "Save it as plain branches."
                first = flawed[0]
                raise DaskshardError(f"{first.name!r} can't be a field: it {first.flaw}. {fix}")
            chosen |= {leaf.name: leaf for leaf in leaves}
        left_out = [name for name, leaf in chosen.items() if leaf.field is None]
        return [leaf for leaf in chosen.values() if leaf.field], left_out


def no_such_branch(name: str, known: Collection[str]) -> DaskshardError:
    verb = "fits" if set(name) & set("*?[") else "is named"
    return DaskshardError(f"no branch {verb} {name!r}. {suggestion(name, known)}")
