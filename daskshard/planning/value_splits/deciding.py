"""From the counts of a census to the cuts of a split by value, with a few passes over its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskshard.core.statistics import Summary, merge
from daskshard.core.wording import counted, listing
from daskshard.errors import DaskshardError
from daskshard.filters import condition_text
from daskshard.job.job import TRAIN, Split
from daskshard.planning.route import tally
from daskshard.planning.value_splits.classes import ClassCounts, Label
from daskshard.planning.value_splits.dealing import Dealer, cut_to_smallest
from daskshard.planning.value_splits.rule import Candidates, Decision, Lines, Rule
from daskshard.planning.value_splits.search import Choice, Found, Line, Probe, Tally, find_cuts

MOST_CLASSES = 65_536
MOST_STRATA = 2**18
"""Of classes times splits."""

_FAR_OFF = 1.5  # times its fraction, or that many times less
_LITTLE_LEFT = 0.1  # of a split's rows, after balancing

Pass = Callable[[Callable[[Candidates], Tally]], Tally]
"""Merges what a function makes of each piece's candidates."""


@dataclass(frozen=True)
class Counts(Summary):
    """Some pieces' candidates: by split as far as that is known, and by each option's classes.

    Where an append keeps the dataset's cuts, those tell the splits of the classes that they know.
    """

    rows: dict[int, int] = field(default_factory=dict)
    classes: dict[str, ClassCounts] = field(default_factory=dict)

    @classmethod
    def of(cls, rule: Rule, candidates: Candidates) -> Counts:
        most, classes = most_classes(rule), {}
        if candidates.strata is not None:
            classes["stratify"] = ClassCounts.of(candidates.strata.counts(), most)
        if candidates.classes is not None:
            balanced = rule.may_be_balanced(candidates.splits)
            # Classes of the other splits count as empty, to show that a balanced one lacks them.
            anywhere = {own: 0 for own in candidates.classes.counts() if isinstance(own, int | str)}
            rows = anywhere | candidates.classes.counts(balanced)
            classes["balance"] = ClassCounts.of(rows, most)
        if (kept := _kept_cuts(rule)) is None:
            return cls(tally(candidates.splits), classes)
        assert candidates.positions is not None
        lines = kept.of_rows(candidates.strata, len(candidates.positions))
        splits = kept.stretches(lines[lines >= 0], candidates.positions[lines >= 0])
        counts = np.bincount(
            splits, None if candidates.rows is None else candidates.rows[lines >= 0]
        )
        return cls(dict(enumerate(map(int, counts))), classes)

    def merge(self, other: Counts) -> Counts:
        return Counts(merge(self.rows, other.rows), merge(self.classes, other.classes))


class Unsplittable(DaskshardError):
    """The rows can't give the splits. The message lacks the input's name."""


class Outcome(NamedTuple):
    """A decision, the rows that it gives each split, and what to warn of."""

    decision: Decision
    rows: list[int]
    warnings: list[str]


