"""Fuzz one of the reading side's parsers. Any error but a `DaskshardError` is a finding.

python -m tests.fuzz.fuzz_parsers TARGET -max_total_time=120

TARGET is records, examples, tensors, rows, batches or manifests.
"""

import contextlib
import gzip
import itertools
import json
import sys
import warnings

from tests.fuzz.harness import fuzz


def targets(scratch):
    """Return each target's function of bytes, and sound inputs for the fuzzer to start from."""
    import numpy as np

    import daskshard
    from daskshard.core.batch import Ragged
    from daskshard.format import example, frames
    from daskshard.format.index import parse_index
    from daskshard.format.manifest import Manifest
    from daskshard.format.shard import codec_of
    from tests.datasets import framed, numbered, write_dataset

    def allocate(size):
        return np.empty(size, np.uint8)

    words = np.array([b"a", b"", b"word", b"b"], object)
    columns = numbered(4, 40) | {"word": words, "wide": np.ones(4), "day": np.array([0, 0, 1, 1])}
    columns |= {name: Ragged(words, np.array([0, 2, 2, 3, 4])) for name in ("words", "tensor")}
    folders, codecs, records = {}, {}, {}
    for layout in ("rows", "batches"):
        options = {"layout": layout, "tensors": ("tensor",), "group_by": "day"}
        folders[layout] = folder = write_dataset(scratch / layout, columns, 2, **options)
        described = Manifest.from_json((folder / "manifest.json").read_text(), "")
        codecs[layout] = codec_of(described.records)
        shard = (folder / "train-0.tfrecord").read_bytes()
        offsets = parse_index((folder / "train-0.tfindex").read_bytes(), described.shards[0])
        records[layout] = [
            shard[start + frames.HEADER_BYTES : stop - frames.FOOTER_BYTES]
            for start, stop in itertools.pairwise(offsets)
        ]
    examples = [*records["rows"], *records["batches"]]
    manifests = [(folder / "manifest.json").read_bytes() for folder in folders.values()]

    def frame(data):
        stored = memoryview(data)
        if frames.is_gzip(stored):
            stored = frames.inflate(stored, 2**20, allocate).data
        frames.check_frame(stored)

    def any_example(data):
        with contextlib.suppress(daskshard.DaskshardError):
            example.leading_shape(data)
        example.byte_strings(memoryview(data))

    def rows(data):
        three = [framed(record) for record in (records["rows"][1], data, records["rows"][2])]
        offsets = np.cumsum([0, *map(len, three)])
        codecs["rows"].decode(np.frombuffer(b"".join(three), np.uint8), offsets, allocate)

    def batch(data):
        codecs["batches"].decode(np.frombuffer(framed(data), np.uint8), rows=2)

    def manifest(data):
        folder = folders[Manifest.from_json(data, "manifest.json").records.layout]
        (folder / "manifest.json").write_bytes(data)
        with contextlib.suppress(daskshard.DaskshardError):
            daskshard.verify(folder)
        for shuffle in (False, True):
            loader = daskshard.load(folder, shuffle=shuffle)
            loader.batch(-1, 0), repr(loader)

    tensors = example.byte_strings(memoryview(records["batches"][0])).values()
    return {
        "records": (frame, [framed(b""), framed(b"abc"), gzip.compress(framed(b"abc"))]),
        "examples": (any_example, examples),
        "tensors": (example.parse_tensor, [bytes(tensor) for (tensor,) in tensors]),
        "rows": (rows, records["rows"]),
        "batches": (batch, records["batches"]),
        "manifests": (manifest, [text for sound in manifests for text in odd_values(sound)]),
    }


def odd_values(manifest):
    """Yield the manifest, then with each value replaced: changed bytes seldom stay valid JSON."""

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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fuzz(lambda scratch: targets(scratch)[sys.argv[1]], sys.argv[2:])
