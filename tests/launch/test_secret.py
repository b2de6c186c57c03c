"""A bundle's scripts and sparkfit itself must take the same secret from the same file."""

import pytest
from sparkfit.launch.settings import SECRET_KEY, authentication

import sparkfit
from sparkfit.base.errors import UsageError
from sparkfit.base.files import TEMPLATES
from sparkfit.base.properties import parse_properties
from support import call


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Writes the secret file, and runs the function of spark.sh that reads it."""

    def settings(secret):
        (tmp_path / "secret").write_bytes(secret)
        monkeypatch.setenv("SPARKFIT_SECRET_FILE", "secret")
        script = 'set -euo pipefail; source "$0"; cluster_secret'
        return call("bash", "-c", script, TEMPLATES / "spark.sh", LC_ALL="C.UTF-8")

    return settings


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\n\t{} \r\n\r\n"])
@pytest.mark.parametrize("secret", ["0af3", "x", "café", "two  words", "=a\\u:#$&'\"%s\\"])
def test_both_read_the_same_secret(settings, secret, form):
    written = settings(form.format(secret).encode()).stdout
    expected = {"spark.authenticate": "true", SECRET_KEY: secret}
    assert parse_properties(written) == authentication() == expected


@pytest.mark.parametrize(
    "secret",
    [b"", b" \n", b"a\nb", b"a\rb", b"a\0b", b"\xef\xbb\xbfa", "a".encode("utf-16-le")],
)
def test_both_refuse_the_same_files(settings, secret):
    result = settings(secret)
    assert result.returncode == 1
    assert "one line of UTF-8" in result.stderr
    with pytest.raises(UsageError, match="one line of UTF-8"):
        authentication()


def test_a_daemon_needs_one_on_loopback_too():
    bundle = sparkfit.plan(gpus=0, manager="standalone").write("bundle")
    result = call(bundle / "start-master.sh", "127.0.0.1", SPARKFIT_SECRET_FILE="")
    assert (result.returncode, "SPARKFIT_SECRET_FILE=FILE" in result.stderr) == (2, True)
