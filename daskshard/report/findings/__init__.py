"""What a user should know of a dataset before training on it."""

from __future__ import annotations

from daskshard.core.wording import counted, listing
from daskshard.report.channels import FieldChannels
from daskshard.report.contents import Contents
from daskshard.report.findings.drift import drift_findings
from daskshard.report.findings.finding import Finding
from daskshard.report.findings.leaks import leak_findings
from daskshard.report.findings.losses import loss_findings
from daskshard.report.findings.scaling import scaling_findings
from daskshard.report.findings.values import value_findings
from daskshard.report.roles import job_option

__all__ = ["Finding", "coverage", "findings_of"]


def findings_of(contents: Contents) -> list[Finding]:
    """Return one finding of each kind that applies, with those that spoil a result first."""
    if contents.no_scan:
        advice = "So channels, padding, keys, identical rows and drift weren't checked."
        found = [Finding("The shards can't be read", (contents.no_scan,), advice)]
    else:
        found = [*leak_findings(contents), *scaling_findings(contents), *drift_findings(contents)]
    return [*found, *value_findings(contents), *loss_findings(contents)]


def coverage(contents: Contents) -> str:
    """Say how much of the dataset the findings rest on, so that their silence isn't overrated."""
    if not contents.scanned:
        return "Only the manifest was checked."
    rows = sum(split.rows for split in contents.splits.values())
    read = sum(own.rows for own in contents.scanned.values())
    sampled = sum(own.sampled_rows for own in contents.scanned.values())
    words = f"The report read all {counted(rows, 'row')}"
    if read < rows:
        words = f"The report read {read:,} of the {rows:,} rows, spread evenly over each split"
    if sampled < read:
        words += f", and judged scales and drift by {sampled:,} of them"
    sentences = [f"{words}."]
    if pooled := [name for name, own in contents.channels.items() if _may_hide_channels(own)]:
        sentences.append(f"It could tell no channels apart in {listing(pooled)}.")
    keys = [key for key in (contents.roles.split_key, *contents.roles.keys) if key]
    if not contents.comparisons:
        sentences.append("There is one split, so there are no leaks or drift to look for.")
    elif keys:
        sentences.append(f"It took {listing(keys)} for {'a key' if len(keys) == 1 else 'keys'}.")
    elif job_option(contents.dataset.manifest, dict, "split", "fractions"):
        sentences.append("It found no field like patient or event_id to check the split with.")
    return " ".join(sentences)


def _may_hide_channels(field: FieldChannels) -> bool:
    axes = [length for length in field.field.shape if length != 1]
    pooled = len(field.channels) == 1 and field.channels[0].scaling is not None
    return pooled and len(axes) > 1 and not field.history.on_a_grid
