"""Write small simulated files in the layouts of the benchmark's two downloads.

The tracks are straight lines through a toy sensor: good for trying the programs, not for physics.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

THICKNESS, PITCH_Y, PITCH_X = 100.0, 12.5, 50.0  # micrometres
DEPOSITS = 24  # along each track
rng = np.random.default_rng(0)


def tracks(rows, largest_cot_beta=None):
    """Return a labels file. Without `largest_cot_beta`, the momentum decides that angle."""
    pt = rng.choice([-1, 1], rows) * np.exp(rng.uniform(np.log(0.08), np.log(2), rows))
    y_local = rng.uniform(-8.15, 8.15, rows)
    x, y = rng.uniform(-75, 75, rows), rng.uniform(-18.75, 18.75, rows)
    cot_alpha = rng.uniform(-7, 7, rows)
    if largest_cot_beta is None:
        cot_beta = 0.8 + y_local / 50 + 0.05 / pt
    else:
        cot_beta = rng.uniform(-largest_cot_beta, largest_cot_beta, rows)
    length = np.sqrt(1 + cot_alpha**2 + cot_beta**2)
    columns = {
        "x-entry": x + cot_alpha * THICKNESS / 2,
        "y-entry": y + cot_beta * THICKNESS / 2,
        "z-entry": np.full(rows, THICKNESS),
        "n_x": -cot_alpha / length,
        "n_y": -cot_beta / length,
        "n_z": -1 / length,
        "number_eh_pairs": (80 * THICKNESS * length).astype(np.int64),
        "y-local": y_local,
        "pt": pt,
        "cotAlpha": cot_alpha,
        "cotBeta": cot_beta,
        "y-midplane": y,
        "x-midplane": x,
    }
    return pd.DataFrame(columns)


def pixels(labels, height, width):
    """Return the charge that is collected up to each of 20 times, as (time, y, x, rows)."""
    rows = len(labels)
    track = {name: column.to_numpy() for name, column in labels.items()}
    fastest, final = np.zeros((2, height, width, rows))
    for depth in np.linspace(-0.5, 0.5, DEPOSITS):
        y = (track["y-midplane"] + track["cotBeta"] * depth * THICKNESS) / PITCH_Y + height / 2
        x = (track["x-midplane"] + track["cotAlpha"] * depth * THICKNESS) / PITCH_X + width / 2
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        place = (y[inside].astype(int), x[inside].astype(int), np.flatnonzero(inside))
        charge = track["number_eh_pairs"][inside] / DEPOSITS * rng.lognormal(0, 0.25, inside.sum())
        final[place] += charge
        # Shallow charge comes first, which shows the track's direction.
        fastest[place] += charge * (0.5 - depth) ** 3
    # Neighbours see a small signal of either sign.
    beside = np.pad(final, [(1, 1), (0, 0), (0, 0)])
    final += (beside[2:] + beside[:-2]) * rng.normal(0, 0.02, final.shape)
    shares = np.linspace(0, 1, 20)
    return np.array([(fastest + (final - fastest) * share).round(2) for share in shares])


def write_pair(recon_folder, labels_folder, number, labels, charge):
    recon = pd.DataFrame(charge.reshape(-1, len(labels)).T).rename(columns=str)
    for folder, kind, table in [
        (recon_folder, "recon3D", recon),
        (labels_folder, "labels", labels),
    ]:
        folder.mkdir(parents=True, exist_ok=True)
        table.to_parquet(folder / f"{kind}_d{number}.parquet", index=True)
        (folder / f"._{kind}_d{number}.parquet").write_bytes(b"\0\5\26\7" + bytes(28))  # macOS's


filter_root, regression_root = Path("10783560"), Path("18472791")
if filter_root.exists() or regression_root.exists():
    sys.exit(f"{filter_root} or {regression_root} is here already. Simulate in another folder.")

for number in range(17301, 17311):
    labels = tracks(rng.integers(750, 850))
    folders = filter_root / "recon3D/recon3D", filter_root / "labels/labels"
    write_pair(*folders, number, labels, pixels(labels, 13, 21))

for name, files, rows in [("3sExtended", 5, 1600), ("3s", 2, 300), ("2s", 2, 300)]:
    folder = regression_root.joinpath(*[f"dataset_{name}_16x16_50x12P5x100"] * 2)
    for number in range(16401, 16401 + files):
        labels = tracks(rows + rng.integers(50), 2 if name == "3sExtended" else 1.2)
        charge = pixels(labels, 16, 16)
        border = charge[19].copy()
        border[1:-1, 1:-1] = 0
        labels["original_atEdge"] = (border > 1).any(axis=(0, 1))
        labels["chargeOriginal_atEdge"] = border.sum(axis=(0, 1))
        labels["nPixOriginalAbove1e_atEdge"] = (border > 1).sum(axis=(0, 1))
        write_pair(folder, folder, number, labels, charge)
