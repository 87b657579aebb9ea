"""Scripts stand in for the systems here, and answer in the forms of their manuals."""

import os
from pathlib import Path

import psutil
import pytest

import daskshard
from daskshard.cluster import BatchSystem
from daskshard.cluster.batch import commands, pace, pool
from daskshard.cluster.batch.guardian import guarded
from daskshard.cluster.batch.queue import Queue, QueueError, Status, Submission, cancellations
from daskshard.cluster.batch.scripts import JobScripts
from daskshard.cluster.batch.settings import configured
from tests.cluster.batch.sites import calls, prints, write_commands
from tests.cluster.batch.test_job_scripts import ADDRESS, config_file
from tests.cluster.builds import job_of, until
from tests.support import program

PROGRAMS = {  # to submit, to list and to cancel
    "slurm": ("sbatch", "squeue", "scancel"),
    "pbs": ("qsub", "qstat", "qdel"),
    "sge": ("qsub", "qstat", "qdel"),
    "lsf": ("bsub", "bjobs", "bkill"),
    "htcondor": ("condor_submit", "condor_q", "condor_rm"),
}
ANSWERS = {
    "slurm": ("Submitted batch job 42", "42"),
    "pbs": ("42.head-1.example.org", "42.head-1.example.org"),
    "sge": ('Your job 42 ("dask-worker") has been submitted', "42"),
    "lsf": ("Job <42> is submitted to default queue <normal>.", "42"),
    "htcondor": ("Submitting job(s).\n1 job(s) submitted to cluster 42.", "42.0"),
}
BANNER = """\
3 days until the maintenance
2026
3.5
10.0.0.3
42 nodes are DOWN (of 50)
Your last: Submitted batch job 3, Job <3> is submitted, 1 job(s) submitted to cluster 3.
\x1b[1mQuota: 3.0 TB\x1b[0m"""


class Site:
    def __init__(self, folder, kind, submit=None, listing="", **settings):
        self.folder, self.kind = folder, kind
        bodies = (submit or prints(ANSWERS[kind][0]), listing, "")
        write_commands(folder, **dict(zip(PROGRAMS[kind], bodies, strict=True)), qconf="exit 1")
        usual = {"cores": 1, "interface": "lo", "shared-temp-directory": str(folder / "keys")}
        self.file = config_file(folder, kind, **usual | settings)

    def submit(self):
        with configured(self.kind, str(self.file)) as (settings, rest):
            self.queue = Queue(self.kind, settings)
            scripts = JobScripts(self.kind, settings, rest, self.folder)
            return self.queue.submit(Submission.of("first", scripts.job(ADDRESS, "first")))

    def status(self):
        job = self.submit()
        return self.queue.statuses([job])[job]

    def build(self, input):
        cluster = BatchSystem(self.kind, 1, self.file, "0")
        daskshard.build(job_of(input), self.folder / "out", cluster=cluster)

    @property
    def listed(self):
        return calls(self.folder, PROGRAMS[self.kind][1])

    @property
    def cancelled(self):
        return calls(self.folder, PROGRAMS[self.kind][2])


@pytest.fixture(autouse=True)
def own_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("kind", PROGRAMS)
@pytest.mark.parametrize("form", ["{banner}\n{answer}", "{answer}\n{banner}", "\x1b[0m{answer}\r"])
def test_a_banner_never_gives_the_id(kind, form, tmp_path):
    answer, job_id = ANSWERS[kind]
    site = Site(tmp_path, kind, prints(form.format(banner=BANNER, answer=answer)))
    assert site.submit().id == job_id


@pytest.mark.parametrize(
    ("kind", "answer", "job_id"),
    [
        ("slurm", "42", "42"),
        ("slurm", "sbatch: Submitted batch job 42", "42"),
        ("pbs", "42", "42"),
        ("pbs", "42.10.0.0.5", "42.10.0.0.5"),
        ("sge", "42", "42"),
        ("htcondor", "42.0 - 42.0", "42.0"),
    ],
)
def test_other_forms_of_an_answer_are_read(kind, answer, job_id, tmp_path):
    assert Site(tmp_path, kind, prints(f"3 days are left\n{answer}")).submit().id == job_id


