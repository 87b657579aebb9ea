"""The survey makes few tasks, shares a join among them, and tells of files as one task would."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardError, DaskshardWarning, Job, sources
from daskshard.cluster.connection import Connection
from daskshard.display.progress import Progress
from daskshard.engine.survey import survey
from tests.sources.netcdf.support import cube, run


def tables(folder, count):
    folder.mkdir(exist_ok=True)
    for n in range(count):
        pq.write_table(pa.table({"x": [n], "y": [0.5]}), folder / f"p{n}.parquet")
    return folder


def series(folder, count):
    for n in range(count):
        run(folder / f"{n}.nc", [2 * n, 2 * n + 1], format="NETCDF3_CLASSIC")
    return sources.NetCDF(folder, window=2)


@pytest.fixture
def surveyed(client, monkeypatch):
    """Survey a source for two workers, and give that, each round's tasks, and the progress."""
    rounds, submit = [], Connection.submit

    def counting(self, function, items, *more, **options):
        rounds.append(len(items))
        return submit(self, function, items, *more, **options)

    def run(source):
        connection, progress = Connection(client, workers=2), Progress()
        plan = survey(Job(source), source.locate()[0], None, {}, connection, progress)
        stage = progress.stages["survey"]
        return plan.survey, rounds, (stage.done, stage.total)

    monkeypatch.setattr(Connection, "submit", counting)
    return run


def test_many_files_take_few_tasks_and_few_copies_of_their_fields(surveyed, tmp_path):
    found, rounds, progress = surveyed(sources.Parquet(tables(tmp_path, 320)))
    assert (rounds, progress) == ([16], (320, 320))
    assert [str(piece.input) for piece in found.pieces] == list(map(str, found.inputs))
    assert len({id(description.schema) for description in found.descriptions}) == 16


def test_a_series_is_shared_among_tasks_and_its_files_count_as_progress(surveyed, tmp_path):
    found, rounds, progress = surveyed(series(tmp_path, 32))
    assert (rounds, progress, found.rows) == ([16, 1], (32, 32), 32)


def test_a_series_of_few_small_files_takes_one_task(surveyed, tmp_path):
    assert surveyed(series(tmp_path, 3))[1] == [1]


@pytest.mark.slow
def test_a_shared_series_goes_on_without_its_bad_files(build, tmp_path):
    source = series(tmp_path / "in", 20)
    for n in (0, 19):
        (tmp_path / f"in/{n}.nc").write_bytes(b"CDF\x01 and no more")
    with pytest.raises(DaskshardError, match=r"(?s)2 files can't be read.*/0\.nc.*/19\.nc"):
        build(Job(source))
    with pytest.warns(DaskshardWarning, match="without 2 bad files"):
        out = build(Job(source, skip_bad_files=2))
    expected = cube(range(2, 38)).reshape(18, 2, 2, 3)
    np.testing.assert_array_equal(daskshard.load(out, batch_size=99)[0]["v"], expected)


@pytest.mark.slow
def test_a_file_that_kills_workers_is_told_from_the_others_of_its_task(tmp_path):
    class Crashing(sources.Parquet):
        def describe(self, input, piece_bytes, exact):
            if str(input).endswith("/p46.parquet"):
                os._exit(1)
            return super().describe(input, piece_bytes, exact)

    job = Job(Crashing(tables(tmp_path / "in", 47)))
    with pytest.raises(DaskshardError, match=r"survey-files on [^,]*/p46\.parquet, most likely"):
        daskshard.build(job, tmp_path / "out", workers=1, quiet=True)


def test_what_the_parts_of_a_series_hold_never_reaches_the_client(
    surveyed, client, tmp_path, monkeypatch
):
    """It has every time step, and so may be larger than the client's memory."""
    gathered, gather = [], client.gather
    monkeypatch.setattr(
        client, "gather", lambda own, **how: gathered.extend(own) or gather(own, **how)
    )
    assert surveyed(series(tmp_path, 32))[1] == [16, 1]
    assert len(gathered) == 1
