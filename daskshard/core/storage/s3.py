"""Calls on S3 that take fewer requests, or fewer waits, than s3fs's own."""

from __future__ import annotations

from typing import Any

MOST_KEYS = 1000  # that one request removes


def remove_objects(fs: Any, folder: str, names: list[str]) -> list[str]:
    """Remove some of a folder's objects in one request, and return the names of those that stay.

    s3fs's `rm` would keep quiet about those.
    """
    bucket, prefix, _ = fs.split_path(folder)
    keys = {f"{prefix}/{name}" if prefix else name: name for name in names}
    # The request is XML, which would change or refuse a control character.
    objects = [{"Key": key} for key in keys if key.isprintable()]
    if objects:
        answer = fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": objects})
        for removed in answer.get("Deleted", ()):
            keys.pop(removed["Key"], None)
    return list(keys.values())
