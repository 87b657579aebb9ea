"""Real S3, SFTP, XRootD and Azure servers on loopback."""

import os
import secrets
import socket

import fsspec.config
import pytest

from benchmarks.slow_store.proxy import Proxy
from benchmarks.slow_store.seaweed import KEYS, client_environment, free_ports, serving
from tests.core.storage.servers import Site, running, sshd, write_key, xrootd
from tests.support import program

READER = {"AWS_ACCESS_KEY_ID": "dummy-reader-key", "AWS_SECRET_ACCESS_KEY": "dummy-reader-secret"}


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """Give the server's address, and a filesystem with its keys, for a test's own use."""
    weed = program("weed")
    s3fs = pytest.importorskip("s3fs", reason="needs the package s3fs")
    with serving(weed, tmp_path_factory.mktemp("weed"), READER) as port:
        endpoint = f"http://127.0.0.1:{port}"
        key, secret = KEYS.values()
        options = {"endpoint_url": endpoint, "use_listings_cache": False}
        yield endpoint, s3fs.S3FileSystem(key=key, secret=secret, **options)


@pytest.fixture
def s3(seaweed, monkeypatch):
    """Give the test's own filesystem. daskshard finds the server through the environment."""
    endpoint, fs = seaweed
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in client_environment(endpoint).items():
        monkeypatch.setenv(name, value)
    type(fs).clear_instance_cache()
    yield fs
    type(fs).clear_instance_cache()


@pytest.fixture
def bucket(s3):
    name = f"bucket-{secrets.token_hex(4)}"
    s3.mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def proxy(s3, seaweed, monkeypatch):
    """Give a proxy that records daskshard's requests, and not those of the test's filesystem."""
    with Proxy(int(seaweed[0].rpartition(":")[2])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        type(s3).clear_instance_cache()
        yield proxy


@pytest.fixture
def become_reader(s3, monkeypatch):
    """Give a function that switches daskshard to keys that may read objects, but list none."""

    def switch():
        for name, value in READER.items():
            monkeypatch.setenv(name, value)
        type(s3).clear_instance_cache()

    return switch


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """Give the connection string of Microsoft's emulator of blob storage."""
    pytest.importorskip("adlfs", reason="needs the package adlfs")
    (port,), key = free_ports(1), "ZHVtbXkta2V5"
    command = [
        *(program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"),
        *("--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"),
    ]
    with running(command, tmp_path_factory.mktemp("azurite"), port, AZURITE_ACCOUNTS=f"me:{key}"):
        yield f"AccountName=me;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/me"


@pytest.fixture
def container(azurite, monkeypatch):
    """Give a new container's URL, and Microsoft's own client for it."""
    from adlfs import AzureBlobFileSystem
    from azure.storage.blob import ContainerClient

    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite)
    AzureBlobFileSystem.clear_instance_cache()
    with ContainerClient.from_connection_string(azurite, f"c{secrets.token_hex(4)}") as client:
        client.create_container()
        yield f"az://{client.container_name}", client


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Give a user's home with an SSH key, and keep the real user's keys and settings out."""
    home = tmp_path / "home"
    write_key(home / ".ssh/id_ed25519")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    for protocol in ("sftp", "ssh", "root"):
        monkeypatch.setitem(fsspec.config.conf, protocol, {})
    return home


@pytest.fixture
def sftp(home, tmp_path):
    with sshd(tmp_path, home) as site:
        yield site


@pytest.fixture(scope="session")
def xrootd_url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        folder = tmp_path_factory.mktemp("xrootd")
        with xrootd(folder, listener, exported=tmp_path_factory.getbasetemp()) as site:
            yield site.url.removesuffix(str(site.folder))


@pytest.fixture
def root(xrootd_url, home, tmp_path):
    (tmp_path / "served").mkdir()
    return Site(f"{xrootd_url}{tmp_path}/served", tmp_path / "served", None)


@pytest.fixture(params=["sftp", "root"])
def site(request):
    """Give an empty folder on each kind of server that has real ones."""
    return request.getfixturevalue(request.param)
