from html.parser import HTMLParser

import pytest

from daskshard.display import markup

HOSTILE = """<script>alert("1")</script> & 'more' </td>"""


class Parsed(HTMLParser):
    """The elements and the pieces of text that a browser would find."""

    def __init__(self, page):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(page)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    "make",
    [
        markup.text,
        markup.caption,
        lambda words: markup.tag("div", markup.tag("b", words)),
        lambda words: markup.tiles({words: "1"}),
        lambda words: markup.tiles({"rows": words}),
        lambda words: markup.table([words], []),
        lambda words: markup.table(["field"], [[words]]),
        lambda words: markup.causes({words: 3}, ("cause", "rows")),
    ],
)
def test_a_users_text_stays_text_and_is_escaped_once(make):
    found = Parsed(make(HOSTILE))
    assert HOSTILE in found.texts
    assert found.elements == Parsed(make("harmless")).elements


def test_an_attribute_cannot_be_broken_out_of():
    found = Parsed(markup.tag("a", title=HOSTILE, kind="wide"))
    assert found.elements == [("a", {"title": HOSTILE, "class": "wide"})]


def test_control_characters_are_spelt_out_and_long_text_is_cut_before_it_is_escaped():
    assert markup.text("a\x1b[31m") == r"a\x1b[31m"
    assert markup.text("<" * 600) == "&lt;" * 600
    assert markup.text("<" * 601) == "&lt;" * 600 + "…"


def test_a_long_table_counts_the_rows_that_it_leaves_out():
    assert Parsed(markup.table(["n"], [[1], [2]], most=2)).texts == ["n", "1", "2"]
    assert Parsed(markup.table(["n"], [[1], [2], [3]], most=1)).texts == ["n", "1", "and 2 more"]


@pytest.mark.parametrize(("whole", "widths"), [(0, [100, 25, 25]), (8000, [50, 12.5, 12.5])])
def test_causes_come_largest_first_with_their_shares(whole, widths):
    counts = {"z": 1000, "never": 0, "most": 4000, "a": 1000}
    found = Parsed(markup.causes(counts, ("cause", "rows"), whole))
    assert found.texts[2:] == ["most", "4,000", "z", "1,000", "a", "1,000"]
    styles = [attributes["style"] for _, attributes in found.elements if "style" in attributes]
    assert styles == [f"width: {width:.1f}%" for width in widths]


@pytest.mark.parametrize(
    ("share", "words"),
    [(0, "0%"), (1e-9, "under 0.1%"), (0.125, "12.5%"), (0.99999, "over 99.9%"), (1, "100%")],
)
def test_only_none_and_all_are_0_and_100_percent(share, words):
    assert markup.percent(share) == words
