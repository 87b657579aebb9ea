"""The page's parts about the cluster: its workers, its jobs and its slowest tasks."""

from __future__ import annotations

from typing import Any

from daskshard.cluster.dashboard.snapshot import STATES, FinishedTasks, Snapshot, Task, Worker
from daskshard.core.wording import counted, size_text
from daskshard.display import markup
from daskshard.display.captions import duration
from daskshard.display.markup import Markup, caption, tag, unbroken

STYLE = """
.beside { display: flex; flex-wrap: wrap; gap: 0 36px; }
.beside > div { flex: 1 1 460px; min-width: 0; }
.beside h2 + p { margin: 0 0 6px; }
.beside td:first-child { white-space: nowrap; }
.beside .bar { min-width: 70px; }
.states { display: flex; gap: 1px; height: 14px; border-radius: 3px; overflow: hidden; }
.states div { min-width: 3px; }
.legend { margin: 5px 0 8px; }
.legend span { margin-right: 14px; white-space: nowrap; display: inline-block; }
.legend i { display: inline-block; width: 9px; height: 9px; border-radius: 2px; margin-right: 5px; }
"""
_ABSENT = "not here yet"
_COLORS = {
    **{"busy": "#2f6fb0", "idle": "#a9c6e4", "joining": "#2a9d78", "retiring": "#8795a5"},
    **{"paused": "#e08a1e", "silent": "#c8453b", _ABSENT: "#e5eaf0"},
}
_MOST_JOB_LINES = 7


def cluster(state: dict[str, Any], snapshot: Snapshot) -> Markup:
    """Return the workers, and beside them the jobs of a batch system."""
    parts = [_workers(snapshot, state["workers"])]
    if state["jobs"]:
        parts.append(_jobs(state["jobs"]))
    return tag("div", *parts, kind="beside")


def slowest_tasks(running: list[Task], finished: FinishedTasks, inputs: dict[str, str]) -> Markup:
    """Return the tasks that have run for longest, and the slowest that have finished."""
    rows = []
    for state, tasks in ("running", running), ("finished", finished.slowest):
        for task in tasks:
            mean = finished.mean_seconds(task.name)
            times = _time(task.seconds), "" if mean is None else _time(mean)
            cells = task.name, state, *times, _place(task.worker)
            rows.append([*map(unbroken, cells), task.input or inputs.get(task.key, "")])
    head = ["task", "state", "time", "mean of its kind", "worker", "latest input"]
    table = markup.table(map(unbroken, head), rows) if rows else caption("None yet.")
    return tag("div", tag("h2", "Slowest tasks"), table)


def _workers(snapshot: Snapshot, asked: int | None) -> Markup:
    count = sum(snapshot.states.values())
    facts = [f"{count:,} of {asked:,} asked for" if asked else counted(count, "worker")]
    if count:
        memory = _memory(snapshot.memory, snapshot.memory_limit)
        facts += [counted(snapshot.hosts, "host"), f"memory {memory}"]
    counts = {state: snapshot.states[state] for state in STATES} | {_ABSENT: (asked or 0) - count}
    parts = [tag("h2", "Workers"), tag("p", " · ".join(facts)), _shares(counts)]
    if snapshot.workers:
        head = ["worker", "name", "state", "memory", ""]
        parts.append(markup.table(head, map(_worker_row, snapshot.workers)))
    if count > len(snapshot.workers):
        parts.append(caption("Silent and paused workers come first, then the fullest memory."))
    return tag("div", *parts)


def _shares(counts: dict[str, int]) -> Markup:
    """Return one bar with a part for each state, and its legend."""
    parts, legend = [], []
    for state, count in counts.items():
        if count > 0:
            color = f"background: {_COLORS[state]}"
            parts.append(tag("div", style=f"flex: {count}; {color}"))
            legend.append(tag("span", tag("i", style=color), f"{count:,} {state}"))
    return tag("div", tag("div", *parts, kind="states"), tag("div", *legend, kind="caption legend"))


def _worker_row(worker: Worker) -> list[object]:
    name = "" if worker.name == worker.address else worker.name
    bar = markup.bar(worker.memory / worker.memory_limit) if worker.memory_limit else ""
    memory = unbroken(_memory(worker.memory, worker.memory_limit))
    return [_place(worker.address), name, unbroken(worker.state), memory, bar]


def _jobs(groups: list[dict[str, Any]]) -> Markup:
    rows = []
    for group in groups:
        oldest = ""
        if group["oldest"]:
            age = caption(unbroken(f"{duration(group['seconds'])} old"))
            oldest = tag("div", unbroken(f"job {group['oldest']}"), age)
        count = f"{group['count']:,}"
        rows.append([group["state"], unbroken(count), group["reason"], oldest])
    asked = tag("p", f"{sum(group['count'] for group in groups):,} asked for")
    table = markup.table(["state", "jobs", "reason", "oldest"], rows, _MOST_JOB_LINES)
    return tag("div", tag("h2", "Jobs"), asked, table)


def _memory(used: int, limit: int) -> str:
    return f"{size_text(used)} of {size_text(limit)}" if limit else size_text(used)


def _place(address: str) -> str:
    return address.rpartition("://")[2]


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 10 else duration(seconds)
