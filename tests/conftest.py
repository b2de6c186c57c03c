"""Outside data and downloads. A test that asks for one skips without it."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
# These JVMs end before the optimising compiler would pay for itself.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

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


@pytest.fixture(autouse=True)
def _nothing_of_the_users(tmp_path, monkeypatch):
    """No test reads their calibration or their bundle, or leaves a file in the checkout."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
