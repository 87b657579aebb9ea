"""Every Python and shell example in the README and the manual runs, page by page."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, environment

BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

# One process for a page's Python, so that its blocks share their names.
RUNNER = """
import subprocess
for number, (language, code) in enumerate({blocks!r}, 1):
    if language == "bash":
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
    else:
        exec(compile(code, f"block {{number}}", "exec"))
"""


@pytest.fixture(scope="module")
def demo_input(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(
        [sys.executable, "-m", "daskshard", "demo", folder], check=True, env=environment()
    )
    return folder / "input"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if BLOCK.search(p.read_text())],
    ids=lambda p: f"{p.parent.name}-{p.stem}" if "docs" in p.parts else p.stem,
)
def test_examples_run(page, tmp_path, demo_input):
    blocks = BLOCK.findall(page.read_text())
    if any("daskshard demo" in code for _, code in blocks):
        shutil.copytree(demo_input, tmp_path / "demo" / "input")
    path = f"{Path(sys.executable).parent}:{environment()['PATH']}"
    done = subprocess.run(
        [sys.executable, "-c", RUNNER.format(blocks=blocks)],
        cwd=tmp_path,
        env=environment(PATH=path),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
