"""The benchmarks still run, their checks catch wrong output, and their arithmetic is right."""

import dataclasses
import json
import re
import shutil
import sys

import numpy as np
import pytest

import daskshard
from benchmarks import programs, report, tables
from benchmarks.__main__ import main
from benchmarks.cases import CASES, DEFAULT_CASES
from benchmarks.cases.epochs import write_array
from benchmarks.comparison import Comparison, Contender, Settings
from benchmarks.large_build import building, checking, rows
from benchmarks.large_build.__main__ import route_of
from benchmarks.measuring import alternate, run
from benchmarks.programs import epochs, readers
from benchmarks.simulation.__main__ import in_a_new_process
from benchmarks.simulation.building import simulate
from benchmarks.simulation.sample import measure
from tests.support import ROOT


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return Settings(tmp_path_factory.mktemp("benchmarks"), scale=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", [name for name in DEFAULT_CASES if name != "wide"])
def test_our_contenders_pass_their_checks(case, settings, client, tmp_path, capsys):
    """They run in this process, which spares each the start of a cluster."""
    for comparison in CASES[case](settings):
        ours = [contender for contender in comparison.contenders if contender.ours]
        assert ours
        for number, contender in enumerate(ours):
            out = tmp_path / str(number)
            words = [str(out if word == settings.out else word) for word in contender.command]
            with client.as_current():
                contender.write_inputs()
                programs.call(*words[3:])
            if comparison.measure == "printed":  # such a program checks what it read
                assert float(capsys.readouterr().out) > 0
            else:
                contender.check(out)


@pytest.mark.parametrize("case", CASES)
def test_ratios_name_contenders_of_their_own_comparison(case, settings):
    for comparison in CASES[case](settings):
        names = [contender.name for contender in comparison.contenders]
        assert len(set(names)) == len(names)
        for contender in comparison.contenders:
            assert {name for rivals in contender.against for name in rivals} <= set(names)
            assert contender.without in (None, *names)


@pytest.fixture(scope="module")
def large_build(build, tmp_path_factory):
    """Give a few of its rows' checksum, and their dataset in each order."""
    folder = tmp_path_factory.mktemp("large-build")
    rows.write(folder, 2, 1500)
    jobs = {order: building.job_of(folder, 2, order) for order in ("shuffled", "in order")}
    assert "shuffled into temporary files" in route_of(jobs["shuffled"])
    return rows.checksum_of(folder, 2), {order: build(job) for order, job in jobs.items()}


def test_the_large_build_passes_its_check_in_its_own_order_only(large_build):
    checksum, datasets = large_build
    for order, out in datasets.items():
        checking.check(out, 3000, checksum, order == "shuffled")
        with pytest.raises(AssertionError, match="order"):
            checking.check(out, 3000, checksum, order != "shuffled")


@pytest.mark.parametrize(
    ("field", "target", "source", "complaint"),
    [
        ("id", [0], [1], "lost or repeated"),
        ("id", [0, 1], [1, 0], "checksum"),
        ("x", [5, 131], [131, 5], "checksum"),
        ("x", [5], [6], "wrong values"),
    ],
)
def test_a_misplaced_value_fails_the_large_builds_check(
    field, target, source, complaint, large_build, tmp_path
):
    checksum, datasets = large_build
    out = shutil.copytree(datasets["shuffled"], tmp_path / "out")
    (shard,) = out.glob("val-*.tfrecord")
    right = daskshard.load(out, "val")[0][field].reshape(-1)
    wrong = right.copy()
    wrong[target] = right[source]
    shard.write_bytes(shard.read_bytes().replace(right.tobytes(), wrong.tobytes()))
    with pytest.raises(AssertionError, match=complaint):
        checking.check(out, 3000, checksum, True)


@pytest.mark.slow
def test_the_simulated_workers_sleep_for_every_row_of_every_pass(tmp_path, capfd):
    sample = in_a_new_process(measure, tmp_path, 8)
    assert min(sample.seconds.values()) > 0
    seconds = {"survey": 0, "summarize": 1e-9, "regroup": 2e-9, "write": 4e-9}
    in_a_new_process(simulate, 0.02, 4, sample._replace(seconds=seconds), tmp_path)
    # Those are 20 files of 2^23 rows, and their tasks are far fewer than their 640 pieces.
    tasks, work = re.search(r"(\d+) tasks, ([\d.]+) s of work", capfd.readouterr().out).groups()
    assert int(tasks) < 320
    assert float(work) == pytest.approx(20 * 2**23 * 7e-9, abs=0.06)


def test_the_manual_names_every_case():
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert [case for case in CASES if f"`{case}`" not in page] == []


TABLE = tables.Table(files=4, file_rows=2500, columns=3)
ORDER = np.random.default_rng(0).permutation(TABLE.rows)


def prepared(order=ORDER, cut=9000, fitted=9000, label_shift=0):
    """Return a reader of what NumPy makes of the table."""
    floats, labels = TABLE.whole()
    floats, labels = floats[:, order].astype(float), np.roll(labels[order], label_shift)
    floats = (floats - floats[:, :fitted].mean(1)[:, None]) / floats[:, :fitted].std(1)[:, None]
    rows = {"train": slice(cut), "val": slice(cut, None)}
    return lambda _, split: (floats[:, rows[split]].astype("f4"), labels[rows[split]])


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"order": ORDER[1:]}, "lost or repeated"),
        ({"order": np.append(ORDER[1:], ORDER[1])}, "lost or repeated"),
        ({"order": np.sort(ORDER)}, "no shuffle"),
        ({"cut": 8000}, "90 to 10"),
        ({"fitted": TABLE.rows}, "by the training rows"),
        ({"label_shift": 1}, "left their rows"),
    ],
)
def test_a_wrong_table_fails_its_check(mistake, complaint):
    TABLE.check_prepared(prepared(), None)
    with pytest.raises(AssertionError, match=complaint):
        TABLE.check_prepared(prepared(**mistake), None)


