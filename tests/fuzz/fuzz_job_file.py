"""Only our own errors come from a job file, and a job that is written out reads back the same.

python -m tests.fuzz.fuzz_job_file -max_total_time=120
"""

import json
import re
import sys
import warnings
from pathlib import Path

from tests.fuzz.harness import fuzz

ROOT = Path(__file__).parents[2]


def job_files():
    """Yield the job of each stored dataset, and every YAML block of the manual."""
    for manifest in sorted(ROOT.glob("tests/promises/datasets/*/manifest.json")):
        yield json.dumps(json.loads(manifest.read_text())["origin"]["job"])
    for page in sorted(ROOT.glob("docs/**/*.md")):
        for block in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            has_source = re.search("^source:", block, re.MULTILINE)
            yield block if has_source else "source: {type: parquet, paths: rows}\n" + block


def prepare(scratch):
    from daskshard import DaskshardError
    from daskshard.job.reading import parse_job
    from daskshard.job.template import job_text

    def read(content):
        job = parse_job(content, "/jobs/job.yaml")
        try:
            again = parse_job(job_text(job).encode(), "/jobs/job.yaml")
        except DaskshardError as error:
            raise AssertionError("The job doesn't read back.") from error
        # NaN equals nothing but in its text, and URLs lose their credentials.
        assert again == job or repr(again) == repr(job) or "://" in repr(job)

    return read, [text.encode() for text in job_files()]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fuzz(prepare, sys.argv[1:])
