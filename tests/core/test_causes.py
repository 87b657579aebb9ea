"""A stored cause keeps its text, and is shown in a reader's words."""

import json

import pytest

from daskshard.core.causes import cause_in_words
from daskshard.core.declarations import as_data
from daskshard.filters import Finite, Where


@pytest.mark.parametrize(
    ("row_filter", "stored", "shown"),
    [
        (Where("q", below=50), "not q < 50", "failed the cut q < 50"),
        (
            Where("pt", above=20, at_most=250.0),
            "not pt > 20 and <= 250.0",
            "failed the cut pt > 20 and pt <= 250.0",
        ),
        (Where("n", equals=1), "not n == 1", "failed the cut n == 1"),
        (Where("ok", equals=True), "not ok == True", "failed the cut ok is true"),
        (Where("(pt > 2)", equals=True), "not (pt > 2) == True", "failed the cut pt > 2"),
        (Where("s", none_of=["a", "b"]), "not s none_of a, b", "failed the cut s is none of a, b"),
        (Finite(["X", "y"]), "not finite: X, y", "had a NaN, infinite or missing value in X, y"),
    ],
)
def test_a_filters_cause_is_shown_as_what_the_rows_failed(row_filter, stored, shown):
    job = json.loads(json.dumps({"filters": as_data([Finite("other"), row_filter])}))
    assert row_filter.cause == stored
    assert cause_in_words(stored, job) == shown


def test_filters_that_read_alike_keep_their_numbers():
    filters = [Where("n", one_of=[*range(9), last]) for last in (10, 11)]
    words = cause_in_words(f"{filters[1].cause} (filter 2)", {"filters": as_data(filters)})
    assert words == "failed the cut n is one of 0, 1, 2, 3, 4, 5, 6, 7 and 2 more (filter 2)"


@pytest.mark.parametrize(
    ("stored", "job", "shown"),
    [
        ("in no split", {}, "belonged to no split"),
        (
            "cut to balance y",
            {"split": {"balance": "y"}},
            "was left out to balance the classes of y",
        ),
        ("listed to be skipped", {}, "was left out (listed to be skipped)"),
        ("not q < 50", {"filters": [{"type": "newer"}]}, "was left out (not q < 50)"),
    ],
)
def test_every_other_cause_can_follow_a_count_of_rows(stored, job, shown):
    assert cause_in_words(stored, job, rows=1) == shown
