"""Progress bars, on standard error or in a notebook."""

from __future__ import annotations

import contextlib
import html
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from daskshard.core.wording import printable
from daskshard.display.progress import Progress, Stage

# The time between two reports of a stage that is still running.
_REDRAW_SECONDS = 0.5
_LOG_SECONDS = 60


def _counts(stage: Stage) -> str:
    rate = f", {stage.rows / stage.seconds:,.0f} rows/s" if stage.rows else ""
    return f"{stage.done:,}/{stage.total:,} {stage.unit}{rate}"


def _shown(progress: Progress) -> dict[str, Stage]:
    """Return the stages that count something, and so have progress to show."""
    return {name: stage for name, stage in progress.stages.items() if stage.unit}


@contextlib.contextmanager
def show_progress(quiet: bool) -> Iterator[Progress]:
    """Give a `Progress` that shows itself as suits the place: a notebook, a terminal or a log."""
    if quiet:
        yield Progress()
    elif _runs_in_kernel():
        yield _in_notebook()
    # A notebook's `!command` gets a terminal, but the cell would keep every frame of the bars.
    elif sys.stderr.isatty() and "JPY_PARENT_PID" not in os.environ:
        with _with_bars() as progress:
            yield progress
    else:
        yield _in_log()


def _runs_in_kernel() -> bool:
    """Tell whether this process is a notebook's kernel, without importing IPython."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _now_and_then(report: Callable[[Progress], None], seconds: float) -> Callable[[Progress], None]:
    """Return a listener that reports when a stage begins or ends, and at intervals in between.

    It is called for every task, so between reports it only compares.
    """
    due = 0.0
    last: tuple[Stage | None, float | None] = None, None

    def listen(progress: Progress) -> None:
        nonlocal due, last
        stage = next(reversed(progress.stages.values()), None)
        ended = stage.ended if stage else None
        if stage is not last[0] or ended != last[1] or time.monotonic() >= due:
            due, last = time.monotonic() + seconds, (stage, ended)
            report(progress)

    return listen


def _in_log() -> Progress:
    """Print a line at each stage's end, and one a minute in between."""
    progress = Progress(_say)
    last_report = time.monotonic()
    ended: set[tuple[str, float]] = set()  # a stage runs again after files were skipped

    def report(progress: Progress) -> None:
        nonlocal last_report
        for name, stage in _shown(progress).items():
            is_due = stage.ended or time.monotonic() > last_report + _LOG_SECONDS
            if is_due and (name, stage.started) not in ended:
                last_report = time.monotonic()
                if stage.ended:
                    ended.add((name, stage.started))
                _say(f"{name:<9} {_counts(stage)}, {stage.seconds:.1f} s")

    progress.listeners.append(_now_and_then(report, min(_REDRAW_SECONDS, _LOG_SECONDS)))
    return progress


@contextlib.contextmanager
def _with_bars() -> Iterator[Progress]:
    """Draw a bar for each stage on the terminal: by the clock, so that tasks cost nothing here."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    progress = Progress(_say)

    def bars() -> Table:
        table = Table.grid(padding=(0, 1))
        for name, stage in _shown(progress).items():
            bar = ProgressBar(stage.total, stage.done, width=40)
            table.add_row(f"{name:<9}", bar, Text(_counts(stage)), clock(stage))
        return table

    def clock(stage: Stage) -> Text:
        seconds = stage.seconds if stage.ended else stage.seconds_left
        text = "-:--:--" if seconds is None else str(timedelta(seconds=round(seconds)))
        return Text(text, "progress.elapsed" if stage.ended else "progress.remaining")

    with Live(
        get_renderable=bars,
        console=Console(stderr=True),
        refresh_per_second=1 / _REDRAW_SECONDS,
        redirect_stdout=False,
    ):
        yield progress


def _in_notebook() -> Progress:
    """Show the stages as an HTML table, which needs no widget extension."""
    display = sys.modules["IPython"].display.display
    handle = display({"text/plain": ""}, raw=True, display_id=True)
    progress = Progress(lambda text: print(printable(text)))

    def report(progress: Progress) -> None:
        stages = _shown(progress)
        rows = "".join(
            f"<tr><td>{name}</td><td><progress value={stage.done} max={stage.total}></progress>"
            f"</td><td>{html.escape(_counts(stage))}</td></tr>"
            for name, stage in stages.items()
        )
        text = "\n".join(f"{name} {_counts(stage)}" for name, stage in stages.items())
        handle.update({"text/html": f"<table>{rows}</table>", "text/plain": text}, raw=True)

    progress.listeners.append(_now_and_then(report, _REDRAW_SECONDS))
    return progress
