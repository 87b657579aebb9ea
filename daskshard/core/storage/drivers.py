"""Which driver serves a URL, and which URLs can't hold a dataset."""

from __future__ import annotations

from typing import Any

from daskshard.core.storage import azure
from daskshard.core.storage.failures import explained
from daskshard.core.storage.urls import is_url, protocol_of, redact, secrets_in
from daskshard.core.storage.waiting import MOST_AT_ONCE
from daskshard.errors import DaskshardError, MissingFileError, UsageError

# Here an object appears only once it is whole, and folders need no making.
OBJECT_STORES = {
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(azure.PROTOCOLS, "adlfs"),
    "oss": "ossfs",
}
SSH, _XROOTD = ("sftp", "ssh"), ("root", "roots")
SERVERS = (*SSH, *_XROOTD)
_PACKAGES = {
    **OBJECT_STORES,
    **dict.fromkeys(("http", "https"), "aiohttp"),
    **dict.fromkeys(SSH, "paramiko"),
    **dict.fromkeys(_XROOTD, "xrootd"),
    "hf": "huggingface_hub",
}
# They can't write, replace and remove files one by one.
_NO_OUTPUT = {
    *("http", "https", "data", "git", "github", "gist", "reference", "dvc", "dask"),
    *("zip", "tar", "libarchive"),
}

_S3_CONNECTIONS = 4 * MOST_AT_ONCE  # several threads may each make calls side by side

# A forked child gets filesystems of its own from fsspec. If it dropped the parent's, their
# finalizers would close connections that the parent still uses.
_kept: dict[int, Any] = {}


def is_s3(url: str) -> bool:
    """Tell whether s3fs serves a URL itself, with no cache or archive before it."""
    return url.startswith(("s3://", "s3a://")) and "::" not in url


def is_chained(url: str) -> bool:
    """Tell whether a URL has a cache or an archive before its store."""
    return "::" in url and len(_layers(url)) > 1


def filesystem(url: str) -> tuple[Any, str]:
    """Return a URL's fsspec filesystem, and the path within it. Keep neither across a fork."""
    protocol, shown = protocol_of(url), redact(url)
    if protocol in OBJECT_STORES and secrets_in(url):
        raise DaskshardError(
            f"The URL of {shown} holds credentials, which {_PACKAGES[protocol]} doesn't take "
            "from there. Give them in its environment variables or configuration files.",
            file=shown,
        )
    try:
        with explained(url, "reach"):
            fs, path = _connect(url)
    except MissingFileError as error:  # such as a key file: the URL's own file may well exist
        raise DaskshardError(str(error), file=shown) from None
    except ImportError as error:
        known = protocol in _PACKAGES and (protocol not in _XROOTD or len(_layers(url)) == 1)
        fix = f"Run: pip install {_PACKAGES[protocol]}" if known else str(error)
        raise DaskshardError(
            f"{shown} needs a driver that isn't installed. {fix}", file=shown
        ) from None
    except ValueError as error:
        raise DaskshardError(f"Can't reach {shown}: {redact(str(error))}.", file=shown) from None
    if fs.async_impl and fs.cachable:
        _kept[id(fs)] = fs
    return fs, path


def _connect(url: str) -> tuple[Any, str]:
    import fsspec

    outermost = _layers(url)[0]
    if outermost in SSH:
        from daskshard.core.storage.sftp import SFTP

        return SFTP.from_url(url)
    if outermost in _XROOTD:
        from daskshard.core.storage.xrootd import XRootD

        return XRootD.from_url(url)
    # Listings must be fresh: other processes write while we look.
    fs, path = fsspec.url_to_fs(url, use_listings_cache=False, **_s3_options(url))
    return fs, path


def _s3_options(url: str) -> dict[str, Any]:
    """Ask for more connections than botocore's ten, unless the user has named a number."""
    if not is_s3(url):
        return {}
    from fsspec.config import conf

    configured = conf.get("s3", {}) | conf.get("s3a", {})
    own = configured.get("config_kwargs") or {}
    return {"config_kwargs": {"max_pool_connections": _S3_CONNECTIONS, **own}}


def _layers(url: str) -> list[str]:
    """Return the protocols of a chain such as ``zip://a::s3://b``, the outermost first."""
    outer, _, _ = url.rpartition(f"::{protocol_of(url)}://")
    return [*(part.partition("://")[0] for part in outer.split("::") if part), protocol_of(url)]


def require_output(url: str, *, own_workers: bool) -> None:
    """Refuse a URL that no build can write to. `own_workers` are processes that it starts."""
    if not is_url(url):
        return
    *outer, protocol = layers = _layers(url)
    elsewhere = "Build in a folder or a bucket, and copy the dataset from there."
    if unfit := [layer for layer in layers if layer in _NO_OUTPUT]:
        problem = f"{unfit[0]}:// works only as an input. {elsewhere}"
    elif protocol == "memory" and own_workers:
        problem = "workers in other processes don't see memory://. Name a folder."
    elif protocol in SERVERS and outer:
        problem = f"{protocol}:// can't be written through {outer[0]}::. Give the plain URL."
    elif protocol in _XROOTD and "?" in url:
        problem = f"{protocol}:// takes no query in an output. Set a token in BEARER_TOKEN."
    elif protocol in _XROOTD and len(servers := _data_servers(url)) > 1:
        # Each renames only its own files, so an old copy would stay beside the new one.
        problem = f"it is a redirector to {len(servers)} servers. Name one, such as {servers[0]}."
    else:
        return
    raise UsageError(f"Can't build in {redact(url)}: {problem}", file=redact(url))


def _data_servers(url: str) -> list[str]:
    fs, path = filesystem(url)
    with explained(url, "reach"):
        return list(fs.data_servers(path))
