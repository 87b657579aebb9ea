"""Only our own errors come from a list. Run: python tests/fuzz/fuzz_row_lists.py [CORPUS]"""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path


def main():
    import atheris

    with atheris.instrument_imports(include=["daskshard"]):
        from daskshard import DaskshardError, DaskshardWarning
        from daskshard.planning.row_lists import read_row_lists

    warnings.simplefilter("error")
    warnings.simplefilter("ignore", DaskshardWarning)
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "rows")

    def read(content):
        path.write_bytes(content)
        with contextlib.suppress(DaskshardError):
            rows = read_row_lists({"train": str(path)}, 5000)["train"].tolist()
            assert len(set(rows)) == len(rows)
            assert all(0 <= row < 5000 for row in rows)

    atheris.Setup(sys.argv, read)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
