"""Which fields a loader's batches have, of what types, and how they are shown."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from daskshard.core.calls import WrongCall, shown
from daskshard.core.schema import Field
from daskshard.core.wording import printable, suggestion
from daskshard.errors import UsageError, warn
from daskshard.format.layout import Feature
from daskshard.loading.dataset import Dataset


def chosen_features(dataset: Dataset, fields: Any) -> list[Feature]:
    """Return the features that a user's `fields` names, in that order, each with its lengths."""
    features = {feature.name: feature for feature in dataset.format.loaded_features()}
    if fields is None:
        return list(features.values())
    lengths = {f.lengths_of: f for f in features.values() if f.lengths_of is not None}
    chosen = {}
    for name in _names(fields):
        if name not in features:
            raise UsageError(
                f"{dataset.folder} has no field {name!r}. {suggestion(name, features)}"
            )
        chosen[name] = features[name]
        if name in lengths:
            chosen[lengths[name].name] = lengths[name]
    for mask, feature in features.items():
        owner = chosen.get(feature.field.mask_of) if feature.field.mask_of else None
        # In floats, NaN still shows which values are missing.
        if owner and mask not in chosen and owner.field.numpy_dtype.kind not in "fc":
            warn(
                f"Missing values of {owner.name!r} look like real ones without {mask!r}. "
                "Add that mask to the fields that you ask for."
            )
    return list(chosen.values())


def _names(fields: Any) -> list[str]:
    several = isinstance(fields, Iterable) and not isinstance(fields, (str, bytes))
    names = list(fields) if several else [fields]
    if not all(isinstance(name, str) for name in names):
        raise WrongCall(f"load: fields: expected a name or a list of names, not {shown(fields)}.")
    if not names:
        raise UsageError("The list of fields is empty. Name one, or leave `fields` out for all.")
    # A set's own order differs from process to process.
    return list(map(str, sorted(names) if isinstance(fields, Set) else names))


def loaded_types(features: Sequence[Feature], window: tuple[int, ...]) -> dict[str, Field]:
    """Return the type of a row of each feature, or of a window of such a shape."""
    return {
        name: replace(field, shape=(*window, *field.shape), sparse=False)
        for name, field, *_ in features
    }


def lengths_names(features: Sequence[Feature]) -> dict[str, str]:
    """Return the name of each ragged field's lengths, where both are among the features."""
    names = {feature.name for feature in features}
    return {f.lengths_of: f.name for f in features if f.lengths_of and f.lengths_of in names}


def as_text(heading: str, fields: Mapping[str, Field]) -> str:
    lines = [f"  {name}: {field}" for name, field in fields.items()]
    return printable("\n".join([heading, *lines]))


def as_html(heading: str, fields: Mapping[str, Field]) -> str:
    rows = "".join(
        f"<tr><td>{html.escape(name)}</td><td>{html.escape(str(field))}</td></tr>"
        for name, field in fields.items()
    )
    head = "<tr><th>field</th><th>type of a row</th></tr>"
    return f"<p>{html.escape(heading)}</p><table>{head}{rows}</table>"
