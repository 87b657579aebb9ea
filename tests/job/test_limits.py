import subprocess
import sys

import pytest

from daskshard.job import syntax
from daskshard.planning import row_lists
from daskshard.planning.row_lists.row_list import NUMBER_LIMIT
from tests.support import environment

# Arrow and OpenBLAS reserve address space that they never use, so the cap is on data.
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
from daskshard import DaskshardError, read_job
from daskshard.planning.row_lists import read_row_lists
for path in sys.argv[1:]:
    try:
        read_job(path) if path.endswith(".yaml") else read_row_lists({"train": path}, 10**12)
    except DaskshardError as error:
        print(error)
"""


def aliases(first, more, levels):
    """Return YAML in which each level repeats the one before, wherever `more` has an @."""
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {more.replace('@', f'*a{n}')}\n" for n in range(levels)
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_each_limit_refuses_within_two_gigabytes(tmp_path):
    npy = b"{'descr': '<i8', 'fortran_order': False, 'shape': (99999999999,), }\n"
    cases = {
        "large.yaml": (syntax.SIZE_LIMIT + 1, "limit of 8 MiB"),
        "deep.yaml": ("[" * 10**6, "limit of 20 levels"),
        "deep_aliases.yaml": (aliases("x", "[@]", 999), "limit of 20 levels"),
        "many.yaml": ("[" + "0," * syntax.VALUE_LIMIT + "]", "limit of 200,000 values"),
        "aliases.yaml": (aliases("x", "[@,@,@,@,@,@,@,@,@]", 15), "limit of 200,000 values"),
        "merges.yaml": (aliases("{k: v}", "{<<: [@,@,@,@,@,@,@,@]}", 9), "limit of 200,000"),
        "texts.yaml": (aliases("x" * 10**5, "[@,@,@,@,@,@,@,@,@]", 4), "values or 8 MiB"),
        "loop.yaml": ("a: &a [*a]", "*a is read as a YAML alias, but no anchor"),
        "large.csv": (row_lists.SIZE_LIMIT + 1, "limit of 256 MiB"),
        "many.csv": (b"1\n" * (NUMBER_LIMIT + 1), "limit of 25,000,000 numbers"),
        "claim.npy": (b"\x93NUMPY\1\0" + bytes([len(npy), 0]) + npy, "cut short"),
    }
    for name, (content, _) in cases.items():
        with open(tmp_path / name, "wb") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
    command = [sys.executable, "-c", CAPPED, *cases]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True)
    for line, (name, (_, message)) in zip(output.splitlines(), cases.items(), strict=True):
        assert name in line
        assert message in line
