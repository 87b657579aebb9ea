import pytest

from tests.generator_scripts import SHAPE, write_file


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    """A folder with one file of simulated clusters, and its rows."""
    folder = tmp_path_factory.mktemp("input")
    return folder, write_file(folder)


@pytest.fixture
def created(one_file, client, tmp_path):
    """`created(cls, name, **options)` creates a folder from that file."""

    def run(cls, name="out", **options):
        places = {"dataset_base_dir": one_file[0], "tfrecords_dir": tmp_path / name}
        with client.as_current():
            return cls(**places | SHAPE | options)

    return run
