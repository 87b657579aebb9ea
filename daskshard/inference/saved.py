"""All that new rows need of a dataset, and the JSON file that holds it. Nothing here is run."""

from __future__ import annotations

import json
import math
import posixpath
import stat
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pydantic

from daskshard.core.declarations import as_data, checker, explain
from daskshard.core.meaning.meaning import Meaning, Meanings, Numbering
from daskshard.core.schema import DTYPES, Field
from daskshard.core.storage import remote
from daskshard.core.storage.files import File, Folder, read_file
from daskshard.core.storage.names import MANIFEST
from daskshard.core.storage.probing import status, tolerating
from daskshard.core.storage.urls import absolute, is_url, redact
from daskshard.core.wording import size_text
from daskshard.errors import DaskshardError, UsageError, warn
from daskshard.filters import AnyFilter
from daskshard.format.layout import RecordFormat
from daskshard.format.meanings import meanings_from_data
from daskshard.loading.dataset import Dataset, open_dataset
from daskshard.steps import Lookup
from daskshard.steps.fitting import unfitted
from daskshard.steps.sheets import Sheet
from daskshard.steps.stored import stored_steps

VERSION = 1
SIZE_LIMIT = 256 * 2**20
_VERSION_KEY = "daskshard_preprocessing"


@dataclass(frozen=True)
class Classes:
    """The names that a field's numbers stand for, as in a `Meaning`.

    Attributes
    ----------
    are_tags
        Whether they come from paths, so that the field held no other number.
    own_numbers
        Whether any name that spells a whole number stands for that.
    """

    numbering: Numbering
    fixed_numbers: bool = False
    are_tags: bool = False
    own_numbers: bool = False

    @property
    def meaning(self) -> Meaning:
        return Meaning(classes=self.numbering, fixed_numbers=self.fixed_numbers)

    @cached_property
    def by_name(self) -> dict[bytes, int]:
        return {name.encode(errors="surrogateescape"): own for name, own in self.numbering}

    @cached_property
    def only_numbers(self) -> frozenset[int]:
        """Its numbers, if the tags are numbers too and so may be given for them by mistake."""
        look_alike = self.are_tags and all(name.isdigit() for name, _ in self.numbering)
        return frozenset(self.by_name.values() if look_alike else ())


@dataclass(frozen=True)
class Folded:
    """The columns of a `sources.Tensor`, and how many numbered ones its files had, if it says."""

    columns: tuple[str, ...]
    numbered: int | None = None


@dataclass(frozen=True)
class Table:
    """A `Lookup`'s table, and what the numbers of its key stand for."""

    sheet: Sheet
    key: Classes


@dataclass(frozen=True)
class Saved:
    """A fitted pipeline with its ends. No part has a default, so that none can get lost unseen.

    Attributes
    ----------
    input_fields, steps, footprints
        As in a manifest.
    derived
        How many of the steps come before the filters.
    unknown_filters
        Why the filters can't be repeated, if they can't.
    fields, lengths
        As in a `RecordFormat`, without the row ids.
    tensors, classes
        By input field.
    tables, held_up
        By a step's number: its table, or why it can't run.
    """

    input_fields: dict[str, Field]
    tensors: dict[str, Folded]
    classes: dict[str, Classes]
    derived: int
    filters: tuple[AnyFilter, ...]
    unknown_filters: str | None
    steps: tuple[dict[str, Any], ...]
    footprints: dict[str, Any]
    fields: dict[str, Field]
    lengths: dict[str, str | None]
    held_up: dict[int, str]
    tables: dict[int, Table]

    @property
    def format(self) -> RecordFormat:
        return RecordFormat(self.fields, lengths=self.lengths)


def open_saved(path: Any) -> tuple[Saved, str]:
    """Return what a dataset's folder or a saved file holds, and its name for messages."""
    location = absolute(path)
    if not _is_file(location):
        if location.endswith(".json") and not is_url(location) and status(location) is None:
            raise DaskshardError(f"There is no file {location}. Give the one that `save` wrote.")
        dataset = open_dataset(location)
        return _of_dataset(dataset), str(dataset.description.file)
    return _from_json(read_file(location, SIZE_LIMIT), redact(location)), redact(location)


