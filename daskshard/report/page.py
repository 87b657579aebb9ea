"""The report: one HTML page that holds all that it needs."""

from __future__ import annotations

import json
import posixpath
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from bokeh.resources import Resources

from daskshard.core.statistics.profile import Distribution
from daskshard.core.wording import size_text
from daskshard.display import markup, plots
from daskshard.display.captions import all_values
from daskshard.display.markup import Markup, caption, percent, table, tag, unbroken
from daskshard.format.manifest import Totals
from daskshard.report.channel_section import channels_section
from daskshard.report.classes import classes_section
from daskshard.report.contents import Contents
from daskshard.report.cut_flow import cut_flow
from daskshard.report.extremes import FieldExtremes, extremes_of
from daskshard.report.findings import Finding, coverage
from daskshard.report.integer_bits import bits_section
from daskshard.report.value_sections import (
    MOST_LISTED,
    PagePlots,
    fields_section,
    rows_section,
    split_label,
)

_SHOWN_ITEMS = 6  # of a list among a step's values

# The browser itself then refuses any request. Bokeh needs `eval` for its tick labels.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
_STYLE = """
body { max-width: 1120px; margin: 28px auto; padding: 0 24px; }
.finding { border-left: 3px solid #e08a1e; background: #fdf6ec; margin: 6px 0; padding: 6px 12px;
  overflow-wrap: anywhere; }
.finding ul { margin: 2px 0; padding-left: 20px; }
.finding .caption { font-size: 13px; }
.above { margin-top: 18px; }
.channels { table-layout: fixed; }
.channels td, .channels th { padding: 2px 10px 2px 0; }
.channels tr:first-child th { color: #1c2733; font-weight: bold; border-bottom: 2px solid #c3ccd6; }
.channels tr:first-child td { border: none; }
.channels td:first-child { padding-left: 6px; }
.channels .caption { display: inline-block; margin: 0; }
.channels svg { display: block; background: #f6f8fb; }
.flagged { background: #fdf0dc; }
.split { margin-bottom: 14px; }
.split table { table-layout: fixed; }
.split th:first-child { width: 26%; }
.cards, .plots { display: flex; flex-wrap: wrap; gap: 0 16px; }
.card { margin: 10px 0 4px; max-width: 100%; }
.card h3 { width: 0; min-width: 100%; }
.plot { width: 268px; display: flex; flex-direction: column; justify-content: space-between; }
.plot .caption { white-space: pre-line; }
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


def render(
    contents: Contents, findings: Sequence[Finding], extremes: FieldExtremes | None = None
) -> str:
    """Return the whole page, with its scripts and the data of its plots inside."""
    dataset = contents.dataset
    name, page_plots = posixpath.basename(str(dataset.folder)), PagePlots()
    body = tag(
        "div",
        tag("h1", name),
        *_overview(contents),
        *_findings(contents, findings),
        *channels_section(contents, findings),
        *_rows(contents),
        *classes_section(contents),
        *fields_section(contents, findings, page_plots),
        *bits_section(extremes or extremes_of(dataset), dataset.format.fields),
        *rows_section(contents, page_plots),
        *_changes(contents),
        *_shards(contents, page_plots),
        *_steps(contents),
    )
    items = json.dumps(page_plots.items).replace("<", "\\u003c")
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
    dataset, totals = contents.dataset, Totals.of(contents.splits.values())
    writer, format = dataset.manifest.written_by, dataset.format
    tiles = {"rows": f"{totals.rows:,}"}
    if dataset.description.is_manifest:
        gzip = ", with gzip" if format.compression == "gzip" else ""
        yield caption(f"Written by {writer}, in the {format.layout} layout{gzip}.")
        tiles["rows dropped"] = f"{sum(dataset.manifest.dropped.values()):,}"
        if dataset.manifest.skipped_files:
            tiles["files skipped"] = f"{len(dataset.manifest.skipped_files):,}"
    else:
        yield caption(
            f"Written by {writer}, which keeps no record of its input. "
            "Histograms and findings are of a sample of its rows."
        )
    tiles["fields"] = f"{len(format.fields):,}"
    tiles["shards"] = f"{totals.shards:,}"
    tiles["size"] = size_text(totals.bytes)
    yield markup.tiles(tiles)


def _findings(contents: Contents, findings: Sequence[Finding]) -> Iterator[Markup]:
    yield tag("h2", "Findings")
    for found in findings[: markup.MOST_LINES]:
        remarks = tag("ul", *(tag("li", remark) for remark in found.remarks))
        parts = found.advice.split("`")
        advice = caption(*(tag("code", own) if n % 2 else own for n, own in enumerate(parts)))
        yield tag("div", tag("b", found.title), remarks, advice, kind="finding")
    if rest := findings[markup.MOST_LINES :]:
        yield caption(f"and {len(rest):,} more")
    yield caption("" if findings else "There are none. ", coverage(contents))


def _rows(contents: Contents) -> Iterator[Markup]:
    manifest = contents.dataset.manifest
    if manifest.cut_flow or manifest.dropped:
        yield from (tag("h2", "Cut flow"), cut_flow(manifest))


def _changes(contents: Contents) -> Iterator[Markup]:
    """Yield what was changed or missing, which only a manifest tells."""
    if not contents.dataset.description.is_manifest:
        return
    manifest = contents.dataset.manifest
    by_the_build = tag(
        "div",
        tag("h2", "Values changed by steps"),
        markup.causes(manifest.changed, ("cause", "values")),
    )
    tables = list(_missing_value_tables(contents)) or [caption("None.")]
    yield tag("div", by_the_build, tag("div", tag("h2", "Missing values"), *tables), kind="halves")


def _missing_value_tables(contents: Contents) -> Iterator[Markup]:
    fields, not_finite = contents.dataset.format.fields, []
    masked = {own.mask_of for own in fields.values() if own.mask_of}
    masked -= {name for name, own in fields.items() if own.numpy_dtype.kind in "fc"}
    for name in {**contents.input_fields, **fields}:
        after = contents.as_written(name)
        before = contents.as_read(name) or after  # a field that a step made was never read
        if name in masked:  # the next table has its missing values
            continue
        if any(found.missing for found in before + after):
            not_finite.append([name, _not_finite_text(before), _not_finite_text(after)])
    if not_finite:
        yield table(["missing or infinite in", "as read", "as written"], not_finite)
    nulls = [
        [field.mask_of, name, _true_share(contents.as_written(name))]
        for name, field in fields.items()
        if field.mask_of
    ]
    if nulls:
        yield table(["nulls in", "null mask", "estimated share"], nulls)


def _not_finite_text(distributions: list[Distribution]) -> str:
    if not distributions:
        return ""
    if not (count := sum(found.missing for found in distributions)):
        return "0"
    return f"{count:,} ({percent(count / sum(map(all_values, distributions)))})"


def _true_share(distributions: list[Distribution]) -> str:
    """Estimate from its samples how much of a boolean field is True."""
    counts = [
        found.count if found.minimum else found.count * found.histogram[-1] / sum(found.histogram)
        for found in distributions
        if found.maximum
    ]
    if not counts:
        return "0%"
    share = sum(counts) / sum(found.count for found in distributions)
    return percent(share or 1e-9)  # there are some, even if the samples missed them


def _shards(contents: Contents, page_plots: PagePlots) -> Iterator[Markup]:
    lines, all_sizes = [], []
    for place, (name, split) in enumerate(contents.splits.items()):
        sizes = [shard.bytes for shard in split.shards]
        smallest, largest = size_text(min(sizes)), size_text(max(sizes))
        all_sizes.append(sizes)
        lines.append(
            [
                split_label(place, name),
                f"{split.rows:,}",
                f"{len(split.batches):,} of up to {split.batches.largest:,} rows",
                f"{len(sizes):,}",
                largest if smallest == largest else f"{smallest} to {largest}",
            ]
        )
    yield tag("h2", "Splits and shards")
    listed = table(["split", "rows", "batches", "shards", "size of a shard"], lines)
    yield tag("div", listed, page_plots.place(plots.shard_sizes(all_sizes)), kind="halves")


def _steps(contents: Contents) -> Iterator[Markup]:
    if steps := contents.dataset.steps:
        yield tag("h2", "Steps, with their fitted values")
        yield table(["step", "field", "values"], map(_step_line, steps), MOST_LISTED)


def _step_line(step: dict[str, Any]) -> list[str]:
    values = {key: value for key, value in step.items() if key not in ("type", "field")}
    words = (f"{key} {_short(value)}" for key, value in values.items())
    field = tag("div", step.get("field", ""), style="width: max-content; max-width: 240px")
    return [unbroken(step.get("type", "")), field, " · ".join(words)]


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return _short([f"{key}: {_short(item)}" for key, item in value.items()])
    if isinstance(value, float) and abs(value) == sys.float_info.max:  # JSON has no infinity
        return "inf" if value > 0 else "-inf"
    if isinstance(value, list | tuple):
        items = [_short(item) for item in value[:_SHOWN_ITEMS]]
        if len(value) > _SHOWN_ITEMS:
            items.append("…")
        return f"[{', '.join(items)}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
