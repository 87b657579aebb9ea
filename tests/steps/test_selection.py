"""Filters and splits see derived fields, of which only the needed ones are made."""

import numpy as np
import pytest

from daskshard import DaskshardError
from daskshard import steps as s
from daskshard.core.batch import Masked
from daskshard.core.schema import schema_of
from daskshard.filters import Where
from daskshard.steps.pipeline import Pipeline
from daskshard.steps.selection import Selection

BATCH = {
    "a": np.arange(6),
    "b": Masked(np.arange(6) % 3, np.arange(6) == 4),
    "image": np.ones((6, 9)),
}
ALL = np.ones(6, bool)


def selection(derive, *filters):
    pipeline = Pipeline(filters, tuple(derive), len(derive)).for_input(schema_of(BATCH))[0]
    return Selection(pipeline, schema_of(BATCH))


def test_only_the_fields_behind_those_that_decide_are_read():
    derive = [s.Compute("c", "2 * a"), s.Compute("d", "image + 1"), s.Compute("e", "c + 1")]
    assert list(selection(derive, Where("e", above=0)).inputs()) == ["a"]
    assert list(selection(derive, Where("b_missing", equals=False)).inputs(["d"])) == ["b", "image"]
    assert list(selection(derive).inputs()) == []


def test_a_filter_spares_a_later_step_the_rows_that_it_would_fail_on():
    derive, guard, cut = [s.Compute("c", "12 // a")], Where("a", above=0), Where("c", below=5)
    places, fields, dropped = selection(derive, guard, cut).select(BATCH, ALL, ["c"])
    assert (places.tolist(), fields["c"].tolist()) == ([3, 4, 5], [4, 3, 2])
    assert dropped == {"not a > 0": 1, "not c < 5": 2}
    with pytest.raises(DaskshardError, match="divided by zero"):
        selection(derive, cut, guard).select(BATCH, ALL)


def test_steps_keep_their_order_whatever_that_of_the_filters():
    derive = [s.Compute("c", "a + 1"), s.Compute("a", "10 * a")]
    chosen = selection(derive, Where("a", above=15), Where("c", below=5))
    assert chosen.select(BATCH, ALL).places.tolist() == [2, 3]


def test_a_name_may_be_freed_and_used_again():
    derive = [s.Compute("c", "a + 1"), s.Drop("a"), s.Copy("c", "a")]
    assert selection(derive, Where("a", equals=3)).select(BATCH, ALL).places.tolist() == [2]


def test_a_step_may_read_no_field_or_all():
    constant = selection([s.Compute("one", "1")]).select(BATCH, BATCH["a"] > 3, ["one"])
    assert constant.fields["one"].tolist() == [1, 1]
    own = s.Function(lambda batch: {"total": batch["image"].sum(1) + batch["a"]})
    assert selection([own], Where("total", above=12)).select(BATCH, ALL).places.tolist() == [4, 5]


def test_a_step_waits_for_the_filter_that_needs_it_whatever_its_place():
    derive = [s.Compute("c", "12 // a"), s.Rename("b", "d"), s.Compute("e", "d + 1")]
    tests = Where("e", below=3), Where("a", above=0), Where("c", below=5)
    assert selection(derive, *tests).select(BATCH, ALL).places.tolist() == [3]


def test_a_field_that_a_later_step_uses_up_is_there_for_an_earlier_one():
    derive = [s.Compute("c", "2 * a"), s.Rename("a", "d")]
    chosen = selection(derive, Where("d", above=1), Where("c", below=8))
    assert chosen.select(BATCH, ALL).places.tolist() == [2, 3]
