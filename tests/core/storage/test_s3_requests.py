"""How many requests each call makes of a real S3 server, as a proxy before it counts them."""

import pytest

from daskshard.core.storage import s3 as calls
from daskshard.core.storage.failures import StoreFailure
from daskshard.core.storage.files import Folder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("below", ["", "/set[1]"])
def test_many_objects_are_removed_in_few_requests(s3, bucket, proxy, monkeypatch, below):
    monkeypatch.setattr(calls, "MOST_KEYS", 10)
    names = [*map(str, range(20)), "a/b", "a[1]*", "<&> é+%20", "line\rend"]
    s3.pipe({f"{bucket}{below}/{name}": b"x" for name in [*names, "a1", "line\nend"]})
    Folder(bucket + below).remove_many([*names, "absent"])
    assert proxy.counts() == {"BULK DELETE": 3, "DELETE": 1}
    assert sorted(Folder(bucket + below).files()) == ["a1", "line\nend"]


def test_a_refused_removal_of_many_is_an_error(s3, bucket, become_reader):
    s3.pipe({f"{bucket}/{name}": b"x" for name in "ab"})
    become_reader()
    with pytest.raises(StoreFailure, match=r"Can't remove .* refused access"):
        Folder(bucket).remove_many("ab")
    assert len(s3.find(bucket)) == 2
