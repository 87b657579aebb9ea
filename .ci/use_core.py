"""Use an install without any extra, in an empty folder: use_core.py commands|readme"""

import json
import re
import subprocess
import sys
from importlib import resources, util
from pathlib import Path

import numpy as np
import pandas as pd

import daskshard

PROJECT = Path(__file__).parents[1]
OPTIONAL = ("tensorflow", "keras", "torch", "uproot", "zarr", "s3fs", "adlfs", "paramiko", "XRootD")


def run(command, fails=False):
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", command], capture_output=True, text=True
    )
    assert bool(done.returncode) == fails, f"{command}\n{done.stdout}{done.stderr}"
    return done.stderr if fails else done.stdout


def assert_names_extra(message, extra):
    assert f"daskshard[{extra}]" in message, message
    assert len(message.splitlines()) <= 3, message


def commands():
    run("daskshard demo")
    x = np.arange(100.0)
    pd.DataFrame({"x": x}).to_parquet("rows.parquet")
    assert "100 rows" in run("daskshard inspect rows.parquet")
    run("daskshard init rows.parquet --standardize x > job.yaml")
    run("daskshard build job.yaml -o out --row-id id --workers 1")
    run("daskshard verify out && daskshard inspect out")
    run("daskshard report out -o report.html && test -s report.html")
    run("daskshard export out -o arrays --format npy")
    assert "42.0" in run("daskshard trace out rows.parquet 42")

    loader, prepare = daskshard.load("out"), daskshard.preprocessing("out")
    for found in (loader[0]["x"], prepare({"x": x})["x"], np.load("arrays/x.npy")):
        np.testing.assert_allclose(found, (x - x.mean()) / x.std(), rtol=1e-6)
    assert loader.origin([42]).row.tolist() == [42]

    Path("events.root").write_bytes(b"root" + bytes(300))
    Path("maps.zarr").mkdir()
    Path("maps.zarr/.zgroup").write_text(json.dumps({"zarr_format": 2}))
    for name, extra in {"events.root": "root", "maps.zarr": "zarr"}.items():
        assert_names_extra(run(f"daskshard inspect {name}", fails=True), extra)
        assert_names_extra(run(f"daskshard build {name} -o no --quiet", fails=True), extra)
    adapters = {"to_keras": "tensorflow", "to_tensorflow": "tensorflow", "to_torch": "torch"}
    for adapter, extra in adapters.items():
        message = f"{adapter} didn't fail"
        try:
            getattr(loader, adapter)("x")
        except daskshard.DaskshardError as error:
            message = str(error)
        assert_names_extra(message, extra)


def readme():
    """Run its examples, up to the first that needs a framework."""
    text, names = (PROJECT / "README.md").read_text(), {}
    for language, code in re.findall(r"^```(python|bash)\n(.*?)^```", text, re.M | re.DOTALL):
        if re.search("tensorflow|keras|torch", re.sub("#.*", "", code)):
            break
        if language == "bash":
            run(code)
        else:
            exec(code, names)
    built = [path for path in Path().rglob("manifest.json") if path.parts[0] != "demo"]
    assert built, "The README builds no dataset before it needs a framework."


if __name__ == "__main__":
    assert not Path(daskshard.__file__).is_relative_to(PROJECT)
    assert resources.files("daskshard").joinpath("py.typed").is_file()
    assert [name for name in OPTIONAL if util.find_spec(name)] == []
    {"commands": commands, "readme": readme}[sys.argv[1]]()
    print(f"Without any extra: the {sys.argv[1]} ran.")
