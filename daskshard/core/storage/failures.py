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
}
_FIXES = {
    errno.ENOSPC: "Free some space, then run the same command again.",
    errno.EDQUOT: "Free some of your quota, then run the same command again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Choose a place that can be written.",
}


def _origin(error: BaseException) -> BaseException:
    """Drivers wrap errors: over HTTP, even a refused connection comes as FileNotFoundError."""
    wrapped = error.__cause__ is not None and not _is_from_driver(error)
    return _origin(error.__cause__) if wrapped and error.__cause__ else error


def _is_from_driver(error: BaseException) -> bool:
    return any(kind.__module__.partition(".")[0] in _DRIVERS for kind in type(error).__mro__)


def code_of(error: BaseException) -> str:
    """S3's name for an error, or its HTTP status, or else the name of its class."""
    error = _origin(error)
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:
        return str(response["Error"].get("Code"))
    statuses = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return str(next((s for s in statuses if isinstance(s, int)), type(error).__name__))


def may_pass(error: BaseException) -> bool:
    kinds = {kind.__name__ for kind in type(_origin(error)).__mro__}
    # botocore has already waited long for an endpoint that doesn't answer.
    connection = bool(kinds & _PASSING_KINDS) and "EndpointConnectionError" not in kinds
    return connection or code_of(error) in _PASSING_CODES


def is_absent(error: BaseException) -> bool:
    """Whether it only says that there is no such file."""
    missing = isinstance(error, FileNotFoundError | NotADirectoryError)
    return missing and code_of(error) not in _MEANINGS and not may_pass(error)


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_absent(error):
            raise


def failure(path: str, doing: str, code: str) -> DaskshardError:
    return DaskshardError(f"Can't {doing} {redact(path)}: {_MEANINGS[code]}", file=redact(path))


@contextlib.contextmanager
def explained(path: str, doing: str) -> Iterator[None]:
    """Turn the system's or a driver's error about a file into ours."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, OSError) or _is_from_driver(error)):
            raise
        kind = MissingFileError if is_absent(error) else DaskshardError
        if not is_url(path):
            raise kind(f"Can't {doing} {path}: {_cause_and_fix(error)}", file=path) from error
        # From None: a driver's error may quote a signed URL, and tracebacks end up in logs.
        if code_of(error) in _MEANINGS:
            raise failure(path, doing, code_of(error)) from None
        words = "there is no such file. Check the path." if is_absent(error) else None
        words = words or _without_secrets(_cause_and_fix(_origin(error)), path)
        raise kind(f"Can't {doing} {redact(path)}: {words}", file=redact(path)) from None


def _cause_and_fix(error: BaseException) -> str:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    fix = _FIXES.get(getattr(error, "errno", None) or 0, _CHECK)
    if may_pass(error):
        fix = "Once it can be reached again, run the same command again."
    return f"{' '.join(cause.split()).rstrip('.')}. {fix}"


def _without_secrets(text: str, url: str) -> str:
    keys = [v for name, v in os.environ.items() if re.search("KEY|SECRET|TOKEN|PASSWORD", name)]
    text = redact(text)
    for secret in [*filter(None, secrets_in(url)), *(key for key in keys if len(key) >= 8)]:
        text = text.replace(secret, "***")
    return text
