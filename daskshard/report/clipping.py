"""How much of each field the `Clip` steps changed.

A manifest counts clipped values under the name that a field had at its `Clip`, and counts all
values only as read and as written. So each field is followed through the steps, to find what it
is called in the end, and how many values its `Clip` saw.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from daskshard.core.schema import Field, Schema
from daskshard.core.statistics.profile import Distribution
from daskshard.format.manifest import Manifest
from daskshard.report.following import update_types
from daskshard.steps import Clip, Copy, Drop, Rename, Stack
from daskshard.steps.base import Step
from daskshard.steps.changes import Change, ChangeKind
from daskshard.steps.places import has_mask


@dataclass(frozen=True)
class Clipping:
    """What was clipped of one field.

    Attributes
    ----------
    name, written
        Its last name, and whether the records have it.
    stacked_into
        The tensor that it became a part of, if any.
    share
        Of its values, a sparse field's zeros and padding aside. None if their number is unknown.
    exact
        False if `count` and `share` are upper bounds: several steps may have counted one value,
        or have counted other fields under the same name.
    fitted
        Whether its bounds were fitted here, as percentiles.
    estimated
        Whether `share` rests on a sample of a mask, which is all that tells how much is padding.
    """

    name: str
    written: bool
    stacked_into: str | None
    count: int
    share: float | None
    exact: bool
    fitted: bool
    estimated: bool


@dataclass(frozen=True)
class _Clipped:
    """A field as one `Clip` left it.

    Attributes
    ----------
    field
        Its type, unless only a user's function could tell.
    read_as
        The input field that has just as many values, if any.
    resized_since
        Whether a later step may have changed the number of its values.
    masked_at
        The number of the step, if that has a mask.
    """

    name: str
    field: Field | None
    read_as: str | None
    resized_since: bool = False
    masked_at: int | None = None


@dataclass(frozen=True)
class _History:
    """What a field has been through. `read_as` is as for `_Clipped`."""

    read_as: str | None = None
    clips: tuple[_Clipped, ...] = ()

    def resized(self) -> _History:
        return _History(None, tuple(replace(clip, resized_since=True) for clip in self.clips))


def clippings(manifest: Manifest, steps: Sequence[Step]) -> list[Clipping]:
    """Return each field of which values were clipped, over all splits."""
    clips_by_name = Counter(step.field for step in steps if isinstance(step, Clip))
    counts = {
        name: manifest.changed.get(str(Change(ChangeKind.CLIPPED, name)), 0)
        for name in clips_by_name
    }
    if not any(counts.values()):
        return []
    measured = [own.get("step") for own in manifest.statistics]
    fitted = {own.field for n, own in enumerate(steps) if isinstance(own, Clip) and n in measured}
    found = []
    for name, history, removed_by in _histories(manifest.input_fields, steps):
        clips = [clip for clip in history.clips if counts[clip.name]]
        if not clips:
            continue
        written = removed_by is None and name in manifest.records.fields
        sizes = [
            _values_seen(manifest, clip, name if written else None)
            if clip.masked_at is None
            else _real_values(manifest, clip.field, steps, clip.masked_at)
            for clip in clips
        ]
        clipping = Clipping(
            name=name,
            written=written,
            stacked_into=removed_by.into if isinstance(removed_by, Stack) else None,
            count=sum(counts[counted] for counted in {clip.name for clip in clips}),
            share=_share(counts, clips, sizes),
            exact=len(clips) == 1 and clips_by_name[clips[0].name] == 1,
            fitted=any(clip.name in fitted for clip in clips),
            estimated=any(clip.masked_at is not None for clip in clips),
        )
        found.append(clipping)
    return found


def _histories(
    input_fields: Schema, steps: Sequence[Step]
) -> Iterator[tuple[str, _History, Step | None]]:
    """Yield each field's last name and its history, with the step that removed it, if any."""
    histories = {name: _History(read_as=name) for name in input_fields}
    types = dict(input_fields)
    for number, step in enumerate(steps):
        update_types(types, step)
        if has_mask(step):  # padding that was NaN becomes values
            histories[step.field] = histories.get(step.field, _History()).resized()
        if isinstance(step, Clip):
            history = histories.get(step.field, _History())
            masked_at = None if step.mask is None else number
            clip = _Clipped(step.field, types.get(step.field), history.read_as, False, masked_at)
            histories[step.field] = replace(history, clips=(*history.clips, clip))
        elif isinstance(step, Rename):
            histories[step.into] = histories.pop(step.field, _History())
        elif isinstance(step, Copy):
            histories[step.into] = histories.get(step.field, _History())
        elif isinstance(step, Drop | Stack):
            for name in step.fields:
                yield name, histories.pop(name, _History()), step
        elif not step.keeps_value_count:
            for name in list(histories) if step.writes is None else step.writes:
                histories[name] = histories.get(name, _History()).resized()
    for name, history in histories.items():
        yield name, history, None


def _values_seen(manifest: Manifest, clip: _Clipped, written_as: str | None) -> int | None:
    """Return how many values a `Clip` was given, or None if the manifest doesn't tell."""

    def counts_alike(other: Field) -> bool:
        # A sparse field's zeros aren't clipped, and would hide how much of the rest is.
        return clip.field is None or clip.field.sparse == other.sparse

    splits, count = manifest.splits.values(), 0
    if written_as and not clip.resized_since and counts_alike(manifest.records.fields[written_as]):
        count = sum(split.after[written_as].count for split in splits if written_as in split.after)
    if not count and (read_as := clip.read_as) and counts_alike(manifest.input_fields[read_as]):
        count = sum(split.before[read_as].count for split in splits if read_as in split.before)
    if not count and clip.field and not (clip.field.ragged or clip.field.sparse):
        count = manifest.rows * math.prod(clip.field.item_shape)
    return count or None


def _real_values(
    manifest: Manifest, field: Field | None, steps: Sequence[Step], number: int
) -> int | None:
    """Estimate how many values a `Clip`'s mask calls real, from the mask as read or as written."""
    clip, splits = steps[number], manifest.splits.values()
    assert isinstance(clip, Clip)
    assert clip.mask is not None
    mask = clip.mask

    def untouched_by(others: Sequence[Step]) -> bool:
        return all(step.writes is not None and mask not in step.writes for step in others)

    if mask in manifest.input_fields and untouched_by(steps[:number]):
        flags, found = manifest.input_fields[mask], [split.before.get(mask) for split in splits]
    elif mask in manifest.records.fields and untouched_by(steps[number:]):
        flags, found = manifest.records.fields[mask], [split.after.get(mask) for split in splits]
    else:
        return None
    if field is None or None in (per_flag := field.shape[len(flags.shape) :]):
        return None
    return round(sum(map(_ones, filter(None, found))) * math.prod(filter(None, per_flag))) or None


def _ones(flags: Distribution) -> float:
    """Estimate how many of a mask's values are 1."""
    if flags.minimum or not flags.maximum:
        return flags.count if flags.maximum else 0
    return flags.count * sum(flags.histogram[-1:]) / max(sum(flags.histogram), 1)


def _share(counts: dict[str, int], clips: list[_Clipped], sizes: list[int | None]) -> float | None:
    """Return the share of a field that its clips changed, at most. They saw `sizes` values."""
    shares: dict[str, float] = {}  # by name, since clips of one name have one count
    for clip, size in zip(clips, sizes, strict=True):
        if size is None:
            return None
        shares[clip.name] = max(shares.get(clip.name, 0), counts[clip.name] / size)
    return min(sum(shares.values()), 1)