def _is_file(location: str) -> bool:
    if not is_url(location):
        found = status(location)
        return found is not None and not stat.S_ISDIR(found.st_mode)
    # A web server gives a page for a folder too, so a manifest below it counts first.
    with tolerating(DaskshardError):
        if Folder(location).find(MANIFEST):
            return False
    with tolerating(DaskshardError):
        if not File.find(location):
            return False
        return location.partition("?")[0].endswith(".json") or not remote.is_folder(location)
    return False


def _of_dataset(dataset: Dataset) -> Saved:
    manifest, where = dataset.manifest, str(dataset.description.file)
    input_fields, data, job = dataset.input_fields, list(manifest.steps), manifest.origin.job
    unknown_filters = None
    if any(place.startswith("filters") for place in manifest.origin.hidden_options):
        unknown_filters = "one names a URL, whose query or password the dataset doesn't keep"
    if dataset.account:
        from daskshard.recipes._smartpixels_folder import processing_of

        input_fields, data, job, unknown_filters = processing_of(dataset.account, manifest)
    meanings = meanings_from_data(manifest.meanings, dataset.folder)
    tables, held_up = _tables(dataset, data, meanings)
    try:
        source = job.get("source", {})
        saved = Saved(
            input_fields=input_fields,
            tensors=_tensors(source.get("tensors", {})),
            classes=_classes(source.get("path_fields", {}), meanings),
            derived=len(job.get("derive", ())),
            filters=checker(tuple[AnyFilter, ...]).validate_python(job.get("filters", ())),
            unknown_filters=unknown_filters,
            steps=tuple(data),
            footprints=manifest.footprints,
            fields={n: own for n, own in dataset.format.fields.items() if n != job.get("row_id")},
            lengths=dataset.format.lengths,
            held_up=held_up,
            tables=tables,
        )
        _check(saved, where)
    except (ValueError, TypeError, AttributeError):
        raise DaskshardError(
            f"{where} is damaged in its job or its steps. Restore it, or build the dataset again."
        ) from None
    return saved


def _tables(
    dataset: Dataset, data: list[dict[str, Any]], meanings: Meanings
) -> tuple[dict[int, Table], dict[int, str]]:
    """Return each table that is still as the build read it, and what is wrong with the others."""
    manifest, tables, held_up = dataset.manifest, {}, {}
    steps = stored_steps(data, manifest.footprints, str(dataset.description.file))
    for number, step in enumerate(steps):
        if isinstance(step, Lookup):
            try:
                sheet = step.sheet_as_built(manifest.origin.dependencies)
                key = step.key_meaning(meanings, steps[:number])
                tables[number] = Table(sheet, Classes(key.classes, key.fixed_numbers))
            except DaskshardError as error:
                held_up[number] = (
                    f"{error} Put back the table that the dataset was built with, and open the "
                    "dataset again."
                )
    return tables, held_up


def _tensors(declared: dict[str, Any]) -> dict[str, Folded]:
    if not declared:
        return {}
    from daskshard.sources import Tensor  # which brings Arrow

    tensors = checker(dict[str, Tensor]).validate_python(declared)
    return {name: Folded(tuple(own.names()), own.numbered) for name, own in tensors.items()}


def _classes(path_fields: dict[str, Any], meanings: Meanings) -> dict[str, Classes]:
    classes = {n: Classes(m.classes, m.fixed_numbers) for n, m in meanings.items() if m.classes}
    for name, declared in path_fields.items():
        if declared.get("numbers"):
            classes[name] = Classes((), are_tags=True, own_numbers=True)
        elif declared.get("values"):  # the first release kept no meanings
            classes[name] = Classes(tuple(declared["values"].items()), are_tags=True)
        elif name in classes:
            classes[name] = replace(classes[name], are_tags=True)
    return classes


