"""The troubleshooting page quotes real messages, so that a search for one finds its entry."""

import ast
import re

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_each_quoted_message_is_in_the_source():
    texts = "\n".join(
        node.value
        for path in (ROOT / "daskshard").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    symptoms = "\n".join(re.findall(r"(?m)^\| (.*?) \|", page))
    quotes = re.findall(r'"(.*?)"', symptoms)
    parts = [part.strip() for quote in quotes for part in quote.split("...")]
    assert len(quotes) > 30
    assert [part for part in parts if part not in texts] == []
