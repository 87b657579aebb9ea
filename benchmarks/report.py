"""The results of `measuring.alternate` as Markdown tables, and the machine that gave them."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

from daskshard import __version__
from daskshard.cluster.local.limits import usable_cores

PACKAGES = (
    *("dask", "numpy", "pyarrow", "pandas", "h5py", "numba"),
    *("duckdb", "polars", "array-record", "datasets", "tensorflow", "tensorflow-cpu"),
    *("uproot", "zarr"),
)


def describe_machine():
    processor = platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            processor = found[1]
    versions = [f"Python {platform.python_version()}", f"daskshard {__version__}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"{processor}, usable cores: {usable_cores()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.platform(terse=True)}\n"
        + ", ".join(versions)
    )


def each_run(contender, key="figure"):
    return [run[key] for run in contender["runs"]]


def number(value):
    """Round to three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,g}"


def ratios(contender, contenders):
    """Say how a contender compares with the fastest of each list that it is held against."""
    own = each_run(contender)
    if contender["without"]:
        if contender["without"] not in contenders:
            return
        start = each_run(contenders[contender["without"]])
        own = [whole - part for whole, part in zip(own, start, strict=True)]
        if min(own) <= 0:
            yield f"too short to tell from {contender['without']}"
            return
    for names in contender["against"]:
        rivals = {name: each_run(contenders[name]) for name in names if name in contenders}
        if not rivals:
            continue
        fastest = min(rivals, key=lambda name: median(rivals[name]))
        if median(own) <= median(rivals[fastest]):
            word, slower, faster = "fast", rivals[fastest], own
        else:
            word, slower, faster = "long", own, rivals[fastest]
        turns = [one / other for one, other in zip(slower, faster, strict=True)]
        yield (
            f"{median(slower) / median(faster):.2f} times as {word} as {fastest} "
            f"({min(turns):.2f} to {max(turns):.2f})"
        )


def table(result):
    contenders = result["contenders"]
    rows = []
    for name, own in contenders.items():
        figures = each_run(own)
        peak, largest, written = (
            median(each_run(own, key)) for key in ("peak", "largest", "written")
        )
        rows.append(
            {
                "Contender": name,
                "Median": f"{number(median(figures))} {result['unit']}",
                "Least, greatest": f"{number(min(figures))}, {number(max(figures))}",
                "Peak memory": f"{peak / 1e9:.2f} GB",
                "Largest process": f"{largest / 1e9:.2f} GB" if largest < peak else "",
                "Output": f"{number(written / 1e6)} MB" if written else "",
                "Ratio": "; ".join(ratios(own, contenders)),
            }
        )
    parts = [f"{result['case']}: {result['title']}", _markdown(rows), *result["left_out"]]
    return "\n\n".join(filter(None, parts))


def _markdown(rows):
    """Align the rows, and leave out any column that is empty."""
    if not rows:
        return ""
    widths = {
        heading: max(len(heading), *(len(row[heading]) for row in rows))
        for heading in rows[0]
        if any(row[heading] for row in rows)
    }
    head = [{heading: heading for heading in widths}, {key: "-" * widths[key] for key in widths}]
    return "\n".join(
        f"| {' | '.join(row[heading].ljust(width) for heading, width in widths.items())} |"
        for row in [*head, *rows]
    )
