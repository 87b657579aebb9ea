"""A stand-in for a field that a user's function had in the build, and doesn't have now.

Leaving the field out would let a loop over the batch, or `batch.get`, quietly give other values.
The stand-in can be handed on, and what is computed from it is absent too. Any use that could
reach another field's values is noted, and stops the function.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Absent(NDArrayOperatorsMixin):
    """The values of the field `name`. Each use that needs them adds the name to `uses`."""

    def __init__(self, name: str, uses: list[str]) -> None:
        self._absent_name, self._uses = name, uses

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._uses.append(self._absent_name)  # the function may catch the error
        raise LookupError(self._absent_name)

    def _result(self, changeable: Iterable[Any]) -> Absent:
        """Return the result of a call, unless that might write into a real array."""
        if any(type(argument) is np.ndarray for argument in changeable):
            self._refuse()
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Absent:
        return self._result(inputs[:1] if method == "at" else options.get("out", ()))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Absent:
        return self if function is np.where else self(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Absent:
        return self._result([*args, *kwargs.values()])

    def __getattr__(self, name: str) -> Absent:
        if name.startswith("_"):  # a library asks whether it follows some protocol
            raise AttributeError(name)
        return self

    def __getitem__(self, key: Any) -> Absent:
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __repr__(self) -> str:
        return f"<absent {self._absent_name}>"

    def __copy__(self, memo: Any = None) -> Absent:
        return self

    __deepcopy__ = __copy__
    __array__ = __bool__ = __len__ = __iter__ = __contains__ = __hash__ = _refuse
    __index__ = __int__ = __float__ = __complex__ = __str__ = __format__ = _refuse
    __class__ = property(_refuse)  # type: ignore[assignment]  # which `isinstance` asks for


def absent_name(value: Any) -> str | None:
    """Return the name of the absent field that a value comes from, if it does."""
    return value._absent_name if type(value) is Absent else None
