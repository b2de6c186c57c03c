"""A folder of each test's own in a store on loopback."""

import os
import uuid
from contextlib import closing

import pytest

from stores import servers
from stores.lake import Lake
from stores.proxy import Proxy


@pytest.fixture(scope="session")
def minio(minio_program, tmp_path_factory):
    with servers.minio(minio_program, tmp_path_factory.mktemp("minio")) as (variables, _):
        yield variables


@pytest.fixture(scope="session")
def fake_gcs(fake_gcs_program, tmp_path_factory):
    with servers.fake_gcs(fake_gcs_program, tmp_path_factory.mktemp("gcs")) as variables:
        yield variables


@pytest.fixture(scope="session")
def azurite(azurite_program, tmp_path_factory):
    with servers.azurite(azurite_program, tmp_path_factory.mktemp("azure")) as variables:
        yield variables


def _lake(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return Lake(variables, uuid.uuid4().hex)


@pytest.fixture
def s3(minio, monkeypatch):
    return _lake(minio, monkeypatch)


@pytest.fixture(params=["minio", "fake_gcs", "azurite"])
def lake(request, monkeypatch):
    return _lake(request.getfixturevalue(request.param), monkeypatch)


@pytest.fixture
def proxy(s3, monkeypatch):
    """sparkfit's requests go through it, and those of `s3` do not."""
    with closing(Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy
