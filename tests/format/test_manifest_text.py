import json

from daskshard.core.cuts import Cuts
from daskshard.core.declarations import as_data
from daskshard.core.schema import Field
from daskshard.format.layout import RecordFormat
from daskshard.format.manifest import Manifest, Origin, Shard, StoredSplit


def test_the_text_of_many_shards_is_that_of_their_data():
    options = [
        {},
        {"crc32c": 0, "tail": "", "index_crc32c": 0, "groups": ((-1, 1),), "breaks": (0,)},
        {"group_runs": 1, "groups_crc32c": 2, "columns_crc32c": 3, "breaks_crc32c": 4},
    ]
    shards = tuple(Shard(f'é"{n}.tfrecord', 1, 1, 99, **options[n % 3]) for n in range(2500))
    splits = {
        "train": StoredSplit(2500, 1, Cuts(((2500, 1),)), shards, new_files=(7,)),
        "vål": StoredSplit(1, 1, Cuts(((1, 1),)), shards[:1]),
    }
    fields = {"x": Field("int64")}
    manifest = Manifest(2, "tests", Origin({}, {}), fields, RecordFormat(fields), splits, 2501)
    text = manifest.to_json()
    assert json.loads(text) == as_data(manifest)
    lines = [f"  {json.dumps(name)}: {json.dumps(as_data(own))}" for name, own in splits.items()]
    assert ' "splits": {\n' + ",\n".join(lines) + "\n },\n" in text
    assert Manifest.from_json(text, "") == manifest
