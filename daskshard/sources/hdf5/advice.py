"""Saying so when a file that is read as arrays seems to have a group or a dataset for each row."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Container, Sequence
from typing import Any

import h5py

from daskshard.core.storage.files import File
from daskshard.core.wording import listing
from daskshard.errors import DaskshardError
from daskshard.sources.hdf5.arrays import ChosenFields, choose_fields
from daskshard.sources.hdf5.families import FEW, Family, are_rows, families_in
from daskshard.sources.hdf5.lengths import UnequalLengths
from daskshard.sources.hdf5.members import open_member
from daskshard.sources.hdf5.opening import FAILURES


def choose_with_advice(
    file: File, group: Any, wanted: Sequence[str] | None, below: str
) -> ChosenFields:
    """Do what `choose_fields` does, for the group at `below`, and name the other source if apt."""
    try:
        chosen = choose_fields(file, group, wanted)
    except UnequalLengths as error:
        families = _families(group, wanted)
        advice = _advice(families, below) if families else ""
        raise UnequalLengths(error.choices, file, advice) from None
    datasets = {own.path for own, item in chosen.items.items() if isinstance(item, h5py.Dataset)}
    if len(chosen.items) < FEW or not (families := _families(group, wanted, datasets)):
        return chosen
    # Other arrays beside them make the members columns, unless those have a row for each member.
    others = [t.path for t in chosen.items if not any(own.holds(t.path) for own in families)]
    counts = [len(family.names) for family in families]
    (rows,) = chosen.by_length()
    is_taken_by_auto = group.name == "/" and are_rows(group)
    if (not others or rows in (*counts, sum(counts))) and not is_taken_by_auto:
        chosen.warnings.append(
            "each dataset is a field, with rows along its first axis. "
            f"{_advice(families, below, others)} To keep them as fields, name them in `fields`."
        )
    return chosen


def _advice(families: list[Family], below: str, others: Sequence[str] = ()) -> str:
    """Say how to make rows of the families that were found `below` a group, and what that costs."""
    first, *rest = families
    if rest and all(own.parent == first.parent and own.form == first.form for own in rest):
        together = posixpath.join(below, first.parent, "*").lstrip("/")
        besides = f' With groups="{together}", those are rows too.'
    else:
        besides = " A build takes one such set." if rest else ""
    groups, *left_out = (
        posixpath.join(below, path).lstrip("/")
        for path in (*(family.groups for family in families), *others)
    )
    advice = (
        f"For a row from each of the {'datasets' if first.form else 'groups'} {groups}, "
        f'use the source HDF5Groups (`type: hdf5_groups` in a job file) with groups="{groups}".'
    )
    return f"{advice} That leaves out {listing(left_out)}.{besides}" if left_out else advice


def _families(
    group: Any, wanted: Sequence[str] | None, datasets: Container[str] = ()
) -> list[Family]:
    """Return the families that are taken whole, without their members being named."""
    if wanted and not any(isinstance(open_member(group, name), h5py.Group) for name in wanted):
        return []
    found: list[Family] = []
    with contextlib.suppress(DaskshardError, *FAILURES):  # in a part that nobody asked for
        found.extend(families_in(group, datasets))
    above = tuple(f"{name.strip('/')}/" for name in wanted or ())
    return [family for family in found if not above or f"{family.parent}/".startswith(above)]
