import pytest

from tests.cluster.builds import contents, job_of, write_input


@pytest.fixture(scope="session")
def input(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input"))


@pytest.fixture(scope="session")
def undisturbed(build, input):
    return contents(build(job_of(input)))
