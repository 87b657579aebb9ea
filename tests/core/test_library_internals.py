"""What `daskshard.core` relies on that its libraries don't document."""

import json
import typing

import pydantic
import pytest

from daskshard import Batches


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_json_names_the_unicode_encoding_of_any_text(encoding):
    for text in ("5", "no JSON"):
        assert json.detect_encoding(text.encode(encoding)) == encoding


def test_pydantic_makes_a_dataclass_without_calling_its_init():
    class Guarded(Batches):
        def __init__(self):
            raise AssertionError("a declaration's __init__ would call itself for ever")

    assert pydantic.TypeAdapter(Guarded).validate_python({"size": 3}).size == 3


def test_a_declarations_hints_lack_the_keyword_only_marker():
    assert list(typing.get_type_hints(Batches)) == ["size", "optimize", "tail_tol", "group_by"]


def test_charset_normalizer_judges_validity_alone_on_a_sample_of_no_length():
    from charset_normalizer import from_bytes

    messy = "\x01#\x02€\x03¤¦\x04" * 20
    options = {"cp_isolation": ["utf-8"], "steps": 1, "preemptive_behaviour": False}
    assert from_bytes(messy.encode(), **options)[0].chaos > 0
    found = from_bytes(messy.encode(), chunk_size=0, **options)[0]
    assert (str(found), found.chaos) == (messy, 0)