def most_classes(rule: Rule) -> int:
    return min(MOST_CLASSES, MOST_STRATA // len(rule.split.names))


def decide(rule: Rule, counts: Counts, run: Pass) -> Outcome:
    """Deal and balance the candidates. No split of a dataset's first segment may stay empty."""
    if not (counts.rows or rule.earlier):
        raise Unsplittable("No row is left to split. Check the filters and the split's conditions.")
    labels = {option: _labels(rule, option, own) for option, own in counts.classes.items()}
    rows = [counts.rows.get(number, 0) for number in range(len(rule.split.names))]
    outcome = Outcome(Decision(folder=rule.folder), rows, [])
    if rule.deals:
        deal = _deal if rule.earlier is None else _keep_cuts if rule.has_groups else _deal_more
        outcome = deal(rule, outcome, labels.get("stratify", ()), run)
    if 0 in outcome.rows and not rule.earlier:
        raise Unsplittable(_why_empty(rule, outcome))
    if "balance" in labels:
        earlier = next(iter(rule.earlier.balanced.values())).classes if rule.earlier else ()
        outcome = _balance(rule, outcome, _followed_by(earlier, labels["balance"]), run)
    return outcome


def decide_alone(rule: Rule, candidates: Candidates) -> Outcome:
    """Decide on candidates that are all in this process."""
    return decide(rule, Counts.of(rule, candidates), lambda tally: tally(candidates))


def _labels(rule: Rule, option: str, counts: ClassCounts) -> tuple[Label, ...]:
    if counts.rows is None:
        by_key = " To keep each of its values in one split, give it as `by`."
        instead = by_key if option == "stratify" else ""
        raise Unsplittable(
            f"{getattr(rule.split, option)!r} has more than {counts.most:,} classes, the limit of "
            f"`{option}` with these splits. Choose a field with fewer.{instead}"
        )
    return tuple(counts.in_order())


def _deal(rule: Rule, outcome: Outcome, labels: tuple[Label, ...], run: Pass) -> Outcome:
    dealer = _dealer(rule.split)
    found = _find(labels, run, dealer.groups if rule.has_groups else dealer.rows)
    lines = Lines(_frozen(found.cuts), labels, () if rule.has_groups else _frozen(found.rows))
    rows = np.sum(found.rows, axis=0).tolist()
    warnings = _warn_of_small_classes(rule, labels, found.rows) + warn_of_shares(rule, rows)
    return Outcome(replace(outcome.decision, dealt=lines), rows, warnings)


def _kept_cuts(rule: Rule) -> Lines | None:
    """Return the cuts that an append must keep, since old groups may come again."""
    return rule.earlier.dealt if rule.earlier and rule.has_groups else None


def _keep_cuts(rule: Rule, outcome: Outcome, labels: tuple[Label, ...], run: Pass) -> Outcome:
    """Deal just the groups of new classes. The outcome has counted the others' rows already."""
    kept, rows, warnings = _kept_cuts(rule), outcome.rows, []
    assert kept is not None
    if new := _followed_by(kept.classes, labels)[len(kept.classes) :]:
        found = _find(new, run, _dealer(rule.split).groups)
        kept = Lines(kept.cuts + _frozen(found.cuts), kept.classes + new)
        rows = np.sum([rows, *found.rows], axis=0).tolist()
        warnings = _warn_of_small_classes(rule, new, found.rows)
    return Outcome(replace(outcome.decision, dealt=kept), rows, warnings)


def _deal_more(rule: Rule, outcome: Outcome, labels: tuple[Label, ...], run: Pass) -> Outcome:
    """Deal a further segment's single rows, so that each class keeps to the fractions in all."""
    earlier = rule.earlier.dealt if rule.earlier else None
    assert earlier is not None
    labels = _followed_by(earlier.classes, labels)
    before = np.zeros((len(labels), len(outcome.rows)), np.int64)
    before[: len(earlier.rows)] = earlier.rows
    found = _find(labels, run, partial(_dealer(rule.split).more_rows, earlier=before.tolist()))
    lines = Lines(_frozen(found.cuts), labels, _frozen((before + found.rows).tolist()))
    return Outcome(replace(outcome.decision, dealt=lines), np.sum(found.rows, axis=0).tolist(), [])


def _find(
    labels: tuple[Label, ...], run: Pass, choose: Callable[[list[Line]], list[Choice]]
) -> Found:
    """Find the cuts on the lines of some classes. Rows of other classes don't count."""
    lines = Lines((), labels)
    return find_cuts(
        len(labels) or 1, lambda probe: run(partial(_tally_dealt, lines, probe)), choose
    )


def _followed_by(earlier: tuple[Label, ...], labels: tuple[Label, ...]) -> tuple[Label, ...]:
    return tuple(dict.fromkeys((*earlier, *labels)))


def _frozen(lists: list[list[int]]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, lists))


def _dealer(split: Split) -> Dealer:
    return Dealer(list(split.fractions.values()), _favoured(split))


def _favoured(split: Split) -> int | None:
    """Return `train`, or else the one largest split. Not `fit_on`, which must move no row."""
    if TRAIN in split.names:
        return split.names.index(TRAIN)
    fractions = list(split.fractions.values())
    return fractions.index(max(fractions)) if fractions.count(max(fractions)) == 1 else None


def _tally_dealt(lines: Lines, probe: Probe, candidates: Candidates) -> Tally:
    assert candidates.positions is not None
    numbers = lines.of_rows(candidates.strata, len(candidates.positions))
    return probe.tally(numbers, candidates.positions, candidates.rows)


def _balance(rule: Rule, outcome: Outcome, labels: tuple[Label, ...], run: Pass) -> Outcome:
    lines, count = Lines((), labels), len(labels)
    found = find_cuts(
        len(rule.fitted) * count,
        lambda probe: run(partial(_tally_balanced, rule.fitted, outcome.decision, lines, probe)),
        partial(cut_to_smallest, classes=count),
    )
    balanced, rows, warnings = {}, list(outcome.rows), list(outcome.warnings)
    for place, number in enumerate(rule.fitted):
        own, name = slice(place * count, (place + 1) * count), rule.split.names[number]
        balanced[name] = replace(lines, cuts=_frozen(found.cuts[own]))
        rows[number] = sum(kept for kept, _ in found.rows[own])
        sizes = dict(zip(labels, map(sum, found.rows[own]), strict=True))
        warnings += _warn_of_balance(rule, name, sizes, rows[number])
    return Outcome(replace(outcome.decision, balanced=balanced), rows, warnings)


