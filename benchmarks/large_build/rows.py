"""The simulated rows, and a checksum of them that no order changes.

Each column repeats its own random whole numbers with its own prime period. So the files are small,
and yet no two rows are alike.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = [f"x{number}" for number in range(126)]
ROW_BYTES = 8 + 4 * len(COLUMNS)
GROUP_ROWS, BLOCK_ROWS = 61_250, 1024

_RANDOM = np.random.default_rng(0)
_PRIMES = [n for n in range(101, 1000) if all(n % divisor for divisor in range(2, 32))]
_CYCLES = [_RANDOM.permutation(4096)[:period].astype("f4") for period in _PRIMES[: len(COLUMNS)]]
_WEIGHTS = _RANDOM.integers(1, 2**32, len(COLUMNS)).astype("f8")  # a row's sum stays exact


def checksum(ids, values):
    """Return a sum of the rows' hashes. It changes if a value leaves its row or its column."""
    mixed = (values @ _WEIGHTS).astype("u8") ^ ids.astype("u8") * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return int(mixed.sum())


def file_name(number):
    return f"part.{number:04}.parquet"


def write(folder, files, rows):
    """Write files of so many rows each, and keep their checksums beside them."""
    repeated = [np.resize(cycle, GROUP_ROWS + len(cycle)) for cycle in _CYCLES]
    types = {"id": pa.int64(), **dict.fromkeys(COLUMNS, pa.float32())}
    schema = pa.schema(pa.field(name, type, nullable=False) for name, type in types.items())
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}

    def write_file(number):
        total, stop = 0, (number + 1) * rows
        with pq.ParquetWriter(folder / file_name(number), schema, **options) as writer:
            for first in range(number * rows, stop, GROUP_ROWS):
                ids = np.arange(first, min(first + GROUP_ROWS, stop))
                columns = [
                    values[first % len(cycle) :][: len(ids)]
                    for values, cycle in zip(repeated, _CYCLES, strict=True)
                ]
                writer.write_table(pa.table([ids, *columns], schema))
                for start in range(0, len(ids), 4 * BLOCK_ROWS):
                    own = slice(start, start + 4 * BLOCK_ROWS)
                    total += checksum(ids[own], np.array([c[own] for c in columns], "f8").T)
        return total

    with ThreadPoolExecutor(2) as pool:
        (folder / "checksums.json").write_text(json.dumps(list(pool.map(write_file, range(files)))))


def checksum_of(folder, files):
    """Return the checksum of all rows of the first files."""
    return sum(json.loads((folder / "checksums.json").read_text())[:files]) % 2**64
