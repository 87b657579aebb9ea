"""Time daskshard beside the floor, plain readers and, if given, the Smart Pixels script."""

import argparse
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.measuring import DATA, PIXELS, build, radioml_options, run

OURS, SIZE = "daskshard", "size"


def baseline(name, *arguments, python=sys.executable):
    return run(python, "-m", "benchmarks.baselines", name, *arguments)


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def pixel_builds(options, out, slices):
    source = inputs.kept(options.data / "pixels", inputs.pixels)
    ours = partial(build, source, out, *PIXELS, "--time-slices", slices)
    yield OURS, lambda: ours().seconds
    yield "the floor", lambda: baseline("floor", source, slices, fresh(out)).seconds
    yield "pandas.read_parquet", lambda: baseline("pandas_read", source, slices).seconds
    if options.script:
        script = partial(baseline, "script_build", options.script, python=options.script_python)
        yield "the script", lambda: script(source, slices, fresh(out)).seconds


def epochs(options, out, kind):
    def seconds(*arguments, **python):
        return float(baseline(*arguments, **python).output.split()[-1])

    build(inputs.kept(options.data / "pixels", inputs.pixels), out, *PIXELS)
    yield OURS, partial(seconds, "generator_epoch", OURS, out, kind)
    if kind == "plain":
        yield "tf.data", partial(seconds, "tf_data_epoch", out)
    if options.script:
        script = ("generator_epoch", options.script, out, kind)
        yield "the script", partial(seconds, *script, python=options.script_python)


def recipe_build(options, out, recipe, reader):
    folder = source = inputs.kept(options.data / recipe, getattr(inputs, recipe))
    flags = ["--recipe", recipe]
    if recipe == "radioml":
        source, flags = folder / "frames.hdf5", radioml_options(folder)
    yield OURS, lambda: build(source, out, *flags).seconds
    yield "reading the input", lambda: baseline(reader, folder).seconds


def start_up(options, out):
    source = inputs.kept(options.data / "tiny", inputs.write_clusters, 1, 10)
    yield OURS, lambda: build(source, out, "--fields", "cotAlpha").seconds


def compression(options, out):
    source = inputs.kept(options.data / "pixels", inputs.pixels)
    yield "build", lambda: build(source, out, *PIXELS, "--compression", "gzip").seconds
    yield SIZE, lambda: sum(path.stat().st_size for path in out.iterdir()) / 1e6
    yield "epoch", lambda: float(baseline("generator_epoch", OURS, out, "").output.split()[-1])


CASES = {
    "pixels-20": partial(pixel_builds, slices=",".join(map(str, range(20)))),
    "pixels-2": partial(pixel_builds, slices="0,19"),
    "epoch": partial(epochs, kind="plain"),
    "noisy-epoch": partial(epochs, kind="noisy"),
    "gzip": compression,
    "radioml": partial(recipe_build, recipe="radioml", reader="hdf5_read"),
    "brain2text": partial(recipe_build, recipe="brain2text", reader="hdf5_read"),
    "aerosol": partial(recipe_build, recipe="aerosol", reader="netcdf_read"),
    "start-up": start_up,
}


def plot(results, path):
    from matplotlib import pyplot as plt

    shown = {case: results[case] for case in list(CASES)[:4] if case in results}
    heights = [len(times) + 1 for times in shown.values()]
    figure, axes = plt.subplots(
        len(shown), figsize=(7, 0.4 * sum(heights)), height_ratios=heights, squeeze=False
    )
    for axis, (case, times) in zip(axes.flat, shown.items(), strict=True):
        colours = ["#d95f02" if name == OURS else "#9aa5b1" for name in times]
        axis.bar_label(axis.barh(list(times), times.values(), color=colours), fmt=" %.1f s")
        axis.set_title(case, loc="left", fontweight="bold")
        axis.set_xticks([])
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    figure.tight_layout()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default, all")
    parser.add_argument("--runs", type=int, default=3, help="the median is printed")
    parser.add_argument("--data", type=Path, default=DATA, help="for inputs and outputs: 12 GB")
    parser.add_argument("--script", type=Path, help="your copy of OptimizedDataGenerator_v3.py")
    parser.add_argument("--script-python", default=sys.executable, help="one with pandas<3")
    parser.add_argument("--plot", type=Path, help="an image file to draw the pixel cases in")
    options = parser.parse_args()
    results, out = {}, options.data / "out"
    for case in options.cases or CASES:
        measures = dict(CASES[case](options, out))
        # In turns, so that a machine whose speed drifts treats all alike.
        rounds = [[measure() for measure in measures.values()] for _ in range(options.runs)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        results[case] = dict(zip(measures, medians, strict=True))
        for name, value in results[case].items():
            print(f"{case:<18} {name:<20} {value:6.1f} {'MB' if name == SIZE else 's'}", flush=True)
    fresh(out)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
