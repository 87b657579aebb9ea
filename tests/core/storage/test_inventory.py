import os

import pytest

from daskshard.core.storage import inventory
from daskshard.core.storage.files import Folder
from daskshard.core.storage.inventory import Inventory, has_files, names_below, subfolders
from tests.core.storage.test_probing import PLACES, assert_right_or_refused

SIZES = {"a": 1, "empty": 0, "train/b": 2, "train/deep/c": 3, ".build/work/staged/0": 4}


@pytest.fixture
def root(tmp_path):
    for name, size in SIZES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    (tmp_path / "hollow/inner").mkdir(parents=True)
    return tmp_path


@pytest.mark.parametrize("scheme", PLACES, ids=["disk", "url"])
def test_no_file_is_taken_for_missing(scheme, root):
    folder, names = Folder(f"{scheme}{root}"), [*SIZES, "absent", "absent/a", "train", "a/a"]

    def ask():
        sizes = list(Inventory(folder).sizes(names))
        return sizes, sorted(names_below(folder)), has_files(folder / "hollow")

    with PLACES[scheme](root) as faults:
        found = assert_right_or_refused(faults, ask)
    assert found == ([*SIZES.values(), *[None] * 4], sorted(SIZES), False)


@pytest.mark.parametrize("scheme", PLACES, ids=["disk", "url"])
def test_only_the_folders_asked_about_are_listed_and_each_once(scheme, root):
    folder = Folder(f"{scheme}{root}")
    with PLACES[scheme](root) as faults, faults.at() as calls:
        files = Inventory(folder)
        assert files.present(["a", "train/b", "train/new"]) == ["a", "train/b"]
        assert files.taken([f"new-{number}" for number in range(100)]) == []
        assert subfolders(folder / ".build") == ["work"]
        assert has_files(folder)
    listed = sorted(place for call, place, _ in calls if call in ("ls", "scandir"))
    assert listed == ["", "", "/.build", "/train"]
    assert len(calls) <= len(listed) + 2


def test_many_sizes_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "_STATUSES_AT_ONCE", 300)
    for size in range(700):
        (tmp_path / str(size)).write_bytes(bytes(size))
    sizes = Inventory(Folder(str(tmp_path))).sizes(list(map(str, range(701))))
    assert list(sizes) == [*range(700), None]


def test_a_name_is_taken_by_whatever_the_disk_finds_under_it(root, monkeypatch):
    (root / "broken").symlink_to("nowhere")
    names, stat = ["A", "broken", "hollow", "new"], os.stat
    assert Inventory(Folder(str(root))).taken(names) == ["broken", "hollow"]
    with monkeypatch.context() as patch:  # a disk that ignores case
        patch.setattr(os, "stat", lambda path, **options: stat(path.replace("/A", "/a"), **options))
        assert Inventory(Folder(str(root))).taken(names) == ["A", "broken", "hollow"]