@pytest.mark.parametrize(
    ("kind", "output"),
    [
        *[(kind, "3 days are left") for kind in PROGRAMS],
        ("slurm", "Submitted batch job 3\nSubmitted batch job 42"),
        ("slurm", "Submitted batch job 3\n42"),
        ("sge", "3\n42"),
        ("pbs", "3.days\n42.head"),
    ],
)
def test_an_id_that_is_in_doubt_is_not_guessed(kind, output, tmp_path):
    with pytest.raises(daskshard.DaskshardError, match=r"Can't tell the job's id .* printed: \S"):
        Site(tmp_path, kind, prints(output)).submit()


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_refusal_keeps_the_systems_reason(kind, tmp_path):
    site = Site(tmp_path, kind, "echo 'short: No such queue.' >&2; exit 255")
    with pytest.raises(QueueError, match=r"refused a job: short: No such queue\.$"):
        site.submit()


@pytest.mark.parametrize(("use_stdin", "read"), [(True, "cat"), (False, 'cat "$1"')])
def test_lsf_gets_the_script_as_the_configuration_says(use_stdin, read, tmp_path):
    submit = f"{read} | grep -q '^#BSUB -n 1' && {prints(ANSWERS['lsf'][0])}"
    assert Site(tmp_path, "lsf", submit, **{"use-stdin": use_stdin}).submit().id == "42"


@pytest.mark.slow
def test_a_submit_command_that_hangs_is_ended(tmp_path, input, monkeypatch):
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 3)
    site = Site(tmp_path, "slurm", f"sleep 600 & echo $! >{tmp_path}/pid; wait")
    with pytest.raises(daskshard.DaskshardError, match="sbatch didn't finish within 3 seconds"):
        site.build(input)

    def has_ended():
        try:
            return psutil.Process(int((tmp_path / "pid").read_text())).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    until(has_ended)


@pytest.mark.parametrize(
    ("kind", "answer", "settings", "options"),
    [
        (
            "slurm",
            "Submitted batch job 42 on cluster b",
            {"job-extra-directives": ["--clusters=a,b"]},
            ["--clusters=b"],
        ),
        ("slurm", "42;b", {}, ["--clusters=b"]),
        ("slurm", "Submitted batch job 42", {"job-extra-directives": ["-M b"]}, ["--clusters=b"]),
        (
            "htcondor",
            ANSWERS["htcondor"][0],
            {"submit-command-extra": ["-remote", "b", "-a", "x=1", "-pool", "c"]},
            ["-name", "b", "-pool", "c"],
        ),
        (
            "htcondor",
            ANSWERS["htcondor"][0],
            {"cancel-command-extra": ["-name", "b"]},
            ["-name", "b"],
        ),
    ],
)
def test_a_job_is_listed_and_cancelled_where_it_went(kind, answer, settings, options, tmp_path):
    site = Site(tmp_path, kind, prints(answer), **settings)
    job = site.submit()
    site.queue.statuses([job])
    for command, _ in cancellations([job]):
        site.queue.cancel(command)
    assert site.listed[0][: len(options)] == options
    assert site.cancelled == [[*options, job.id]]


def test_the_guardian_tells_two_clusters_jobs_apart(tmp_path):
    write_commands(tmp_path, sbatch='cat "$1"', scancel="")
    with guarded(tmp_path / "keys", "slurm", {}) as guardian:
        jobs = [
            guardian.submit(Submission(answer, answer, "sbatch", "scancel")).result()
            for answer in ("7;a", "7;b", "8;b", "8;a")
        ]
        guardian.forget(jobs[-1:])
    assert calls(tmp_path, "scancel") == [["--clusters=b", "8", "7"], ["--clusters=a", "7"]]


PBS_LINE = "{}  me  workq  dask-work*  --  1  1  4gb 00:30 {}   -- "
SGE_LINE = "     42 0.55500 dask-worke me  {}  12/26/2026 21:23:10      1"


