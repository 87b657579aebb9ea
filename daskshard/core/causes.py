"""Why rows were dropped: the causes that a manifest stores, and how they are shown to people.

Filters and jobs come as data here, as a manifest has them, so that every layer can word a cause.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from daskshard.core.wording import listing

IN_NO_SPLIT = "in no split"
_SIGNS = {"above": ">", "at_least": ">=", "below": "<", "at_most": "<=", "equals": "=="}
_LISTS = {"one_of": "is one of", "none_of": "is none of"}


def filter_cause(options: Mapping[str, Any]) -> str:
    """Return the cause under which a filter's rows are stored. Datasets hold it, so it is fixed."""
    if options["type"] == "finite":
        return f"not finite: {listing(options['fields'])}"
    tests = (
        f"{_SIGNS[name]} {value}" if name in _SIGNS else f"{name} {listing(value)}"
        for name, value in given_tests(options).items()
    )
    return f"not {options['field']} {' and '.join(tests)}"


def balance_cause(field: str) -> str:
    """Return the cause under which the rows that `balance` drops are stored."""
    return f"cut to balance {field}"


def given_tests(where: Mapping[str, Any]) -> dict[str, Any]:
    """Return the tests that a `Where` has, by the names of their options."""
    return {name: where[name] for name in (*_SIGNS, *_LISTS) if where.get(name) is not None}


def condition_in_words(where: Mapping[str, Any]) -> str:
    """Spell what a row must pass, as in `pt > 20 and pt <= 250`."""
    field, tests = str(where["field"]), given_tests(where)
    if len(tests) == 1 and tests.get("equals") is True:
        # The field is the condition. A recipe names such a field by its expression, in brackets.
        return field[1:-1] if field[:1] + field[-1:] == "()" else f"{field} is true"
    return " and ".join(
        f"{field} {_SIGNS[name]} {value}"
        if name in _SIGNS
        else f"{field} {_LISTS[name]} {listing(value)}"
        for name, value in tests.items()
    )


def cause_in_words(cause: str, job: Mapping[str, Any], rows: int = 2) -> str:
    """Say why rows were dropped, in words that can follow "12 rows" or "most of them".

    The `job` is a manifest's `origin.job`, or `as_data` of a `Job`. The number of `rows` only
    chooses between "was" and "were".

    Examples
    --------
    >>> job = {"filters": [{"type": "where", "field": "pt", "above": 20}]}
    >>> cause_in_words("not pt > 20", job)
    'failed the cut pt > 20'
    """
    were = "was" if rows == 1 else "were"
    if cause == IN_NO_SPLIT:
        return "belonged to no split"
    try:
        for number, options in enumerate(job.get("filters", ()), 1):
            own = filter_cause(options)
            if cause in (own, f"{own} (filter {number})"):
                return _failure(options) + cause.removeprefix(own)
        balanced = (job.get("split") or {}).get("balance")
    except (AttributeError, KeyError, TypeError):  # a damaged job must not hide the count
        balanced = None
    if balanced and cause == balance_cause(balanced):
        return f"{were} left out to balance the classes of {balanced}"
    return f"{were} left out ({cause})"


def _failure(options: Mapping[str, Any]) -> str:
    if options["type"] == "finite":
        return f"had a NaN, infinite or missing value in {listing(options['fields'])}"
    return f"failed the cut {condition_in_words(options)}"
