"""What one browser sees of a build. Imported when the page is first opened."""

from __future__ import annotations

from typing import Any, Protocol

from bokeh.models import Column, ColumnDataSource, Div, GridBox, Row

from daskshard.cluster.dashboard import panels
from daskshard.cluster.dashboard.snapshot import FinishedTasks, Snapshot
from daskshard.core.statistics.profile import Distribution
from daskshard.core.wording import size_text
from daskshard.display import markup, plots
from daskshard.display.captions import duration, spread
from daskshard.display.markup import Markup, caption, tag
from daskshard.display.progress import RARE_STAGES, STAGES

_COLUMNS = 4
_POINTS = 2400
_UPDATE_MILLISECONDS = 500
_WIDE = {"sizing_mode": "stretch_width"}


def _div(content: str = "") -> Any:
    style = markup.STYLE + panels.STYLE + ".bk-clearfix { width: 100%; }"
    return Div(text=content, disable_math=True, stylesheets=[style], **_WIDE)


class Subject(Protocol):
    """What a page shows: the `Board` of its scheduler."""

    finished: FinishedTasks

    def latest(self) -> dict[str, Any] | None:
        """Return the build's state, if it has sent one."""

    def look(self) -> Snapshot:
        """Return the cluster's state, and ask the build for its own."""


class Page:
    """Fills a Bokeh document, and keeps it up to date with a build and its cluster."""

    def __init__(self, subject: Subject, document: Any) -> None:
        self._subject = subject
        self._last: dict[str, Any] | None = None
        self._rates = ColumnDataSource({"seconds": [], "rows": [], "bytes": []})
        self._top, self._below = _div(_heading("Waiting for the build.")), _div()
        self._cluster = _div()
        self._fields = GridBox(cols="minmax(0, 1fr)", **_WIDE)
        rates = [plots.rate(self._rates, name, f"{name} a second") for name in ("rows", "bytes")]
        parts = [self._top, Row(children=rates, **_WIDE)]
        parts += [self._cluster, self._below, self._fields]
        document.title = "daskshard"
        document.add_root(Column(children=parts, margin=(16, 24), **_WIDE))
        # Bokeh holds the callback, and with it this page, for as long as the session lasts.
        document.add_periodic_callback(self._update, _UPDATE_MILLISECONDS)
        self._update()

    def _update(self) -> None:
        snapshot, state = self._subject.look(), self._subject.latest()
        if state is not None:
            self._show_cluster(state, snapshot)
            if state != self._last:
                self._show_build(state)

    def _show_cluster(self, state: dict[str, Any], snapshot: Snapshot) -> None:
        running = snapshot.running if state["running"] else []
        tasks = panels.slowest_tasks(running, self._subject.finished, state["inputs"])
        workers = panels.cluster(state, snapshot) if state["running"] else ""
        self._cluster.text = tag("div", workers, tasks)

    def _show_build(self, state: dict[str, Any]) -> None:
        last, self._last = self._last, state
        self._top.text = _summary(state)
        self._below.text = _dropped(state)
        if last is None or last["build"] != state["build"]:
            self._rates.data = {name: [] for name in self._rates.data}
        if last is None or last["distributions"] != state["distributions"]:
            self._fields.children = [
                (_field(name, Distribution(**found)), *divmod(place, _COLUMNS))
                for place, (name, found) in enumerate(state["distributions"].items())
            ]
        if state["stages"]:
            stages = list(state["stages"].values())
            point = {name: [_rate(stages[-1], name)] for name in ("rows", "bytes")}
            point["seconds"] = [sum(stage["seconds"] for stage in stages)]
            self._rates.stream(point, _POINTS)


def _rate(stage: dict[str, Any], name: str) -> float:
    return float(stage[name] / stage["seconds"]) if stage["seconds"] > 0 else 0.0


def _heading(status: str) -> Markup:
    return tag(
        "div", tag("h1", "daskshard"), caption(status, " ", tag("a", "Tasks", href="status"))
    )


def _summary(state: dict[str, Any]) -> Markup:
    head = ["stage", "", "done", "rows", "bytes", "time"]
    table = markup.table(head, _stage_rows(state["stages"]))
    tiles = markup.tiles(_totals(state))
    return tag("div", _heading(_status(state)), tiles, tag("h2", "Stages"), table)


def _current(stages: dict[str, Any]) -> str | None:
    """Return the name of the stage that began last."""
    return next(reversed(stages), None)


def _status(state: dict[str, Any]) -> str:
    current = _current(state["stages"])
    if state["running"]:
        return f"Running: {current}." if current else "Waiting for workers."
    if current == STAGES[-1] and state["stages"][current]["ended"]:
        return "Finished."
    return "Stopped before its end. Run the same command again to continue."


def _totals(state: dict[str, Any]) -> dict[str, str]:
    stages = state["stages"]
    current, written = _current(stages), stages.get("write")
    last_with_rows = next((stage for stage in reversed(stages.values()) if stage["rows"]), None)
    left = stages[current]["seconds_left"] if state["running"] and current else None
    return {
        "rows written": f"{written['rows'] if written else 0:,}",
        "rows a second": f"{_rate(last_with_rows, 'rows') if last_with_rows else 0:,.0f}",
        "written a second": size_text(_rate(written, "bytes") if written else 0),
        "so far": duration(sum(stage["seconds"] for stage in stages.values())),
        "left in this stage": "-" if left is None else duration(left),
    }


def _stage_rows(stages: dict[str, Any]) -> list[list[object]]:
    """Return a row for every stage, also for those that were skipped or are still to come."""
    current = _current(stages)
    shown = [name for name in STAGES if name in stages or name not in RARE_STAGES]
    passed = shown[: shown.index(current)] if current in shown else []
    rows = []
    for name in shown:
        if name in stages:
            rows.append(_stage_row(name, stages[name]))
        else:
            rows.append([name, markup.bar(0), "not needed" if name in passed else "", "", "", ""])
    return rows


def _stage_row(name: str, stage: dict[str, Any]) -> list[object]:
    done = f"{stage['done']:,} of {stage['total']:,} {stage['unit']}" if stage["unit"] else ""
    if stage["resumed"]:
        done += f" ({stage['resumed']:,} kept from before)"
    return [
        name,
        markup.bar(stage["done"] / stage["total"] if stage["total"] else 1),
        done,
        f"{stage['rows']:,}" if stage["rows"] else "",
        size_text(stage["bytes"]) if stage["bytes"] else "",
        duration(stage["seconds"]),
    ]


def _dropped(state: dict[str, Any]) -> Markup:
    parts = [tag("h2", "Rows dropped"), markup.causes(state["dropped"], ("rows that", "count"))]
    if shown := len(state["distributions"]):
        parts.append(tag("h2", "Fields, as read"))
        if shown < state["fields"]:
            parts.append(caption(f"The first {shown} of {state['fields']:,}."))
    return tag("div", *parts)


def _field(name: str, found: Distribution) -> Any:
    parts = [_div(tag("div", tag("h3", name), caption(spread(found))))]
    if found.count:
        parts.append(plots.histogram(found))
    return Column(children=parts, **_WIDE)
