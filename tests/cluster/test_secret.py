"""A bundle's scripts and sparkfit itself must take the same secret from the same file."""

from pathlib import Path

import pytest

from sparkfit.cluster.settings import SECRET_KEY, authentication
from sparkfit.errors import UsageError
from sparkfit.files import TEMPLATES
from sparkfit.spark.properties import parse_properties
from support import call


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Writes the secret file, and runs the `settings` function of spark.sh on a conf file."""

    def settings(secret, conf=b""):
        (tmp_path / "secret").write_bytes(secret)
        (tmp_path / "conf").write_bytes(conf)
        monkeypatch.setenv("SPARKFIT_SECRET_FILE", "secret")
        script = 'set -euo pipefail; source "$0"; private=.; settings conf'
        return call("bash", "-c", script, TEMPLATES / "spark.sh", LC_ALL="C.UTF-8")

    return settings


@pytest.mark.parametrize("form", ["{}", "{}\n", "{}\r\n", "\n\t{} \r\n\r\n"])
@pytest.mark.parametrize("secret", ["0af3", "x", "café", "two  words", "=a\\u:#$&'\"%s\\"])
def test_both_read_the_same_secret(settings, secret, form):
    merged = Path(settings(form.format(secret).encode()).stdout.strip())
    expected = {"spark.authenticate": "true", SECRET_KEY: secret}
    assert parse_properties(merged.read_text()) == authentication() == expected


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


def test_a_conf_file_goes_to_spark_as_it_is(settings):
    conf = b"\xef\xbb\xbfspark.a 1\r\nspark.b 2\\"
    merged = Path(settings(b"0af3", conf).stdout.strip()).read_bytes()
    assert merged.startswith(conf)
    assert parse_properties(merged.decode())["spark.authenticate"] == "true"
