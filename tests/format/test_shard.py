import subprocess
import sys

import pytest

from daskshard.format.index import parse_index
from daskshard.format.manifest import Shard
from tests.datasets import FORMS, numbered, write_dataset
from tests.support import environment

SHARD = Shard("a.tfrecord", rows=2, records=2, bytes=50)


def test_an_index_gives_its_records_offsets():
    assert parse_index(b"0 20\n20 30\n", SHARD).tolist() == [0, 20, 50]


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"0 50\n",
        b"0 20\n21 30\n",
        b"0 20\n20 31\n",
        b"0 5\n5 45\n",
        b"0 60\n60 -10\n",
        b"0 20\n20 " + b"9" * 20,
    ],
)
def test_an_index_that_does_not_fill_its_shard_is_refused(text):
    assert parse_index(text, SHARD) is None


def test_reading_any_layout_imports_no_arrow(tmp_path):
    folders = [
        write_dataset(
            tmp_path / (layout + packing), numbered(5), layout=layout, compression=packing
        )
        for layout, packing in FORMS
    ]
    script = """
import sys, daskshard
for folder in sys.argv[1:]:
    list(daskshard.load(folder)), daskshard.verify(folder)
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *folders], env=environment(), check=True)
