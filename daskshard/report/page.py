"""The report: one HTML page that holds all that it needs."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from bokeh.embed import json_item
from bokeh.resources import Resources

from daskshard.core.batch import Array
from daskshard.core.statistics.profile import Distribution
from daskshard.core.wording import size_text
from daskshard.display import markup, plots
from daskshard.display.captions import all_values, spread
from daskshard.display.markup import Markup, note, percent, table, tag
from daskshard.report.contents import Contents
from daskshard.report.findings import Finding
from daskshard.report.pictures import is_drawn, picture

MOST_PLOTTED = 24
MOST_LISTED = 200
MOST_DRAWN = 6

# The browser itself then refuses any request. Bokeh needs `eval` for its tick labels.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
_STYLE = """
body { max-width: 1120px; margin: 28px auto; padding: 0 24px; }
.finding { border-left: 3px solid #e08a1e; background: #fdf6ec; margin: 6px 0; padding: 6px 12px;
  overflow-wrap: anywhere; }
.cards, .plots { display: flex; flex-wrap: wrap; gap: 0 16px; }
.card { margin: 10px 0 4px; max-width: 100%; }
.card h3 { width: 0; min-width: 100%; }
.plot { width: 268px; display: flex; flex-direction: column; justify-content: space-between; }
.plot .note { white-space: pre-line; }
.halves { display: grid; grid-template-columns: repeat(auto-fit, minmax(380px, 1fr)); gap: 0 32px; }
.dot { display: inline-block; width: 10px; height: 10px; border-radius: 2px; margin: 0 5px 0 2px; }
.card + div { margin-top: 12px; }
.cards .card + div { margin-top: 10px; }
summary { cursor: pointer; margin: 8px 0; color: #2f6fb0; }
"""
# A plot is drawn as it comes near the screen, so that a long page opens at once.
_SCRIPT = """
const items = JSON.parse(document.getElementById("plots").textContent)
const watcher = new IntersectionObserver(entries => {
  for (const {target, isIntersecting} of entries) if (isIntersecting) {
    watcher.unobserve(target)
    Bokeh.embed.embed_item(items[target.dataset.plot], target)
  }
}, {rootMargin: "3000px"})
document.querySelectorAll("[data-plot]").forEach(place => watcher.observe(place))
"""


class _Plots:
    """Collects the plots, and gives each its place in the page."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def place(self, plot: Any) -> Markup:
        self.items.append(json_item(plot))
        number = {"data-plot": str(len(self.items) - 1)}
        return tag("div", style=f"height: {plot.height}px", **number)

    def captioned(self, caption: str, plot: Any | None) -> Markup:
        shown = [] if plot is None else [self.place(plot)]
        return tag("div", note(caption), *shown, kind="plot")


def render(contents: Contents, findings: Sequence[Finding]) -> str:
    name, placed = posixpath.basename(str(contents.dataset.folder)), _Plots()
    body = tag(
        "div",
        tag("h1", name),
        *_overview(contents),
        *_findings(findings),
        *_fields(contents, findings, placed),
        *_rows(contents, placed),
        *_losses(contents),
        *_shards(contents, placed),
        *_steps(contents),
    )
    items = json.dumps(placed.items).replace("<", "\\u003c")
    bokeh = Resources(mode="inline", components=["bokeh"], log_level="warn").render_js()
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
{tag("title", name, " · daskshard report")}
<style>{markup.STYLE}{_STYLE}</style>
</head>
<body>
{body}
{bokeh}
<script type="application/json" id="plots">{items}</script>
<script>{_SCRIPT}</script>
</body>
</html>
"""


def _overview(contents: Contents) -> Iterator[Markup]:
    manifest, format = contents.manifest, contents.dataset.format
    shards = [shard for split in contents.splits.values() for shard in split.shards]
    if manifest:
        packed = ", with gzip" * (format.compression == "gzip")
        yield note(f"Written by {manifest.written_by}, in the {format.layout} layout{packed}.")
    else:
        yield note(
            "Written by OptimizedDataGenerator, which keeps no record of its input. "
            "Histograms and findings are of the first batch only."
        )
    tiles = {"rows": f"{sum(shard.rows for shard in shards):,}"}
    if manifest:
        tiles["rows dropped"] = f"{sum(manifest.dropped.values()):,}"
    tiles |= {"fields": f"{len(format.fields):,}", "shards": f"{len(shards):,}"}
    yield markup.tiles(tiles | {"size": size_text(sum(shard.bytes for shard in shards))})


def _findings(findings: Sequence[Finding]) -> Iterator[Markup]:
    yield tag("h2", "Findings")
    for found in findings[: markup.MOST_LINES]:
        yield tag("div", tag("b", found.title), ": ", found.detail, kind="finding")
    if rest := findings[markup.MOST_LINES :]:
        yield note(f"and {len(rest):,} more")
    if not findings:
        yield note("None: no constant field, no NaN, little clipping, and no split stands out.")


def _split_name(place: int, name: str) -> Markup:
    color = plots.COLORS[place % len(plots.COLORS)]
    return tag("span", tag("span", kind="dot", style=f"background: {color}"), name, " ")


def _fields(contents: Contents, findings: Sequence[Finding], placed: _Plots) -> Iterator[Markup]:
    training, fields = contents.splits[contents.training], contents.dataset.format.fields
    names = list({**training.after, **training.before})
    yield tag("h2", "Fields")
    if len(names) > MOST_PLOTTED:
        flagged = [name for found in findings for name in found.fields[:4]]
        known = set(names)
        names = [name for name in dict.fromkeys(flagged + names) if name in known][:MOST_PLOTTED]
        yield note(f"{MOST_PLOTTED} of {len(known):,} are plotted, first those with findings.")
    if len(contents.splits) > 1:
        compared = list(contents.splits)[: len(plots.COLORS)]
        yield note(
            f"Histograms are of {contents.training}. Boxes give the median, the middle half and "
            "percentiles 5 to 95 of ",
            *(_split_name(*split) for split in enumerate(compared)),
        )
    yield tag("div", *(_card(contents, name, placed) for name in names), kind="cards")
    listed = (
        [name, field, spread(training.after[name], field.unit) if name in training.after else ""]
        for name, field in fields.items()
    )
    every = table(["field", "type of a row", "values"], listed, MOST_LISTED)
    yield tag("details", tag("summary", "All fields"), every)


def _card(contents: Contents, name: str, placed: _Plots) -> Markup:
    training, dataset = contents.splits[contents.training], contents.dataset
    before, after = training.before.get(name), training.after.get(name)
    read, written = dataset.input_fields.get(name), dataset.format.fields.get(name)
    unit = written.unit if written else None

    def histogram(label: str, found: Distribution, color: str, unit: str | None) -> Markup:
        plot = plots.histogram(found, color, unit) if _varies(found) else None
        return placed.captioned(label + spread(found, unit).replace(" · ", "\n", 1), plot)

    shown = []
    if before and not (after and _alike(before, after)):
        shown.append(histogram("as read: ", before, plots.GREY, read.unit if read else None))
    if after:
        shown.append(histogram("as written: " * len(shown), after, plots.BLUE, unit))
    spreads = [split.after.get(name) for split in contents.splits.values()][: len(plots.COLORS)]
    sampled = [found.quantiles for found in spreads if found and found.quantiles]
    if len(sampled) > 1 and len(set().union(*sampled)) > 1:
        shown.append(placed.captioned("by split", plots.boxes(spreads, unit)))
    heading = tag("h3", tag("span", name), " ", tag("span", written or "input only", kind="note"))
    return tag("div", heading, tag("div", *shown, kind="plots"), kind="card")


def _varies(found: Distribution) -> bool:
    return found.minimum != found.maximum


def _alike(one: Distribution, other: Distribution) -> bool:
    """Whether the exact numbers agree. The histograms come from two samples, so they never do."""
    exact = ("count", "missing", "zeros", "minimum", "maximum")
    return all(getattr(one, name) == getattr(other, name) for name in exact)


def _rows(contents: Contents, placed: _Plots) -> Iterator[Markup]:
    yield tag("h2", f"First rows of {contents.training}")
    if not contents.rows:
        yield note("Not shown. ", contents.no_rows)
        return
    fields = contents.dataset.format.fields
    drawn = [name for name, field in fields.items() if is_drawn(field)][:MOST_DRAWN]
    for name in drawn:
        pictures = [picture(row, fields[name]) for row in _rows_of(contents, name)]
        shown = (
            placed.captioned(f"row {number}" + f": {words}" * bool(words), plot)
            for number, (plot, words) in enumerate(pictures)
        )
        heading = tag("h3", name, " ", tag("span", fields[name], kind="note"))
        yield tag("div", heading, tag("div", *shown, kind="plots"), kind="card")
    if listed := [name for name in fields if name not in drawn]:
        count = len(contents.rows[listed[0]])
        lines = [
            [name, *(_cell(row, fields[name].unit) for row in _rows_of(contents, name))]
            for name in listed[: markup.MOST_LINES]
        ]
        yield table(["field", *(f"row {number}" for number in range(count))], lines)
        if rest := listed[markup.MOST_LINES :]:
            yield note(f"and {len(rest):,} more")


def _rows_of(contents: Contents, name: str) -> list[Array]:
    """Without their padding."""
    format, rows = contents.dataset.format, contents.rows[name]
    lengths = contents.rows.get(format.length_name(name)) if format.fields[name].ragged else None
    return [rows[n, ...] if lengths is None else rows[n, : lengths[n]] for n in range(len(rows))]


def _cell(row: Array, unit: str | None) -> str:
    values = row.reshape(-1)[:8]
    if unit and unit.startswith(("datetime64", "timedelta64")) and values.dtype == np.int64:
        words = [re.sub(r"\.0+$", "", str(value)) for value in values.view(unit)]
    elif values.dtype == object:
        words = [value[:200].decode(errors="replace") for value in values]
    else:
        words = [f"{value:.5g}" if values.dtype.kind in "fc" else str(value) for value in values]
    return ", ".join(words + ["…"] * (row.size > len(values)))


def _losses(contents: Contents) -> Iterator[Markup]:
    if (manifest := contents.manifest) is None:
        return
    splits, missing = contents.splits.values(), []
    for name in {**contents.dataset.input_fields, **manifest.records.fields}:
        # A field is profiled as read only if there are steps.
        after = [split.after[name] for split in splits if name in split.after]
        before = [split.before[name] for split in splits if name in split.before] or after
        if any(found.missing for found in before + after):
            missing.append([name, _missing(before), _missing(after)])
    marked = [field.mask_of for field in manifest.records.fields.values() if field.mask_of]
    parts = [
        tag("h2", "Rows dropped"),
        markup.causes(manifest.dropped, ("cause", "rows"), manifest.rows_read),
        tag("h2", "Values changed by steps"),
        markup.causes(manifest.changed, ("cause", "values")),
    ]
    others = [tag("h2", "Missing values")]
    if missing:
        others.append(table(["NaN or infinite in", "as read", "as written"], missing))
    if marked:
        marks = {field.mask_of: name for name, field in manifest.records.fields.items()}
        lines = ([name, marks[name], _marked(contents, marks[name])] for name in marked)
        others.append(table(["nulls in", "marked by", "estimated share"], lines))
    others += [note("None.")] * (not missing and not marked)
    yield tag("div", tag("div", *parts), tag("div", *others), kind="halves")


def _missing(spreads: list[Distribution]) -> str:
    if not (count := sum(found.missing for found in spreads)):
        return "0" if spreads else ""
    return f"{count:,} ({percent(count / sum(map(all_values, spreads)))})"


def _marked(contents: Contents, name: str) -> str:
    """The share of a field of marks that is set, from its samples."""
    spreads = [split.after[name] for split in contents.splits.values() if name in split.after]
    counts = [
        found.count * (1 if found.minimum else found.histogram[-1] / sum(found.histogram))
        for found in spreads
        if found.maximum
    ]
    if not counts:
        return "0%"
    return percent(sum(counts) / sum(found.count for found in spreads) or 1e-9)


def _shards(contents: Contents, placed: _Plots) -> Iterator[Markup]:
    sizes = [[shard.bytes for shard in split.shards] for split in contents.splits.values()]
    lines = (
        [
            _split_name(place, name),
            f"{split.rows:,}",
            f"{len(split.batches):,} of up to {split.batches.largest:,} rows",
            f"{len(own):,}",
            " to ".join(dict.fromkeys(map(size_text, (min(own), max(own))))),
        ]
        for place, ((name, split), own) in enumerate(
            zip(contents.splits.items(), sizes, strict=True)
        )
    )
    yield tag("h2", "Splits and shards")
    listed = table(["split", "rows", "batches", "shards", "size of a shard"], lines)
    yield tag("div", listed, placed.place(plots.shard_sizes(sizes)), kind="halves")


def _steps(contents: Contents) -> Iterator[Markup]:
    if steps := contents.dataset.steps:
        yield tag("h2", "Steps, with their fitted values")
        yield table(["step", "field", "values"], map(_step, steps), MOST_LISTED)


def _step(step: dict[str, Any]) -> list[str]:
    values = {key: value for key, value in step.items() if key not in ("type", "field")}
    words = (f"{key} {_short(value)}" for key, value in values.items())
    return [step.get("type", ""), step.get("field", ""), " · ".join(words)]


def _short(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join([*map(_short, value[:6]), *['…'] * (len(value) > 6)])}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
