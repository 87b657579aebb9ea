"""What a disk's or a store's error means, and whether it may pass."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator

from daskshard.core.storage.urls import is_url, redact, secrets_in
from daskshard.errors import DaskshardError, MissingFileError

# Their errors are no OSErrors. They are known by name, since none of them need be installed.
_DRIVERS = {"aiobotocore", "aiohttp", "azure", "botocore", "fsspec", "gcsfs", "google", "paramiko"}
_PASSING_CODES = {"408", "429", "500", "502", "503", "504"}
_PASSING_CODES |= {"InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown"}
_PASSING_KINDS = {
    *("ConnectionError", "TimeoutError", "IncompleteReadError", "ResponseParserError"),
    *("HTTPClientError", "ClientConnectionError", "ClientPayloadError"),
}
_ABSENT_CODES = {"404", "410", "NoSuchKey", "NoSuchVersion"}
# What the system says of a file that is locked, closed to us, or points to no place.
_FILE_FAULTS = {errno.EACCES, errno.EPERM, errno.EAGAIN, errno.EISDIR, errno.ENOENT}
_FILE_FAULTS |= {errno.EINVAL, errno.EOVERFLOW}
_OUTAGES = {
    *(errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ESHUTDOWN, errno.EHOSTDOWN),
    *(errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.EMFILE, errno.ENFILE),
}
_SHORTEST_KEY = 8  # a shorter value, such as "1", would be found all over a message

_CHECK = "Check the path, and that you can reach it."
_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or your AWS profile."
_REFUSED = "the store refused access. Check your credentials (the access key), and their rights."
_NO_KEYS = f"no credentials were found. {_KEYS} For a public bucket, set FSSPEC_S3_ANON=true."
_MEANINGS = {
    "NoSuchBucket": "the bucket does not exist. Check its name, or create it first.",
    "InvalidAccessKeyId": f"the store doesn't know the access key. {_KEYS}",
    "SignatureDoesNotMatch": f"the secret key doesn't match the access key. {_KEYS}",
    "ExpiredToken": "the credentials have expired. Renew them, then run the same command again.",
    "NoCredentialsError": _NO_KEYS,
    "PartialCredentialsError": f"the credentials are incomplete. {_KEYS}",
    "EndpointConnectionError": "the store doesn't answer. Check AWS_ENDPOINT_URL and the network.",
    **dict.fromkeys(("401", "403", "AccessDenied", "InvalidToken"), _REFUSED),
    "ContainerNotFound": "the container does not exist. Check its name, or create it first.",
    "AuthenticationException": "the login failed. Check the user's name, and your SSH key.",
    "BadHostKeyException": "~/.ssh/known_hosts has no such host key. Check the server with ssh.",
}
_FIXES = {
    errno.ENOSPC: "Free some space, then run the same command again.",
    errno.EDQUOT: "Free some of your quota, then run the same command again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Choose a place that can be written.",
}


class StoreFailure(DaskshardError):
    """A store or a server didn't do as it was asked. That says nothing of the file."""


def _origin(error: BaseException) -> BaseException:
    """Return the error that fsspec wrapped: over HTTP, even an outage is a FileNotFoundError."""
    while error.__cause__ is not None and not _is_from_driver(error):
        error = error.__cause__
    return error


def _is_from_driver(error: BaseException) -> bool:
    return any(kind.__module__.partition(".")[0] in _DRIVERS for kind in type(error).__mro__)


def code_of(error: BaseException) -> str:
    """Return S3's name for an error, or its HTTP status, or else the name of its class."""
    error = _origin(error)
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:
        return str(response["Error"].get("Code"))
    if getattr(error, "error_code", None) == "ContainerNotFound":  # a 404, like a missing blob
        return "ContainerNotFound"
    for name in ("status", "status_code", "code"):
        if isinstance(status := getattr(error, name, None), int):
            return str(int(status))
    return type(error).__name__


def may_pass(error: BaseException) -> bool:
    """Tell whether the same call may succeed a little later."""
    kinds = {kind.__name__ for kind in type(_origin(error)).__mro__}
    # botocore has already waited long for an endpoint that doesn't answer.
    connection = bool(kinds & _PASSING_KINDS) and "EndpointConnectionError" not in kinds
    return connection or code_of(error) in _PASSING_CODES


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_outage(error: BaseException) -> bool:
    """Tell whether a disk or a store gave no answer. A refusal or an absence is an answer."""
    return any(
        may_pass(one) or getattr(one, "errno", None) in _OUTAGES for one in _with_causes(error)
    )


def is_storage_failure(error: BaseException) -> bool:
    """Tell whether the file may be good: after an outage, a store's refusal or a lack of room."""
    return is_outage(error) or any(
        isinstance(one, StoreFailure)
        or _is_from_driver(one)
        or (isinstance(one, OSError) and one.errno and one.errno not in _FILE_FAULTS)
        for one in _with_causes(error)
    )


def is_absent(error: BaseException) -> bool:
    """Tell whether an error says that there is no such file, and nothing else."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return False
    origin = _origin(error)
    if _is_from_driver(origin):
        return code_of(origin) in _ABSENT_CODES
    if isinstance(origin, OSError):
        return isinstance(origin, FileNotFoundError | NotADirectoryError)
    return not may_pass(error)  # such as a KeyError from an archive, or FTP's refusal


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    """Leave the block quietly if its file doesn't exist."""
    try:
        yield
    except OSError as error:
        if not is_absent(error):
            raise


def failure(path: str, doing: str, code: str) -> DaskshardError:
    """Return our error for one of the codes whose meaning is known."""
    return StoreFailure(f"Can't {doing} {redact(path)}: {_MEANINGS[code]}", file=redact(path))


@contextlib.contextmanager
def explained(path: str, doing: str) -> Iterator[None]:
    """Turn the system's or a driver's error about a file into ours; absence is its own kind."""
    try:
        yield
    except Exception as error:
        # adlfs wraps a failed upload in a RuntimeError.
        wrapped = type(error) is RuntimeError and _is_from_driver(_origin(error))
        if not (isinstance(error, OSError) or _is_from_driver(error) or wrapped):
            raise
        kind = MissingFileError if is_absent(error) else DaskshardError
        if not is_url(path):
            raise kind(f"Can't {doing} {path}: {_cause_and_fix(error)}", file=path) from error
        # From None: a driver's error may quote a signed URL, and tracebacks end up in logs.
        if code_of(error) in _MEANINGS:
            raise failure(path, doing, code_of(error)) from None
        if kind is MissingFileError:
            words = "there is no such file. Check the path."
        else:
            kind, words = StoreFailure, without_secrets(_cause_and_fix(_origin(error)), path)
        raise kind(f"Can't {doing} {redact(path)}: {words}", file=redact(path)) from None


def _cause_and_fix(error: BaseException) -> str:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    fix = _FIXES.get(getattr(error, "errno", None) or 0, _CHECK)
    if may_pass(error):
        fix = "Once it can be reached again, run the same command again."
    return f"{' '.join(cause.split()).rstrip('.')}. {fix}"


def without_secrets(text: str, url: str) -> str:
    """Return a driver's text without the secrets of the URL, or those of the environment."""
    keys = [
        value
        for name, value in os.environ.items()
        if re.search("KEY|SECRET|TOKEN|PASSWORD", name) and len(value) >= _SHORTEST_KEY
    ]
    text = redact(text)
    for secret in [*filter(None, secrets_in(url)), *keys]:
        text = text.replace(secret, "***")
    return text
