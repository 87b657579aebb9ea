import copy
import itertools
import json
import os
import re
import shlex
import subprocess
import sys

import dask
import pytest
import yaml
from distributed import Security

import daskshard
from daskshard.cluster import BatchSystem
from daskshard.cluster.batch.dialects import DIALECTS
from daskshard.cluster.batch.scripts import JobScripts
from daskshard.cluster.batch.settings import configured
from tests.cluster.builds import job_of
from tests.support import ROOT, environment, program

ADDRESS = "tls://127.0.0.1:8786"
AWKWARD = "a b;$(touch made) `touch made` $HOME 'c' \"d\" %j\\e#"
SIZES = {"cores": 2, "memory": "4GB"}


def config_file(folder, kind, **settings):
    settings = SIZES | settings | ({"disk": "1GB"} if kind == "htcondor" else {})
    (folder / "config.yaml").write_text(yaml.safe_dump({"jobqueue": {kind: settings}}))
    return folder / "config.yaml"


def rendered(kind, file, private):
    with configured(kind, str(file)) as (settings, rest):
        return JobScripts(kind, settings, rest, private).job(ADDRESS, "first").job_script()


def condor_job(script, folder):
    """Return the attributes that HTCondor makes of a submit file."""
    (folder / "job.sub").write_text(script)
    command = [program("condor_submit"), "-dry-run", "-", "job.sub"]
    variables = os.environ | {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_NETWORK_INTERFACE": "127.0.0.1"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"^(\w+)=(.*)$", done.stdout, re.M))


@pytest.mark.filterwarnings("ignore:Each job uses 2 cores")
@pytest.mark.parametrize("kind", DIALECTS)
def test_paths_stay_text_in_a_job(kind, tmp_path, monkeypatch):
    private = tmp_path / AWKWARD
    private.mkdir()
    python = private / "python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("NODE_DISK", "/node disk")
    settings = {"local-directory": "$NODE_DISK/my `spill`"}
    script = rendered(kind, config_file(tmp_path, kind, **settings), private)
    if kind == "htcondor":
        arguments = re.sub(r'\\(["\\])', r"\1", condor_job(script, tmp_path)["Arguments"][1:-1])
        script = re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), arguments[3:])
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True)

    words = (private / "first.log").read_text().splitlines()
    value = dict(itertools.pairwise(words))
    assert words[:3] == ["-m", "distributed.cli.dask_worker", ADDRESS]
    assert value["--tls-key"] == str(private / "key.pem")
    assert value["--local-directory"] == "/node disk/my `spill`"
    assert value["--dashboard-address"] == "127.0.0.1:0"
    assert (value["--nworkers"], value["--nthreads"]) == ("2", "1")
    assert not (tmp_path / "made").exists()


@pytest.mark.filterwarnings("ignore:Each job uses 4 cores")
@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH --cpus-per-task=4", "#SBATCH --mem=15G", "#SBATCH -t 01:00:00"]),
        ("pbs", ["#PBS -l select=1:ncpus=4:mem=15GB", "#PBS -l walltime=01:00:00"]),
        ("sge", ["#$ -l h_rt=01:00:00"]),
        ("lsf", ["#BSUB -n 4", "#BSUB -W 01:00"]),
        ("htcondor", ["MY.DaskWorkerCores = 1", "allowed_execute_duration = 7200"]),
    ],
)
def test_the_deployed_configurations_render(kind, lines, tmp_path):
    file = ROOT / "deploy" / f"{kind}.yaml"
    script = rendered(kind, file, tmp_path)
    assert set(lines) <= set(script.splitlines())
    assert "--lifetime" in script

    # So does each setting that they suggest.
    text, suggested = re.subn(r"(?m)^( +)# ([a-z_-]+: )", r"\1\2", file.read_text())
    (tmp_path / "all.yaml").write_text(text)
    assert suggested > 5
    assert rendered(kind, tmp_path / "all.yaml", tmp_path) != script


def test_htcondor_accepts_the_deployed_configuration(tmp_path):
    job = condor_job(rendered("htcondor", ROOT / "deploy/htcondor.yaml", tmp_path), tmp_path)
    assert (job["DaskWorkerMemory"], job["AllowedExecuteDuration"]) == ("4000000000", "7200")
    assert (job["Cmd"], job["ShouldTransferFiles"]) == ('"/bin/sh"', '"NO"')


