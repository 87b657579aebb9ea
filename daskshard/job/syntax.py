"""YAML as a bounded tree of texts, which keep their lines and are given no type yet."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from daskshard.core.storage.urls import redact
from daskshard.core.text import plain_lines
from daskshard.errors import DaskshardError, warn

DEPTH_LIMIT = 20
VALUE_LIMIT = 200_000
SIZE_LIMIT = 8 * 2**20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"the file nests past the limit of {DEPTH_LIMIT} levels."
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")


@dataclass(frozen=True)
class Node:
    """A text, a list or a mapping. An item of a mapping has its key's line."""

    value: str | list[Node] | dict[str, Node]
    line: int
    plain: bool = False
    """Whether it is a text without quotes, which may stand for a number, a boolean or nothing."""


def fault(where: str, line: int, key: str, message: str) -> DaskshardError:
    return DaskshardError(redact(f"{where}, line {line}{f', at {key}' * bool(key)}: {message}"))


def parse(content: bytes, where: str) -> Node:
    text = _decoded(plain_lines(content, where), where)
    # Text that is pasted from a web page often has no-break spaces.
    text = re.sub(r"(?m)(^[ -]*|[:,] *)\xa0[ \xa0]*", lambda gap: gap[0].replace("\xa0", " "), text)
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise fault(where, line, "", f"remove the control character {odd[0]!r}.")
    tree = _Tree(yaml.parse(text, _LOADER), where)
    try:
        documents = [
            tree.node(next(tree.events), 0)
            for event in tree.events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        raise _bad_syntax(error, text, where, tree.key) from None
    documents = [node for node in documents if node.value]
    if not documents:
        raise DaskshardError(f"{where} is empty. `daskshard init INPUT` prints a job file.")
    if len(documents) > 1:
        raise fault(where, documents[1].line, "", "a second job starts here. Give each its file.")
    return documents[0]


def _decoded(content: bytes, where: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        warn(f"{where}, line {line} isn't UTF-8, so the file was read as Windows-1252.")
        return content.decode("cp1252", "replace")


def _bad_syntax(error: Any, text: str, where: str, key: str) -> DaskshardError:
    lines, start = text.split("\n"), error.context_mark
    number = error.problem_mark.line
    fix = "Check the indentation, and put texts with any of :#*,[]{} in quotes."
    if re.match(r"[ -]*\t", lines[min(number, len(lines) - 1)]):
        return fault(where, number + 1, key, "the line is indented with a tab. Use spaces.")
    if "nesting" in error.problem:  # libyaml looks ahead, and may meet its own limit first
        return fault(where, number + 1, key, _TOO_DEEP)
    if "escape" in error.problem or "hex" in error.problem:
        fix = "Put a text with backslashes in single quotes."
    elif start and re.search("flow|quoted|simple key", error.context):
        number = start.line
        fix = "Close each bracket and quote, and follow each key with a colon and a space."
    return fault(where, number + 1, key, f"this isn't YAML ({error.problem}). {fix}")


class _Tree:
    """Builds nodes from the parser's events, and counts an alias as all that it stands for."""

    def __init__(self, events: Iterator[Any], where: str) -> None:
        self.events, self.where = events, where
        self.key = ""
        self.values = self.characters = self.deepest = 0
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}

    def fault(self, line: int, message: str) -> DaskshardError:
        return fault(self.where, line, self.key, message)

    def grow(self, line: int, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > DEPTH_LIMIT:
            raise self.fault(line, _TOO_DEEP)
        if self.values > VALUE_LIMIT or self.characters > SIZE_LIMIT:
            raise self.fault(
                line,
                f"with aliases spelt out, the file is past the limit of {VALUE_LIMIT:,} values or "
                f"{SIZE_LIMIT // 2**20} MiB. Name folders or globs, and ranges of columns.",
            )

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = f"no anchor &{event.anchor:.80} ends before this alias. Quote a glob."
                raise self.fault(line, message)
            node, values, characters, height = self.anchors[event.anchor]
            self.grow(line, values, characters, depth + height)
            return node
        if event.tag is not None and event.tag not in _TEXT_TAGS:
            raise self.fault(line, f"a job file takes no tags. Remove {event.tag!r:.80}.")
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, 0
        self.grow(line, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            if re.search("[\ud800-\udfff]", event.value):
                raise self.fault(line, "a text has an escape that stands for no character.")
            node = Node(event.value, line, not event.style and event.tag is None)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self.children(depth)), line)
        else:
            node = Node(self.mapping(depth), line)
        if event.anchor:
            sizes = self.values - values, self.characters - characters, self.deepest - depth
            self.anchors[event.anchor] = node, *sizes
        self.deepest = max(self.deepest, deepest)
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def mapping(self, depth: int) -> dict[str, Node]:
        items: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key in (children := self.children(depth)):
            if not isinstance(key.value, str):
                raise self.fault(key.line, "a key must be a name. Put a text with {} in quotes.")
            self.key = key.value[:80]
            if key.value in items:
                first = items[key.value].line
                raise self.fault(key.line, f"this key is also on line {first}. Keep one.")
            item = next(children)
            if key.value != "<<" or not key.plain:
                items[key.value] = Node(item.value, key.line, item.plain)
                continue
            for other in item.value if isinstance(item.value, list) else [item]:
                if not isinstance(other.value, dict):
                    raise self.fault(key.line, "only mappings can be merged.")
                merged |= {name: node for name, node in other.value.items() if name not in merged}
        return merged | items