def _from_json(content: bytes, where: str) -> Saved:
    try:
        data = json.loads(content)
        version = data.get(_VERSION_KEY) if isinstance(data, dict) else None
        if not isinstance(version, int):
            raise DaskshardError(
                f"{where} is no saved preprocessing. Give a dataset's folder, or a file that "
                "`save` wrote."
            )
        if version > VERSION:
            raise DaskshardError(
                f"{where} has version {version}, and this daskshard reads up to {VERSION}. "
                "Upgrade daskshard."
            )
        saved: Saved = checker(Saved).validate_python(data)
        _check(saved, where)
    except (ValueError, RecursionError) as error:
        is_typed = isinstance(error, pydantic.ValidationError)
        cause = explain(error, Saved) if is_typed else f"{error!s:.200}."  # type: ignore[arg-type]
        raise DaskshardError(
            f"{where} is damaged, or is no saved preprocessing: {cause} Save it again from the "
            "dataset."
        ) from None
    return saved


def _check(saved: Saved, where: str) -> None:
    """Raise `ValueError` for what has the right types, and still can't have come from a build."""
    for name, field in (*saved.input_fields.items(), *saved.fields.items()):
        if field.dtype not in DTYPES or None in field.shape[1:] or min((0, *field.item_shape)) < 0:
            raise ValueError(f"field {name!r} has no valid type")
    for name, tensor in saved.tensors.items():
        known = saved.input_fields.get(name)
        if known and (known.ragged or math.prod(known.item_shape) != len(tensor.columns)):
            raise ValueError(f"the columns of {name!r} don't fill its shape")
    steps = stored_steps(saved.steps, saved.footprints, where)
    if not (saved.fields and 0 <= saved.derived <= len(steps)) or any(map(unfitted, steps)):
        raise ValueError("it lacks fields, steps or fitted values")
    for number, step in enumerate(steps):
        if isinstance(step, Lookup) and number not in saved.held_up:
            sheet = saved.tables[number].sheet if number in saved.tables else None
            names = (step.key, *step.fields)
            if not sheet or any(len(sheet.cells.get(n, ())) != len(sheet.lines) for n in names):
                raise ValueError(f"the table of {step.key!r} isn't whole")


def write_saved(saved: Saved, path: Any) -> None:
    """Write the file whole or not at all, with a line for each part."""
    saved = _without_secrets(saved)
    parts = {_VERSION_KEY: VERSION} | as_data(saved)
    lines = (f' "{key}": {json.dumps(part, allow_nan=False)}' for key, part in parts.items())
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(content) > SIZE_LIMIT:
        raise DaskshardError(
            f"The file would take {size_text(len(content))}, over the limit of "
            f"{SIZE_LIMIT // 2**20} MiB. Build with smaller tables."
        )
    folder, name = posixpath.split(absolute(path))
    if name == MANIFEST:
        raise UsageError(f"{MANIFEST} is a dataset's own file. Save under another name.")
    Folder(folder).create()
    Folder(folder).write(name, [content])
    for cause in saved.held_up.values():
        warn(f"{name} can't give every field: {cause}")


def _without_secrets(saved: Saved) -> Saved:
    """Leave out where a user's step was found, and its options if they hold a password."""
    steps, held_up = [dict(step) for step in saved.steps], dict(saved.held_up)
    for number, step in enumerate(steps):
        step.pop("folder", None)
        if _holds_secret(step.get("options")):
            del step["options"]
            held_up[number] = (
                f"The options of {step['function']} hold a URL's query or password, which a saved "
                "file doesn't keep. Open the dataset's folder instead."
            )
    return replace(saved, steps=tuple(steps), held_up=held_up)


def _holds_secret(data: Any) -> bool:
    if isinstance(data, (dict, list)):
        return any(map(_holds_secret, [*data, *data.values()] if isinstance(data, dict) else data))
    return isinstance(data, str) and redact(data) != data
