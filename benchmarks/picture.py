"""Draw results as bars: the median, with a line from the least to the greatest."""

from statistics import median

from matplotlib.figure import Figure

from benchmarks.report import each_run, number

OURS, THEIRS, INK = "#d95f02", "#9aa5b1", "#323f4b"


def draw(results, path):
    heights = [len(result["contenders"]) for result in results]
    figure = Figure((8, 0.3 * sum(heights) + 0.5 * len(results)), layout="constrained")
    axes = figure.subplots(len(results), height_ratios=heights, squeeze=False)
    for axis, result in zip(axes.flat, results, strict=True):
        _draw_bars(axis, result)
    figure.savefig(path, dpi=120)


def _draw_bars(axis, result):
    contenders = result["contenders"]
    names = sorted(contenders, key=lambda name: median(each_run(contenders[name])))
    for place, name in enumerate(names):
        figures, ours = each_run(contenders[name]), contenders[name]["ours"]
        axis.barh(place, median(figures), 0.7, color=OURS if ours else THEIRS)
        axis.hlines(place, min(figures), max(figures), INK, linewidth=1)
        label = f"  {number(median(figures))} {result['unit']}"
        axis.text(max(figures), place, label, va="center", weight="bold" if ours else "normal")
    axis.set_title(result["title"], loc="left", weight="bold", size=10)
    axis.set_yticks(range(len(names)), names)
    axis.set(xticks=[], xlim=(0, 1.12 * axis.get_xlim()[1]), ylim=(len(names) - 0.5, -0.5))
    axis.tick_params(left=False)
    axis.spines[["top", "right", "bottom"]].set_visible(False)
