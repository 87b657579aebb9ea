"""Findings of the build itself: files that it skipped, rows that it dropped, and its warnings."""

from __future__ import annotations

from collections.abc import Iterator

from daskshard.core.causes import balance_cause, cause_in_words, filter_cause
from daskshard.core.wording import counted
from daskshard.display.markup import MOST_LINES, percent
from daskshard.format.manifest import Manifest
from daskshard.planning.skipping import error_lines
from daskshard.report.contents import Contents
from daskshard.report.findings.finding import Finding, first_of
from daskshard.report.roles import job_option

MUCH_DROPPING = 0.5
MUCH_MISSING = 0.1


def loss_findings(contents: Contents) -> Iterator[Finding]:
    manifest = contents.dataset.manifest
    if skipped := manifest.skipped_files:
        title = f"{counted(len(skipped), 'bad file')} skipped"
        yield Finding(title, tuple(line.strip() for line in error_lines(skipped)))
    yield from _dropped(manifest)
    title = (
        "The build warned"
        if contents.dataset.description.is_manifest
        else "The folder's description warns"
    )
    if manifest.warnings:
        yield Finding(title, first_of(manifest.warnings, MOST_LINES))


def _is_finite(options: object) -> bool:
    """Tell whether a manifest's filter is a `Finite`, and not damaged."""
    if not isinstance(options, dict):
        return False
    return options.get("type") == "finite" and isinstance(options.get("fields"), list)


def _dropped(manifest: Manifest) -> Iterator[Finding]:
    """Cuts are meant to drop rows, so they may drop more than missing values may."""
    filters = job_option(manifest, list, "filters")
    finite = [own for own in filters if _is_finite(own)]
    incomplete = sum(manifest.dropped.get(cause, 0) for cause in set(map(filter_cause, finite)))
    dropped, read = sum(manifest.dropped.values()), max(manifest.rows_read, 1)
    balanced = balance_cause(job_option(manifest, str, "split", "balance"))
    unasked = dropped - manifest.dropped.get(balanced, 0)  # the build warns of harsh balancing
    if unasked >= MUCH_DROPPING * read or incomplete >= MUCH_MISSING * read:
        cause, rows = max(manifest.dropped.items(), key=lambda item: item[1])
        remarks = (
            f"{percent(dropped / read)} of the {read:,} rows that were read aren't in the dataset.",
            f"{counted(rows, 'row')} {cause_in_words(cause, manifest.origin.job, rows)}.",
        )
        advice = "Check in the cut flow that this is what you meant."
        yield Finding("Many rows were dropped", remarks, advice)
