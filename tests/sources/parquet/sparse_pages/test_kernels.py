"""Kernels are compiled once, load without Numba, and never run code that could crash."""

import subprocess
import sys

import numpy as np
import pytest

from daskshard.sources.parquet.sparse_pages import compiling, kernels
from daskshard.sources.parquet.sparse_pages.unchecked import load_word, move_16
from daskshard.sources.parquet.sparse_pages.values import count_by_row
from tests.support import environment


@pytest.fixture(autouse=True)
def compiled(tmp_path, monkeypatch):
    """The names of the kernels that are compiled, starting from an empty cache."""
    names, compile_kernel = [], compiling.compile_kernel

    def watched(function, *others):
        names.append(function.__name__)
        return compile_kernel(function, *others)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "compile_kernel", watched)
    kernels._loaded.cache_clear()
    yield names
    kernels._loaded.cache_clear()


def counted():
    """Run a kernel as a new process would."""
    kernels._loaded.cache_clear()
    counts = np.zeros(3, np.int64)
    count_by_row(np.array([2, 0, 2], np.uint32), counts)
    return counts.tolist()


@pytest.mark.slow
def test_a_later_process_imports_no_numba():
    assert counted() == [1, 0, 2]
    program = """
import sys, numpy as np
from daskshard.sources.parquet.sparse_pages.groups import count_by_row
count_by_row(np.array([1, 1], np.uint32), counts := np.zeros(2, np.int64))
print(counts, "numba" in sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert said == "[0 2] False\n"


def test_code_that_is_damaged_or_of_other_sources_is_compiled_anew(tmp_path, compiled, monkeypatch):
    assert (counted(), counted(), len(compiled)) == ([1, 0, 2], [1, 0, 2], 1)
    (file,) = (tmp_path / "daskshard").iterdir()
    sound = file.read_bytes()
    for number, damaged in enumerate([b"", sound[:-1], sound[:99] + b"?" + sound[100:]]):
        file.write_bytes(damaged)
        assert (counted(), counted(), len(compiled)) == ([1, 0, 2], [1, 0, 2], 2 + number)
    monkeypatch.setattr(kernels, "_source_digest", lambda: "another")
    assert (counted(), len(compiled)) == ([1, 0, 2], 5)


def test_no_code_without_its_checks_is_run_or_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.BOUNDSCHECK", 0)
    with pytest.raises(RuntimeError, match="no machine code"):
        counted()
    assert not list(tmp_path.rglob("*.kernel"))


def test_a_cache_that_cant_be_written_costs_only_time(tmp_path, compiled):
    (tmp_path / "daskshard").write_text("in the way")
    assert (counted(), counted(), len(compiled)) == ([1, 0, 2], [1, 0, 2], 2)


def test_arrays_of_any_type_and_rank_arrive_whole_and_are_checked():
    @kernels.kernel
    def pick(cube, row, line):
        line[len(line) - 1] = cube[1, row, 3]
        return cube.size - row

    for dtype in np.uint8, np.float64:
        cube, line = np.arange(24, dtype=dtype).reshape(2, 3, 4), np.zeros(2, np.int16)
        assert (pick(cube, 2, line), line.tolist()) == (22, [0, 23])
    with pytest.raises(ValueError, match="pick met damage"):
        pick(cube, 3, line)
    with pytest.raises(TypeError, match="contiguous"):
        pick(cube[:, ::2], 1, line)


def test_the_instructions_do_what_their_python_says():
    def shifted(data):
        move_16(data, 1, 6)
        return load_word(data, 3)

    ours, pythons = np.arange(200, 230, dtype=np.uint8), np.arange(200, 230, dtype=np.uint8)
    assert kernels.kernel(shifted)(ours) == shifted(pythons) < 0
    assert ours.tolist() == pythons.tolist()


def halved(data):
    return data[0] / 2


def logarithms(data):
    data[0] = np.log1p(data[1])


@pytest.mark.parametrize("function", [halved, logarithms])
def test_code_with_another_result_or_needing_libraries_is_refused_once(function, compiled, caplog):
    caplog.set_level("DEBUG", kernels.__name__)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"{function.__name__} has no machine code"):
            kernels.kernel(function)(np.ones(2))
    assert f"TypeError: {function.__name__} is" in caplog.text
    assert compiled == [function.__name__]
