"""Build and load simulated data on an S3 server, with and without 30 ms added to each request.

It needs s3fs, and SeaweedFS's `weed` on the PATH. At full scale, the server takes 8 GB of disk.
"""

import argparse
import contextlib
import importlib.util
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import report
from benchmarks.comparison import DATA, program
from benchmarks.measuring import run
from benchmarks.programs.builds import float_columns
from benchmarks.slow_store import programs, seaweed
from benchmarks.slow_store.proxy import Proxy
from benchmarks.tables import Table

DELAY = 0.03
FILES, FILE_ROWS, BATCH_ROWS = 300, 8 * 10**6 // programs.ROW_BYTES, 1024
SHRINK = 100  # for the count of requests, so that ten times the pieces fit a small disk
# The rows of a record, and the files that give an epoch of some seconds at full scale.
EPOCHS = {64: 3, 1024: 40, 32_768: 150, 262_144: 150}


class Store:
    """A server behind a proxy. Only what is measured goes through that."""

    def __init__(self, port, proxy):
        import s3fs

        self.proxy, self._endpoint = proxy, f"http://127.0.0.1:{port}"
        key, secret = seaweed.KEYS.values()
        self._fs = s3fs.S3FileSystem(
            key=key, secret=secret, endpoint_url=self._endpoint, use_listings_cache=False
        )

    @contextlib.contextmanager
    def bucket(self):
        """Give a new bucket. SeaweedFS frees the disk when a bucket goes, not an object."""
        name = f"bucket-{secrets.token_hex(4)}"
        self._fs.mkdir(name)
        yield f"s3://{name}"
        self._fs.rm(name, recursive=True)

    @contextlib.contextmanager
    def table(self, files, file_rows):
        """Give the URL of a simulated table's files."""
        table = Table(files, file_rows, programs.COLUMNS)
        with self.bucket() as bucket:
            for file in range(files):
                floats, labels = table.simulate(file)
                columns = dict(zip(float_columns(table.columns), floats, strict=True))
                sink = pa.BufferOutputStream()
                pq.write_table(pa.table({**columns, "label": labels}), sink, use_dictionary=False)
                self._fs.pipe_file(f"{bucket}/in/{file}.parquet", sink.getvalue().to_pybytes())
            yield f"{bucket}/in"

    def run(self, function, *arguments, delay=None):
        """Run a program: through the proxy if a `delay` is given, even one of 0."""
        os.environ["AWS_ENDPOINT_URL"] = self._endpoint if delay is None else self.proxy.url
        self.proxy.delay = delay or 0
        self.proxy.reset()
        return run(program(function, *arguments))


def print_requests(counts, pieces):
    kinds = ", ".join(f"{count / pieces:.2f} {kind}" for kind, count in counts.most_common())
    print(f"  {counts.total():,} requests, {counts.total() / pieces:.1f} a piece: {kinds}")


def print_times(seconds):
    for delay, own in seconds.items():
        each = ", ".join(f"{one:.2f}" for one in own)
        print(f"  with {delay * 1000:2.0f} ms: {median(own):.2f} s ({each})")
    print(f"  {median(seconds[DELAY]) / median(seconds[0]):.2f} times as long with the delay")


def build(store, scale, turns):
    files, seconds = max(2, round(FILES * scale)), {0: [], DELAY: []}
    print(f"A shuffled build of {files:,} simulated pieces of 8 MB, from S3 to S3")
    with store.table(files, FILE_ROWS) as source:
        for turn in range(turns):
            for delay, own in seconds.items():
                with store.bucket() as bucket:
                    done = store.run(
                        programs.build, source, f"{bucket}/out", BATCH_ROWS, delay=delay
                    )
                    own.append(done.seconds)
                    counts = store.proxy.counts()
                    if delay and turn == 0:
                        store.run(programs.check, f"{bucket}/out", files, FILE_ROWS)
    print_times(seconds)
    print_requests(counts, files)


def requests(store, scale, turns):
    least, file_rows, totals = max(2, round(FILES * scale)), FILE_ROWS // SHRINK, []
    print(f"The same build, with files, piece_bytes and shards {SHRINK} times smaller")
    for files in (least, 10 * least):
        with store.table(files, file_rows) as source, store.bucket() as bucket:
            store.run(programs.build, source, f"{bucket}/out", BATCH_ROWS, SHRINK, delay=0)
            counts = store.proxy.counts()
            store.run(programs.check, f"{bucket}/out", files, file_rows)
        print(f"  {files:,} pieces:", end="")
        print_requests(counts, files)
        totals.append(counts.total())
    print(f"  {totals[1] / totals[0]:.1f} times the requests for ten times the pieces")


def epochs(store, scale, turns):
    for record_rows, most_files in EPOCHS.items():
        files, seconds = max(1, round(most_files * scale)), {0: [], DELAY: []}
        print(f"A shuffled epoch of {files * 7.2:,.0f} MB in records of {record_rows:,} rows")
        with store.table(files, FILE_ROWS) as source, store.bucket() as bucket:
            store.run(programs.build, source, f"{bucket}/out", record_rows)
            for _ in range(turns):
                for delay, own in seconds.items():
                    done = store.run(programs.epoch, f"{bucket}/out", delay=delay)
                    own.append(done.printed)
            kinds = ", ".join(f"{n:,} {kind}" for kind, n in store.proxy.counts().most_common())
        print_times(seconds)
        print(f"  {kinds}; {done.peak / 1e6:,.0f} MB of memory")


PARTS = {"build": build, "requests": requests, "epochs": epochs}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.slow_store", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}")
    parser.add_argument("--scale", type=float, default=1, help="the share of the files")
    parser.add_argument("--runs", type=int, default=3, help="with and without, in turns")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder for the server")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}. Choose from {', '.join(PARTS)}.")
    if not (weed := shutil.which("weed")) or not importlib.util.find_spec("s3fs"):
        sys.exit("This study needs `pip install s3fs`, and `weed` of conda-forge's seaweedfs.")
    sys.stdout.reconfigure(line_buffering=True)
    print(report.describe_machine(), end="\n\n")
    options.data.mkdir(parents=True, exist_ok=True)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]  # a user's own settings could lead to a real store
    with (
        tempfile.TemporaryDirectory(dir=options.data.resolve()) as folder,
        seaweed.serving(weed, Path(folder)) as port,
        Proxy(port) as proxy,
    ):
        os.environ |= seaweed.client_environment(proxy.url)
        os.environ["FSSPEC_CONFIG_DIR"] = f"{folder}/no-settings"
        store = Store(port, proxy)
        for name in options.parts:
            PARTS[name](store, options.scale, options.runs)


if __name__ == "__main__":
    main()
