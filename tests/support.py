"""What many tests need: the command line, other programs, and TensorFlow's view of a shard."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def environment(**more):
    """For a child process that must import this checkout."""
    return {**os.environ, "PYTHONPATH": str(ROOT), **more}


def run_cli(*words, **options):
    """Run `daskshard` in a process of its own."""
    command = [sys.executable, "-m", "daskshard", *map(str, words)]
    options = {"env": environment(), "timeout": 300, **options}
    return subprocess.run(command, capture_output=True, text=True, **options)


def invoke_cli(*words):
    """Run `daskshard` in this process, for commands that start no cluster."""
    from click.testing import CliRunner

    from daskshard.cli import cli

    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


def program(name):
    """The path of a system program; without it, the test skips."""
    return shutil.which(name) or pytest.skip(f"needs the program {name}")


def qkeras_python():
    """The Python of an environment with the `qkeras` extra; without one, the test skips."""
    return os.environ.get("DASKSHARD_QKERAS_PYTHON") or pytest.skip(
        "needs DASKSHARD_QKERAS_PYTHON, a Python with the qkeras extra"
    )


def manifest_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def shard_paths(folder, split="train"):
    return [Path(folder, shard["name"]) for shard in manifest_of(folder)["splits"][split]["shards"]]


def shard_bytes(folder):
    """Every shard's content, by name."""
    splits = manifest_of(folder)["splits"].values()
    return {s["name"]: Path(folder, s["name"]).read_bytes() for v in splits for s in v["shards"]}


def tensorflow_batches(folder, dtypes, split="train", compression=""):
    """The records of the `batches` layout as TensorFlow alone parses them: dicts of arrays."""
    import tensorflow as tf

    spec = {name: tf.io.FixedLenFeature([], tf.string) for name in dtypes}
    paths = list(map(str, shard_paths(folder, split)))
    return [
        {name: tf.io.parse_tensor(example[name], dtype).numpy() for name, dtype in dtypes.items()}
        for record in tf.data.TFRecordDataset(paths, compression_type=compression)
        for example in [tf.io.parse_single_example(record, spec)]
    ]
