"""`daskshard export`."""

from __future__ import annotations

import sys

import click

from daskshard.cli.examples import examples
from daskshard.cli.lists import comma_separated
from daskshard.core.wording import counted, one_line
from daskshard.display.terminal import show_progress
from daskshard.loading.export.encoders import FORMATS
from daskshard.loading.export.run import Export, export

_WIDEST_COLUMN = 40
_EXAMPLES = examples("daskshard export out --split val -o arrays --format npy")


@click.command("export", epilog=_EXAMPLES)
@click.argument("dataset", metavar="OUT")
@click.option(
    "--split", metavar="NAME", help="Export this split. Name one if the dataset has several."
)
@click.option(
    "-o", "--output", metavar="DIR", required=True, help="Write the files to this folder."
)
@click.option(
    "--format",
    type=click.Choice(list(FORMATS)),
    default="npy",
    show_default=True,
    help="npy writes NumPy's arrays. dat writes text for hls4ml's test bench, with one flattened "
    "row on each line.",
)
@click.option("--fields", metavar="A,B,...", help="Write only these fields.  [default: all]")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the files in DIR, once all the new ones are complete.",
)
def command(
    dataset: str,
    split: str | None,
    output: str,
    format: str,
    fields: str | None,
    overwrite: bool,
) -> None:
    """Write a split as .npy or .dat files, one for each field.

    OUT is the dataset's folder or URL. Every file has the rows in their stored order. A ragged
    field is padded to the split's longest row, and its lengths get a file of their own.
    """
    try:
        with show_progress(quiet=not sys.stderr.isatty()) as progress:
            written = export(
                dataset,
                output,
                split=split,
                format=format,
                fields=None if fields is None else comma_separated(fields),
                overwrite=overwrite,
                progress=progress,
            )
    except KeyboardInterrupt:  # unlike a build, it keeps nothing to go on from
        click.echo(
            "Interrupted. The same command will start the export again from its beginning.",
            err=True,
        )
        sys.exit(130)
    click.echo("\n".join(_lines(written)))


def _lines(written: Export) -> list[str]:
    """Return a heading, and a table of which field went where."""
    table = [("field", "file", "type and shape")]
    for name, array in written.files.items():
        dtype = f"text S{array.dtype.itemsize}" if array.dtype.kind == "S" else array.dtype
        table.append((one_line(array.field), name, f"{dtype} {array.shape}"))
    first, second = (min(_WIDEST_COLUMN, max(len(row[n]) for row in table)) for n in (0, 1))
    heading = f"Wrote {counted(written.rows, 'row')} of {written.split} to {written.folder}"
    return [
        one_line(heading),
        *(f"  {field:<{first}}  {file:<{second}}  {kind}" for field, file, kind in table),
    ]
