"""What the fuzzers share: a corpus to start from, and the errors that aren't findings."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path


def fuzz(prepare, flags):
    """Fuzz the function of bytes that `prepare(scratch)` returns, from the inputs beside it.

    Any error but a `DaskshardError` ends the process with a status other than 0, and the input is
    saved in the working folder. The `flags` are libFuzzer's.
    """
    import atheris

    # libFuzzer ends the process without Python's clean-up, so a parent removes the folder.
    with tempfile.TemporaryDirectory() as scratch:
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        with atheris.instrument_imports(include=["daskshard"]):
            from daskshard import DaskshardError

            parse, seeds = prepare(Path(scratch))
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)

        def run(data):
            with contextlib.suppress(DaskshardError):
                parse(data)

        atheris.Setup([sys.argv[0], str(corpus), "-timeout=60", *flags], run)
        atheris.Fuzz()
