"""Each file meets its own partner, wherever that lies, or else there is a message."""

import functools
import http.server
import threading

import fsspec
import pandas as pd
import pytest

from daskshard import DaskshardError
from daskshard.sources import Parquet, PathField
from tests.sources.support import surveyed

KINDS = ("pixels", "labels")


def write(folder, kind, numbers=(1, 2)):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        pd.DataFrame({kind: [number]}).to_parquet(folder / f"{kind}_{number}.parquet")
        (folder / f"._{kind}_{number}.parquet").write_bytes(b"\0\5\26\7")
    return folder


def located(paths, **options):
    inputs, warnings = Parquet(paths, partner=KINDS, **options).locate()
    return [tuple(file.path for file in input.files) for input in inputs], warnings


def pairs(pixels, labels, numbers=(1, 2)):
    return [(f"{pixels}/pixels_{n}.parquet", f"{labels}/labels_{n}.parquet") for n in numbers]


@pytest.mark.parametrize("above", ["data", "pixels", "labels", "pixels_and_labels/pixels_v2"])
@pytest.mark.parametrize(
    "layout",
    [
        ("pixels", "labels"),
        ("pixels/pixels", "labels/labels"),
        ("pixels/pixels", "labels"),
        ("pixels", "labels/labels"),
        ("run_pixels/2024", "run_labels/2024"),
    ],
)
def test_partners_in_sibling_folders_are_found_however_the_input_is_named(tmp_path, above, layout):
    top = tmp_path / above
    pixels, labels = (write(top / own, kind) for own, kind in zip(layout, KINDS, strict=True))
    write(top / "__MACOSX" / layout[0], "._pixels")
    outer = top / layout[0].partition("/")[0]
    ways = [top, outer, pixels, [labels, pixels], pixels / "*.parquet", top / "**/*.parquet"]
    for paths in [*ways, sorted(top.iterdir())]:
        assert located(paths) == (pairs(pixels, labels), [])


def test_partners_are_found_at_a_url(tmp_path):
    write(tmp_path / "pixels/pixels", "pixels")
    write(tmp_path / "labels", "labels")
    top = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path), top, recursive=True)
    for paths in (top, f"{top}/pixels", f"{top}/pixels/*/*.parquet"):
        assert located(paths) == (pairs(f"{top}/pixels/pixels", f"{top}/labels"), [])


def test_a_glob_on_a_web_server_gives_pairs_that_can_be_read(tmp_path):
    pytest.importorskip("aiohttp", reason="needs the package aiohttp")
    for kind in KINDS:
        write(tmp_path / kind / kind, kind)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        top = f"http://127.0.0.1:{server.server_port}"
        try:
            for glob in (f"{top}/pixels/pixels/*.parquet", f"{top}/*/*/*.parquet"):
                assert located(glob) == (pairs(f"{top}/pixels/pixels", f"{top}/labels/labels"), [])
                source = Parquet(glob, partner=KINDS)
                found = source.describe(source.locate()[0][1], 2**20, False)
                rows = source.read_rows(found.pieces[0], found.schema)
                assert {name: list(own) for name, own in rows.items()} == {k: [2] for k in KINDS}
        finally:
            server.shutdown()


def test_no_partner_is_sought_in_another_bucket(tmp_path):
    for kind in KINDS:
        local = write(tmp_path / kind, kind)
        fsspec.filesystem("memory").put(str(local), f"memory://{kind}-bucket", recursive=True)
    with pytest.raises(DaskshardError, match="has no partner"):
        located("memory://pixels-bucket")


def test_links_to_folders_are_followed_and_are_no_second_candidate(tmp_path):
    top = tmp_path / "top"
    pixels = write(top / "pixels/pixels", "pixels")
    (top / "labels").symlink_to(write(tmp_path / "elsewhere", "labels"))
    (tmp_path / "elsewhere/labels").symlink_to(".")
    (tmp_path / "short").symlink_to(pixels)
    assert located(top) == (pairs(pixels, top / "labels"), [])
    assert located(tmp_path / "short") == (pairs(tmp_path / "short", top / "labels"), [])


def test_sets_with_the_same_names_keep_their_own_partners(tmp_path):
    folders = [[write(tmp_path / one / kind, kind) for kind in KINDS] for one in "ab"]
    assert located(tmp_path) == ([*pairs(*folders[0]), *pairs(*folders[1])], [])
    for file in folders[1][1].iterdir():
        file.unlink()
    with pytest.raises(DaskshardError, match=r"b/pixels/pixels_1\.parquet has no partner"):
        located(tmp_path)


def test_another_sets_labels_are_not_taken_for_missing_ones(tmp_path):
    pixels = write(tmp_path / "pixels_study/pixels/pixels", "pixels")
    write(tmp_path / "labels_study/labels/labels", "labels")
    with pytest.raises(DaskshardError, match="has no partner"):
        located(pixels)
    labels = write(tmp_path / "pixels_study/labels", "labels")
    assert located(pixels) == (pairs(pixels, labels), [])
    write(labels, "pixels")
    with pytest.raises(DaskshardError, match=r"seems to belong to the pixels_1\.parquet beside it"):
        located(pixels)


