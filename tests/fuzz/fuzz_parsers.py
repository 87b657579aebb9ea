"""Fuzz one of the reading side's parsers. Any error but a `DaskshardError` is a finding.

python tests/fuzz/fuzz_parsers.py TARGET -max_total_time=120

TARGET is records, examples, tensors, rows, batches or manifests. It needs `pip install atheris`.
"""

import contextlib
import gzip
import io
import itertools
import json
import struct
import sys
import tempfile
import warnings
from pathlib import Path


def framed(data):
    from daskshard.format import wire

    return wire.record_header(len(data)) + data + struct.pack("<I", wire.mask(wire.crc32c(data)))


def targets(scratch):
    """Each target's function of bytes, and sound inputs for the fuzzer to start from."""
    import numpy as np

    import daskshard
    from daskshard.core.batch import Ragged
    from daskshard.format import example, framing
    from daskshard.format.decode_batches import decode_batch
    from daskshard.format.decode_rows import decode_rows
    from daskshard.format.manifest import Manifest
    from tests.datasets import numbered, write_dataset

    words = np.array([b"a", b"", b"word", b"b"], object)
    columns = numbered(4, 40) | {"word": words, "wide": np.ones(4), "day": np.array([0, 0, 1, 1])}
    columns |= {name: Ragged(words, np.array([0, 2, 2, 3, 4])) for name in ("words", "tensor")}
    folders, formats, records = {}, {}, {}
    for layout in ("rows", "batches"):
        options = {"layout": layout, "tensors": ("tensor",), "group_by": "day"}
        folders[layout] = folder = write_dataset(scratch / layout, columns, 2, **options)
        formats[layout] = Manifest.from_json((folder / "manifest.json").read_text(), "").records
        records[layout] = list(framing.read_records(folder / "train-0.tfrecord"))
    examples = [*records["rows"], *records["batches"]]
    manifests = [(folder / "manifest.json").read_bytes() for folder in folders.values()]

    def files(data):
        with contextlib.suppress(daskshard.DaskshardError):
            framing.inflate(memoryview(data), 2**20, lambda size: memoryview(bytearray(size)))
        list(framing.records_in(io.BytesIO(data)))

    def any_example(data):
        with contextlib.suppress(daskshard.DaskshardError):
            example.leading_shape(data)
        example.parse_example(data)

    def rows(data):
        frames = [framed(record) for record in (records["rows"][1], data, records["rows"][2])]
        offsets = np.cumsum([0, *map(len, frames)])
        decode_rows(np.frombuffer(b"".join(frames), np.uint8), offsets, formats["rows"])

    def manifest(data):
        folder = folders[Manifest.from_json(data, "manifest.json").records.layout]
        (folder / "manifest.json").write_bytes(data)
        with contextlib.suppress(daskshard.DaskshardError):
            daskshard.verify(folder)
        for shuffle in (False, True):
            loader = daskshard.load(folder, shuffle=shuffle)
            loader.batch(-1, 0), repr(loader)

    plain = b"".join(map(framed, [b"", b"abc"]))
    return {
        "records": (files, [plain, gzip.compress(plain), gzip.compress(framed(b"abc"))]),
        "examples": (any_example, examples),
        "tensors": (
            example.parse_tensor,
            [values[0] for values in example.parse_example(examples[-1]).values()],
        ),
        "rows": (rows, records["rows"]),
        "batches": (
            lambda data: decode_batch(memoryview(data), formats["batches"], 2),
            records["batches"],
        ),
        "manifests": (manifest, [text for sound in manifests for text in odd_values(sound)]),
    }


def odd_values(manifest):
    """The manifest, then each of its values replaced: changed bytes seldom stay valid JSON."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    yield manifest
    data = json.loads(manifest)
    odd = [None, -1, 0, 2**40, 2**70, "", "\ud800", "x" * 300, [], [None], [1] * 70, {}]
    for (node, key), value in itertools.product(list(places(data)), odd):
        node[key], sound = value, node[key]
        yield json.dumps(data).encode()
        node[key] = sound


def main():
    import atheris

    sys.path.insert(0, str(Path(__file__).parents[2]))
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        with atheris.instrument_imports(include=["daskshard"]):
            from daskshard import DaskshardError

            parse, seeds = targets(Path(scratch))[sys.argv[1]]
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)

        def run(data):
            with contextlib.suppress(DaskshardError):
                parse(data)

        atheris.Setup([sys.argv[0], str(corpus), "-timeout=20", *sys.argv[2:]], run)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