@pytest.mark.parametrize(
    ("numbers", "rows", "complaint"),
    [
        ([3, 1, 2], [3, 1, 2], "lost or repeated"),
        ([3, 1, 1, 1], [3, 1, 1, 1], "lost or repeated"),
        ([0, 1, 2, 3], [0, 1, 2, 3], "aren't shuffled"),
        ([3, 1, 2, 0], [3, 1, 0, 2], "wrong values"),
    ],
)
def test_a_wrong_epoch_fails_its_check(numbers, rows, complaint, tmp_path, monkeypatch):
    write_array(tmp_path, 4, (2,))
    batch = np.load(tmp_path / "x.npy")[rows], np.array(numbers)
    monkeypatch.setattr(readers, "loader", lambda *_: lambda epoch: [batch])
    with pytest.raises(AssertionError, match=complaint):
        epochs.second_epoch("loader", None, "[2]", tmp_path / "digests.npy")


def test_the_cpu_of_a_grandchild_counts():
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {spin!r}])"
    assert run([sys.executable, "-c", parent]).cpu >= 0.29


def test_contenders_take_turns_and_a_missing_one_is_named(tmp_path):
    log = tmp_path / "log"
    a, b, c = (Contender(name, ["sh", "-c", f"printf {name} >>{log}; echo 2"]) for name in "abc")
    c = dataclasses.replace(c, needs="a_peer_that_is_not_installed")
    result = alternate(Comparison("", [a, b, c], "printed", "ms", 1e3), tmp_path / "out", 3)
    assert log.read_text() == "ababab"
    assert report.each_run(result["contenders"]["b"]) == [2000] * 3
    printed = report.table({"case": "", **result})
    assert "c is left out" in printed
    assert 'pip install ".[bench]"' in printed


def test_a_ratio_is_to_the_faster_peer():
    def contender(*figures, against=()):
        return {"against": against, "without": None, "runs": [{"figure": own} for own in figures]}

    peers = {"slow": contender(1, 9, 9), "fast": contender(4, 6, 8), "floor": contender(1, 1, 1)}
    ours = contender(2, 2, 4, against=[["slow", "fast", "absent"], ["floor"], ["absent"]])
    assert list(report.ratios(ours, peers)) == [
        "3.00 times as fast as fast (2.00 to 3.00)",
        "2.00 times as long as floor (2.00 to 4.00)",
    ]


@pytest.mark.slow
def test_saved_results_print_as_they_did(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    saved = str(tmp_path / "results.json")
    options = ["--scale", "0.001", "--runs", "1", "--data", str(tmp_path), "--save", saved]
    main(["columns", "--only", "converts", *options])
    printed = capsys.readouterr().out
    (result,) = json.loads((tmp_path / "results.json").read_text())
    assert list(result["contenders"]) == ["daskshard converts"]
    assert "| daskshard converts |" in printed
    main(["--show", saved])
    assert capsys.readouterr().out == printed
