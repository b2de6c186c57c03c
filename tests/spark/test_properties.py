"""Properties files are read and written as Java does it."""

import random

import pytest

from configs import oracle
from sparkfit.base.errors import UsageError
from sparkfit.base.properties import parse_properties, property_line


@pytest.mark.parametrize("value", ["-XX:+UseG1GC -Da=b", "spark://h:1", "a.jar#b", "/données"])
def test_ordinary_values_gain_no_backslashes(value):
    assert property_line("spark.x", value) == f"spark.x {value}"


def test_a_bad_escape_is_refused_with_its_line():
    with pytest.raises(UsageError, match=r"line 4: .* Write each backslash twice"):
        parse_properties("# note\r\na b\\\n c\rspark.local.dir C:\\users\n")


def test_a_comment_after_a_stray_backslash_is_still_a_comment():
    assert parse_properties("\\\n# note \\\nspark.x 1\n") == {"spark.x": "1"}


@pytest.mark.spark
def test_properties_are_read_and_written_as_java_does(tmp_path):
    rng, pieces = random.Random(0), [*"ab =:#!\\\t\né\"'$", "\r\n", "\\\n", "\\u0041", "\\n"]
    written = {}
    for number in range(300):
        text = "".join(rng.choices(pieces, k=30))
        if number % 3 == 0:
            written[str(number)] = {"spark.x": text}
            text = property_line("spark.x", text)
        (tmp_path / str(number)).write_bytes(text.encode())
    files = [path.name for path in tmp_path.iterdir()]
    java = {name: {} for name in files}
    for name, *cells in oracle.ask("files", files, oracle.installed_jars() / "*"):
        key, value, _ = (bytes.fromhex(cell).decode("utf-16-be") for cell in cells)
        java[name][key] = value
    for name in files:  # Java makes an empty key of a last backslash, and Spark drops that key
        parsed = parse_properties((tmp_path / name).read_bytes().decode())
        assert parsed | {"": ""} == java[name] | {"": ""}
    assert {name: java[name] for name in written} == written
