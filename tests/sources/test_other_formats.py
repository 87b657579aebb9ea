"""The error for a format that no source knows shows lines that read it."""

import json
import textwrap

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.io.wavfile

from daskshard import DaskshardError, recipes
from daskshard.job.reading import read_job
from daskshard.sources import Custom
from tests.sources.support import as_lists, rows_of

FRAME = pd.DataFrame({"v": [0.1 + 0.2, 2.5], "word": ["a", "b"]})
TABLE = {"v": [0.1 + 0.2, 2.5], "word": [b"a", b"b"]}
ROWS, NUMBERED = [[0.1 + 0.2, 2], [3, 4]], {"x": [[0.1 + 0.2, 2], [3, 4]]}
JSON_LINES = '{"v": 0.30000000000000004, "code": "007"}\n{"v": 2.5, "code": "12"}\n'


def advice(path):
    with pytest.raises(DaskshardError) as raised:
        recipes.auto(path)
    lines = str(raised.value).splitlines()
    assert len(lines) <= 7
    return lines


def code_in(lines):
    return textwrap.dedent("\n".join(lines[1:-2]))


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("a.csv", lambda path: FRAME.to_csv(path, index=False), TABLE),
        ("a.tsv", lambda path: FRAME.to_csv(path, index=False, sep="\t"), TABLE),
        ("a.txt", lambda path: FRAME.to_csv(path, index=False, sep=";"), TABLE),
        ("a.txt", lambda path: np.savetxt(path, ROWS, header="x y"), NUMBERED),
        ("a.csv", lambda path: np.savetxt(path, ROWS, delimiter=","), NUMBERED),
        ("a.txt", lambda path: FRAME.to_csv(path, index=False, sep=" "), TABLE),
        ("a.json", lambda path: path.write_text(json.dumps(FRAME.to_dict("records"))), TABLE),
        ("a.feather", FRAME.to_feather, TABLE),
        (
            "a.jsonl",
            lambda path: path.write_text(JSON_LINES),
            {"v": TABLE["v"], "code": [b"007", b"12"]},
        ),
        (
            "a.wav",
            lambda path: scipy.io.wavfile.write(path, 8000, np.arange(3, dtype="i2")),
            {"audio": [[0, 1, 2]], "rate": [8000]},
        ),
        (
            "a.mat",
            lambda path: scipy.io.savemat(path, {"NAME": [[1, 2], [3, 4]]}),
            {"NAME": [[1, 2], [3, 4]]},
        ),
    ],
)
def test_the_lines_in_the_error_read_the_file(tmp_path, name, write, expected):
    write(tmp_path / name)
    exec(code_in(advice(tmp_path / name)), names := {})
    assert as_lists(rows_of(Custom(tmp_path / name, names["read"]))) == expected


def test_the_lines_for_python_and_for_a_job_file_make_one_job(tmp_path, monkeypatch):
    import daskshard

    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("a.csv", index=False)
    *_, python, yaml = lines = advice("a.csv")
    (tmp_path / "reader.py").write_text(code_in(lines))
    (tmp_path / "job.yaml").write_text(yaml.partition(": ")[2].replace("PATHS", "a.csv"))
    in_python = eval(python.partition(": ")[2], {"daskshard": daskshard, "PATHS": "a.csv"})
    for job in (in_python, read_job("job.yaml")):
        assert as_lists(rows_of(job.source)) == TABLE


@pytest.mark.parametrize(
    ("start", "name", "library"),
    [
        (b"SIMPLE  =                    T", "a FITS file", "astropy"),
        (b"GRIB", "a GRIB file", "cfgrib"),
        (b"\x89PNG\r\n", "an image", "PIL"),
        (b"\xff\xd8\xff\xe0", "an image", "PIL"),
        (b"fLaC", "a sound file", "soundfile"),
        (b"\x0e\x03\x13\x01", "an HDF4 file", "pyhdf"),
        (b"\xcd\xf3\x00\x01", "a NASA CDF file", "cdflib"),
    ],
)
def test_other_formats_are_told_by_their_start(tmp_path, start, name, library):
    (tmp_path / "a").write_bytes(start + bytes(20))
    lines = advice(tmp_path)
    assert f"is {name}" in lines[0]
    assert library in lines[1]
    compile(code_in(lines), "reader.py", "exec")


def test_a_job_file_is_not_taken_for_a_table(tmp_path):
    (tmp_path / "job.yaml").write_text("source: {type: parquet, paths: a}\n")
    assert "is a job file" in advice(tmp_path / "job.yaml")[0]
