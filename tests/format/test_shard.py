import subprocess
import sys

from tests.datasets import FORMS, numbered, write_dataset
from tests.support import environment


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
