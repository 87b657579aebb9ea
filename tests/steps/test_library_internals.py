"""The private and undocumented names of other libraries that the steps rely on."""

import abc
import pickle
import sys

import cloudpickle
import pytest


def test_an_abstract_class_keeps_its_cache_under_the_name_that_digests_leave_out():
    class Abstract(abc.ABC):
        @abc.abstractmethod
        def __call__(self): ...

    assert [name for name in vars(Abstract) if not name.startswith("__")] == ["_abc_impl"]
    with pytest.raises(TypeError):
        pickle.dumps(vars(Abstract)["_abc_impl"])


def test_cloudpickle_lists_by_name_the_modules_that_it_pickles_by_value():
    module = sys.modules[__name__]
    cloudpickle.register_pickle_by_value(module)
    try:
        assert __name__ in cloudpickle.list_registry_pickle_by_value()
    finally:
        cloudpickle.unregister_pickle_by_value(module)
    assert __name__ not in cloudpickle.list_registry_pickle_by_value()
