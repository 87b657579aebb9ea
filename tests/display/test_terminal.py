import pytest

from daskshard.display import terminal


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
