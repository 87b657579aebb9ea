"""What the metadata of a file and of its columns say that their numbers stand for."""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from daskshard.core.meaning.meaning import UNKNOWN, Meaning, Meanings, Numbering
from daskshard.core.schema import TEXT, Schema
from daskshard.core.wording import listing
from daskshard.sources.arrow.extensions import parsed
from daskshard.sources.arrow.meanings import meanings_within
from daskshard.sources.conventions.attributes import unit_in
from daskshard.sources.parquet.file import ParquetFile

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_UNIT_WORDS = (b"unit", b"Unit", b"UNIT", b"pandas.period")


def meanings_of(file: ParquetFile, columns: Sequence[str], schema: Schema) -> Meanings:
    """Return the meanings of the fields in `schema` that some of a file's columns give."""
    if not columns:
        return {}
    meanings = {}
    for name, meaning in _declared(file, columns, file.metadata).items():
        if (field := schema.get(name)) is None:
            continue
        if field.dtype == TEXT or field.unit:  # metadata may outlast a change of the type
            meaning = Meaning(axes=meaning.axes)
        if meaning != UNKNOWN:
            meanings[name] = meaning
    return meanings


def meanings_of_numbers(file: ParquetFile, columns: Sequence[str]) -> Meanings:
    """Return the meanings of columns of single numbers, of which there may be very many."""
    if not columns:
        return {}
    metadata = file.metadata
    # Only Arrow's copy of the schema has the columns' metadata. Searching it spares asking each.
    schema = base64.b64decode(metadata.get(b"ARROW:schema", b""))
    has_units = b"table_meta_yaml" in metadata or any(word in schema for word in _UNIT_WORDS)
    found = _declared(file, columns if has_units else (), metadata)
    return {column: found[column] for column in columns if column in found}


def tensor_meaning(columns: Sequence[str], meanings: Meanings) -> Meaning:
    """Return one meaning for columns that are folded, which differs wherever one of theirs does.

    Its classes are never renumbered, since a number may be another class in each column.
    """
    units, labels = {}, defaultdict[int, dict[str, str]](dict)
    for column in filter(meanings.__contains__, columns):
        if unit := meanings[column].unit:
            units[column] = unit
        for label, number in meanings[column].classes:
            labels[number][column] = label
    count = len(set(columns)) if meanings else 0
    classes = tuple((_summed_up(own, count), number) for number, own in sorted(labels.items()))
    return Meaning(_summed_up(units, count) or None, classes=classes, fixed_numbers=bool(classes))


def _summed_up(words: dict[str, str], count: int) -> str:
    """Return the word that all `count` columns have, or else each word with its columns."""
    columns = defaultdict(list)
    for column, word in words.items():
        columns[word].append(column)
    if len(columns) == 1 and len(words) == count:
        return next(iter(columns))
    return "; ".join(f"{word} ({listing(own)})" for word, own in columns.items())


def _declared(file: ParquetFile, columns: Sequence[str], metadata: dict[bytes, bytes]) -> Meanings:
    """Return the units and axes within some columns, and the classes of any."""
    units = _astropy_units(metadata.get(b"table_meta_yaml"))
    found: Meanings = {}
    for column in map(file.arrow_field, columns):
        type = column.type
        if units or column.metadata or type.num_fields or isinstance(type, pa.BaseExtensionType):
            found.update(meanings_within(column.name, column, Meaning(units.get(column.name))))
    for name, classes in _classes(metadata):
        found[name] = replace(found.get(name, UNKNOWN), classes=classes)
    return found


def _classes(metadata: dict[bytes, bytes]) -> Iterator[tuple[str, Numbering]]:
    """Yield the classes that Hugging Face or Spark lists. A text without any isn't parsed."""
    if b"ClassLabel" in (text := metadata.get(b"huggingface", b"")):
        match parsed(text):
            case {"info": {"features": dict(features)}}:
                for column, feature in features.items():
                    yield from _class_labels(column, feature)
    if b"ml_attr" in (text := metadata.get(_SPARK_SCHEMA, b"")):
        yield from _spark_labels("", parsed(text))


def _numbered(names: list[Any]) -> Numbering:
    return tuple((str(label), number) for number, label in enumerate(names))


def _spark_labels(prefix: str, struct: Any) -> Iterator[tuple[str, Numbering]]:
    """Yield the classes of a Spark struct's fields, as its `StringIndexer` records them."""
    match struct:
        case {"fields": list(fields)}:
            for field in fields:
                match field:
                    case {"name": str(name), "metadata": {"ml_attr": {"vals": list(names)}}}:
                        yield prefix + name, _numbered(names)
                    case {"name": str(name), "type": inner}:
                        yield from _spark_labels(f"{prefix}{name}.", inner)
        case {"elementType": inner}:
            yield from _spark_labels(prefix, inner)


def _class_labels(name: str, feature: Any) -> Iterator[tuple[str, Numbering]]:
    """Yield the classes of each ClassLabel within one of Hugging Face's features."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            yield name, _numbered(names)
        case [inner] | {"_type": str(), "feature": inner}:  # Sequence, List or LargeList
            yield from _class_labels(name, inner)
        case dict() if not isinstance(feature.get("_type"), str):
            for member, inner in feature.items():
                yield from _class_labels(f"{name}.{member}", inner)


def _astropy_units(header: bytes | None) -> dict[str, str]:
    """Return the columns' units from the YAML header of an astropy table."""
    if not header:
        return {}
    import yaml

    try:
        # This loader makes only texts, lists and dicts, whatever the tags ask for.
        columns = yaml.load(header, getattr(yaml, "CBaseLoader", yaml.BaseLoader))["datatype"]
        return {column["name"]: unit for column in columns if (unit := unit_in(column))}
    except (yaml.YAMLError, TypeError, KeyError, AttributeError):
        return {}
