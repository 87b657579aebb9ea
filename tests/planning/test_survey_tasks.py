"""The survey's tasks are few, and yet enough for the cluster and for files that are read whole."""

import pytest

from daskshard.core.storage.files import File
from daskshard.planning.survey_tasks import Share
from daskshard.sources import Custom, Parquet
from daskshard.sources.file_source import FileInput


def cut(source, sizes, threads):
    inputs = [FileInput((File(f"/{n}", size, "1"),)) for n, size in enumerate(sizes)]
    tasks = Share.of(source, inputs, threads).cut(inputs)
    assert [number for task in tasks for number in task] == list(range(len(sizes)))
    return tasks


@pytest.mark.slow
@pytest.mark.parametrize(("files", "size"), [(1000, 10**9), (10_000, 10**9), (100_000, 10**4)])
def test_each_of_a_hundred_workers_gets_a_few_tasks(files, size):
    assert 100 <= len(cut(Parquet("/"), [size] * files, 100)) <= 600


def test_large_files_among_small_ones_are_in_tasks_apart():
    tasks = cut(Parquet("/"), [10**9] * 10 + [10] * 1000 + [0], 2)
    assert tasks[:10] == [range(n, n + 1) for n in range(10)]


def test_a_users_reader_gets_little_to_read_in_a_task():
    assert max(map(len, cut(Custom("/", len), [10**8] * 1000, 2))) == 3
