import numpy as np
import pytest

from daskshard.core.storage.files import Folder


@pytest.mark.parametrize("sync", [False, True])
def test_chunks_of_any_size_from_one_buffer_make_one_file(tmp_path, sync):
    sizes = [0, 5, 2**17 - 5, 0, 2**17, 3, 9 * 10**6, 2**17 + 1, 7]
    content = np.random.default_rng(0).integers(0, 256, sum(sizes), np.uint8)

    def chunks():
        buffer = np.empty(max(sizes), np.uint8)
        for part in np.split(content, np.cumsum(sizes)):
            buffer[: len(part)] = part
            yield buffer[: len(part)].data

    Folder(str(tmp_path)).write("file", chunks(), sync=sync)
    assert (tmp_path / "file").read_bytes() == content.tobytes()


def test_removing_a_folder_follows_no_link(tmp_path):
    for name in ("kept/a", "gone/a", "gone/below/a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for link in ("link", "gone/link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    for name in ("link", "gone", "absent"):
        Folder(str(tmp_path / name)).remove_all()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "link"]
    assert (tmp_path / "kept/a").exists()
