"""`daskshard report`."""

from __future__ import annotations

import sys

import click

from daskshard.core.storage.files import Folder
from daskshard.core.storage.probing import is_file
from daskshard.core.storage.urls import absolute
from daskshard.core.wording import printable
from daskshard.display.terminal import show_progress
from daskshard.errors import UsageError

_SHOWN = 20


@click.command("report")
@click.argument("dataset", metavar="OUT")
@click.option(
    "-o", "--output", metavar="FILE", default="report.html", show_default=True, help="The page."
)
def command(dataset: str, output: str) -> None:
    """Write a page that shows a dataset, and print its findings and its fields' integer bits.

    OUT is the dataset's folder or URL. The page is one HTML file that needs no network.

    \b
    Example:
      daskshard report out -o out.html
    """
    # Imported here, so that the other commands don't wait for Bokeh.
    from daskshard.report.contents import read_contents
    from daskshard.report.extremes import extremes_of
    from daskshard.report.findings import findings_of
    from daskshard.report.integer_bits import bits_lines
    from daskshard.report.page import render

    parent, _, name = absolute(output).rpartition("/")
    folder = Folder(parent)
    contents = read_contents(dataset)
    _refuse_to_replace(folder, name)
    findings = findings_of(contents)
    with show_progress(quiet=not sys.stderr.isatty()) as progress:
        extremes = extremes_of(contents.dataset, progress)
    page = render(contents, findings, extremes)
    if parent:
        folder.create()
    folder.write(name, [page.encode()], sync=False)
    lines = [f"Wrote {folder / name}", *(f"  {finding}" for finding in findings[:_SHOWN])]
    lines += bits_lines(extremes, contents.dataset.format.fields)
    click.echo(printable("\n".join(lines)))


def _refuse_to_replace(folder: Folder, name: str) -> None:
    """Raise if the page would take the place of anything but another page or an empty file."""
    if (file := folder.find(name)) is None:
        return
    special = folder.local and not is_file(file.path)
    if special or (file.size and not name.lower().endswith((".html", ".htm"))):
        raise UsageError(f"{file} exists, and is no HTML page. Give -o a name.html.")
