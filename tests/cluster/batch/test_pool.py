"""Many jobs, slow commands and full queues. Scripts stand in for Slurm, and number jobs from 0."""

import fcntl
import os
import shutil
import warnings

import psutil
import pytest

import daskshard
from daskshard.cluster import BatchSystem
from daskshard.cluster.batch import commands, guarding, pace
from daskshard.cluster.batch.guardian import guarded
from daskshard.cluster.batch.queue import Queue, Submission
from daskshard.cluster.failures import ClusterFailure
from daskshard.display.progress import Progress
from tests.cluster.batch.sites import calls, write_commands
from tests.cluster.batch.test_job_scripts import config_file
from tests.cluster.builds import contents, job_of, until

NUMBER = r"""id=$(sed -n 's/.*--name daskshard_\([0-9]*\).*/\1/p' "$1")"""
ACCEPT = 'echo "PENDING (Priority)" >$id; echo Submitted batch job $id'
LIST = "grep -H . * | tr : ' '"
CANCEL = 'rm -f "$@"'


class Site:
    """A queue that is a folder, with a file for each job that holds its state."""

    def __init__(self, folder, sbatch=ACCEPT, squeue=LIST, scancel=CANCEL, cores=1):
        self.folder, self.queue = folder, folder / "queue"
        self.queue.mkdir()
        bodies = {"sbatch": f"{NUMBER}\n{sbatch}", "squeue": squeue, "scancel": scancel}
        write_commands(folder, **{name: f"cd {self.queue}\n{b}" for name, b in bodies.items()})
        settings = {"interface": "lo", "shared-temp-directory": str(folder / "keys")}
        self.file = config_file(folder, "slurm", cores=cores, **settings)

    def cluster(self, jobs):
        return BatchSystem("slurm", jobs, self.file, "0")

    def jobs(self):
        return sorted(map(int, os.listdir(self.queue)))

    def count(self, command):
        return len(calls(self.folder, command))


@pytest.fixture(autouse=True)
def own_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")


def states(connection):
    connection.watch()
    return {(group.state, group.reason): group.count for group in connection.jobs()}


@pytest.mark.slow
def test_a_thousand_jobs_are_listed_together_and_cancelled_in_two_commands(tmp_path):
    site = Site(tmp_path, cores=2)
    with site.cluster(1000).start(Progress()) as connection:
        assert connection.workers == 2000
        until(lambda: connection.watch() or "queue: 1000;" in connection.describe())
        assert site.jobs() == list(range(1000))
        assert sum(states(connection).values()) == 1000
    assert not site.jobs()
    assert (site.count("sbatch"), site.count("scancel")) == (1000, 2)
    assert len({tuple(words) for words in calls(tmp_path, "squeue")}) == 1  # none names a job


@pytest.mark.slow
def test_a_build_runs_on_its_first_job_while_every_command_hangs(tmp_path, input, undisturbed):
    hang = "until [ -e ../cancelled ]; do sleep 0.1; done"
    sbatch = f"""case $id in
        0) cp "$1" ../job; {shutil.which("setsid")} bash ../job & echo $! >../pid ;;
        1|2) ;;
        *) {hang} ;;
    esac; {ACCEPT}"""
    scancel = f"[ -e ../cancelled ] || kill -KILL -$(cat ../pid); {CANCEL}; touch ../cancelled"
    site = Site(tmp_path, sbatch, hang, scancel)
    daskshard.build(job_of(input), tmp_path / "out", cluster=site.cluster(1000))
    assert contents(tmp_path / "out") == undisturbed
    assert site.count("sbatch") == 3 + pace.MOST_AT_ONCE
    cancelled = [sorted(words) for words in calls(tmp_path, "scancel")]
    assert cancelled == [["0", "1", "2"], ["3", "4", "5", "6"]]
    assert not site.jobs()
    assert not any((tmp_path / "keys").iterdir())


def test_a_wrong_setting_costs_the_site_one_refusal(tmp_path, input):
    site = Site(tmp_path, "echo No such partition >&2; exit 1")
    with pytest.raises(daskshard.DaskshardError, match="refused a job: No such partition"):
        daskshard.build(job_of(input), tmp_path / "out", cluster=site.cluster(1000))
    assert site.count("sbatch") == 1


def limited_to(jobs):
    return f"""exec 9>../lock; flock 9
        [ $(ls | wc -l) -lt {jobs} ] ||
            {{ touch ../full; echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; }}
        {ACCEPT}"""


