"""The file that holds a cluster's secret."""

from pathlib import Path

import pytest

import sparkfit
from sparkfit.launch.secret import SECRET_KEY, given_secret
from support import call


@pytest.fixture(autouse=True)
def _named(monkeypatch):
    monkeypatch.setenv("SPARKFIT_SECRET_FILE", "secret")


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\n\t{} \r\n\r\n"])
@pytest.mark.parametrize("secret", ["0af3", "x", "café", "two  words", "=a\\u:#$&'\"%s\\"])
def test_it_is_read_however_it_was_saved(secret, form):
    Path("secret").write_bytes(form.format(secret).encode())
    assert given_secret() == {"spark.authenticate": "true", SECRET_KEY: secret}


@pytest.mark.parametrize(
    "secret",
    [b"", b" \n", b"a\nb", b"a\rb", b"a\0b", b"\xef\xbb\xbfa", "a".encode("utf-16-le")],
)
def test_anything_but_one_line_is_refused(secret):
    Path("secret").write_bytes(secret)
    with pytest.raises(sparkfit.SparkfitError, match="one line of UTF-8"):
        given_secret()


def test_a_daemon_needs_one_on_loopback_too():
    bundle = sparkfit.plan(gpus=0, manager="standalone").write("bundle")
    result = call(bundle / "start-master.sh", "127.0.0.1", SPARKFIT_SECRET_FILE="")
    assert (result.returncode, "SPARKFIT_SECRET_FILE" in result.stderr) == (2, True)
