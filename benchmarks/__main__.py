"""Time daskshard beside its peers, on simulated data. docs/benchmarks.md describes the cases."""

import argparse
import dataclasses
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.cases import CASES, DEFAULT_CASES, STUDIES
from benchmarks.comparison import DATA, Settings
from benchmarks.measuring import alternate


def parse(words):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, known = parser.add_argument, [*CASES, *STUDIES]
    others = ", ".join(name for name in known if name not in DEFAULT_CASES)
    add("cases", nargs="*", help=f"by default {', '.join(DEFAULT_CASES)}; also {others}")
    add("--only", action="append", metavar="WORD", help="contenders with WORD in their name")
    add("--scale", type=float, default=1, help="the share of the full input, such as 0.01")
    add("--runs", type=int, default=3, help="of each contender, in turns (default: 3)")
    add("--data", type=Path, default=DATA, help="a folder for outputs and the kept inputs")
    add("--save", type=Path, metavar="JSON", help="keep every run's figures in this file")
    add("--show", type=Path, action="append", metavar="JSON", help="take a saved file's figures")
    add("--plot", type=Path, metavar="IMAGE", help="draw the cases in this file")
    add("--script", type=Path, help="your copy of OptimizedDataGenerator_v3.py, to race it too")
    add("--script-python", default=sys.executable, help="a Python with pandas<3, for that script")
    options = parser.parse_intermixed_args(words)
    if unknown := [name for name in options.cases if name not in known]:
        parser.error(f"there is no case {unknown[0]}. Choose from {', '.join(known)}.")
    if options.scale <= 0 or options.runs < 1:
        parser.error("--scale and --runs must be above 0.")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error('--plot needs matplotlib: pip install ".[bench]"')
    return options


def chosen(comparison, words):
    """Keep the contenders that have one of the words in their name, or all if there are none."""
    contenders = [
        contender
        for contender in comparison.contenders
        if not words or any(word.lower() in contender.name.lower() for word in words)
    ]
    return dataclasses.replace(comparison, contenders=contenders)


def measured(options):
    """Yield each comparison's result as soon as it is there."""
    settings = Settings(options.data, options.scale, options.script, options.script_python)
    machine = report.describe_machine()
    for case in options.cases or DEFAULT_CASES:
        if case in STUDIES:
            if status := subprocess.call([sys.executable, "-m", *STUDIES[case](settings)]):
                sys.exit(status)
            continue
        comparisons = [chosen(own, options.only) for own in CASES[case](settings)]
        if not any(own.contenders for own in comparisons):
            print(f"{case} has no contender named {' or '.join(options.only)}.", file=sys.stderr)
        for comparison in comparisons:
            if comparison.contenders:
                result = alternate(comparison, settings.out, options.runs)
                yield {"case": case, "machine": machine, "scale": options.scale, **result}


def saved(options):
    for path in options.show:
        for result in json.loads(path.read_text()):
            if not options.cases or result["case"] in options.cases:
                yield result


def main(words=None):
    options, results = parse(words), []
    for result in saved(options) if options.show else measured(options):
        if not results or result["machine"] != results[-1]["machine"]:
            print(result["machine"], end="\n\n")
        print(report.table(result), end="\n\n", flush=True)
        results.append(result)
        if options.save:  # each time, so that an interrupted run leaves what it has
            options.save.write_text(json.dumps(results, indent=1) + "\n")
    if options.plot:
        from benchmarks.picture import draw

        if not (drawable := [result for result in results if result["contenders"]]):
            sys.exit("There are no figures to draw.")
        draw(drawable, options.plot)


if __name__ == "__main__":
    main()
