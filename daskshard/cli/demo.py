"""`daskshard demo`."""

from __future__ import annotations

from pathlib import Path

import click

import daskshard
from daskshard.cli.examples import examples
from daskshard.cli.next_steps import next_text, shell_paths
from daskshard.core.storage.failures import explained
from daskshard.core.wording import printable
from daskshard.errors import DaskshardError
from daskshard.recipes._smartpixels_sample import write_clusters

_FILES, _ROWS = 4, 1000
_STATUS_FILE = ".simulated"  # empty while the files are being written
_EXAMPLES = examples("daskshard demo")


@click.command("demo", epilog=_EXAMPLES)
@click.argument("folder", metavar="[DIR]", default="demo", type=click.Path(file_okay=False))
def command(folder: str) -> None:
    """Try daskshard on simulated data: build a dataset, check it, and load a batch.

    The data are the charges that particles leave in a pixel sensor. The simulated files go to
    DIR/input, and the dataset goes to DIR/dataset. DIR is `demo` by default.
    """
    source, dataset = Path(folder, "input"), Path(folder, "dataset")
    with explained(str(source), "write"):
        _simulate(source)

    options = (
        "--recipe smartpixels --time-slices 0,19 --log-compress --standardize --batch-size 500"
    )
    source_word, dataset_word = shell_paths([str(source)]), shell_paths([str(dataset)])
    click.echo(printable(f"\n$ daskshard build {source_word} -o {dataset_word} {options}"))
    job = daskshard.recipes.smartpixels(
        source, time_slices=[0, 19], log_compress=True, standardize=True, batch_size=500
    )
    daskshard.build(job, dataset)

    daskshard.verify(dataset)
    click.echo("\nVerified every shard and record.")
    loader = daskshard.load(dataset)
    fields = ", ".join(f"{name} {rows.dtype} {rows.shape}" for name, rows in loader[0].items())
    click.echo(f"Loaded the first of {len(loader)} batches: {fields}")
    commands = {
        "To list the dataset's splits and fields": f"daskshard inspect {dataset_word}",
        "To see its values on one page": f"daskshard report {dataset_word}",
        "To write a job file of your own, for these files or for yours": (
            f"daskshard init {source_word} > job.yaml"
        ),
    }
    click.echo(f"\n{next_text(commands)}")


def _simulate(source: Path) -> None:
    """Write the files, unless an earlier demo has. Nobody else's are replaced."""
    status = source / _STATUS_FILE
    if status.exists() and status.read_text():
        return
    if not status.exists() and source.is_dir() and any(source.iterdir()):
        raise DaskshardError(f"{source} holds files that aren't the demo's. Name another folder.")
    click.echo(printable(f"Simulating {_FILES} files of pixel clusters in {source}"))
    source.mkdir(parents=True, exist_ok=True)
    status.touch()
    write_clusters(source, _FILES, _ROWS)
    status.write_text("Simulated by daskshard demo.\n")
