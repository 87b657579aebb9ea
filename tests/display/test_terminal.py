import re

import pytest

from daskshard.display import terminal
from daskshard.display.progress import Progress


def run_stages(quiet=False):
    with terminal.show_progress(quiet) as progress:
        progress.say("reading \x1b[31mred")
        progress.begin("plan")
        progress.begin("write", 2, "shards")
        progress.advance("write", 0)
        progress.end()
        progress.end()


@pytest.mark.parametrize(
    ("interval", "counts"), [(float("inf"), ["2/2"]), (-1, ["0/2", "1/2", "2/2"])]
)
def test_a_log_has_a_stages_end_once_and_its_course_at_intervals(
    capsys, monkeypatch, interval, counts
):
    monkeypatch.setattr(terminal, "_LOG_SECONDS", interval)
    run_stages()
    said, *lines = capsys.readouterr().err.splitlines()
    assert said == r"reading \x1b[31mred"
    assert [line.split()[:2] for line in lines] == [["write", count] for count in counts]


def test_quiet_shows_nothing(capsys):
    run_stages(quiet=True)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar_for_each_stage_and_no_work_for_each_task(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("JPY_PARENT_PID", raising=False)
    with terminal.show_progress(quiet=False) as progress:
        assert not progress.listeners
        progress.begin("survey", 3, "files")
        progress.begin("write", 2000, "shards")
        progress.advance("write", 0, units=1500)
    last = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", capsys.readouterr().err).splitlines()[-2:]
    assert re.fullmatch(r"survey +\S+ 3/3 files +\d:\d\d:\d\d", last[0].rpartition("\r")[2])
    assert re.fullmatch(r"write .* 1,500/2,000 shards +\d:\d\d:\d\d", last[1])


def test_a_command_in_a_notebooks_cell_prints_lines_and_no_bars(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("JPY_PARENT_PID", "1")
    run_stages()
    assert re.fullmatch(r"write +2/2 shards, [\d.]+ s", capsys.readouterr().err.splitlines()[-1])


def test_a_report_comes_when_a_stage_begins_or_ends_and_not_for_each_task():
    progress, reports = Progress(), []
    report = terminal._now_and_then(lambda _: reports.append(progress.stages["write"].done), 3600)
    progress.begin("write", 1000, "shards")
    progress.listeners.append(report)
    for shard in range(999):
        progress.advance("write", shard)
    progress.end()
    assert reports == [1, 1000]
