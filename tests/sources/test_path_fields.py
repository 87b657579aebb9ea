"""A tag in a path gives the number that was asked for, and its field says what numbers mean."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskshard
from daskshard import DaskshardError, UsageError
from daskshard.core.meaning.meaning import Meaning
from daskshard.job.reading import read_job
from daskshard.job.template import job_text
from daskshard.sources import Parquet, PathField
from daskshard.sources.path_fields import tag_meanings
from tests.sources.support import rows_of

SUBJECT = r"sub-(.+)\.parquet"


def subjects(folder, tags, **options):
    for tag in tags:
        pq.write_table(pa.table({"v": [0]}), folder / f"sub-{tag}.parquet")
    return Parquet(folder, path_fields={"pid": PathField(SUBJECT, **options)})


def test_numbers_gives_each_tag_its_own_number(tmp_path):
    source = subjects(tmp_path, ["012", "7", "-3", 2**63 - 1], numbers=True)
    assert sorted(rows_of(source)["pid"].tolist()) == [-3, 7, 12, 2**63 - 1]
    inputs, warnings = source.locate()
    assert warnings == []
    classes = (("-3", -3), ("7", 7), ("012", 12), (str(2**63 - 1), 2**63 - 1))
    assert source.constant_meanings(inputs) == {"pid": Meaning(classes=classes, fixed_numbers=True)}


@pytest.mark.parametrize(
    ("tag", "cause"),
    [("1.5", "not a whole number"), ("1_0", "not a whole number"), (2**63, "too large for int64")],
)
def test_numbers_refuses_a_tag_that_is_no_int64(tmp_path, tag, cause):
    with pytest.raises(DaskshardError, match=f"sub-{tag}.parquet.*'pid'.*{cause}"):
        subjects(tmp_path, [1, tag], numbers=True).locate()


def test_values_and_numbers_exclude_each_other():
    with pytest.raises(UsageError, match="Give one of them"):
        PathField(SUBJECT, {"1": 1}, numbers=True)


def test_two_tags_with_one_number_are_reported(tmp_path):
    (warning,) = subjects(tmp_path, ["01", "1", "2"], numbers=True).locate()[1]
    assert "01 and 1" in warning


def test_values_must_be_int64():
    with pytest.raises(
        UsageError, match=f"gives 'a' the number {2**63}, which doesn't fit in int64"
    ):
        PathField(SUBJECT, {"a": 2**63})


@pytest.mark.parametrize(("end", "runs"), [("", [7, 1]), ("[^/]*$", [1])])
def test_a_tag_is_sought_in_the_whole_path(tmp_path, end, runs):
    folder = tmp_path / "run-7" / "a"
    folder.mkdir(parents=True)
    for name in ("calib", "run-01"):
        pq.write_table(pa.table({"v": [0]}), folder / f"{name}.parquet")
    source = Parquet(folder, path_fields={"run": PathField(rf"run-(\d+){end}", numbers=True)})
    assert rows_of(source)["run"].tolist() == runs


@pytest.mark.parametrize(
    ("values", "meaning"),
    [
        (None, Meaning(classes=(("b2", 0), ("b10", 1)))),
        (
            {"c": 9, "b2": 5, "b10": 5},
            Meaning(classes=(("b2", 5), ("b10", 5), ("c", 9)), fixed_numbers=True),
        ),
    ],
)
def test_tags_are_the_fields_classes(tmp_path, values, meaning):
    source = subjects(tmp_path, ["b10", "b2"], values=values)
    inputs, _ = source.locate()
    assert source.constant_meanings(inputs) == {"pid": meaning}
    assert tag_meanings(source.path_fields, list(map(str, inputs))) == {"pid": meaning}


def test_classes_keep_their_numbers_when_a_later_field_leaves_a_file_out(tmp_path):
    subjects(tmp_path, ["a", "b_cat"])
    fields = {"pid": PathField(r"sub-([ab])"), "pet": PathField(r"_(cat)\.")}
    source = Parquet(tmp_path, path_fields=fields)
    assert rows_of(source)["pid"].tolist() == [1]
    assert source.constant_meanings(source.locate()[0])["pid"].classes == (("b", 1),)


def test_numbers_lasts_through_a_job_file(tmp_path):
    job = daskshard.Job(subjects(tmp_path, [12], numbers=True))
    (tmp_path / "job.yaml").write_text(job_text(job))
    assert read_job(tmp_path / "job.yaml") == job
