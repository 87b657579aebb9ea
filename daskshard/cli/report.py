"""`daskshard report`."""

from __future__ import annotations

import sys

import click

from daskshard.cli.examples import examples
from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import is_file
from daskshard.core.storage.urls import absolute
from daskshard.core.wording import counted, printable
from daskshard.display.terminal import show_progress
from daskshard.errors import UsageError

_SHOWN = 20
_EXAMPLES = examples("daskshard report out -o out.html")


@click.command("report", epilog=_EXAMPLES)
@click.argument("dataset", metavar="OUT")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="report.html",
    show_default=True,
    help="Write the page to this file.",
)
def command(dataset: str, output: str) -> None:
    """Look for mistakes in a dataset, and write a page that shows what it holds.

    OUT is the dataset's folder or URL. The command prints its findings, such as a badly scaled
    channel or a patient who is in two splits, and the integer bits that hls4ml needs for each
    field. The page is one HTML file that needs no network.
    """
    # Imported here, so that the other commands don't wait for Bokeh.
    from daskshard.report.contents import read_contents
    from daskshard.report.extremes import extremes_of
    from daskshard.report.findings import coverage, findings_of
    from daskshard.report.integer_bits import bits_lines
    from daskshard.report.page import render

    parent, _, name = absolute(output).rpartition("/")
    folder = Folder(parent)
    _refuse_to_replace(folder, name)
    with show_progress(quiet=not sys.stderr.isatty()) as progress:
        contents = read_contents(dataset, progress)
        extremes = extremes_of(contents.dataset, progress)
    findings = findings_of(contents)
    page = render(contents, findings, extremes)
    if parent:
        folder.create()
    folder.write(name, [page.encode()], sync=False)
    lines = [f"Wrote {folder / name}", coverage(contents)]
    lines.append(
        f"It has {counted(len(findings), 'finding')}:" if findings else "It has no findings."
    )
    lines += [f"  {line}" for finding in findings[:_SHOWN] for line in finding.lines()]
    lines += bits_lines(extremes, contents.dataset.format.fields, contents.roles.bookkeeping)
    click.echo(printable("\n".join(lines)))


def _refuse_to_replace(folder: Folder, name: str) -> None:
    """Raise if the page would take the place of anything but another page or an empty file."""
    if (file := folder.find(name)) is None:
        return
    special = folder.local and not is_file(file.path)
    if special or (file.size and not name.lower().endswith((".html", ".htm"))):
        raise UsageError(
            f"{file} exists, and isn't an HTML page. Give -o a name that ends in .html."
        )
