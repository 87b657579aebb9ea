import pytest

from daskshard.recipes._smartpixels_sample import write_clusters
from tests.support import invoke_cli, run_cli, shard_bytes


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    write_clusters(folder, files=3, rows=40)
    return folder


def test_the_demo_builds_verifies_and_loads(tmp_path):
    done = run_cli("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Dashboard: http://127.0.0.1:" in done.stderr
    assert "X float32 (500, 2, 16, 16), y float32 (500, 4)" in done.stdout
    assert "\n  daskshard report demo/dataset\n" in done.stdout
    assert "is up to date" in invoke_cli("demo", tmp_path / "demo").output


def test_the_demo_replaces_no_one_elses_files(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "input" / "part.0.parquet").write_text("mine")
    assert invoke_cli("demo", tmp_path).exit_code == 1
    assert (tmp_path / "input" / "part.0.parquet").read_text() == "mine"


@pytest.mark.slow
def test_one_and_two_workers_write_the_same_bytes(pixels, tmp_path):
    options = "--recipe smartpixels --time-slices 0,18-19 --standardize --batch-size 25 --shuffle"
    options += " --split train=0.8,val=0.2 --quiet"
    for workers in "12":
        done = run_cli(
            "build", pixels, "-o", tmp_path / workers, *options.split(), "--workers", workers
        )
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    assert (tmp_path / "1/manifest.json").read_text() == (tmp_path / "2/manifest.json").read_text()


def test_a_dry_run_prints_the_plan_and_writes_nothing(pixels, tmp_path):
    options = "--recipe=smartpixels --sensor 16x16 --transpose 0,2,3,1 --dry-run"
    done = invoke_cli("build", pixels, "-o", tmp_path / "out", *options.split())
    assert "X: float32 (16, 16, 20)" in done.stdout
    assert "a worker" in done.stdout
    assert not list(tmp_path.iterdir())


def test_help_lists_the_named_recipes_options():
    assert "--tail-tol" in invoke_cli("build", "--recipe", "smartpixels", "--help").stdout
    assert "\n  INPUT" not in invoke_cli("build", "--help").stdout.partition("Options:")[2]
    assert "--tail-tol" not in invoke_cli("build", "--help").stdout


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--recipe smartpixel", 2, "Did you mean 'smartpixels'?"),
        ("--recipe smartpixels --sensor 16", 2, "expected HxW"),
        ("--recipe smartpixels --batch-size 0", 2, "greater than or equal to 1"),
        ("--split train=0.8,val=0.3", 2, "sum to 1"),
        ("--contiguous", 2, "needs split fractions"),
        ("--time-slices 0", 2, "No such option"),
        ("--recipe smartpixels --sensor 13x21", 1, "--sensor 16x16"),
        ("--fields cotalpha", 1, "Did you mean 'cotAlpha'?"),
        ("--fields cotAlpha --standardize \x1b[2J", 1, "\\x1b[2J"),
    ],
)
def test_errors_are_short_and_have_their_status(pixels, options, status, message):
    done = invoke_cli("build", pixels, "--dry-run", *options.split(" "))
    assert (done.exit_code, done.stdout) == (status, "")
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 4
