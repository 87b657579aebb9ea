"""Every case by its name. A case takes the `Settings`, and yields its comparisons."""

from functools import partial

from benchmarks.cases import (
    epochs,
    export,
    growth,
    overheads,
    preprocessing,
    recipes,
    root,
    splits,
    table,
    windows,
    zarr_stores,
)

DEFAULT_CASES = {
    "table": table.table,
    "narrow": partial(epochs.shuffled_epoch, kind="narrow"),
    "wide": partial(epochs.shuffled_epoch, kind="wide"),
    "first-batch": epochs.first_batch,
    "tiny-files": overheads.tiny_files,
    "hdf5-groups": overheads.hdf5_groups,
    "columns": overheads.many_columns,
}
CASES = {
    **DEFAULT_CASES,
    "start-up": overheads.start_up,
    "pixels-20": partial(recipes.pixel_build, slices=range(20)),
    "pixels-2": partial(recipes.pixel_build, slices=[0, 19]),
    "epoch": partial(recipes.pixel_epoch, kind="plain"),
    "noisy-epoch": partial(recipes.pixel_epoch, kind="noisy"),
    "gzip": recipes.gzip,
    "radioml": recipes.radioml,
    "brain2text": recipes.brain2text,
    "aerosol": recipes.aerosol,
    "more-pixels": growth.more_pixels,
    "more-frames": growth.more_frames,
    "large-sensor": growth.large_sensor,
    "splits": splits.splits,
    "root": root.root,
    "zarr": zarr_stores.zarr,
    "windows": windows.windows,
    "preprocessing": preprocessing.preprocessing,
    "export": export.export,
}
# These have no contenders. Each is a module and its arguments, runs once, and prints its own lines.
STUDIES = {
    "dry-run": lambda settings: ["benchmarks.dry_run", "--data", str(settings.data)],
    "large-build": lambda own: [
        "benchmarks.large_build",
        f"--data={own.data}",
        f"--scale={own.scale}",
    ],
    "simulation": lambda own: [
        *("benchmarks.simulation", f"--data={own.data}"),
        *(f"{own.scale}:100", f"{10 * own.scale}:500"),
    ],
    "slow-store": lambda settings: [
        *("benchmarks.slow_store", "--scale", str(settings.scale), "--data", str(settings.data))
    ],
}
