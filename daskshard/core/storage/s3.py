"""Calls on S3 that take fewer requests, or fewer waits, than s3fs's own."""

from __future__ import annotations

from typing import Any

MOST_KEYS = 1000  # that one request removes
_MOST_UNANNOUNCED = 2**20  # bytes. aiohttp warns of a larger body that is no stream.


def _call(fs: Any, method: str, path: str, **options: Any) -> Any:
    """Make a request about one object, with the options that the user has given s3fs."""
    bucket, key, _ = fs.split_path(path)
    return fs.call_s3(method, Bucket=bucket, Key=key, **fs.req_kw, **options)


def object_info(fs: Any, path: str) -> dict[str, Any]:
    """Return an object's info. If there is none, s3fs would go on to look for a folder."""
    _, key, version = fs.split_path(path)
    if version or not key:
        return dict(fs.info(path))
    found = _call(fs, "head_object", path)
    versions = {name: found.get(name) for name in ("ETag", "LastModified")}
    return {"type": "file", "size": found["ContentLength"], **versions}


def as_body(content: bytes) -> bytes | bytearray:
    """Return a small upload in a form that botocore sends without first asking whether it may."""
    return bytearray(content) if 0 < len(content) <= _MOST_UNANNOUNCED else content


class Upload:
    """An object that is sent in numbered parts, in any order. s3fs sends a file's one by one."""

    def __init__(self, fs: Any, path: str) -> None:
        started = _call(fs, "create_multipart_upload", path)
        self._id, self._parts = started["UploadId"], dict[int, dict[str, Any]]()
        self._receipts = ["ETag", f"Checksum{started.get('ChecksumAlgorithm', 'SHA256')}"]

    def send(self, fs: Any, path: str, number: int, part: bytes) -> None:
        answer = _call(fs, "upload_part", path, UploadId=self._id, PartNumber=number, Body=part)
        receipts = {name: answer[name] for name in self._receipts if name in answer}
        self._parts[number] = {"PartNumber": number, **receipts}

    def complete(self, fs: Any, path: str) -> None:
        parts = {"Parts": [self._parts[number] for number in sorted(self._parts)]}
        _call(fs, "complete_multipart_upload", path, UploadId=self._id, MultipartUpload=parts)

    def abort(self, fs: Any, path: str) -> None:
        _call(fs, "abort_multipart_upload", path, UploadId=self._id)


def remove_objects(fs: Any, folder: str, names: list[str]) -> list[str]:
    """Remove some of a folder's objects in one request, and return the names of those that stay.

    s3fs's `rm` would keep quiet about those.
    """
    bucket, prefix, _ = fs.split_path(folder)
    keys = {f"{prefix}/{name}" if prefix else name: name for name in names}
    # The request is XML, which would change or refuse a control character.
    objects = [{"Key": key} for key in keys if key.isprintable()]
    if objects:
        answer = fs.call_s3(
            "delete_objects", Bucket=bucket, Delete={"Objects": objects}, **fs.req_kw
        )
        for removed in answer.get("Deleted", ()):
            keys.pop(removed["Key"], None)
    return list(keys.values())
