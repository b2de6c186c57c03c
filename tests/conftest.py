"""Outside data and downloads. A test that asks for one skips without it."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _from_environment(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def real_data():
    return _from_environment("SPARKFIT_TEST_DATA")


@pytest.fixture(scope="session")
def dlrm_checkout():
    return _from_environment("SPARKFIT_DLRM_CHECKOUT")


@pytest.fixture(scope="session")
def rapids_jar():
    return _from_environment("SPARKFIT_RAPIDS_JAR")
