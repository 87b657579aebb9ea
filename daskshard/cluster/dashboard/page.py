"""What one browser sees of a build. Imported when the page is first opened."""

from __future__ import annotations

from typing import Any

from bokeh.models import Column, ColumnDataSource, Div, GridBox, Row

from daskshard.cluster.dashboard.publishing import SEND_SECONDS, Board, is_running
from daskshard.core.statistics.profile import Distribution
from daskshard.core.wording import size_text
from daskshard.display import markup, plots
from daskshard.display.captions import duration, spread
from daskshard.display.markup import Markup, note, tag
from daskshard.display.progress import STAGES

_COLUMNS = 4
_POINTS = 2400
_WIDE = {"sizing_mode": "stretch_width"}


def _div(content: str = "") -> Any:
    style = markup.STYLE + ".bk-clearfix { width: 100%; }"
    return Div(text=content, disable_math=True, stylesheets=[style], **_WIDE)


class Page:
    def __init__(self, board: Board, document: Any) -> None:
        self._board = board
        self._last: dict[str, Any] | None = None
        self._rates = ColumnDataSource({"seconds": [], "rows": [], "bytes": []})
        self._top, self._below = _div(_heading("No build has started yet.")), _div()
        self._fields = GridBox(cols="minmax(0, 1fr)", **_WIDE)
        rates = [plots.rate(self._rates, name, f"{name} a second") for name in ("rows", "bytes")]
        parts = [self._top, Row(children=rates, **_WIDE), self._below, self._fields]
        document.title = "daskshard"
        document.add_root(Column(children=parts, margin=(16, 24), **_WIDE))
        # Bokeh holds the callback, and with it this page, for as long as the session lasts.
        document.add_periodic_callback(self._update, 1000 * SEND_SECONDS)
        self._update()

    def _update(self) -> None:
        state, last = self._board.latest(), self._last
        if state is None:
            return
        self._last = state
        self._top.text = _summary(state)
        self._below.text = _dropped(state)
        if last is None or last["build"] != state["build"]:
            self._rates.data = {name: [] for name in self._rates.data}
        if last is None or last["distributions"] != state["distributions"]:
            self._fields.children = [
                (_field(name, Distribution(**found)), *divmod(place, _COLUMNS))
                for place, (name, found) in enumerate(state["distributions"].items())
            ]
        if state is not last and state["stages"]:
            stages = list(state["stages"].values())
            point = {name: [_rate(stages[-1], name)] for name in ("rows", "bytes")}
            self._rates.stream(point | {"seconds": [sum(s["seconds"] for s in stages)]}, _POINTS)


def _rate(stage: dict[str, Any], name: str) -> float:
    return float(stage[name] / stage["seconds"]) if stage["seconds"] > 0 else 0.0


def _heading(status: str) -> Markup:
    return tag("div", tag("h1", "daskshard"), note(status, " ", tag("a", "Tasks", href="status")))


def _summary(state: dict[str, Any]) -> Markup:
    stages, running = state["stages"], is_running(state)
    current = next(reversed(stages), None)
    if running:
        status = f"Running: {current}." if current else "Waiting for workers."
    elif current == STAGES[-1] and stages[current]["ended"]:
        status = "Finished."
    else:
        status = "Stopped before its end. The same command goes on from here."
    counted = next((stage for stage in reversed(stages.values()) if stage["rows"]), None)
    written = stages.get("write")
    left = stages[current]["seconds_left"] if running and current else None
    tiles = {
        "rows written": f"{written['rows'] if written else 0:,}",
        "rows a second": f"{_rate(counted, 'rows') if counted else 0:,.0f}",
        "written a second": size_text(_rate(written, "bytes") if written else 0),
        "so far": duration(sum(stage["seconds"] for stage in stages.values())),
        "left in this stage": "-" if left is None else duration(left),
    }
    reached = STAGES.index(current) if current in STAGES else -1
    rows = (
        _stage(name, stages[name])
        if name in stages
        else [name, markup.bar(0), "not needed" if place < reached else "", "", "", ""]
        for place, name in enumerate(STAGES)
    )
    head = ["stage", "", "done", "rows", "bytes", "time"]
    parts = _heading(status), markup.tiles(tiles), tag("h2", "Stages"), markup.table(head, rows)
    return tag("div", *parts)


def _stage(name: str, stage: dict[str, Any]) -> list[object]:
    done = f"{stage['done']:,} of {stage['total']:,} {stage['unit']}" if stage["unit"] else ""
    return [
        name,
        markup.bar(stage["done"] / stage["total"] if stage["total"] else 1),
        done + f" ({stage['resumed']:,} kept from before)" * bool(stage["resumed"]),
        f"{stage['rows']:,}" if stage["rows"] else "",
        size_text(stage["bytes"]) if stage["bytes"] else "",
        duration(stage["seconds"]),
    ]


def _dropped(state: dict[str, Any]) -> Markup:
    parts = [tag("h2", "Rows dropped"), markup.causes(state["dropped"], ("cause", "rows"))]
    if shown := len(state["distributions"]):
        parts.append(tag("h2", "Fields, as read"))
        if shown < state["fields"]:
            parts.append(note(f"The first {shown} of {state['fields']:,}."))
    return tag("div", *parts)


def _field(name: str, found: Distribution) -> Any:
    caption = _div(tag("div", tag("h3", name), note(spread(found))))
    return Column(children=[caption, *([plots.histogram(found)] if found.count else [])], **_WIDE)