def test_folders_of_unrelated_names_are_paired_in_silence_only_if_both_are_given(tmp_path):
    images, truth = write(tmp_path / "images", "pixels"), write(tmp_path / "truth", "labels")
    assert located([images, truth]) == (pairs(images, truth), [])
    found, (warning,) = located(tmp_path)
    assert found == pairs(images, truth)
    assert "by their names alone" in warning
    with pytest.raises(DaskshardError, match=r"has no partner .* give its folder too"):
        located(images)
    write(tmp_path / "more", "pixels")
    with pytest.raises(DaskshardError, match=r"could be the partner of .*images.* and of .*more"):
        located(tmp_path)


def test_halves_of_two_sets_are_not_paired_in_silence(tmp_path):
    pixels, labels = write(tmp_path / "a/pixels", "pixels"), write(tmp_path / "b/labels", "labels")
    found, (warning,) = located([tmp_path / "a", tmp_path / "b"])
    assert found == pairs(pixels, labels)
    assert "by their names alone" in warning
    assert located([pixels, labels / "labels_*"]) == (found, [])
    with pytest.raises(DaskshardError, match=r"or \S*/a/labels/labels_1\.parquet"):
        located(pixels)


def test_pairs_that_are_read_as_one_table_get_a_pointer(tmp_path):
    for kind in KINDS:
        write(tmp_path, kind)
    with pytest.raises(DaskshardError, match=r"share none.*`partner`"):
        surveyed(Parquet(tmp_path))


def test_two_possible_partners_are_refused_until_one_is_given(tmp_path):
    pixels = write(tmp_path / "pixels", "pixels")
    write(tmp_path / "labels", "labels")
    inner = write(tmp_path / "labels/labels", "labels")
    for paths in (tmp_path, pixels):
        with pytest.raises(DaskshardError, match=r"more than one .*labels/labels/labels_1"):
            located(paths)
    found, (warning,) = located([pixels, inner])
    assert found == pairs(pixels, inner)
    assert f"and not with {tmp_path}/labels/labels_1.parquet" in warning


def test_a_partner_beside_its_file_is_still_taken_but_a_rival_is_told(tmp_path):
    both = write(write(tmp_path / "pixels", "pixels"), "labels")
    write(tmp_path / "labels", "labels")
    found, (warning,) = located(both)
    assert found == pairs(both, both)
    assert f"and not with {tmp_path}/labels/labels_1.parquet" in warning
    with pytest.raises(DaskshardError, match="more than one possible partner"):
        located(tmp_path)


def test_a_gap_in_one_folder_of_partners_is_not_filled_from_another(tmp_path):
    pixels = write(tmp_path / "pixels", "pixels")
    write(tmp_path / "labels", "labels", [2])
    newer = write(tmp_path / "newer", "labels", [1])
    with pytest.raises(DaskshardError, match=r"no partner .*newer/labels_2\.parquet"):
        located([pixels, newer])
    write(tmp_path / "labels/labels", "labels", [1])
    with pytest.raises(DaskshardError, match="partly in"):
        located(pixels)


def test_a_file_of_either_kind_without_its_partner_gets_a_message(tmp_path):
    pixels, labels = write(tmp_path / "pixels", "pixels"), write(tmp_path / "labels", "labels")
    write(labels, "labels", [3])
    with pytest.raises(DaskshardError, match=r"labels_3\.parquet has no partner"):
        located(tmp_path)
    found, (warning,) = located(pixels)
    assert found == pairs(pixels, labels)
    assert warning.endswith("labels/labels_3.parquet.")
    write(pixels, "pixels", [3, 4])
    assert located(pixels / "pixels_[12].parquet") == (pairs(pixels, labels), [])
    with pytest.raises(DaskshardError, match=r"pixels_4.* no partner .*labels/labels_4\.parquet"):
        located(pixels)


@pytest.mark.parametrize("match", [r"pixels_(\d)", r"_(\d)\.", r"(\w+)\.parquet"])
def test_path_fields_go_by_the_first_file_of_a_pair(tmp_path, match):
    pixels, _ = (write(tmp_path / kind, kind) for kind in KINDS)
    for paths in (tmp_path, pixels):
        source = Parquet(paths, partner=KINDS, path_fields={"n": PathField(match)})
        inputs, warnings = source.locate()
        assert ([input.constants["n"] for input in inputs], warnings) == ([0, 1], [])


def test_a_set_that_a_path_field_leaves_out_offers_no_partners(tmp_path):
    kept, _ = (write(write(tmp_path / one, "pixels"), "labels") for one in "ab")
    found, _ = located(tmp_path, path_fields={"set": PathField(r"/([ab])/\w+\.", {"a": 0})})
    assert found == pairs(kept, kept)


def test_a_partner_that_the_pattern_leaves_out_is_not_called_skipped(tmp_path):
    write(tmp_path, "pixels"), write(tmp_path, "labels")
    assert located(tmp_path, pattern="**/pixels_*") == (pairs(tmp_path, tmp_path), [])
    write(tmp_path, "labels", [3])
    assert located(tmp_path, pattern="**/pixels_*")[1] == [
        f"Skipped files that aren't parquet named **/pixels_*: {tmp_path}/labels_3.parquet."
    ]
