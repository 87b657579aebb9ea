"""YAML as a bounded tree of texts, which keep their lines and are given no type yet."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import yaml

from daskshard.core.storage.urls import redact
from daskshard.core.text import decode_text
from daskshard.errors import DaskshardError, warn

DEPTH_LIMIT = 20
VALUE_LIMIT = 200_000
SIZE_LIMIT = 8 * 2**20

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"the file nests past the limit of {DEPTH_LIMIT} levels."
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_NO_BREAK_GAP = re.compile(r"(?m)(^[ -]*|[:,] *)\xa0[ \xa0]*")  # as pasted from a web page


@dataclass(frozen=True)
class Node:
    """A text, a list or a mapping. An item of a mapping has its key's line."""

    value: str | list[Node] | dict[str, Node]
    line: int
    unquoted: bool = False
    """Whether it is a text without quotes, which may stand for a number, a boolean or nothing."""


def located(where: str, line: int, key: str, message: str) -> str:
    """Put the file, the line and any key in front of a message."""
    place = f"line {line}, at {key}" if key else f"line {line}"
    return redact(f"{where}, {place}: {message}")


def parse(content: bytes, where: str) -> Node:
    """Return the one document of a job file, with its aliases and merges spelt out."""
    documents = _compose(_text_of(content, where), where)
    cursor = _Cursor(where)
    trees = [tree for document in documents if (tree := _expand(document, cursor, 0)).value]
    if not trees:
        raise DaskshardError(f"{where} is empty. `daskshard init INPUT` prints a job file.")
    if len(trees) > 1:
        message = "a second job starts here. Put each job in a file of its own."
        raise DaskshardError(located(where, trees[1].line, "", message))
    return trees[0]


def _text_of(content: bytes, where: str) -> str:
    blocks, is_unicode = decode_text(content, where)
    text = "".join(blocks)
    if not is_unicode:
        lines = enumerate(re.split(rb"\r{0,2}\n|\r", content), 1)
        number = next((n for n, line in lines if line.decode(errors="ignore").encode() != line), 1)
        warn(f"{where}, line {number} isn't UTF-8, so the file was read as Windows-1252.")
        text = re.sub("[\x80-\x9f]", "\ufffd", text)  # YAML refuses these, even in a comment
    return _NO_BREAK_GAP.sub(lambda gap: gap[0].replace("\xa0", " "), text)


@dataclass
class _Cursor:
    """How far one pass over a file has come: the last key, and the size of what it has seen."""

    where: str
    key: str = ""
    values: int = 0
    characters: int = 0

    def error(self, line: int, message: str) -> DaskshardError:
        return DaskshardError(located(self.where, line, self.key, message))

    def count(self, line: int, depth: int, text: str = "") -> None:
        """Count one more value, and refuse it if it is past a limit."""
        self.values += 1
        self.characters += len(text)
        if depth > DEPTH_LIMIT:
            raise self.error(line, _TOO_DEEP)
        if self.values > VALUE_LIMIT or self.characters > SIZE_LIMIT:
            raise self.error(
                line,
                f"with aliases spelt out, the file is past the limit of {VALUE_LIMIT:,} values or "
                f"{SIZE_LIMIT // 2**20} MiB. Name folders or globs, and ranges of columns.",
            )


class _CheckingComposer(yaml.composer.Composer):
    """PyYAML's composer in Python, with a look at each node before it is built.

    The one in C has no such hook: a deep file overflows its stack, and a long one fills memory.
    """

    cursor: _Cursor
    depth = 0

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        if isinstance(index, yaml.ScalarNode):
            self.cursor.key = index.value[:80]
        event = self.peek_event()
        line, tag = event.start_mark.line + 1, getattr(event, "tag", None)
        self.cursor.count(line, self.depth)
        if tag is not None and tag not in _TEXT_TAGS:
            raise self.cursor.error(line, f"a job file takes no tags. Remove {tag!r:.80}.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = (
                    f"*{event.anchor:.80} is read as a YAML alias, but no anchor of that name "
                    "ends before it. If it is a glob, put it in quotes."
                )
                raise self.cursor.error(line, message)
            return super().compose_node(parent, index)

        # An anchor is set here, once its node is whole: PyYAML would let a node hold itself, and
        # would refuse a name that is used anew.
        anchor, event.anchor = event.anchor, None
        self.depth += 1
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if anchor is not None:
            self.anchors[anchor] = node
        if tag is not None:
            node.style = '"'  # a tag says what quotes say: this is text
        return node


