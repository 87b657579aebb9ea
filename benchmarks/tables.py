"""A simulated table, and the checks of what a contender made of it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskshard
from benchmarks.programs.builds import float_columns

SPLITS = ("train", "val")
BASE = 4096


@dataclass(frozen=True)
class Table:
    """Parquet files of float32 noise and a label.

    The whole parts of the first two columns are the digits of the row's number, in base `BASE`. So
    a row can be recognized after any scaling and shuffle, and the work needs no column for that.
    """

    files: int
    file_rows: int
    columns: int

    @property
    def rows(self):
        return self.files * self.file_rows

    def simulate(self, file):
        """Return a file's floats, column by column, and its labels."""
        rng = np.random.default_rng(file)
        floats = rng.standard_normal((self.columns, self.file_rows), "f4") * 3 + 1
        digits = np.divmod(np.arange(self.file_rows) + file * self.file_rows, BASE)
        floats[:2] = digits + rng.uniform(0.25, 0.75, (2, self.file_rows))
        return floats, rng.integers(0, 2, self.file_rows)

    def write(self, folder):
        for file in range(self.files):
            floats, labels = self.simulate(file)
            columns = dict(zip(float_columns(self.columns), floats, strict=True))
            pq.write_table(pa.table({**columns, "label": labels}), folder / f"part.{file}.parquet")

    def whole(self):
        floats, labels = zip(*map(self.simulate, range(self.files)), strict=True)
        return np.concatenate(floats, 1), np.concatenate(labels)

    def check_converted(self, out):
        """Check that a dataset has every row as it was."""
        (floats, labels), found = self.whole(), read_dataset(out)
        for name, expected in zip(float_columns(self.columns), floats, strict=True):
            assert np.array_equal(found[name], expected), f"{name} has changed"
        assert np.array_equal(found["label"], labels), "the labels have changed"

    def check_prepared(self, read, out):
        """Check that every row is there once, split, shuffled and standardized as NumPy does it.

        `read(out, split)` gives a split's floats, column by column, and its labels.
        """
        floats, labels = self.whole()
        (train, train_labels), (val, val_labels) = (read(out, split) for split in SPLITS)
        cut, chance = len(train_labels), 5 / self.rows**0.5
        assert cut + len(val_labels) == self.rows, "rows are lost or repeated"
        assert abs(cut / self.rows - 0.9) < 0.3 * chance, "the split isn't 90 to 10"

        high, low = (_unscaled(np.append(train[n], val[n]), floats[n]) for n in range(2))
        numbers = high.astype(int) * BASE + low.astype(int)
        assert np.array_equal(np.sort(numbers), np.arange(self.rows)), "rows are lost or repeated"
        assert abs(np.corrcoef(numbers[:cut], np.arange(cut))[0, 1]) < chance, "there is no shuffle"

        found = np.append(train_labels, val_labels)
        assert np.array_equal(found, labels[numbers]), "labels have left their rows"
        for n, column in enumerate(floats):
            raw = column[numbers].astype(float)
            expected = (raw - raw[:cut].mean()) / raw[:cut].std()
            error = np.abs(np.append(train[n], val[n]) - expected).max()
            assert error < 1e-4, f"x{n} isn't standardized by the training rows"


def _unscaled(values, original):
    """Give values the mean and the deviation of the original, which undoes any linear scaling."""
    values, original = values.astype(float), original.astype(float)
    return (values - values.mean()) / values.std() * original.std() + original.mean()


def read_dataset(out, split=None):
    """Return each field of a split, whole."""
    batches = list(daskshard.load(out, split))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def read_shards(out, split):
    fields = read_dataset(out, split)
    return fields["x"].T, fields["label"]


def read_parquet(out, split):
    return _floats_and_labels(pq.read_table(out / f"{split}.parquet"))


def read_arrow(out, split):
    with pa.OSFile(str(out / f"{split}.arrow")) as file:
        return _floats_and_labels(pa.ipc.open_file(file).read_all())


def _floats_and_labels(table):
    names = float_columns(table.num_columns - 1)
    return [table[name].to_numpy() for name in names], table["label"].to_numpy()