@pytest.mark.parametrize(
    ("kind", "setting", "seconds"),
    [
        ("slurm", "walltime: 1:00:00", 3600),
        ("slurm", "walltime: 90", 5400),
        ("slurm", "walltime: '2:30'", 150),
        ("slurm", "walltime: 1-12", 129600),
        ("slurm", "walltime: 1-00:30", 88200),
        ("slurm", "walltime: UNLIMITED", None),
        ("slurm", "job-extra-directives: ['--time=10']", 600),
        ("slurm", "job-extra-directives: ['--time 10 # not -t 20']", 600),
        ("slurm", "job-extra-directives: ['-t10', '--comment=\"try -t 1\"']", 600),
        ("slurm", "walltime: 0", None),
        ("slurm", "walltime: 00:12:00:00", None),
        ("pbs", "walltime: '00:20:00'", 1200),
        ("pbs", "walltime: 00:12:00:00", 43200),
        ("pbs", "walltime: '20:00.5'", 1200),
        ("pbs", "walltime: 2h", None),
        ("pbs", "job-extra-directives: ['-l mem=1gb,walltime=600,soft_walltime=60']", 600),
        ("pbs", "job-extra-directives: ['-l walltime=9:00:00']", 1800),  # beside the default
        ("sge", "walltime: '2::'", 7200),
        ("sge", "walltime: 00:12:00:00", None),
        ("sge", "walltime: INFINITY", None),
        ("sge", "resource-spec: s_rt=0:10:0", 600),
        ("lsf", "walltime: 210", 12600),
        ("lsf", "walltime: 1:00/fast-host", None),
        ("lsf", "walltime: '01:00:00'", None),
        ("lsf", "job-extra-directives: ['-We 5']", 1800),
        ("htcondor", "disk: 1GB\n    job-extra-directives: {+MaxRuntime: 2 * 60 * 60}", 7200),
        ("htcondor", "disk: 1GB\n    job-extra-directives: {+MaxRuntime: 2 * $(hour)}", None),
        ("htcondor", "disk: 1GB\n    job-extra-directives: {+MaxRuntime: 2 * Hours}", None),
        (
            "htcondor",
            "disk: 1GB\n    job-extra-directives: {allowed_job_duration: 600, +MaxRuntime: 900}",
            600,
        ),
        ("sge", "walltime: 600", 600),
        ("lsf", "walltime: '02:30'", 9000),
        ("htcondor", "disk: 1GB\n    job-extra-directives: {+MaxRuntime: 1200}", 1200),
        ("htcondor", "disk: 1GB", None),
    ],
)
def test_workers_retire_before_the_walltime(kind, setting, seconds, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(f"jobqueue:\n  {kind}:\n    cores: 1\n    memory: 2GB\n    {setting}\n")
    found = re.findall(
        r"--lifetime (\d+)s --lifetime-stagger (\d+)s", rendered(kind, file, tmp_path)
    )
    if seconds is None:
        assert not found
    else:
        lifetime, stagger = map(int, found[0])
        assert seconds / 2 <= lifetime <= seconds - 45 - stagger
        assert lifetime >= seconds - 600


def test_slurms_variable_goes_before_the_scripts_walltime(monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "10")
    assert DIALECTS["slurm"].walltime("#SBATCH -t 01:00:00") == 600


@pytest.mark.parametrize("limit", ["2 * 60 * 60", "(1 + 2) * 600 - 5", "7 / 2 * 600", "1.5 * 3600"])
def test_a_limit_has_the_value_that_htcondor_gives_it(limit, tmp_path):
    settings = {"job-extra-directives": {"+MaxRuntime": limit, "+Seconds": "$INT(MY.MaxRuntime)"}}
    script = rendered("htcondor", config_file(tmp_path, "htcondor", **settings), tmp_path)
    assert DIALECTS["htcondor"].walltime(script) == int(condor_job(script, tmp_path)["Seconds"])


def test_a_grid_engine_that_tells_nothing_gives_a_warning_with_the_line_to_add(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.warns(daskshard.DaskshardWarning, match='Add "-pe NAME 2" to job-extra-directives'):
        rendered("sge", config_file(tmp_path, "sge"), tmp_path)
    file = config_file(tmp_path, "sge", memory="4GiB", **{"job-extra-directives": ["-pe smp 2"]})
    assert "#$ -l mem_free=2048M" in rendered("sge", file, tmp_path).splitlines()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("jobqueue: {slurm: {cores: 2}}", r"each job's memory.*\n  jobqueue:\n    slurm:\n +cores"),
        ("cores: 2", "has no settings for slurm"),
        ("", "has no settings for slurm"),
        ("jobqueue: [", "not valid YAML"),
        ("jobqueue: {slurm: {wall_time: 5}}", "Did you mean 'walltime'"),
        ("jobqueue: {slurm: {job-script-prologue: ls}}", "must be a list"),
        ("jobqueue: {slurm: {cores: 2, memory: 16}}", "memory must be a size such as 16GB"),
        ("jobqueue: {slurm: {cores: 2, memory: 1GB, processes: 3}}", "a core for each process"),
    ],
)
def test_a_bad_configuration_is_a_wrong_call(text, words, tmp_path, input):
    (tmp_path / "config.yaml").write_text(text)
    cluster = BatchSystem("slurm", 1, tmp_path / "config.yaml")
    with pytest.raises(daskshard.UsageError, match=words):
        daskshard.build(job_of(input), tmp_path / "out", cluster=cluster)


