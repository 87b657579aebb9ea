"""Findings of leaks: a key or a row that is both in training and in a held-out split."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from daskshard.core.batch import Array, Ragged, values_of
from daskshard.core.units import value_text
from daskshard.core.wording import counted
from daskshard.display.markup import percent
from daskshard.errors import DaskshardError
from daskshard.report.contents import Contents
from daskshard.report.findings.finding import Finding, Remark, gathered
from daskshard.report.fingerprints import hashes_of
from daskshard.report.keys import is_named_like_key, names_a_group
from daskshard.report.roles import job_option
from daskshard.report.scan import Columns

_LEAST_IDENTIFIERS = 10  # an `..._id` of fewer values is taken for a category
_NO_CHANCE = 1e-30
_PARTS_OF_A_FIELD = 16
_ROWS_FOR_CHANCE = 10_000


def leak_findings(contents: Contents) -> Iterator[Finding]:
    if not contents.scanned_held_out:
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


def _shared_keys(contents: Contents) -> Iterator[Remark]:
    training, split_key = contents.scanned_training.columns, contents.roles.split_key
    for name in contents.roles.keys:
        known = _present(np.unique(training[name]))
        names = (name, contents.histories[name].source or "")
        if not any(map(names_a_group, names)) and len(known) < _LEAST_IDENTIFIERS:
            continue
        # Of a split by patient, each patient's sessions 1 and 2 are no leak.
        if split_key and not _lies_within(training[split_key], training[name]):
            continue
        for split, held_out in contents.scanned_held_out.items():
            own = _present(np.unique(held_out.columns[name]))
            if (shared := own[np.isin(hashes_of(own), hashes_of(known))]).size:
                yield Remark(
                    name,
                    f"{name} has {counted(len(own), 'value')} in {split}, and "
                    f"{contents.all_training} has {len(shared):,} of them too, such as "
                    f"{_as_read(contents, name, shared[:1])}",
                )


def _present(keys: Array) -> Array:
    """Return the keys that aren't NaN or empty text, which stand for none."""
    return np.asarray(keys[keys != b""] if keys.dtype == object else keys[keys == keys])


def _lies_within(inner: Array, outer: Array) -> bool:
    """Tell whether each value of `inner` goes with just one value of `outer`."""
    groups = hashes_of(inner)
    return len(np.unique(groups)) == len(np.unique(groups + hashes_of(hashes_of(outer))))


def _as_read(contents: Contents, name: str, keys: Array) -> str:
    try:
        keys = contents.restore(name, keys.reshape(1, *contents.dataset.format.fields[name].shape))
    except DaskshardError:
        return f"{value_text(keys.flat[0], None)} as it is written"
    return value_text(keys.flat[0], None)


def _unwritten_keys(contents: Contents) -> Iterator[Remark]:
    """Remark on keys that the steps dropped, where the manifest shows that rows share them."""
    manifest = contents.dataset.manifest
    split = job_option(manifest, dict, "split")
    if not split.get("fractions") or any(map(split.get, ("by", "by_file", "contiguous", "files"))):
        return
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


def _identical_rows(contents: Contents) -> Iterator[Remark]:
    training = contents.scanned_training
    chance = _chance_of_a_match({name: training.sample[name] for name in contents.roles.content})
    for split, held_out in contents.scanned_held_out.items():
        copies = int(np.isin(held_out.fingerprints, training.fingerprints).sum())
        expected = chance * len(training.fingerprints) * len(held_out.fingerprints)
        if copies > 2 * expected + 10 * math.sqrt(expected):
            verb = "is" if copies == 1 else "are"
            yield Remark(
                "",
                f"{counted(copies, 'row')} of {split} ({percent(copies / held_out.rows)}) {verb} "
                f"also in {contents.all_training}",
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
