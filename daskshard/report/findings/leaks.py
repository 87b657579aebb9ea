"""Findings of leaks: a key or a row that is both in training and in a held-out split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from daskshard.core.batch import Array, Ragged, values_of
from daskshard.core.dates import holds_dates
from daskshard.core.units import value_text
from daskshard.core.wording import counted, listing
from daskshard.display.markup import percent
from daskshard.errors import DaskshardError
from daskshard.format.manifest import Manifest
from daskshard.report.contents import Contents
from daskshard.report.findings.finding import Finding, Remark, gathered
from daskshard.report.fingerprints import hashes_of
from daskshard.report.keys import is_named_like_key, names_a_group
from daskshard.report.roles import job_option
from daskshard.report.scan import Columns

_LEAST_IDENTIFIERS = 10  # an `..._id` of fewer values is taken for a category
_LEAST_BESIDE_A_KEY = 5  # fewer are numbers within each group, such as its sessions
_NESTED = 0.9  # of the groups, since a few may have a row with a wrong key
_NO_CHANCE = 1e-30
_PARTS_OF_A_FIELD = 16
_ROWS_FOR_CHANCE = 10_000


def leak_findings(contents: Contents) -> Iterator[Finding]:
    if not contents.comparisons:
        return
    yield from gathered(
        "A key in both training and held-out splits",
        [*_shared_keys(contents), *_unwritten_keys(contents)],
        "A model can recognize these, so its held-out score will flatter it. Split `by` that "
        "field, unless its numbers start anew in each file.",
    )
    yield from gathered(
        "Identical rows in training and held-out splits",
        _identical_rows(contents),
        "A model can learn these by heart. Look for a file that is in the input twice, or for "
        "rows that were repeated before the split.",
    )
    yield from gathered(
        "Neighbours in time in training and held-out splits",
        _series_drawn_at_random(contents),
        "One time step is much like the next, so the held-out score will flatter a model. Split "
        "by date, with `where` or `contiguous`.",
    )


def _shared_keys(contents: Contents) -> Iterator[Remark]:
    for name in filter(lambda name: _can_leak(contents, name), contents.roles.keys):
        for split, others in contents.comparisons.items():
            own = keys_in(contents, name, [split])
            known = hashes_of(keys_in(contents, name, others))
            if (shared := own[np.isin(hashes_of(own), known)]).size:
                example = _as_read(contents, name, shared[:1])
                yield Remark(
                    name,
                    f"{name} has {counted(len(own), 'value')} in {split}, and {len(shared):,} of "
                    f"them in {listing(others)} too, such as {example}",
                )


def keys_in(contents: Contents, name: str, splits: Sequence[str]) -> Array:
    """Return the different values that a key has in some splits, but for missing ones."""
    parts = [contents.scanned[split].columns for split in splits]
    keys = np.concatenate([columns[name] for columns in parts])
    if mask := contents.roles.null_masks.get(name):
        keys = keys[~np.concatenate([columns[mask] for columns in parts])]
    return np.unique(keys[keys != b""] if keys.dtype == object else keys[keys == keys])


def _can_leak(contents: Contents, name: str) -> bool:
    """Tell whether a field that is named like a key has the values of one."""
    values = keys_in(contents, name, list(contents.scanned))
    if values.dtype != object and np.isin(values, (0, 1)).all():  # as a survival study's `event`
        return False
    of_a_group = any(map(names_a_group, (name, contents.histories[name].source or "")))
    if (split_key := contents.roles.split_key) is None:
        return of_a_group or len(values) >= _LEAST_IDENTIFIERS
    if not of_a_group:  # the patients of a study share their `site_id`
        return False
    # A split by scan can leak patients, but one by patient can't leak "session 2".
    training = contents.scanned_training.columns
    groups = hashes_of(training[split_key])
    pairs = np.unique(groups + hashes_of(hashes_of(training[name])))
    return len(values) >= _LEAST_BESIDE_A_KEY and len(np.unique(groups)) >= _NESTED * len(pairs)


def _as_read(contents: Contents, name: str, keys: Array) -> str:
    try:
        keys = contents.restore(name, keys.reshape(1, *contents.dataset.format.fields[name].shape))
    except DaskshardError:
        return f"{value_text(keys.flat[0], None)} as it is written"
    names = {number: tag for tag, number in contents.meaning_of(name).classes}
    return names.get(keys.flat[0]) or value_text(keys.flat[0], None)


def _unwritten_keys(contents: Contents) -> Iterator[Remark]:
    """Remark on keys that the steps dropped, where the manifest shows that rows share them."""
    manifest = contents.dataset.manifest
    if not _draws_single_rows(manifest):
        return
    split = job_option(manifest, dict, "split")
    written = {history.source for history in contents.histories.values()}
    of_paths = job_option(manifest, dict, "source", "path_fields")
    for name, field in manifest.input_fields.items():
        meant = name in (split.get("within"), split.get("stratify"))
        if name in written or meant or field.shape or not is_named_like_key(name):
            continue
        most = float(len(manifest.origin.inputs)) if name in of_paths else math.inf
        ends = [own.before[name] for own in manifest.splits.values() if name in own.before]
        if field.numpy_dtype.kind in "iu" and any(own.count for own in ends):
            low = min(own.minimum for own in ends if own.minimum is not None)
            most = min(most, max(own.maximum for own in ends if own.maximum is not None) - low + 1)
        if most <= manifest.rows / 2 and (names_a_group(name) or most >= _LEAST_IDENTIFIERS):
            yield Remark(
                name,
                f"The input's {name} has at most {counted(int(most), 'value')} in "
                f"{manifest.rows:,} rows, and the split draws rows one by one",
            )


def _draws_single_rows(manifest: Manifest) -> bool:
    split = job_option(manifest, dict, "split")
    in_groups = any(map(split.get, ("by", "by_file", "contiguous", "files")))
    return bool(split.get("fractions")) and not in_groups


def _series_drawn_at_random(contents: Contents) -> Iterator[Remark]:
    """Remark on a random split of rows that are the time steps of a NetCDF file or a Zarr store."""
    manifest = contents.dataset.manifest
    source = job_option(manifest, dict, "source")
    if source.get("type") in ("netcdf", "zarr") and _draws_single_rows(manifest):
        times = [name for name, own in manifest.input_fields.items() if holds_dates(own.unit)]
        # The times of stations' reports or of casts lie along an axis of another name.
        for name in times[:1]:
            if source.get("dimension") in (None, name) and not manifest.input_fields[name].shape:
                yield Remark(
                    "", f"The rows are steps of {name}, and the split draws them at random"
                )


def _identical_rows(contents: Contents) -> Iterator[Remark]:
    sample = contents.scanned_training.sample
    sets = contents.roles.contents
    chances = [_chance_of_a_match({name: sample[name] for name in names}) for names in sets]
    for split, others in contents.comparisons.items():
        own, copies = contents.scanned[split], 0
        for place, chance in enumerate(chances):
            known = np.concatenate([contents.scanned[n].fingerprints[:, place] for n in others])
            found = int(np.isin(own.fingerprints[:, place], known).sum())
            expected = chance * len(known) * len(own.fingerprints)
            if found > 2 * expected + 10 * math.sqrt(expected):
                copies = max(copies, found)
        if copies:
            yield Remark(
                "",
                f"{counted(copies, 'row')} of {split} ({percent(copies / own.rows)}) "
                f"{'is' if copies == 1 else 'are'} also in {listing(others)}",
            )


def _chance_of_a_match(sample: Columns) -> float:
    """Estimate how likely two rows are the same without being copies, as in a table of few classes.

    Fields, and the parts of a field, are taken to be independent.
    """
    chance = 1.0
    for column in sample.values():
        for part in _parts(column[: min(len(column), _ROWS_FOR_CHANCE)]):
            counts = np.unique(hashes_of(part), return_counts=True)[1].astype(np.float64)
            equal_pairs, pairs = (counts * (counts - 1)).sum() / 2, len(part) * (len(part) - 1) / 2
            chance *= min(1, (equal_pairs + 1) / max(pairs, 1))
        if chance < _NO_CHANCE:
            return 0.0
    return chance


def _parts(column: Array | Ragged) -> list[Array]:
    """Return a column's rows cut into a few parts, each with a line for each row."""
    if isinstance(column, Ragged):
        # Most rows have as many items as these, each of which may be any item.
        return [column.lengths] + [column.values] * min(
            int(np.median(column.lengths)), _PARTS_OF_A_FIELD
        )
    flat = values_of(column).reshape(len(column), math.prod(column.shape[1:]))
    return np.array_split(flat, max(1, min(flat.shape[1], _PARTS_OF_A_FIELD)), axis=1)
