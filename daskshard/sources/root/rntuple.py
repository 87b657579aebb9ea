"""An RNTuple: its leaves, their sizes in each cluster, and their rows."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from daskshard.core.batch import Array, offsets_of
from daskshard.core.schema import TEXT, Field
from daskshard.sources.root.leaves import Leaf, leaves_of
from daskshard.sources.root.names import Names
from daskshard.sources.root.pieces import Baskets
from daskshard.sources.root.stream import Stream, verified


class RNTuple:
    """Top-level fields are taken one by one.

    uproot's calls on a whole RNTuple take time in the square of its fields, fail for all if one is
    of an unknown type, and hold the whole clusters of all at once.
    """

    def __init__(self, ntuple: Any, stream: Stream) -> None:
        for group in ntuple.footer.cluster_group_records:
            link = group.page_list_link
            verified(bytes(ntuple.read_locator(link.locator, link.env_uncomp_size)[0].raw_data))
        stream.checksummed.update(
            (page.locator.offset, page.locator.num_bytes)
            for cluster in ntuple.page_link_list
            for column in cluster
            for page in column.pages
            if page.has_checksum
        )
        self._ntuple = ntuple
        self.rows = int(ntuple.num_entries)
        self.is_empty = not self.rows
        self._edges = offsets_of([cluster.num_entries for cluster in ntuple.cluster_summaries])

    @cached_property
    def names(self) -> Names:
        paths: dict[int, list[str]] = defaultdict(list)
        for field in self._ntuple.all_fields:
            top = field
            while not top.top_level:
                top = top.parent
            paths[top.field_id] += filter(None, [field.path])
        return Names(
            leaf for top in self._ntuple.fields for leaf in self._leaves(top, paths[top.field_id])
        )

    def _leaves(self, top: Any, paths: list[str]) -> Iterator[Leaf]:
        leaf = Leaf(top.name, top.field_id)
        try:
            yield from leaves_of(leaf, self._ntuple.field_form(top.field_id, paths))
        except NotImplementedError:
            yield leaf

    def check_rows(self, leaves: Sequence[Leaf]) -> None:
        """All fields have all rows."""

    def baskets(self, leaf: Leaf, field: Field) -> Baskets:
        baskets = Baskets.of_fixed_size(field, self._edges)
        if field.ragged:
            baskets = baskets._replace(values=self._elements(leaf.form))
        if field.dtype == TEXT:
            baskets = baskets._replace(characters=self._elements(leaf.form.content))
        return baskets

    def _elements(self, form: Any) -> Array:
        """Return the number of values in each cluster, of the column that a form is read from."""
        column = int(form.form_key.split("-")[1])
        clusters = self._ntuple.page_link_list  # those from before a field was added lack it
        pages = (own[column].pages if column < len(own) else () for own in clusters)
        return np.array([sum(page.num_elements for page in own) for own in pages], np.int64)

    def byte_ranges(self, leaves: Sequence[Leaf], start: int, stop: int) -> list[tuple[int, int]]:
        """Return none: clusters are so large that a piece is read nearly in the file's order."""
        return []

    def read(self, leaves: Sequence[Leaf], start: int, stop: int) -> Any:
        """Return the Awkward layout of some rows of the one field that holds these leaves."""
        top = self._ntuple.all_fields[leaves[0].branch]
        names = {leaf.name for leaf in leaves}
        # A field looks itself up by its path, which goes astray if its name has a separator.
        holder = self._ntuple if set(top.name) & set("./\\") else top
        rows = holder.arrays(
            filter_field=lambda field: field.path in names, entry_start=start, entry_stop=stop
        )
        layout = rows.layout.content(top.name)
        if start in self._edges and stop in self._edges:
            return layout
        return copy.deepcopy(layout.to_packed())  # a view would keep its whole clusters
