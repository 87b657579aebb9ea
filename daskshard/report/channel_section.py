"""The section of the report that shows each channel, before and after its scaling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.wording import counted
from daskshard.display.captions import number
from daskshard.display.markup import Markup, caption, percent, tag, unbroken
from daskshard.display.plots import BLUE, GREY
from daskshard.report.channels import FieldChannels, Spread
from daskshard.report.contents import Contents
from daskshard.report.findings import Finding

MOST_FIELDS, MOST_CHANNELS = 24, 200
_OPEN_UP_TO = 32  # channels, beyond which a table without findings is folded
_BINS, _WIDTH, _HEIGHT = 40, 120, 22
_NOISE = 1e-6  # of the values' size: a mean below that is 0, to float32
_COLUMNS, _WIDTHS = ("", "mean", "std", "range"), (130, 88, 76, 150)


def channels_section(contents: Contents, findings: Sequence[Finding]) -> Iterator[Markup]:
    """Yield a table for each field that has several channels, padding or a scaling."""
    fields = [
        own
        for own in contents.channels.values()
        if own.field.shape
        and (len(own.channels) > 1 or own.padded_share or own.channels[0].scaling)
    ]
    if not fields:
        return
    flagged = {own: finding.title for finding in findings[::-1] for own in finding.channels}
    named = {name for finding in findings for name in finding.fields}
    yield tag("h2", "Channels")
    sampled = contents.scanned_training.sampled_rows
    rows = sum(contents.splits[name].rows for name in contents.fitted)
    yield caption(
        f"These figures are of {'all' if sampled == rows else f'{sampled:,} of the'} "
        f"{counted(rows, 'row')} of {contents.all_training}, without padding and values that are "
        "missing or were filled. "
        "The values before scaling are the written ones, brought back to the input's units. "
        "A field's histograms as written share one axis, so a badly scaled channel stands out."
    )
    if len(fields) > MOST_FIELDS:
        yield caption(
            f"{MOST_FIELDS} of {len(fields):,} fields are shown, first those with findings."
        )
        fields = sorted(fields, key=lambda own: own.name not in named)[:MOST_FIELDS]
    for field in fields:
        yield from _field_table(
            field, {own: title for (name, own), title in flagged.items() if name == field.name}
        )


def _field_table(field: FieldChannels, flagged: dict[str, str]) -> Iterator[Markup]:
    channels, spreads = field.channels, field.spreads
    notes = [str(field.field)]
    if field.padded_share:
        told_by = f"its mask {field.mask}" if field.mask else "the ends of its rows"
        notes.append(f"{percent(field.padded_share)} is padding, according to {told_by}")
    if all(channel.guessed for channel in channels):
        notes.append("nothing names its channels, so they are the places of its short axis")
    yield tag("h3", field.name, " ", tag("span", "; ".join(notes), kind="caption"), kind="above")

    by_urgency = sorted(range(len(channels)), key=lambda n: channels[n].name not in flagged)
    shown = sorted(by_urgency[:MOST_CHANNELS])
    written, restored = list(field.values()), field.values_before_scaling()
    before = written if restored is None else list(restored)
    is_scaled = not all(np.array_equal(written[n], before[n], equal_nan=True) for n in shown)
    ends = [end for n in shown if (own := spreads[n]) for end in _bulk(own)]
    shared = (min(ends, default=0), max(ends, default=0)) if is_scaled else None
    lines = []
    for n in shown:
        channel, cells = channels[n], _cells(written[n], spreads[n], shared, BLUE)
        if is_scaled:
            cells = _cells(before[n], Spread.of(before[n]), None, GREY) + cells
        unit = channel.unit if restored is not None else None
        name = field.title(channel) if channel.name[:1] in ("", "[") else channel.name
        missing = np.isinf(written[n]).sum() / max((~np.isnan(written[n])).sum(), 1)
        of_missing = f"{percent(missing)} missing" if missing else None
        remarks = filter(None, (unit and f"in {unit}", of_missing, flagged.get(channel.name)))
        label = tag("td", name, " ", tag("span", " · ".join(remarks), kind="caption"))
        lines.append(tag("tr", label, *cells, kind="flagged" if channel.name in flagged else ""))
    groups = ["before scaling", "as written"] if is_scaled else ["as written"]
    if not is_scaled:
        groups[0] += (
            ", which can't be restored to the input's units" if restored is None else ", unscaled"
        )
    widths = (*_WIDTHS * len(groups), *([sum(_WIDTHS)] if len(groups) == 1 else []))
    head = (
        tag("colgroup", tag("col"), *(tag("col", style=f"width: {own}px") for own in widths)),
        tag("tr", tag("td"), *(tag("th", name, colspan=str(len(_COLUMNS))) for name in groups)),
        tag("tr", *(tag("th", name) for name in ("channel", *_COLUMNS * len(groups)))),
    )
    parts = [tag("table", *head, *lines, kind="channels")]
    if rest := len(channels) - len(shown):
        parts.append(caption(f"and {rest:,} more"))
    if len(channels) > _OPEN_UP_TO and not flagged:
        parts = [tag("details", tag("summary", f"All {len(channels):,} channels"), *parts)]
    yield from parts


def _bulk(spread: Spread) -> tuple[float, float]:
    """Return a range that holds all but a channel's far outliers."""
    low, *_, high = spread.middle
    reach = high / 2 - low / 2 or np.inf
    return max(spread.minimum, low - reach), min(spread.maximum, high + reach)


def _cells(
    values: Array, spread: Spread | None, span: tuple[float, float] | None, color: str
) -> list[Markup]:
    if spread is None:
        return [tag("td", "no values", colspan=str(len(_COLUMNS)))]
    mean = spread.mean if abs(spread.mean) > _NOISE * spread.std else 0
    ends = (number(end, digits=3) for end in dict.fromkeys((spread.minimum, spread.maximum)))
    figures = number(mean, digits=3), number(spread.std, digits=3), " to ".join(ends)
    drawing = _histogram(values[np.isfinite(values)], *(span or _bulk(spread)), color)
    return [tag("td", cell) for cell in (drawing, *map(unbroken, figures))]


def _histogram(values: Array, low: float, high: float, color: str) -> Markup:
    """Draw a small histogram. Heights are square roots, and outliers count in the outer bins."""
    # Halved, so that a span near the largest float doesn't overflow.
    places = (values.clip(low, high) / 2 - low / 2) / (high / 2 - low / 2 or 1.0)
    counts = np.bincount((places * _BINS).astype(int).clip(0, _BINS - 1), minlength=_BINS)
    heights = np.ceil(_HEIGHT * np.sqrt(counts / counts.max()))
    outline = "".join(f"V{_HEIGHT - height:.0f}h{_WIDTH // _BINS}" for height in heights)
    bars = tag("path", d=f"M0 {_HEIGHT}{outline}V{_HEIGHT}z", fill=color)
    title = tag("title", f"{number(low, digits=3)} to {number(high, digits=3)}")
    return tag("svg", title, bars, width=str(_WIDTH), height=str(_HEIGHT), role="img")
