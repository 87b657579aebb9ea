"""A trace in words. No line starts with a user's text, and one that needs attention with `!`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from daskshard.core.wording import counted, listing, one_line
from daskshard.errors import DaskshardError
from daskshard.report.tracing.result import Check, Place, Stage, Trace, Values
from daskshard.report.tracing.values import first_of, text_of, value_lines

ALERT = "!"
_SHOWN_ITEMS, _LONGEST_OPTION = 4, 100
_SUBJECTS = ("field", "fields", "function", "into")


def trace_lines(trace: Trace, explain: Callable[[DaskshardError], str] = str) -> list[str]:
    """Return the answer, and below it the values. `explain` words what stood in the way."""
    facts = [*_fate(trace), *_trust(trace), *_not_finite(trace)]
    facts += [("note", text) for text in dict.fromkeys(map(explain, trace.obstacles))]
    lines = [f"Row {trace.row:,} of {trace.file}"]
    for label, text in facts:
        mark = ALERT if label.startswith(ALERT) else " "
        lines.append(f"{mark} {label.removeprefix(ALERT):<8} {text}")
    if trace.as_read:
        lines += ["", "As read", *_indented(value_lines(trace.as_read))]
    lines += [""] if trace.stages else []
    for stage in trace.stages:
        lines += _stage_lines(stage)
    if trace.stored and (trace.stages or not trace.as_read or trace.disagrees):
        lines += ["", "As stored", *_indented(value_lines(trace.stored))]
    return [one_line(line) for line in lines]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _fate(trace: Trace) -> Iterator[tuple[str, str]]:
    if trace.width > 1:
        yield "window", f"it is one of the {trace.width:,} steps that make a row of the dataset"
    if trace.cut:
        yield "dropped", f"it {trace.reason}"
        for number, line in enumerate(value_lines(trace.cut.seen)):
            yield "" if number else "tested", line
    if trace.place:
        yield from _place(trace.place)
    elif trace.split:
        yield "written", f"to {trace.split}, at a place that is unknown"
    elif trace.is_absent and not trace.cut:
        yield "dropped", "no split has its id, but which cut dropped it is unknown"
    elif not trace.cut:
        yield "unknown", "whether it was written, and where"
    if trace.id_field:
        yield "id", f"{trace.id_field} = {trace.number}"


def _place(place: Place) -> Iterator[tuple[str, str]]:
    yield "written", f"to {place.split}, as row {place.row:,}"
    loaded = f"load(OUT, {place.split!r})[{place.batch}][FIELD][{place.in_batch}]"
    yield "batch", f"{place.batch:,}, at place {place.in_batch:,}: {loaded}"
    yield "shard", f"{place.shard}, record {place.record:,}"


def _trust(trace: Trace) -> Iterator[tuple[str, str]]:
    if trace.is_misplaced:
        yield f"{ALERT}DIFFERS", _misplacement(trace)
    if trace.check and trace.check.differing:
        differing = trace.check.differing
        yield (
            f"{ALERT}DIFFERS",
            f"the stored row is not what its input gives, in {listing(differing)}",
        )
        for name in list(differing)[:_SHOWN_ITEMS]:
            yield ALERT, f"{name} is stored as {text_of(trace.stored[name])}"
            yield ALERT, f"{name} computes to {text_of(differing[name])}"
    if trace.disagrees:
        yield ALERT, "Has a file, a table or a function of yours changed since the build? If not,"
        yield ALERT, "run `daskshard verify`, and please report this as a fault in daskshard."
    elif trace.check and (trace.check.equal or trace.check.near):
        yield "checked", _agreement(trace.check) + (", and has this id" if trace.id_field else "")
    elif trace.place:
        yield (
            "checked",
            "only by its id" if trace.id_field else "no, since no value could be computed",
        )
    elif trace.is_absent and trace.cut:
        yield "checked", "no split has its id"


def _misplacement(trace: Trace) -> str:
    if trace.stored_id not in (None, trace.number):
        return f"the row at that place has the id {trace.stored_id}"
    if trace.place is None:
        return f"its values put it in {trace.split}, but the dataset has no place for it there"
    now = "drop it" if trace.cut else f"put it in {trace.split}"
    return f"its id is in {trace.place.split}, but its values now {now}"


def _agreement(check: Check) -> str:
    text = "the stored row agrees with the one computed here"
    if check.near:
        text += f", but for the last bits of {listing(check.near, 4)}"
    if check.unchecked:
        text += f", leaving aside {listing(check.unchecked, 4)}"
    return text


def _not_finite(trace: Trace) -> Iterator[tuple[str, str]]:
    """Say where the row has NaN or infinity. It is an alert unless a later step cleared them."""
    stored = _holders(trace.stored)
    mark = "" if trace.stored and not stored else ALERT
    found = []
    if read := _holders(trace.as_read):
        found.append(f"as read, in {read}")
    if first := next((stage for stage in trace.stages if stage.spoiled), None):
        made = _holders({name: first.changed[name] for name in first.spoiled})
        found.append(f"first made by step {first.number + 1} ({_title(first.step)}), in {made}")
    if trace.stored and (found or stored):
        found.append(f"stored in {stored}" if stored else "none is stored")
    return ((mark if number else f"{mark}NaN/inf", text) for number, text in enumerate(found))


def _holders(values: Values) -> str:
    flagged = {name: value.not_finite for name, value in values.items()}
    return listing(
        (
            name + (first_of(flags, values[name]) if np.ndim(flags) else "")
            for name, flags in flagged.items()
            if flags.any()
        ),
        4,
    )


def _stage_lines(stage: Stage) -> list[str]:
    title = f"Step {stage.number + 1}: {_title(stage.step)}"
    if options := _options(stage.step):
        title += f" ({options})"
    if stage.spoiled:
        title = f"{ALERT} {title}  <-- makes NaN or infinity"
    lines = value_lines(stage.changed)
    if not stage.ran:
        lines.append("not run" + ("; see the note" if stage.error else ": its input is unknown"))
    elif stage.removed:
        lines.append(f"(gone: {listing(stage.removed)})")
    return [title, *_indented(lines or ["(no change)"])]


def _subject(step: dict[str, Any]) -> str | None:
    """Return the option that says what a step works on."""
    return next((key for key in _SUBJECTS if key in step), None)


def _title(step: dict[str, Any]) -> str:
    """Name a step as a job file does, with its subject."""
    subject = step[key] if (key := _subject(step)) else ""
    return f"{step['type']} {listing(subject, 4) if isinstance(subject, list) else subject}".strip()


def _options(step: dict[str, Any]) -> str:
    unlisted = ("type", "folder", _subject(step))
    return ", ".join(f"{key} {_option(own)}" for key, own in step.items() if key not in unlisted)


def _option(value: Any) -> str:
    if isinstance(value, list | dict):
        if (count := _count(value)) > _SHOWN_ITEMS:
            return f"of {counted(count, 'value')}"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key}: {_option(own)}' for key, own in value.items())}}}"
        return f"[{', '.join(map(_option, value))}]"
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_OPTION else f"{text[:_LONGEST_OPTION]}..."


def _count(value: Any) -> int:
    if isinstance(value, list | dict):
        return sum(map(_count, value.values() if isinstance(value, dict) else value))
    return 1
