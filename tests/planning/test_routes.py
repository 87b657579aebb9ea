"""Each kind of job takes its route, and the dry run says which."""

import pytest

import daskshard
from daskshard.planning.build_plan import plan_build
from daskshard.planning.route import ReadOnce, ReadTwice
from daskshard.planning.routing import choose_route
from daskshard.planning.splits import Assignment
from daskshard.planning.staged_routes import Regrouped, Shuffled, Staged
from daskshard.steps.pipeline import Pipeline
from tests.promises.pinned_jobs import JOBS
from tests.sources.support import surveyed
from tests.support import invoke_cli

WIDE = "The temporary files leave out wave, which each shard reads straight from the input."
FURTHER_FITS = (
    "The training rows are read 2 more times, since some steps are fitted on the results of others."
)

ROUTES = {
    "read_once": (ReadOnce, ""),
    "read_once_by_file": (ReadOnce, ""),
    "read_twice": (ReadTwice, ""),
    "chained_fits": (ReadTwice, FURTHER_FITS),
    "smartpixels": (Staged, ""),
    "staged_by_split": (Staged, ""),
    "staged_after_shrinking": (Staged, ""),
    "wide_rows_split": (Staged, WIDE),
    "shuffled": (Shuffled, ""),
    "wide_rows_shuffled": (Shuffled, WIDE),
    "chained_fits_shuffled": (Shuffled, FURTHER_FITS),
}


def route_of(job):
    return plan_build(job, surveyed(job.source, job.piece_bytes)).route


@pytest.mark.parametrize("name", ROUTES)
def test_a_pinned_job_takes_the_route_that_it_pins(tmp_path, name):
    job, (kind, more) = JOBS[name](tmp_path), ROUTES[name]
    assert type(route_of(job)) is kind
    sentences = f"{kind.sentence} {more}".strip()
    assert f"\nroute    {sentences}\n" in str(daskshard.plan(job))


def test_a_shuffle_with_too_many_reads_is_regrouped(tmp_path, monkeypatch):
    monkeypatch.setattr("daskshard.planning.regrouping.MOST_READS", 1)
    for name in ("shuffled", "chained_fits_shuffled"):
        (tmp_path / name).mkdir()
        assert type(route_of(JOBS[name](tmp_path / name))) is Regrouped


def test_the_command_names_the_route(tmp_path):
    JOBS["read_once"](tmp_path)
    shown = invoke_cli("build", tmp_path, "--shuffle", "--dry-run").stdout
    assert "route    Rows are read once, shuffled into temporary files, and written" in shown


def test_an_input_whose_pieces_go_to_several_splits_is_staged(tmp_path):
    job = JOBS["read_once_by_file"](tmp_path)
    survey = surveyed(job.source, job.piece_bytes)
    in_turn = Assignment([number % 2 for number in range(len(survey.pieces))], [1, 1])
    assert type(choose_route(job, survey, Pipeline(), in_turn)) is Staged
