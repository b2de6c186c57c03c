"""A file is judged as bash or Spark will read it, and not as its editor shows it."""

import codecs

import pytest

import sparkfit
from support import call, findings

MACHINE = {"cores": 4, "memory": "16G", "gpus": 0}
SCRIPT = 'spark-submit --master "local[4]" \\\n  --driver-memory 2g count.py\n'
CONF = "spark.master local[4]\nspark.driver.memory 2g\n"


def crlf(text):
    return text.replace("\n", "\r\n").encode()


def bom(text):
    return codecs.BOM_UTF8 + text.encode()


def utf16(text):
    return text.encode("utf-16")


def fault(path, **options):
    """The `file-encoding` finding, or None. Nothing else may fail the check."""
    status, found = findings("dry-run", "--static", path, **options)
    assert status == ("file-encoding" in found)
    return found.get("file-encoding")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SCRIPT.encode(), None),
        (b"# caf\xe9\r\n" + SCRIPT.encode(), None),
        (crlf(SCRIPT), "CRLF"),
        (crlf(f"if true; then\n{SCRIPT}fi\n"), "CRLF"),
        (bom(SCRIPT), "byte-order mark"),
        (bom("#!/bin/bash\n" + SCRIPT), "byte-order mark"),
        (utf16(SCRIPT), "UTF-16"),
        (SCRIPT.encode("utf-16-le"), "UTF-16"),
    ],
)
def test_a_script_fails_the_check_if_it_fails_in_bash(tmp_path, content, cause):
    (script := tmp_path / "job.sh").write_bytes(content)
    stand_in = 'spark-submit() { echo "$*"; }; export -f spark-submit; bash -e "$0" 2>/dev/null'
    works = call("bash", "-c", stand_in, script).stdout.endswith("2g count.py\n")
    finding = fault(script, **MACHINE)
    assert works == (cause is None) == (finding is None)
    assert works or (cause in finding["message"] and "job.sh" in finding["message"])


@pytest.mark.parametrize(
    ("content", "fails"),
    [
        (crlf(CONF), False),
        (("# A comment.\n" + CONF).replace("\n", "\r").encode(), False),
        (bom("# A comment.\n" + CONF), False),
        (bom("\n" + CONF), False),
        (bom(CONF), True),
        (bom(" " + CONF), True),
        (bom("spark.master local[4]\n"), True),
        (utf16(CONF), True),
    ],
)
def test_a_conf_file_fails_the_check_if_spark_loses_a_setting(tmp_path, content, fails):
    (conf := tmp_path / "a.conf").write_bytes(content)
    assert bool(fault(conf, **MACHINE)) == fails


def test_the_fix_for_utf16_repairs_the_file(tmp_path):
    (conf := tmp_path / "my job.conf").write_bytes(utf16(CONF))
    call("bash", "-c", fault(conf, **MACHINE)["fix"].removeprefix("Run: "))
    assert conf.read_text() == CONF


@pytest.mark.parametrize(
    ("name", "save", "fails"),
    [
        *((name, crlf, True) for name in ("config.sh", "run.sh", "launch.sh")),
        ("config.sh", bom, True),
        ("spark-defaults.conf", utf16, True),
        ("spark-defaults.conf", crlf, False),
        ("spark-defaults.conf", bom, False),  # Its first line is a comment.
    ],
)
def test_a_bundles_files_get_the_same_verdict(tmp_path, name, save, fails):
    bundle = sparkfit.plan(**MACHINE).write(tmp_path / "bundle")
    (bundle / name).write_bytes(save((bundle / name).read_text()))
    finding = fault(bundle)
    assert bool(finding) == fails
    assert not fails or name in finding["message"]
