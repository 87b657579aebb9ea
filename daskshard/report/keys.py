"""Fields that tell which patient, event or other group a row belongs to."""

from __future__ import annotations

import re

# Each of these names a thing whose rows resemble one another, so that they belong in one split.
_GROUPS = frozenset(
    """
    animal donor eid event evt individual mouse mrn participant patient person ptid recording
    session speaker specimen sub subj subject usubj
    """.split()  # noqa: SIM905
)
_IDENTIFIERS = frozenset({"id", "ids", "uid", "uuid", "key"})
_NUMBERS = frozenset({"code", "idx", "index", "name", "nbr", "no", "nr", "num", "number"})
# An identifier of one of these is a category, which every split should have.
_KINDS = frozenset(
    """
    category channel class flavor flavour label lepton mother parent particle pdg process species
    target tau token type
    """.split()  # noqa: SIM905
)


def is_named_like_key(name: str) -> bool:
    """Tell whether a field is named like the identifier of a group of rows.

    Examples
    --------
    >>> [is_named_like_key(name) for name in ("patient", "jets.eventNumber", "station_id")]
    [True, True, True]
    >>> [is_named_like_key(name) for name in ("patient_age", "event.met", "pdgId", "valid")]
    [False, False, False, False]
    """
    *_, before, last = "", "", *_words(name)
    return names_a_group(name) or (last in _IDENTIFIERS and before not in _KINDS)


def names_a_group(name: str) -> bool:
    """Tell whether a field is named for a patient, an event or the like, and not just as an id."""
    *_, before, last = "", "", *_words(name)
    if last in _IDENTIFIERS | _NUMBERS:
        return before in _GROUPS
    if last.endswith("id") and last.startswith(("patient", "subject")):  # as in `patientstayid`
        return True
    alone = last.removesuffix("id").removesuffix("number")
    return not _GROUPS.isdisjoint((last, alone)) and before not in ("per", "n", "is")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
