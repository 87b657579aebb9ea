"""How time and memory grow with the input, the workers and the sensor. It needs 60 GB of disk."""

from benchmarks import inputs
from benchmarks.cases.recipes import PIXELS, pixel_files, radioml_command
from benchmarks.comparison import Comparison, Contender, daskshard_command


def _pixel_build(settings, name, source, *options):
    words = [source, "-o", settings.out, *PIXELS, "--memory-limit", "2GB", *options]
    return Contender(name, daskshard_command("build", *words))


def more_pixels(settings):
    few, originals = settings.scaled(24, 2), pixel_files(settings)
    copies = settings.input("pixel-copies", inputs.copies, originals, 10 * few)
    yield Comparison(
        "Smart Pixels, within 2 GB a worker",
        [
            _pixel_build(settings, f"{few} files", originals),
            _pixel_build(settings, f"{10 * few} files", copies),
            _pixel_build(settings, f"{10 * few} files, one worker", copies, "--workers", 1),
            _pixel_build(settings, f"{few} files, shuffled", originals, "--shuffle"),
            _pixel_build(settings, f"{10 * few} files, shuffled", copies, "--shuffle"),
        ],
    )


def more_frames(settings):
    few = settings.scaled(200_000, 1000)
    contenders = [
        Contender(f"{rows:,} frames", radioml_command(settings, rows, "--memory-limit", "500MB"))
        for rows in (few, 10 * few)
    ]
    yield Comparison("radioml, within 500 MB a worker", contenders)


def large_sensor(settings):
    rows = settings.scaled(4000, 10)
    source = settings.input("large-sensor", inputs.wide_pixels, rows)
    contenders = [
        _pixel_build(settings, f"slices {own}", source, "--time-slices", own, "--batch-size", 500)
        for own in ("0,19", "0-19")
    ]
    yield Comparison(f"A 48x192 sensor, in 2 files of {rows:,} rows", contenders)