def _tally_balanced(
    fitted: tuple[int, ...], decision: Decision, lines: Lines, probe: Probe, candidates: Candidates
) -> Tally:
    assert candidates.draws is not None
    splits = decision.splits_of(candidates)
    rows = np.isin(splits, fitted)
    classes = lines.of_rows(candidates.classes, len(splits))[rows]
    numbers = np.searchsorted(fitted, splits[rows]) * len(lines.classes) + classes
    return probe.tally(numbers, candidates.draws[rows])


def _groups_in_words(rule: Rule) -> str:
    return "files" if rule.split.by_file else f"values of {rule.split.by!r}"


def _why_empty(rule: Rule, outcome: Outcome) -> str:
    split, total = rule.split, counted(sum(outcome.rows), "row")
    name = split.names[outcome.rows.index(0)]
    if split.where:
        return (
            f"Split {name!r} gets no rows: no row that the filters keep has "
            f"{condition_text(split.where[name])}. Correct that condition, or leave the split out."
        )
    if rule.has_groups and split.stratify is None:
        groups = sum(map(bool, outcome.rows))
        return (
            f"There are too few {_groups_in_words(rule)} for {len(split.names)} splits: the "
            f"{total} that the filters keep have only {groups}. Give fewer splits, or choose "
            "another way to split."
        )
    if rule.has_groups:
        return (
            f"Split {name!r} gets no rows: there are too few {_groups_in_words(rule)} in each "
            f"class of {split.stratify!r}. Give fewer splits, or leave `stratify` out."
        )
    cause = (
        f"the classes of {split.stratify!r} are too small"
        if rule.deals
        else "the filters drop its rows"
    )
    return (
        f"Split {name!r} gets none of the {total}: {cause}. Give it a larger fraction, or leave "
        "it out."
    )


def _warn_of_small_classes(
    rule: Rule, labels: tuple[Label, ...], rows: list[list[int]]
) -> list[str]:
    names = rule.split.names
    short = [
        f"{label!r:.40} ({counted(sum(own), 'row')}, none in "
        f"{listing((name for name, count in zip(names, own, strict=True) if not count), 3)})"
        for label, own in zip(labels, rows, strict=False)
        if 0 in own
    ]
    if not short:
        return []
    what = _groups_in_words(rule) if rule.has_groups else "rows"
    return [
        f"Some classes of {rule.split.stratify!r} have too few {what} to be in every split: "
        f"{listing(short, 4)}."
    ]


def warn_of_shares(rule: Rule, rows: list[int]) -> list[str]:
    """Warn if whole groups leave a dataset's splits, which have these rows, far off."""
    far_off = [
        f"{name!r} has {count / sum(rows):.1%} of the rows, not {fraction:.1%}"
        for (name, fraction), count in zip(rule.split.fractions.items(), rows, strict=True)
        if not 1 / _FAR_OFF <= count / sum(rows) / fraction <= _FAR_OFF
    ]
    if not (rule.has_groups and far_off):
        return []
    if rule.earlier:
        return [
            f"Split {listing(far_off, 3)}. An append can't even that out, since the first build "
            f"fixed the splits of all {_groups_in_words(rule)}, also of those that come later."
        ]
    each = "one of each class" if rule.split.stratify else "one of them"
    return [
        f"Split {listing(far_off, 3)}, since {_groups_in_words(rule)} are never divided between "
        f"splits, and each split gets at least {each} if there are enough."
    ]


def _warn_of_balance(rule: Rule, name: str, sizes: dict[Label, int], kept: int) -> list[str]:
    start, warnings = f"Split {name!r} is balanced by {rule.split.balance!r}", []
    if kept and (absent := [f"{label!r:.40}" for label, size in sizes.items() if not size]):
        lacks = "gets no new row" if rule.earlier else "has no row"
        warnings.append(f"{start}, but {lacks} of the class {listing(absent, 4)}.")
    if rule.earlier:
        known = set(rule.earlier.balanced[name].classes)
        if new := [f"{label!r:.40}" for label in sizes if label not in known]:
            warnings.append(f"{start}, but its old rows lack the class {listing(new, 4)}.")
    if kept < _LITTLE_LEFT * sum(sizes.values()):
        smallest = min((label for label in sizes if sizes[label]), key=sizes.__getitem__)
        warnings.append(
            f"{start}, which leaves {kept:,} of its {sum(sizes.values()):,} rows, since the class "
            f"{smallest!r:.40} has only {sizes[smallest]:,}. A Weight step would keep them all."
        )
    return warnings
