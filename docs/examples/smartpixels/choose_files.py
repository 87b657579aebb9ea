"""Write which files the benchmark holds out, as the tables that the job files look up.

It sorts the files' names as text, and holds out the first fifth of a permutation with seed 0.
"""

from pathlib import Path

import numpy as np
import pandas as pd

TASKS = {
    "filter": ("10783560/recon3D", "test"),
    "regression": ("18472791/dataset_3sExtended_16x16_50x12P5x100", "val"),
}

for task, (folder, held_out) in TASKS.items():
    names = sorted(path.stem for path in Path(folder).rglob("recon3D_d*.parquet"))
    if not names:
        print(f"{task}: no table, since there are no recon3D files in {folder}")
        continue
    chosen = np.random.default_rng(0).permutation(len(names))[: round(0.2 * len(names))]
    table = pd.DataFrame({"file": [int(name.removeprefix("recon3D_d")) for name in names]})
    table["split"] = np.where(table.index.isin(chosen), held_out, "train")
    table.to_csv(f"{task}_files.csv", index=False)
    print(f"{task}_files.csv: {len(chosen)} of {len(names)} files are {held_out}")
