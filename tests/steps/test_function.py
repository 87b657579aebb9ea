"""A user's own step runs anywhere, is checked, and is never run by reading about it."""

import functools
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pydantic
import pytest

from daskshard import steps as s
from daskshard.core.batch import Sparse
from daskshard.core.declarations import as_data
from daskshard.errors import DaskshardError, UsageError
from tests.steps.columns import assert_rows, ragged, run
from tests.support import environment

BATCH = {"a": np.arange(4.0), "t": np.array([b"x", b"yy", b"x", b"z"], object)}
MODULE = """
import own_helper

def step(batch, shift=0):
    return {"a": own_helper.scaled(batch["a"]) + shift}
"""
HELPER = "FACTOR = {}\ndef scaled(values):\n    return values * FACTOR\n"


def beside(folder, factor=2, **options):
    """Return the step as a job file in `folder` would give it."""
    folder.mkdir(exist_ok=True)
    (folder / "own_steps.py").write_text(MODULE)
    (folder / "own_helper.py").write_text(HELPER.format(factor))
    data, context = {"function": "own_steps:step", **options}, {"folder": str(folder)}
    return pydantic.TypeAdapter(s.Function).validate_python(data, context=context)


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, **{"env": environment(), **options})


def test_a_module_beside_the_job_file_runs_in_a_process_without_it(tmp_path):
    step = beside(tmp_path, options={"shift": 1})
    step.dependencies()
    for file in tmp_path.iterdir():
        file.unlink()
    code = "import pickle, sys; s, b = pickle.load(sys.stdin.buffer); print(s.apply(b, {})['a'])"
    assert python(code, input=pickle.dumps((step, BATCH))) == b"[1. 3. 5. 7.]\n"


def test_modules_of_one_name_in_two_folders_stay_apart(tmp_path):
    for factor in (2, 3):
        step = beside(tmp_path / str(factor), factor)
        assert_rows(run([step], BATCH).batch["a"], BATCH["a"] * factor)
    assert not {"own_steps", "own_helper"} & sys.modules.keys()


def test_importing_a_step_leaves_this_process_and_the_folder_as_they_were(tmp_path, monkeypatch):
    step = beside(tmp_path)
    (tmp_path / "own_helper.py").write_text(
        HELPER.format(2) + "import os\nos.environ['IMPORTED'] = 'yes'\nprint('Hello')\n"
    )
    monkeypatch.setenv("IMPORTED", "no")
    assert_rows(run([step], BATCH).batch["a"], BATCH["a"] * 2)
    assert os.environ["IMPORTED"] == "no"
    assert {file.name for file in tmp_path.iterdir()} == {"own_steps.py", "own_helper.py"}


def test_a_module_may_have_the_name_of_one_of_pythons(tmp_path):
    beside(tmp_path)
    (tmp_path / "signal.py").write_text(MODULE)
    step = s.Function("signal:step", folder=tmp_path)
    assert_rows(run([step], BATCH).batch["a"], BATCH["a"] * 2)
    first = step.dependencies()
    assert step.dependencies() == first
    (tmp_path / "own_helper.py").write_text(HELPER.format(3))
    assert step.dependencies() != first
    assert_rows(run([step], BATCH).batch["a"], BATCH["a"] * 3)


@pytest.mark.parametrize(
    ("module", "code", "words"),
    [
        ("abrupt", "import os; os._exit(3)", "exit code 3"),
        (
            "unguarded",
            "import os, daskshard.steps as s\n"
            "s.Function('unguarded:f', folder=os.path.dirname(__file__)).dependencies()",
            "runs its own job when it is imported",
        ),
    ],
)
def test_a_module_that_cannot_be_imported_apart_gets_an_error(module, code, words, tmp_path):
    (tmp_path / f"{module}.py").write_text(code)
    with pytest.raises(DaskshardError, match=words):
        s.Function(f"{module}:f", folder=tmp_path).dependencies()


def test_an_edit_changes_the_digest_and_the_result(tmp_path):
    step = beside(tmp_path, 2)
    first = step.dependencies()
    assert step.dependencies() == first
    beside(tmp_path, 3)
    assert step.dependencies() != first
    assert_rows(run([step], BATCH).batch["a"], BATCH["a"] * 3)


