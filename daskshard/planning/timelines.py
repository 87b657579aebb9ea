"""What the times of the inputs' rows show: files that overlap, and files out of order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from daskshard.core.meaning.span import Span
from daskshard.core.units import value_text
from daskshard.core.wording import counted
from daskshard.sources.base import Description, Input


def warn_of_overlaps(inputs: Sequence[Input], descriptions: Sequence[Description]) -> list[str]:
    """Warn of files that hold the same times, unless their coordinates or paths tell them apart."""
    tracks = defaultdict(list)
    for input, description in zip(inputs, descriptions, strict=True):
        for span in description.spans:
            if span.track is not None:
                tracks[span.track, span.unit, tuple(input.constants.items())].append(span)
    places = (spans for track in tracks.values() for spans in _by_place(track))
    overlaps = [pair for spans in places for pair in _overlaps(spans)]
    if not overlaps:
        return []
    (one, other), *more = overlaps
    start, end = (value_text(time, one.unit) for time in (other.first, min(one.last, other.last)))
    when = f"at {start}" if start == end else f"from {start} to {end}"
    others = f", and there are overlaps in {counted(len(more), 'more file')}" if more else ""
    return [
        f"{one.file} and {other.file} overlap in {other.field!r}, {when}{others}. All their rows "
        "are kept, so two copies of a row can fall into different splits. Leave out the overlap. "
        "If these are separate runs, add a field that tells them apart, from `path_fields` or "
        "from folders named like run=1."
    ]


def _by_place(spans: Sequence[Span]) -> list[list[Span]]:
    """Group spans by the coordinates that vary. One that only some files state tells none apart."""
    values = Counter(name for name, _ in frozenset().union(*(span.place for span in spans)))
    groups = defaultdict(list)
    for span in spans:
        groups[frozenset(pair for pair in span.place if values[pair[0]] > 1)].append(span)
    return list(groups.values())


def _overlaps(spans: list[Span]) -> list[tuple[Span, Span]]:
    """Return each span that meets one which starts no later, after that one."""
    found, running = [], list[Span]()
    for span in sorted(spans, key=lambda span: span.first):
        running = [other for other in running if other.last + other.rounding >= span.first]
        if earlier := next((other for other in running if other.meets(span)), None):
            found.append((earlier, span))
        if earlier is None or span.last > earlier.last:
            running.append(span)
    return found


def out_of_order(spans: Sequence[Span]) -> tuple[Span, Span] | None:
    """Return the first two files of one place that follow one another against time, or None."""
    return next(filter(None, map(_out_of_order, [spans, *_by_place(spans)])), None)


def _out_of_order(spans: Sequence[Span]) -> tuple[Span, Span] | None:
    """Only files that each hold a stretch of time of their own have an order to keep."""
    if len({span.unit for span in spans}) > 1:
        return None
    in_order = sorted(spans, key=lambda span: (span.first, span.last))
    if any(
        later.first < span.last or later.last == span.last for span, later in pairwise(in_order)
    ):
        return None
    return next(((one, other) for one, other in pairwise(spans) if other.first < one.first), None)