def test_a_file_adds_to_the_usual_configuration_and_leaves_it_as_it_was(tmp_path):
    file = tmp_path / "config.yaml"
    more = {"distributed": {"comm": {"timeouts": {"connect": "77s"}}}}
    file.write_text(json.dumps({"jobqueue": {"slurm": {"memory": "3GiB"}}} | more))
    rendered("slurm", ROOT / "deploy/slurm.yaml", tmp_path)  # dask-jobqueue adds its defaults
    with dask.config.set({"jobqueue.slurm.cores": 3, "jobqueue.slurm.memory": "1GB"}):
        before = copy.deepcopy(dask.config.config)
        script = rendered("slurm", file, tmp_path)
        assert dask.config.config == before
    assert {"#SBATCH --cpus-per-task=3", "#SBATCH --mem=3G"} <= set(script.splitlines())
    exported = next(line for line in script.splitlines() if line.startswith("export"))
    variables = dict(word.split("=", 1) for word in shlex.split(exported)[1:])
    inherited = dask.config.collect([], variables)
    assert dask.config.get("distributed.comm.timeouts.connect", config=inherited) == "77s"


def test_keys_are_for_the_user_alone(tmp_path):
    with configured("slurm", str(config_file(tmp_path, "slurm"))) as (settings, rest):
        JobScripts("slurm", settings, rest, tmp_path).prepare(Security.temporary())
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("*.pem")] == [0o600] * 2


def test_ctrl_c_means_the_same_after_dask_jobqueue_is_imported():
    program = """
import signal, sys
from daskshard.cluster.batch.jobqueue import default_settings

signal.signal(signal.SIGINT, print)
default_settings("slurm")
assert "dask_jobqueue" in sys.modules and signal.getsignal(signal.SIGINT) is print
"""
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True)


@pytest.mark.slow
def test_a_build_in_another_thread_submits_its_jobs(tmp_path, input):
    (tmp_path / "sbatch").write_text('#!/bin/sh\ncp "$1" submitted; echo no such queue; exit 1\n')
    (tmp_path / "sbatch").chmod(0o700)
    config_file(tmp_path, "slurm", **{"interface": "lo", "shared-temp-directory": "keys"})
    program = f"""
import concurrent.futures, daskshard

def build():
    cluster = daskshard.cluster.BatchSystem("slurm", 1, "config.yaml", "0")
    daskshard.build(daskshard.recipes.auto({str(input)!r}), "out", cluster=cluster)

print(concurrent.futures.ThreadPoolExecutor().submit(build).exception())
"""
    variables = environment(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    command = [sys.executable, "-c", program]
    said = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert said.startswith("sbatch refused a job: no such queue\n")
    assert "#SBATCH --cpus-per-task=2" in (tmp_path / "submitted").read_text()


def test_a_machine_that_cannot_submit_gives_a_short_error(tmp_path, input, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = {"interface": "lo", "shared-temp-directory": str(tmp_path / "keys")}
    cluster = BatchSystem("pbs", 2, config_file(tmp_path, "pbs", **settings), "0")
    with pytest.raises(daskshard.DaskshardError, match="There is no qsub here"):
        daskshard.build(job_of(input), tmp_path / "out", cluster=cluster)
    assert not any((tmp_path / "keys").iterdir())

    file = config_file(tmp_path, "pbs", **settings | {"interface": "x9"})
    cluster = BatchSystem("pbs", 2, file, "0")
    with pytest.raises(daskshard.DaskshardError, match=r"Can't start the scheduler: .*x9"):
        daskshard.build(job_of(input), tmp_path / "out", cluster=cluster)
