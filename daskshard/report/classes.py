"""The section of the report that shows each split's classes and weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from daskshard.core.batch import Array
from daskshard.core.units import value_text
from daskshard.display.captions import number
from daskshard.display.markup import Markup, caption, percent, table, tag
from daskshard.errors import DaskshardError
from daskshard.report.contents import Contents

_MOST_CLASSES = 50


def classes_section(contents: Contents) -> Iterator[Markup]:
    """Yield a table for each field of classes and of weights, with a column for each split."""
    parts = [
        _rows_table(name, splits) for name, splits in contents.dataset.manifest.classes.items()
    ]
    of_the_scan = []
    if contents.scanned:
        for name in contents.roles.labels:
            if splits := _totals(contents, name, None):
                of_the_scan.append(_rows_table(name, splits))
        for name, classes in contents.roles.weights.items():
            of_the_scan.append(_weights_table(contents, name, classes))
    if parts or of_the_scan:
        yield from (tag("h2", "Classes and weights"), *parts)
    if of_the_scan and any(
        own.rows < contents.splits[n].rows for n, own in contents.scanned.items()
    ):
        yield caption("What follows is of the rows that the report read, not of all.")
    yield from of_the_scan


def _rows_table(name: str, splits: Mapping[str, Mapping[str, float]]) -> Markup:
    def cell(rows: float, share: float) -> str:
        return f"{rows:,.0f} ({percent(share)})" if rows else "0"

    lines = ([label, *(cell(*own) for own in cells)] for label, cells in _shares(splits).items())
    return tag("div", table([f"rows by {name}", *splits], lines, _MOST_CLASSES), kind="split")


def _weights_table(contents: Contents, name: str, classes: str | None) -> Markup:
    splits = [own.columns[name].astype(np.float64) for own in contents.scanned.values()]
    lines: list[list[str]] = [
        ["mean", *(number(own.mean(), digits=3) for own in splits)],
        ["least", *(number(own.min(), digits=3) for own in splits)],
        ["largest", *(number(own.max(), digits=3) for own in splits)],
        ["effective sample size", *map(_effective_size, splits)],
    ]
    if classes and (totals := _totals(contents, classes, name)):
        lines += [
            [f"share of the total in class {label}", *(percent(share) for _, share in cells)]
            for label, cells in _shares(totals).items()
        ]
    return tag("div", table([name, *contents.scanned], lines, _MOST_CLASSES), kind="split")


def _effective_size(weights: Array) -> str:
    """Say how many rows of equal weight would be worth as much, by Kish's formula."""
    effective = weights.sum() ** 2 / (np.square(weights).sum() or 1)
    return f"{effective:,.0f} of {len(weights):,} rows"


def _shares(splits: Mapping[str, Mapping[str, float]]) -> dict[str, list[tuple[float, float]]]:
    """Return each class's amount and share in each split."""
    labels = dict.fromkeys(label for amounts in splits.values() for label in amounts)
    totals = [(own, sum(own.values()) or 1) for own in splits.values()]
    return {
        label: [(own.get(label, 0), own.get(label, 0) / total) for own, total in totals]
        for label in labels
    }


def _totals(contents: Contents, name: str, weight: str | None) -> dict[str, dict[str, float]]:
    """Add up the rows or the weights of each class in each split, if the classes are few."""
    classes = np.unique(np.concatenate([own.columns[name] for own in contents.scanned.values()]))
    if len(classes) > _MOST_CLASSES:
        return {}
    labels = _labels(contents, name, classes)
    totals = {}
    for split, own in contents.scanned.items():
        weights = None if weight is None else own.columns[weight]
        amounts = np.bincount(classes.searchsorted(own.columns[name]), weights, len(classes))
        totals[split] = dict(zip(labels, amounts.tolist(), strict=True))
    return totals


def _labels(contents: Contents, name: str, classes: Array) -> list[str]:
    """Spell written classes as the input has them, if that keeps them apart."""
    try:
        shape = contents.dataset.format.fields[name].shape
        restored = contents.restore(name, classes.reshape(-1, *shape))
    except DaskshardError:
        restored = classes
    labels = ["(any other)" if own is None else value_text(own, None) for own in restored.flat]
    return labels if len(set(labels)) == len(labels) else list(map(str, classes))
