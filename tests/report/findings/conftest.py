import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskshard import DaskshardWarning, Job, sources
from daskshard.report.contents import read_contents
from daskshard.report.findings import findings_of


@pytest.fixture
def findings(build, tmp_path):
    """`findings(columns or source, steps, **job)` builds, and gives the findings by title.

    The build's own warnings are left out, so that a test sees what the report finds by itself.
    """

    def run(source, steps=(), **options):
        if isinstance(source, dict):
            lists = {
                name: own.tolist() for name, own in source.items() if getattr(own, "ndim", 1) > 1
            }
            pq.write_table(pa.table(source | lists), tmp_path / "in.parquet")
            source = sources.Parquet(tmp_path / "in.parquet")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DaskshardWarning)
            out = build(Job(source, steps=steps, **options))
        found = {finding.title: finding for finding in findings_of(read_contents(out))}
        found.pop("The build warned", None)
        return found

    return run