@pytest.mark.parametrize(
    ("kind", "line", "status"),
    [
        ("slurm", "CLUSTER: b\n42 PENDING (Priority)", Status("PENDING", "Priority")),
        ("slurm", "42 OUT_OF_MEMORY (None)", Status("OUT_OF_MEMORY", over=True)),
        ("slurm", "420 FAILED (None)", None),
        ("pbs", PBS_LINE.format("42.head-1.exam*", "Q"), Status("queued")),
        ("pbs", PBS_LINE.format("42.head-1", "C"), Status("completed", over=True)),
        ("pbs", PBS_LINE.format("42.other", "C"), None),
        ("sge", SGE_LINE.format("hqw"), Status("held")),
        ("sge", SGE_LINE.format("Eqw"), Status("in error", over=True)),
        ("lsf", "42  me  PEND  normal  login1  -  dask-worker  Dec 26 21:23", Status("PEND")),
        ("lsf", "42  me  EXIT  normal  login1  n1  w  Dec 26 21:23", Status("EXIT", over=True)),
        ("htcondor", "42.0 1 undefined", Status("idle")),
        ("htcondor", "42.0 5 Over its memory", Status("held", "Over its memory", over=True)),
    ],
)
def test_a_state_is_read_from_the_jobs_own_line(kind, line, status, tmp_path):
    assert Site(tmp_path, kind, listing=prints(f"{BANNER}\n{line}\n{BANNER}")).status() == status


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ("JobStatus = 1", Status("idle")),
        ('JobStatus = 5\nHoldReason = "No disk"', Status("held", "No disk", over=True)),
    ],
)
def test_the_real_condor_q_is_understood(attributes, status, tmp_path):
    owner = psutil.Process().username()
    (tmp_path / "ads").write_text(f'ClusterId = 42\nProcId = 0\nOwner = "{owner}"\n{attributes}\n')
    condor_q = Path(program("condor_submit")).resolve().with_name("condor_q")
    variables = "CONDOR_CONFIG=ONLY_ENV _CONDOR_NETWORK_INTERFACE=127.0.0.1"
    listing = f'{variables} {condor_q} -jobads {tmp_path}/ads "$@"'
    assert Site(tmp_path, "htcondor", listing=listing).status() == status


def test_an_empty_queue_is_no_failure_of_lsf(tmp_path):
    assert Site(tmp_path, "lsf", listing="echo No job found >&2; exit 255").status() is None


def test_a_job_at_another_pbs_server_is_found_by_its_id(tmp_path):
    line = prints(PBS_LINE.format("42.head-1", "Q"))
    site = Site(tmp_path, "pbs", listing=f'if [ "$2" = 42.head-1.example.org ]; then {line}; fi')
    assert site.status() == Status("queued")


@pytest.mark.parametrize(
    ("kind", "details", "reason"),
    [
        (
            "pbs",
            "Job Id: 42.head\n    comment = Not Running: too few nc\n\tpus\n    etime = Mon",
            "Not Running: too few ncpus",
        ),
        (
            "lsf",
            "Job <42>, Status <PEND>\n PENDING REASONS:\n Slot limit reached;\n\n SCHEDULING",
            "Slot limit reached;",
        ),
        (
            "lsf",
            f"Sat Dec 26 21:23:10: Completed <exit>; TERM_MEMLIMIT: job kil\n{' ' * 21}led.\n\n M",
            "TERM_MEMLIMIT: job killed.",
        ),
    ],
)
def test_the_reason_is_read_from_a_jobs_details(kind, details, reason, tmp_path):
    site = Site(tmp_path, kind, listing=prints(details))
    job = site.submit()
    assert site.queue.reason(job) == reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("listing", "patience", "words"),
    [
        ("", "_UNLISTED_SECONDS", r"squeue never listed it\. It left no log"),
        ("echo Down >&2; exit 1", "_NO_LISTING_SECONDS", r"listed it \(squeue failed: Down\)"),
    ],
)
def test_a_job_that_is_never_listed_is_given_up(
    listing, patience, words, tmp_path, input, monkeypatch
):
    monkeypatch.setattr(pool, patience, 0)
    site = Site(tmp_path, "slurm", prints(f"{BANNER}\nSubmitted batch job 42"), listing)
    with pytest.raises(daskshard.DaskshardError, match=f"Job 42 started no worker.*{words}"):
        site.build(input)
    assert site.cancelled == [["42"], ["42"]]


def test_a_queued_job_outlasts_a_listing_that_lags_or_fails(tmp_path, input, monkeypatch):
    monkeypatch.setattr(pace, "_LISTING_SECONDS", (0, 0))
    listing = f"""case $(grep -c ^squeue {tmp_path}/calls) in
        1|2|3) ;;
        4) echo '42 PENDING (Priority)' ;;
        5|6|7) exit 1 ;;
        *) echo '42 FAILED (BadConstraints)' ;;
    esac"""
    site = Site(tmp_path, "slurm", listing=listing)
    with pytest.raises(daskshard.DaskshardError, match=r"\(FAILED: BadConstraints\)"):
        site.build(input)
    programs = [line.split()[0] for line in (tmp_path / "calls").read_text().splitlines()]
    assert programs[:10] == ["sbatch", *["squeue"] * 8, "scancel"]