class _Loader(_CheckingComposer, _SafeLoader):  # type: ignore[misc]
    def __init__(self, text: str, cursor: _Cursor) -> None:
        _SafeLoader.__init__(self, text)
        _CheckingComposer.__init__(self)
        self.cursor = cursor


def _compose(text: str, where: str) -> list[yaml.Node]:
    """Return PyYAML's tree of each document, in which an alias shares its anchor's node."""
    cursor = _Cursor(where)
    loader: Any = functools.partial(_Loader, cursor=cursor)
    try:
        return list(yaml.compose_all(text, loader))
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.partition(character)[0].count("\n") + 1
        message = f"remove the control character {character!r}."
        raise DaskshardError(located(where, line, "", message)) from None
    except yaml.MarkedYAMLError as error:
        raise cursor.error(*_diagnose(error, text)) from None


def _diagnose(error: Any, text: str) -> tuple[int, str]:
    """Return the line to mend and a message, from the text at the places that an error gives."""
    lines = [*text.splitlines(), "", ""]  # the parser may stop past the last line
    stop, start = error.problem_mark, error.context_mark or error.problem_mark
    before = lines[stop.line][: stop.column]
    if re.match(r"[ -]*\t", lines[stop.line]):
        return stop.line + 1, "the line is indented with a tab. Use spaces."
    # libyaml looks ahead on a line, and may meet its own limit on depth before we meet ours.
    if _open_brackets(before) > DEPTH_LIMIT:
        return stop.line + 1, _TOO_DEEP

    problem = f"this isn't YAML ({error.problem})."
    opening = lines[start.line][start.column : start.column + 1]
    if opening == '"' and "\\" in lines[stop.line][max(stop.column - 2, 0) : stop.column + 1]:
        return stop.line + 1, f"{problem} Put a text with backslashes in single quotes."
    if isinstance(error, yaml.scanner.ScannerError):
        unfinished = start.line < stop.line or opening in ('"', "'")  # a key, or a quoted text
    elif start.index == stop.index:  # a value is missing
        unfinished = _open_brackets("".join(lines[: stop.line]) + before) > 0
    else:
        unfinished = opening in ("[", "{")
    if unfinished:
        fix = "Close each bracket and quote, and follow each key with a colon and a space."
        return start.line + 1, f"{problem} {fix}"
    fix = "Check the indentation, and put texts with any of :#*,[]{} in quotes."
    return stop.line + 1, f"{problem} {fix}"


def _open_brackets(text: str) -> int:
    return sum(map(text.count, "[{")) - sum(map(text.count, "]}"))


def _expand(node: Any, cursor: _Cursor, depth: int) -> Node:
    """Convert one of PyYAML's nodes. An alias counts as all that it stands for."""
    line = node.start_mark.line + 1
    if isinstance(node, yaml.ScalarNode):
        cursor.count(line, depth, node.value)
        if re.search("[\ud800-\udfff]", node.value):
            raise cursor.error(line, "a text has an escape that stands for no character.")
        return Node(node.value, line, unquoted=not node.style)
    cursor.count(line, depth)
    if isinstance(node, yaml.SequenceNode):
        return Node([_expand(item, cursor, depth + 1) for item in node.value], line)
    return Node(_expand_mapping(node, cursor, depth + 1), line)


def _expand_mapping(node: yaml.MappingNode, cursor: _Cursor, depth: int) -> dict[str, Node]:
    """Return a mapping's items. Its own keys win over merged ones, and so do earlier merges."""
    items: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key_node, value_node in node.value:
        key = _expand(key_node, cursor, depth)
        if not isinstance(key.value, str):
            raise cursor.error(key.line, "a key must be a name. Put a text with {} in quotes.")
        cursor.key = key.value[:80]
        if key.value in items:
            first = items[key.value].line
            raise cursor.error(key.line, f"this key is also on line {first}. Keep one.")
        item = _expand(value_node, cursor, depth)
        if key.value != "<<" or not key.unquoted:
            items[key.value] = replace(item, line=key.line)
            continue
        others = item.value if isinstance(item.value, list) else [item]
        for other in others:
            if not isinstance(other.value, dict):
                raise cursor.error(key.line, "only mappings can be merged.")
            for name, value in other.value.items():
                merged.setdefault(name, value)
    return merged | items
