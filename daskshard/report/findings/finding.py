"""One thing that a user should know of a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from daskshard.core.wording import one_line

_MOST_REMARKS = 5


class Remark(NamedTuple):
    """What was seen in a field, in a sentence without its full stop. It may be of one channel."""

    field: str
    words: str
    channel: str | None = None


@dataclass(frozen=True)
class Finding:
    """What was seen, and what to do about it.

    Attributes
    ----------
    remarks
        What was seen, in a sentence for each field, channel or split.
    fields, channels
        Those that it is about. A channel is given with its field.
    """

    title: str
    remarks: tuple[str, ...]
    advice: str = ""
    fields: tuple[str, ...] = ()
    channels: frozenset[tuple[str, str]] = frozenset()

    @property
    def detail(self) -> str:
        return " ".join(self.remarks)

    def lines(self) -> Iterator[str]:
        """Yield it as a terminal shows it."""
        yield self.title
        yield from (f"  - {one_line(remark)}" for remark in self.remarks)
        if self.advice:
            yield f"  {self.advice}"


def first_of(sentences: Sequence[str], most: int = _MOST_REMARKS) -> tuple[str, ...]:
    """Return the first sentences, and one that counts the rest."""
    if rest := len(sentences[most:]):
        return (
            *sentences[:most],
            f"There {'is' if rest == 1 else 'are'} {rest:,} more like these.",
        )
    return tuple(sentences)


def gathered(title: str, remarks: Iterable[Remark], advice: str) -> Iterator[Finding]:
    """Yield one finding for all the remarks, if there are any."""
    if seen := list(remarks):
        fields = tuple(dict.fromkeys(remark.field for remark in seen if remark.field))
        channels = frozenset((own.field, own.channel) for own in seen if own.channel is not None)
        yield Finding(
            title, first_of([f"{remark.words}." for remark in seen]), advice, fields, channels
        )
