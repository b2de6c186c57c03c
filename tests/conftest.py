"""Outside data and downloads. A test that asks for one skips without it."""

import os
import re
import shutil
import signal
import subprocess
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from sparkfit import Finding  # noqa: E402
from stores import servers  # noqa: E402
from support import documented_ids  # noqa: E402

servers.cut_off()
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
# These JVMs end before the optimising compiler would pay for itself, and verifying Spark's own
# bytecode at each start proves nothing about sparkfit.
_QUICK = "-XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
os.environ["JAVA_TOOL_OPTIONS"] = f"{_QUICK} {os.environ.get('JAVA_TOOL_OPTIONS', '')}"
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


@pytest.fixture(scope="session")
def yarn_jars():
    return _from_environment("SPARKFIT_YARN_JARS")


@pytest.fixture(scope="session")
def oldest_python():
    return _from_environment("SPARKFIT_OLDEST_PYTHON")


@pytest.fixture(scope="session")
def apptainer_image():
    return _from_environment("SPARKFIT_APPTAINER_IMAGE")


@pytest.fixture(scope="session")
def kubernetes_programs():
    return _from_environment("SPARKFIT_KUBERNETES_BIN")


@pytest.fixture(scope="session")
def minio_program():
    return _from_environment("SPARKFIT_MINIO")


@pytest.fixture(scope="session")
def fake_gcs_program():
    return _from_environment("SPARKFIT_FAKE_GCS")


@pytest.fixture(scope="session")
def azurite_program():
    return _from_environment("SPARKFIT_AZURITE")


@pytest.fixture(scope="session")
def s3a_jars():
    return _from_environment("SPARKFIT_S3A_JARS")


@pytest.fixture(scope="session")
def given():
    """The path in the variable SPARKFIT_NAME."""
    return lambda name: _from_environment(f"SPARKFIT_{name}")


@pytest.fixture(scope="session")
def floor_python():
    return _from_environment("SPARKFIT_FLOOR_VENV") / "bin" / "python"


def pytest_collection_modifyitems(items):
    """Files that start a JVM go first, so that no long one is left to run alone at the end."""
    long = {item.path for item in items if item.get_closest_marker("spark")}
    items.sort(key=lambda item: item.path not in long)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("SPARKFIT_SLOW_TESTS"):
        pytest.skip("SPARKFIT_SLOW_TESTS is not set")


def _working(*command):
    if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"`{' '.join(command)}` does not work here")


@pytest.fixture(scope="session")
def docker():
    _working("docker", "info")


@pytest.fixture(scope="session")
def unnamed_user():
    """Runs a command as a user with no passwd entry and no HOME, who may still read our files."""
    command = ("unshare", "--map-user=54321", "--map-group=54321")
    _working(*command, "true")
    return (*command, "env", "-u", "HOME", "-u", "USER", "-u", "LOGNAME")


@pytest.fixture(scope="session")
def python_with(tmp_path_factory):
    """Makes a Python that has the named distributions and no others."""

    def python_with(*names):
        home = tmp_path_factory.mktemp("python")
        venv.create(home, symlinks=True)
        (packages,) = home.glob("lib/*/site-packages")
        for installed in map(distribution, names):
            for top in {file.parts[0] for file in installed.files} - {".."}:
                (packages / top).symlink_to(installed.locate_file(top))
        return str(home / "bin" / "python")

    return python_with


@pytest.fixture(scope="session")
def executor_python(python_with):
    """All that docs/clusters.md asks of an executor's Python."""
    return python_with("numpy", "pyarrow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With SPARKFIT_MAY_SKIP, a test that skips for a reason which does not match it fails."""
    report, allowed = (yield), os.environ.get("SPARKFIT_MAY_SKIP")
    if allowed and report.skipped and not re.search(allowed, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"This test was meant to run. {reason}"
    return report


_produced = set()


def pytest_configure():
    """Note the id of each finding that is made in this process. A subprocess's do not count."""
    construct = Finding.__init__

    def noting(self, *arguments, **keywords):
        construct(self, *arguments, **keywords)
        _produced.add(self.id)

    Finding.__init__ = noting


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _produced.update(getattr(node, "workeroutput", {}).get("findings", ()))


def pytest_sessionfinish(session):
    """With SPARKFIT_EVERY_FINDING, a run fails unless it produced every documented id."""
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["findings"] = list(_produced)
    elif os.environ.get("SPARKFIT_EVERY_FINDING") and (never := {*documented_ids()} - _produced):
        print(f"\nFAILED: no test produced the findings {', '.join(sorted(never))}")
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _nothing_of_the_users(tmp_path, monkeypatch):
    """No test reads their calibration or bundle, asks their Slurm, or writes in the checkout."""
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
