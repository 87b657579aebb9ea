"""Only our own errors come from a list of rows, and its rows are distinct and in range.

python -m tests.fuzz.fuzz_row_lists -max_total_time=120
"""

import io
import sys
import warnings

from tests.fuzz.harness import fuzz

TEXTS = [
    "0\n2\n4\n",
    "3, 17, 4999",
    "[1, 20, 300]",
    ",0\n0,12\n1,7\n2,40\n",
    '"","x"\n"1",5\n"2","1,200"\n',
    "Training rows\r\n# simulated\r\nrow;\r\n17,0;\r\n18,0;\r\n",
    "1.000000000000000000e+00\n2.5e1\n",
    "0\t8\n1\t9\n2\t11\n",
]


def prepare(scratch):
    import numpy as np

    from daskshard import DaskshardWarning
    from daskshard.planning.row_lists import read_row_lists

    def read(content):
        (scratch / "rows").write_bytes(content)
        rows = read_row_lists({"train": str(scratch / "rows")}, 5000)["train"].tolist()
        assert len(set(rows)) == len(rows)
        assert all(0 <= row < 5000 for row in rows)

    seeds = [text.encode(encoding) for text in TEXTS for encoding in ("utf-8", "utf-16")]
    for dtype in ("<i8", ">u2", "<f4"):
        content = io.BytesIO()
        np.save(content, np.array([4, 1, 9], dtype))
        seeds.append(content.getvalue())
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", DaskshardWarning)
    return read, seeds


if __name__ == "__main__":
    fuzz(prepare, sys.argv[1:])
