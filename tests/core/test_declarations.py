import dataclasses
import inspect
import json
import pickle

import numpy as np
import pytest

from daskshard import Batches, Job, Layout, Split, UsageError
from daskshard.core.declarations import as_data, checker, declaration
from daskshard.filters import Where
from daskshard.sources import Parquet, Tensor
from daskshard.steps import Transpose


@declaration
class Defaults:
    value: bool | int | float = 0
    order: dict[str, int] = dataclasses.field(default_factory=lambda: {"a": 1, "b": 2})
    share: float = 1


def test_every_wrong_call_is_a_usage_error():
    for _ in range(3):
        with pytest.raises(UsageError, match=r"Batches: size: .* not 0"):
            Batches(0)
        with pytest.raises(UsageError, match="sum to 1"):
            Split({"train": 0.5})
        with pytest.raises(UsageError, match="optimise"):
            Batches(optimise=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Batches(True), "a number, not True"),
        (lambda: Batches(np.True_), "a number, not True"),
        (lambda: Batches(2.5), "fractional"),
        (lambda: Split({"train": True}), "a number, not True"),
        (lambda: Transpose("x", [False, True]), "a number, not False"),
        (lambda: Parquet("a", {"x", "y"}), "no order"),
        (lambda: Tensor([{0, 3}]), "no order"),
        (lambda: Parquet(""), "not a path"),
    ],
)
def test_values_that_only_look_right_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_numpy_values_and_single_names_are_taken():
    assert Transpose("x", np.arange(2)) == Transpose("x", [np.int8(0), 1]) == Transpose("x", (0, 1))
    assert Parquet("a", "xy").fields == ("xy",)
    assert Where("a", one_of=[np.True_]).one_of[0] is True


def test_data_keeps_values_that_merely_equal_a_default():
    assert as_data(Defaults(0, {"a": 1, "b": 2}, 1.0)) == {}
    assert as_data(Defaults(False))["value"] is False
    assert repr(as_data(Defaults(-0.0))["value"]) == "-0.0"
    assert list(as_data(Defaults(order={"b": 2, "a": 1}))["order"]) == ["b", "a"]


def test_a_job_survives_json_and_pickling():
    job = Job(
        Parquet("a", [], tensors={"x": Tensor([(0, 3), "9"])}),
        filters=[Where("a", equals=False), Where("b", above=0)],
        split=Split({"val": 0.5, "train": 0.5}),
        layout=Layout(lengths={"x": None}),
    )
    assert repr(checker(Job).validate_python(json.loads(json.dumps(as_data(job))))) == repr(job)
    assert pickle.loads(pickle.dumps(job)) == job
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.seed = 1


def test_a_subclass_is_checked_and_runs_its_own_post_init():
    class Doubled(Batches):
        def __post_init__(self):
            vars(self)["double"] = 2 * self.size

    assert Doubled("4").double == dataclasses.replace(Doubled(1), size=4).double == 8
    with pytest.raises(UsageError, match="size"):
        Doubled(0)


def test_a_declaration_shows_its_signature():
    assert list(inspect.signature(Batches).parameters)[:2] == ["size", "optimize"]