SCRIPT = """
import dataclasses, numpy as np
from daskshard.steps import Function
NAMES = {"a", "b", "c", "d"}
@dataclasses.dataclass
class Shift:
    by: np.ndarray
    def __call__(self, batch):
        return {n: v + self.by + 1 for n, v in batch.items() if n in NAMES or n in {"p", "q"}}
print(Function(Shift(np.ones(2))).dependencies())
"""


@pytest.mark.slow
def test_the_digest_of_a_scripts_code_is_the_same_in_every_run():
    scripts = SCRIPT, "\n\n" + SCRIPT, SCRIPT.replace("+ 1", "+ 2")
    same, moved, edited = (
        python(script, env=environment(PYTHONHASHSEED=str(n))) for n, script in enumerate(scripts)
    )
    assert same == moved != edited


def test_values_that_a_callable_holds_are_in_its_digest():
    def closure(factor):
        return lambda batch: {"a": batch["a"] * factor}

    for make in (closure, lambda factor: functools.partial(dict, factor=factor)):
        one, again, other = (s.Function(make(n)).dependencies() for n in (1, 1, 2))
        assert one == again != other


def test_declaring_listing_and_pickling_a_step_run_nothing(tmp_path):
    (tmp_path / "loud.py").write_text("raise SystemExit('ran')")
    (step,) = s.steps_from_data(as_data([s.Function("loud:f", folder=tmp_path)]), "manifest")
    assert pickle.loads(pickle.dumps(step)) == step
    with pytest.raises(DaskshardError, match=r"SystemExit: ran \(loud.py, line 1\)"):
        step.dependencies()


def test_types_are_right_for_a_function_that_fails_or_misleads_on_no_rows():
    def step(batch):
        assert batch["a"].max() >= 0
        batch["a"] *= 2
        sizes = np.array([len(text) for text in batch["t"]])
        return {**batch, "size": sizes, "upper": [text.decode().upper() for text in batch["t"]]}

    result = run([s.Function(step)], BATCH, [0, 1, 1]).batch
    assert result["size"].dtype == np.int64
    assert result["upper"].tolist() == [b"X", b"YY", b"X", b"Z"]
    assert result["a"].tolist() == [0, 2, 4, 6]


def test_ragged_rows_are_lists_and_sparse_rows_are_arrays():
    def step(batch):
        return {"r": [row[1:] for row in batch["r"]], "s": batch["s"] * 2}

    batch = {"r": ragged([[1, 2, 3], [], [4]], int), "s": Sparse.from_dense(np.eye(3))}
    result = run([s.Function(step)], batch, [1, 1]).batch
    assert_rows(result["r"], [[2, 3], [], []])
    assert isinstance(result["s"], Sparse)
    assert_rows(result["s"], np.eye(3) * 2)


def test_a_function_that_needs_real_rows_states_its_types():
    def step(batch):
        return {**batch, "n": np.array([{b"x": 1, b"yy": 2, b"z": 3}[t] for t in batch["t"]])}

    with pytest.raises(DaskshardError, match=r"gave int64 for 'n', where float64.*`makes`"):
        run([s.Function(step)], BATCH)
    result = run([s.Function(step, makes={"n": "int64"})], BATCH, [0, 2]).batch
    assert list(result) == ["a", "t", "n"]
    assert result["n"].tolist() == [1, 2, 1, 3]


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda b: {"a": b["a"][b["a"] > 0]}, "gave 3 rows of 'a' for 4"),
        (lambda b: {"a": b["a"][:1]}, "must keep every row"),
        (lambda b: None, "Return the batch"),
        (lambda b: {"a": 1}, "one value for all rows"),
        (lambda b: {"a": b["a"].astype(object)}, "objects of type float"),
        (lambda b: {"a": b["a"].astype("datetime64[s]")}, "datetime64"),
        (lambda b: b["A"], r"KeyError: 'A' \(.*, line \d+\)"),
        (lambda b: LOCK and b, "can't be sent to workers"),
        ("nowhere.steps:f", "neither in .* nor installed"),
        ("json:lods", "Did you mean 'loads'"),
        ("json:__name__", "no function"),
    ],
)
def test_a_faulty_function_gets_a_short_error(function, words):
    with pytest.raises(DaskshardError, match=words) as caught:
        run([s.Function(function)], BATCH)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("options", [{"function": "f"}, {"function": "m:f", "makes": {"a": "int"}}])
def test_a_faulty_declaration_is_refused_at_once(options):
    with pytest.raises(UsageError):
        s.Function(**options)