@pytest.mark.slow
def test_a_sites_limit_is_borne_with_one_warning_and_a_free_place_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(pace, "_RETRY_SECONDS", 3600)
    site, said = Site(tmp_path, limited_to(10)), []
    full = {
        ("PENDING", "Priority"): 10,
        ("not submitted yet", "sbatch refused a job: QOSMaxSubmitJobPerUserLimit"): 990,
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with site.cluster(1000).start(Progress(said.append)) as connection:
            until(lambda: states(connection) == full and "submitting" not in connection.describe())
            assert site.count("sbatch") <= 10 + pace.MOST_AT_ONCE
            (site.queue / "0").write_text("CANCELLED (None)\n")
            until(lambda: said and states(connection) == full)
            assert len(site.jobs()) == 10
            assert site.count("sbatch") <= 13 + pace.MOST_AT_ONCE
    assert ["SubmitJob" in str(w.message) for w in caught].count(True) == 1
    assert said == ["Job 0 ended before a worker started (CANCELLED). Another takes its place."]
    assert not site.jobs()


@pytest.mark.slow
def test_a_submission_that_may_have_left_a_job_is_told_of_after_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(pace, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 3)
    script = f"""echo >>../tries; calls=$(wc -l <../tries)
        [ $calls = 2 ] && exit 1
        [ $calls = 3 ] && exec sleep 60
        {ACCEPT}"""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with Site(tmp_path, script).cluster(2).start(Progress()):
            until(lambda: any("cancel that" in str(one.message) for one in caught))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:sbatch refused")
def test_a_round_of_failed_jobs_is_as_many_as_the_site_takes(tmp_path, input):
    squeue = f"[ -e ../full ] && ls | sed 's/$/ FAILED (None)/' || {LIST}"
    site = Site(tmp_path, limited_to(5), squeue)
    with pytest.raises(ClusterFailure, match="ended before a worker started"):
        daskshard.build(job_of(input), tmp_path / "out", cluster=site.cluster(1000))
    assert site.count("sbatch") < 30
    assert not site.jobs()


@pytest.mark.slow
def test_jobs_that_end_together_cost_one_command_and_one_line_and_give_their_logs(tmp_path):
    site, said = Site(tmp_path, squeue=f"flock ../lock {LIST}"), []
    with site.cluster(30).start(Progress(said.append)) as connection:
        until(lambda: states(connection) == {("PENDING", "Priority"): 30})
        (private,) = (tmp_path / "keys").iterdir()
        (private / "daskshard_3.log").write_text("No such module")
        with open(tmp_path / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for job in range(12):
                (site.queue / str(job)).write_text("NODE_FAIL (None)\n")
        until(lambda: site.jobs() == list(range(12, 42)))
        assert site.count("scancel") == 1
        assert connection.logs() == [private / "daskshard_3.log"]
    (line,) = said
    assert line.endswith("(NODE_FAIL). 11 other jobs started none either. Others take their place.")


def submit(guardian, number):
    return guardian.submit(
        Submission(str(number), f"--name daskshard_{number}", "sbatch", "scancel")
    )


def test_a_submission_that_hangs_at_the_end_is_ended_with_a_warning(tmp_path, capfdbinary):
    site = Site(tmp_path, "sleep 600")
    jobs = guarding._Jobs(Queue("slurm", {}))
    jobs.submit(Submission("0", "", "sbatch", "scancel"))
    until(lambda: site.count("sbatch"))
    jobs.end_submissions(deadline=0)
    assert b"1 submission got no answer. If squeue shows" in capfdbinary.readouterr().err


def test_jobs_that_cannot_be_cancelled_are_named(tmp_path, capfd):
    Site(tmp_path)
    with guarded(tmp_path / "keys", "slurm", {}) as guardian:
        guardian.submit(Submission("7", "--name daskshard_7", "sbatch", "no-scancel")).result()
    assert "Run: no-scancel 7" in capfd.readouterr().err


def test_a_build_whose_guardian_is_killed_stops_and_cleans_up_itself(tmp_path):
    site = Site(tmp_path, f"echo $PPID >../guardian; {ACCEPT}")
    (tmp_path / "keys").mkdir()
    with guarded(tmp_path / "keys", "slurm", {}) as guardian:
        submit(guardian, 0).result()
        psutil.Process(int((tmp_path / "guardian").read_text())).kill()
        with pytest.raises(daskshard.DaskshardError, match="submits the build's jobs was ended"):
            submit(guardian, 1).result()
    assert 0 not in site.jobs()
    assert not (tmp_path / "keys").exists()


def test_jobs_that_went_together_with_a_refused_one_count_with_it():
    paced = pace.Pace()
    for _ in range(9):
        paced.accepted(now=0)
    assert paced.at_once(now=0) == pace.MOST_AT_ONCE
    paced.refused(now=1)
    paced.refused(now=1)
    paced.accepted(now=2)
    assert (paced.refusals, paced.at_once(now=2), paced.at_once(now=100)) == (1, 0, 1)


@pytest.mark.parametrize(("jobs", "seconds"), [(2, 1), (1000, 10), (100_000, 30)])
def test_a_long_queue_is_listed_more_rarely(jobs, seconds):
    paced = pace.Pace()
    paced.accepted(now=0)
    paced.listed(now=0)
    assert [paced.is_listing_due(jobs, now) for now in (seconds - 0.1, seconds)] == [False, True]
