"""Each cloud's endpoint and credentials, and how they reach both Python and Spark.

The environment is the one channel. Whatever it lacks, each cloud's own library finds on each host,
as in a profile or an instance's role.
"""

from __future__ import annotations

import configparser
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from sparkfit.storage.locations import absolute, cloud_of

S3A = "spark.hadoop.fs.s3a."
_ENDPOINT, _REGION = "AWS_ENDPOINT_URL_S3", "AWS_REGION"
_AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "access.key",
    "AWS_SECRET_ACCESS_KEY": "secret.key",
    "AWS_SESSION_TOKEN": "session.token",
}
_AWS = ("AWS_ENDPOINT_URL", _ENDPOINT, _REGION, "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED")
_AZURE = (
    "STORAGE_ACCOUNT STORAGE_KEY STORAGE_SAS_TOKEN STORAGE_CONNECTION_STRING "
    "TENANT_ID CLIENT_ID CLIENT_SECRET"
)
_VARIABLES = {
    "s3": (*_AWS_KEYS, *_AWS),
    "gs": ("STORAGE_EMULATOR_HOST",),
    "abfs": tuple(f"AZURE_{name}" for name in _AZURE.split()),
}


def s3_endpoint() -> str | None:
    return os.getenv(_ENDPOINT) or os.getenv("AWS_ENDPOINT_URL") or _in_profile("endpoint_url")


def s3_region() -> str | None:
    return os.getenv(_REGION) or os.getenv("AWS_DEFAULT_REGION") or _in_profile("region")


def _in_profile(key: str) -> str | None:
    name, config = os.getenv("AWS_PROFILE", "default"), configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):  # AWS's own libraries report that.
        config.read(absolute(os.getenv("AWS_CONFIG_FILE") or "~/.aws/config"))
    return config.get(name if name == "default" else f"profile {name}", key, fallback=None)


def variable_names(locations: Iterable[str | None]) -> list[str]:
    """The variables that may say how to reach these locations."""
    clouds = dict.fromkeys(filter(None, map(cloud_of, locations)))
    return [name for cloud in clouds for name in _VARIABLES[cloud]]


def task_variables(locations: Iterable[str | None]) -> dict[str, str]:
    """What tasks are sent to reach these locations. Spark sends AWS's keys to its own likewise."""
    found = {name: os.getenv(name) for name in variable_names(locations)}
    if _REGION in found:
        found.update({_ENDPOINT: s3_endpoint(), _REGION: s3_region()})
    if found.get("AWS_ACCESS_KEY_ID"):  # An executor's own token is not for this key.
        found["AWS_SESSION_TOKEN"] = os.getenv("AWS_SESSION_TOKEN", "")
    return {name: value for name, value in found.items() if value is not None}


def hadoop_settings(conf: Mapping[str, str]) -> dict[str, str]:
    """What points Spark's connectors where Python's go, given `conf`. None of it is a secret."""
    settings = {}
    endpoint, region, emulator = s3_endpoint(), s3_region(), os.getenv("STORAGE_EMULATOR_HOST")
    if endpoint and f"{S3A}endpoint" not in conf:
        settings[f"{S3A}endpoint"], settings[f"{S3A}path.style.access"] = endpoint, "true"
        settings[f"{S3A}endpoint.region"] = region or "us-east-1"
    if emulator:
        settings["spark.hadoop.fs.gs.storage.root.url"] = emulator
    account = os.getenv("AZURE_STORAGE_ACCOUNT")
    if account and os.getenv("AZURE_STORAGE_KEY"):  # Hadoop fills the variable in.
        key = f"spark.hadoop.fs.azure.account.key.{account}.dfs.core.windows.net"
        settings[key] = "${env.AZURE_STORAGE_KEY}"
    return settings


@contextmanager
def as_spark_has_it(conf: Mapping[str, str]) -> Iterator[None]:
    """Within the block, Python reaches S3 with the endpoint and the keys in Spark's settings."""
    named = {_ENDPOINT: "endpoint", _REGION: "endpoint.region"}
    found = {name: conf[S3A + key] for name, key in named.items() if conf.get(S3A + key)}
    if "://" not in found.get(_ENDPOINT, "://"):
        is_plain = conf.get(f"{S3A}connection.ssl.enabled") == "false"
        found[_ENDPOINT] = f"{'http' if is_plain else 'https'}://{found[_ENDPOINT]}"
    if conf.get(f"{S3A}secret.key"):
        found["AWS_SESSION_TOKEN"] = ""  # One in the environment is not for this key.
        found.update({name: conf[S3A + k] for name, k in _AWS_KEYS.items() if S3A + k in conf})
    with environment(found):
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables within the block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
