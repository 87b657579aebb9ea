import codecs
import random

import pytest

from daskshard import DaskshardError
from daskshard.core.text import decode_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
WESTERN = ["données", "Übung", "ÅÄÖ", "°C", "€", "“x”", "µm", "17", "8.", "###", "*~*", "a:", "\n"]
OTHER = ["行", "训练集", "データ", "обучение", "χ²", "→", "✓", "😀", "\u200b"]


def decoded(content):
    blocks, is_unicode = decode_text(content, "file")
    return "".join(blocks), is_unicode


def random_texts(words):
    rng = random.Random(0)
    for _ in range(300):
        chosen = rng.choices(words, k=rng.choice([1, 2, 3, 10, 1000]))
        yield rng.choice("#s1") + rng.choice(["", " "]).join(chosen)


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_read_exactly_however_odd_it_looks(encoding):
    for text in ["5", "5\n", "59.", "# €\n", "# coding: cp1252 é", *random_texts(WESTERN + OTHER)]:
        assert decoded(text.encode(encoding)) == (text, True)


def test_other_bytes_are_windows_1252():
    for text in random_texts(WESTERN):
        assert decoded(text.encode("cp1252")) == (text, text.isascii())


def test_bytes_that_windows_1252_lacks_leave_the_rest_readable():
    text, is_unicode = decoded("行\n17\n".encode("shift-jis"))
    assert text.endswith("\n17\n")
    assert not is_unicode


def test_a_byte_order_mark_is_dropped_even_before_other_bytes():
    assert decoded(codecs.BOM_UTF8 + b"17 # \xe9")[0] == "17 # é"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_large_text_is_judged_by_all_its_bytes(encoding):
    text = "1\n" * 5_100_000 + "€"  # the library takes another path from 10 MB on
    same = decoded(text.encode(encoding))[0] == text
    assert same


def test_every_line_end_becomes_one_line_feed():
    assert decoded(b"a\r\nb\rc\r\r\nd\n\re\r\x1a")[0] == "a\nb\nc\nd\n\ne\n"


def test_a_line_end_may_straddle_two_blocks():
    assert decoded(b"1" + b"\r\n" * 2**20)[0].count("\n") == 2**20


@pytest.mark.parametrize("encoding", UNICODE)
def test_an_empty_text_is_empty(encoding):
    assert decoded("".encode(encoding))[0] == ""


@pytest.mark.parametrize("content", [b"12\n3\0\n", b"\x1f\x8b\x08", "17".encode("utf-16")[:-1]])
def test_what_is_no_text_is_refused(content):
    with pytest.raises(DaskshardError, match=r"rows\.csv is a binary file, or is cut short"):
        decode_text(content, "rows.csv")
