"""Entries of ROOT files."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from daskshard.core.batch import Batch
from daskshard.core.declarations import declaration, tag
from daskshard.core.schema import Schema
from daskshard.core.storage.urls import is_url
from daskshard.core.wording import listing
from daskshard.errors import naming
from daskshard.sources.base import Description, Input, Piece
from daskshard.sources.file_source import FileSource
from daskshard.sources.kinds import Kind
from daskshard.sources.root.leaves import column_of
from daskshard.sources.root.opening import ROOT_KIND, open_root, reading
from daskshard.sources.root.pieces import Sizes

__all__ = ["ROOT"]

_UPROOT_BYTES = 150 * 10**6  # for its modules, and the headers of a wide tree


@declaration
class ROOT(FileSource):
    """ROOT files, with a row for each entry of a TTree or an RNTuple, and a field for each branch.

    A jagged branch is a ragged field. The members of a leaf list, a split object or a record are
    the fields `outer.inner`. It needs uproot: ``pip install 'daskshard[root]'``.

    Parameters
    ----------
    paths, fields, pattern, order, path_fields
        Which files and fields are read, as for `Parquet`.
        A name in `fields` that no branch has is a glob, such as ``Jet_*``.
    tree
        The tree's path within each file. By default, the only one, or the only one with `fields`.

    Examples
    --------
    >>> source = ROOT("runs/*.root", ["MET_pt", "Jet_*"], tree="Events")
    """

    _: KW_ONLY
    tree: str | None = None
    type: Literal["root"] = tag("root")

    kind: ClassVar[Kind] = ROOT_KIND
    describes_in_threads: ClassVar[bool] = True

    def describe(self, input: Input, piece_bytes: int, exact: bool) -> Description:
        file, wanted = input.files[0], self.wanted(input)
        with open_root(file) as (trees, _), naming(file):
            path = trees.choose(self.tree, wanted)
            tree = trees[path]
            if tree.is_empty:
                return Description({}, [])
            leaves, left_out = tree.names.choose(wanted)
            tree.check_rows(leaves)
            baskets = {leaf.name: tree.baskets(leaf, leaf.field) for leaf in leaves if leaf.field}
            sizes = Sizes(list(baskets.values()), tree.rows)
            cuts, row_sizes = sizes.cuts(piece_bytes), sizes.row_sizes()
        warnings, file_warnings = [], []
        if left_out:
            warnings.append(f"Left out branches that can't be fields: {listing(left_out)}.")
        if any(cut.is_wasteful for cut in cuts):
            file_warnings.append(
                "its baskets or clusters are so large that each is decoded several times. Smaller "
                "ones, or a larger piece_bytes, are read faster."
            )
        return Description(
            {name: own.field for name, own in baskets.items()},
            [Piece(input, cut.start, cut.stop, cut.nbytes, path) for cut in cuts],
            row_sizes,
            warnings=warnings,
            file_warnings=file_warnings,
            extents={name: own.extent for name, own in baskets.items() if not own.field.fixed_size},
        )

    def read_rows(self, piece: Piece, schema: Schema) -> Batch:
        file = piece.input.files[0]
        batch: Batch = {}
        with open_root(file) as (trees, stream):
            tree = trees[piece.detail]
            leaves = [tree.names.leaves[name] for name in schema]
            if is_url(file.path):
                stream.fetch(tree.byte_ranges(leaves, piece.start, piece.stop))
            by_branch = defaultdict(list)
            for leaf in leaves:
                by_branch[leaf.branch].append(leaf)
            for own in by_branch.values():
                with reading(file, own[0].name):
                    layout = tree.read(own, piece.start, piece.stop)
                    batch |= {leaf.name: column_of(layout, leaf, schema[leaf.name]) for leaf in own}
        return batch

    def reader_bytes(self, schema: Schema) -> int:
        return _UPROOT_BYTES
