"""How time and memory grow with the input, the workers and the sensor. It needs 60 GB of disk."""

import argparse
import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import DATA, PIXELS, build, radioml_options

CASES = ("pixels", "shuffled", "workers", "radioml", "wide")


def measure(label, source, out, *options, runs=1):
    done = sorted(build(source, out, *options) for _ in range(runs))[runs // 2]
    shutil.rmtree(out)
    memory = f"{done.peak / 1e9:5.2f} GB in all, {done.largest / 1e9:5.2f} GB in one process"
    print(f"{label:<36} {done.seconds:6.1f} s {memory}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--files", type=int, default=24, help="in the smaller pixel input")
    parser.add_argument("--frames", type=int, default=200_000, help="in the smaller radio input")
    options = parser.parse_args()
    data, out, limit = options.data, options.data / "out", ["--memory-limit", "2GB"]

    def sizes(case, small):
        """A short build is the noisier, so it is the median of three."""
        return [(small, 3), (10 * small, 1)] if case in options.cases else []

    def pixels(files):
        originals = inputs.kept(data / "pixels", inputs.pixels)
        return inputs.kept(data / f"pixels-{files}", inputs.copies, originals, files)

    for case, flags in {"pixels": [], "shuffled": ["--shuffle"]}.items():
        for files, runs in sizes(case, options.files):
            label = f"{case}, {files} files"
            measure(label, pixels(files), out, *PIXELS, *limit, *flags, runs=runs)
    if "workers" in options.cases:
        files, flags = 10 * options.files, [*PIXELS, *limit, "--workers", 1]
        measure(f"pixels, {files} files, one worker", pixels(files), out, *flags)
    for rows, runs in sizes("radioml", options.frames):
        folder = inputs.kept(data / f"radioml-{rows}", inputs.radioml, rows)
        flags = [*radioml_options(folder), "--memory-limit", "500MB"]
        measure(f"radioml, {rows:,} rows", folder / "frames.hdf5", out, *flags, runs=runs)
    for slices in ("0,19", "0-19") if "wide" in options.cases else ():
        flags = [*PIXELS, *limit, "--time-slices", slices, "--batch-size", 500]
        source = inputs.kept(data / "wide", inputs.wide_pixels)
        measure(f"48x192 sensor, slices {slices}", source, out, *flags)


if __name__ == "__main__":
    main()
