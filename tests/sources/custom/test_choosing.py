"""A user's reader gets the files that they would expect, and hears of all others."""

import fsspec
import pytest

from daskshard import DaskshardError
from daskshard.sources import Custom


@pytest.fixture(params=["disk", "url"])
def chosen(request, tmp_path):
    """`chosen(names, below, **options)` gives the names that are taken, and the warnings."""
    folder = str(tmp_path) if request.param == "disk" else f"memory://{tmp_path.name}"

    def choose(names, below="", **options):
        for name in names.split():
            with fsspec.open(f"{folder}/{name}", "w") as file:
                file.write("content")
        paths = [f"{folder}/{one}" for one in below.split()] or folder
        inputs, warnings = Custom(paths, len, **options).locate()
        taken = " ".join(str(input).removeprefix(f"{folder}/") for input in inputs)
        return taken, " ".join(warnings).replace(f"{folder}/", "")

    return choose


@pytest.mark.parametrize(
    ("names", "below", "taken"),
    [
        ("10.csv 2.csv", "", "2.csv 10.csv"),
        ("a.csv README.txt LICENSE job.yaml reader.py", "", "a.csv"),
        ("a.csv README.md", "*", "a.csv"),
        ("cat/1.png dog/1.PNG labels.csv notes.txt", "", "cat/1.png dog/1.PNG"),
        ("1.json 2.json plot.png", "", "1.json 2.json"),
        ("run.001 run.002 run.log", "", "run.001 run.002"),
        ("r1/a.csv r1/README r2/a.csv", "r*", "r1/a.csv r2/a.csv"),
        ("a.jpg b.jpeg", "*.jp*g", "a.jpg b.jpeg"),
        ("a.yaml b.yaml", "*.yaml", "a.yaml b.yaml"),
        ("README.md", "README.md", "README.md"),
        ("a.jpg _DSC1.jpg more/_DSC2.jpg", "", "a.jpg"),
        ("a.jpg _DSC1.jpg", "*.jpg", "a.jpg"),
        ("a.jpg _DSC1.jpg", "*.jpg _*.jpg", "a.jpg _DSC1.jpg"),
    ],
)
def test_each_file_is_taken_or_named_in_a_warning(chosen, names, below, taken):
    found, warnings = chosen(names, below)
    assert found == taken
    others = set(names.split()) - set(taken.split())
    assert [name for name in others if name not in warnings] == []
    assert bool(warnings) == bool(others)


def test_markers_and_hidden_files_need_no_word(chosen):
    assert chosen("a.csv _SUCCESS .DS_Store a.csv.crc") == ("a.csv", "")


def test_a_file_that_is_named_twice_is_read_once(chosen):
    assert chosen("a.csv", "a.csv *.csv") == (
        "a.csv",
        "Files that were named or linked twice are read once: a.csv.",
    )


@pytest.mark.parametrize("names", ["1.png 2.png 1.json 2.json", "data.fits labels.json"])
def test_where_two_endings_could_be_the_data_a_pattern_must_say(chosen, names):
    with pytest.raises(DaskshardError, match=r'several kinds of file: \d of \*\..*pattern "\*\*/'):
        chosen(names)
    found, warnings = chosen(names, pattern="**/*.json")
    assert found.split() == [name for name in names.split() if name.endswith(".json")]
    assert warnings.startswith("Skipped files that aren't named **/*.json: ")


def test_a_folder_without_data_says_what_it_holds(chosen):
    with pytest.raises(DaskshardError, match="No files found at"):
        chosen("")
    with pytest.raises(DaskshardError, match=r"No data files found at .*, only README\.md"):
        chosen("README.md")


def test_a_broken_link_is_an_error_whatever_its_ending(tmp_path):
    (tmp_path / "a.png").write_text("")
    (tmp_path / "b.png").symlink_to(tmp_path / "not fetched")
    with pytest.raises(DaskshardError, match=r"b\.png is a broken link"):
        Custom(tmp_path, "reader:read").locate()
