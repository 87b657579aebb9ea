"""Lists of one length, with a mask."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from daskshard.core.batch import Array, Batch, Ragged, null_rows_of, offsets_of, with_masks
from daskshard.core.declarations import Names, declaration, tag
from daskshard.core.schema import Schema, field_of, schema_of
from daskshard.core.wording import listing, suggestion
from daskshard.errors import DaskshardError, UsageError
from daskshard.steps.base import Earlier, Step, ValueStep, no_way_back
from daskshard.steps.chain import dropped_unread
from daskshard.steps.changes import Change, Changed, ChangeKind, count
from daskshard.steps.columns import column_named, with_field
from daskshard.steps.compute import Compute
from daskshard.steps.fields import Copy, Name, Rename, Stack
from daskshard.steps.lists import Lists, descending, padded
from daskshard.steps.places import PlacewiseStep, names_real_places
from daskshard.steps.scaling import ScaleByPercentile
from daskshard.steps.values import number_from

LONGEST = 2**24


def _for_json(value: Any) -> Any:
    """Spell NaN and the infinities, for which JSON has no numbers."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


Filler = Annotated[bool | int | float | str, pydantic.AfterValidator(_for_json)]


@declaration
class Pad(Step):
    """Pad lists to one length along axis 1. Longer lists are cut, and the build counts them.

    Parameters
    ----------
    fields
        The fields to pad, ragged or dense. They must have equal lengths in each row, and keep
        their dtypes. A missing list counts as empty.
    length
        The length that they get.
    value
        The padding: one value for all fields, or a dict of values by field, in which a field that
        isn't named gets 0. The field's dtype must hold the value. In text, 0 is empty text.
    mask
        The name of a boolean field to write, which is True for real items. If that field exists,
        the input is padded already: only the items that it flags are real, and move to the front.
    sort_by
        A field of one number an item. Items are sorted by it before the cut: descending, stably,
        and with NaN last. It is padded too, even if it isn't among `fields`.

    Examples
    --------
    >>> pt = Ragged(np.array([1, 3, 2]), np.array([0, 2, 3]))
    >>> batch = Pad("pt", 3, mask="valid", sort_by="pt").apply({"pt": pt}, {})
    >>> batch["pt"].tolist(), batch["valid"].tolist()
    ([[3, 1, 0], [2, 0, 0]], [[True, True, False], [True, False, False]])
    """

    fields: Annotated[Names, pydantic.Field(min_length=1)]
    length: Annotated[int, pydantic.Field(ge=1, le=LONGEST)]
    _: KW_ONLY
    value: Filler | dict[str, Filler] = 0
    mask: Name | None = None
    sort_by: Name | None = None
    type: Literal["pad"] = tag("pad")
    keeps_fields_apart = True
    rescales = False
    format_version = 2

    def __post_init__(self) -> None:
        if not self._padded or (self.mask is not None and self.mask == self.sort_by):
            raise UsageError(f"{self.mask!r} is the mask, so name another field to pad or sort by.")
        for name in self.value if isinstance(self.value, dict) else ():
            if name not in self._padded:
                raise UsageError(
                    f"`value` names {name!r}, which isn't padded. {suggestion(name, self._padded)}"
                )

    @property
    def _padded(self) -> tuple[str, ...]:
        names = dict.fromkeys([*self.fields, self.sort_by])
        return tuple(name for name in names if name is not None and name != self.mask)

    @property
    def reads(self) -> tuple[str, ...]:
        """The fields that it needs, and the mask, which it reads only if it is there."""
        return self.writes

    @property
    def writes(self) -> tuple[str, ...]:
        return self._padded if self.mask is None else (*self._padded, self.mask)

    def narrowed(self, names: Collection[str], fields: Schema) -> Pad:
        """Return a step that gives `names` alike from the flat `fields`, and pads few others."""
        kept = [
            n for n in self._padded if n in (*names, self.sort_by) or fields[n].mask_of in names
        ]
        kept = kept or list(self._padded[:1])
        value = self.value
        if isinstance(value, dict):
            value = {name: own for name, own in value.items() if name in kept}
        step = replace(self, fields=kept, value=value)
        # With fewer names to go by, it may take another list for a mask under a wrong name.
        others = set(step._left_out(fields)).difference(self._padded, self._left_out(fields))
        return self if any(fields[name].dtype == "bool" for name in others) else step

    def compute(self, batch: Batch, changed: Changed) -> Batch:
        names = self.reads if self.mask in batch else self._padded
        self._check_types(batch, names)
        self._check_mask_name(batch)
        lists = {name: Lists.of(batch[name]) for name in names}
        chosen = self._real_items(lists)
        if self.sort_by is not None:
            chosen = descending(chosen, lists[self.sort_by])
        kept = self._cut(chosen, changed)
        filled = np.arange(self.length) < chosen.lengths[:, None]

        result = dict(batch)
        for name in self._padded:
            items, missing, _ = lists[name]
            if (null_rows := null_rows_of(batch[name])) is not None:
                count(changed, Change(ChangeKind.MISSING_LIST, name), null_rows)
            result[name] = with_masks(
                padded(items[kept], filled, self._filler(name, items.dtype)),
                null_items=None if missing is None else padded(missing[kept], filled, False),
            )
        if self.mask is None:
            return result
        if self.mask in batch:
            return {**result, self.mask: filled}
        return with_field(result, self.mask, filled)

    def _real_items(self, lists: dict[str, Lists]) -> Ragged:
        """Return the numbers of each row's real items, which are the same in all the lists."""
        (first, (_, _, lengths)), *others = lists.items()
        for name, other in others:
            if (differ := other.lengths != lengths).any():
                raise DaskshardError(
                    f"{first!r} has the length {lengths[differ][0]} in a row where {name!r} has "
                    f"{other.lengths[differ][0]}, so they can't be padded together. Pad them "
                    "apart, with a mask each, or filter out such rows."
                )
        offsets = offsets_of(lengths)
        if self.mask is None or self.mask not in lists:
            return Ragged(np.arange(offsets[-1]), offsets)
        flags, missing, _ = lists[self.mask]
        if (missing is not None and missing.any()) or (flags != flags.astype(bool)).any():
            raise DaskshardError(
                f"The mask {self.mask!r} has a value that is missing, or is neither 0 nor 1. "
                "Fill it with fill_missing first, or choose another mask."
            )
        real = np.flatnonzero(flags)
        return Ragged(real, real.searchsorted(offsets))

    def _cut(self, chosen: Ragged, changed: Changed) -> Array:
        """Return the numbers of the items that fit, and count the others."""
        too_long = chosen.lengths > self.length
        if not too_long.any():
            return chosen.values
        fits = np.arange(len(chosen.values)) < np.repeat(
            chosen.offsets[:-1] + self.length, chosen.lengths
        )
        count(changed, Change(ChangeKind.CUT_ROWS, self._padded[0]), too_long)
        count(changed, Change(ChangeKind.CUT_ITEMS, self._padded[0]), ~fits)
        return np.asarray(chosen.values[fits])

    def _filler(self, name: str, dtype: np.dtype[Any]) -> Array:
        value = self.value.get(name, 0) if isinstance(self.value, dict) else self.value
        if dtype.kind != "O":
            if (number := _held(number_from(name, value), dtype)) is not None:
                return number
        elif isinstance(value, str) or value == 0:
            return np.array(str(value or "").encode(), object)
        raise UsageError(
            f"{name!r} is {'text' if dtype.kind == 'O' else dtype}, so it can't be padded with "
            f"{value}. Cast it first, or give `value` by field, as in {{{name!r}: 0}}."
        )

    def _check_types(self, batch: Batch, names: tuple[str, ...]) -> None:
        for name in names:
            field = field_of(column_named(batch, name))
            if not field.shape:
                raise UsageError(
                    f"A pad step needs a list in each row, and {name!r} is {field}. Choose another "
                    "field."
                )
            if name in (self.mask, self.sort_by) and (
                len(field.shape) > 1 or field.numpy_dtype.kind not in "biuf"
            ):
                need = "flag for each item as its mask"
                if name == self.sort_by:
                    need = "number for each item to sort by"
                raise UsageError(
                    f"A pad step needs one {need}, and {name!r} is {field}. Choose another field."
                )

    def _check_mask_name(self, batch: Batch) -> None:
        """Refuse to take padding for real items, where a mask of another name seems to tell it."""
        if self.mask is None or self.mask in batch:
            return
        fields = schema_of(batch)
        for name in self._left_out(fields):
            field = fields[name]
            if field.dtype == "bool" and len(field.shape) == 1 and not field.ragged:
                raise UsageError(
                    f"There is no mask {self.mask!r} yet, so pad would take every item of "
                    f"{self._padded[0]!r} as real. If {name!r} marks the real ones, give it as "
                    "`mask`. If not, list it in `fields`, or drop it first."
                )

    def _left_out(self, fields: Schema) -> list[str]:
        """Return the other lists of the same length, unless their names tell of other items."""
        own = [name for name in self.writes if name in fields]
        lengths, owners = {fields[n].shape[:1] for n in own}, set(filter(None, map(_owner, own)))
        return [
            name
            for name, field in fields.items()
            if name not in own and not field.mask_of and field.shape[:1] in lengths
            if not (owners and _owner(name)) or _owner(name) in owners
        ]

    def doubts(self, fields: Schema, later: Sequence[Step]) -> list[str]:
        self._check_mask_reuse(fields, later)
        first, warnings, unused = self._padded[0], [], dropped_unread(later)
        moves = self.sort_by is not None or self.mask in fields
        if moves and (alike := [name for name in self._left_out(fields) if name not in unused]):
            warnings.append(
                f"A pad step moves the items of {first!r}, and leaves those of "
                f"{listing(map(repr, alike))} in their old order. If they are the same items, list "
                "them in its `fields` too."
            )
        if self.mask is not None and self.mask not in fields and not fields[first].ragged:
            warnings.append(
                f"There is no mask {self.mask!r} yet, and {first!r} has one length in all rows, so "
                "pad takes every item as real. If it is padded already, give its flags as `mask`."
            )
        for step in _fitted_on_padding(self._padded, later):
            if not step.fits_padding:
                fix = "It takes no mask, so put it before the pad step."
            elif names_real_places(self.mask):
                continue  # the step itself warns of a mask with such a name
            elif self.mask:
                fix = f"Give it mask={self.mask!r}, or put it before the pad step."
            else:
                fix = "Give both steps a `mask`, or put this one before the pad step."
            warnings.append(
                f"The {step.type} step of {step.field!r} counts the padding in its statistics. "
                f"{fix}"
            )
        return warnings

    def _check_mask_reuse(self, fields: Schema, later: Sequence[Step]) -> None:
        """Refuse a later step that would hold this one's mask against items that stayed behind."""
        behind = fields.keys() - set(self.writes)
        for step in later:
            if self.mask is not None and isinstance(step, Pad) and step.mask == self.mask:
                for name in behind.intersection(step._padded):
                    raise UsageError(
                        f"The pad step of {self._padded[0]!r} writes the mask {self.mask!r} anew, "
                        f"so the mask no longer fits {name!r}. List both fields in one pad step."
                    )

    def invert(self, name: str, values: Array, earlier: Earlier) -> Array:
        if name == self.mask:
            return values
        if values.ndim < 2 or not earlier.rescaled(name):
            return earlier.restore(name, values)
        try:
            return self._restore(name, values, earlier)
        except UsageError:
            # Class numbers may be padded with a number that is no class, such as -1.
            field = earlier.field(name)
            if field is None or field.numpy_dtype.kind not in "iu":
                raise
        padding = np.rint(values) == self._filler(name, field.numpy_dtype)
        labels = self._restore(name, np.where(padding, 0, values), earlier).astype(object)
        labels[padding] = None
        return labels

    def _restore(self, name: str, values: Array, earlier: Earlier) -> Array:
        """Restore values in rows of the length that the earlier steps knew."""
        field, (rows, length, *inner) = earlier.field(name), values.shape
        old_length = (field and field.shape[0]) or max(length, 1)
        # Where the earlier fields are unknown, the mask may be among them.
        had_mask = self.mask is not None and (field is None or earlier.field(self.mask) is not None)
        if (self.sort_by is not None or had_mask) and values.size:
            _refuse_scales_by_place(name, values, old_length, earlier)
        parts = -(-length // old_length)
        whole = np.zeros((rows, parts * old_length, *inner), values.dtype)
        whole[:, :length] = values
        restored = earlier.restore(name, whole.reshape(rows * parts, old_length, *inner))
        return restored.reshape(whole.shape)[:, :length]


def _refuse_scales_by_place(name: str, values: Array, length: int, earlier: Earlier) -> None:
    """Check that the extremes are restored alike in every place, as the old places are lost."""
    extremes = np.stack([extreme.reduce(values, axis=(0, 1)) for extreme in (np.fmin, np.fmax)])
    restored = earlier.restore(name, np.repeat(extremes[:, None], length, axis=1))
    if ((restored != restored[:, :1]) & (restored == restored)).any():
        raise no_way_back(name, "it was scaled by place, and then pad moved its items")


def _owner(name: str) -> str | None:
    """Return what a name says it is a member of, as in `tracks.pt`, `tracks/pt` or `Jet_pt`."""
    match = re.match(r"(.+)[./]|([A-Z][a-z]\w*?)_", name)
    return match and (match[1] or match[2])


def _fitted_on_padding(padded: Iterable[str], steps: Sequence[Step]) -> Iterator[PlacewiseStep]:
    """Yield the steps whose statistics the padding of these fields would distort."""
    names = set(padded)
    for step in steps:
        if not names.intersection(step.reads or ()):
            continue
        if isinstance(step, PlacewiseStep):
            if step.fits_padding or (isinstance(step, ScaleByPercentile) and not step.fitted):
                yield step
        elif isinstance(step, (Stack, Rename, Copy, Compute)):
            names.update(step.writes)
        elif not isinstance(step, ValueStep):
            names.difference_update(step.writes or ())


def _held(number: Any, dtype: np.dtype[Any]) -> Array | None:
    """Return a number in a dtype, or None if that would change it. Only a float may round."""
    with contextlib.suppress(OverflowError), np.errstate(all="ignore"):
        held = np.array(number).astype(dtype)
        may_round = isinstance(number, float) and dtype.kind in "fc"
        if held.item() == number or (may_round and np.isfinite(held) == math.isfinite(number)):
            return held
    return None
