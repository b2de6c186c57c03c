"""A data set profile loads as written, or is refused with its file and key named."""

import pytest

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.profiles import load_dataset

ROWS = "day_rows = [100, 200]\n"
SIZES = f"[cardinalities]\n1 = {[9] * 26}\n"


def test_a_profile_loads_with_its_defaults(tmp_path):
    (tmp_path / "mine.toml").write_text(f"{ROWS}{SIZES}3 = {[4] * 26}", encoding="utf-16")
    dataset = load_dataset("mine.toml")
    assert (dataset.name, dataset.day_rows, dataset.text_bytes) == ("mine", (100, 200), 300 * 254)
    assert (dataset.cardinalities(1), dataset.cardinalities(3)) == ((9,) * 26, (4,) * 26)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("new_key = 1\nformat = 2", "format is 2. Upgrade sparkfit"),
        ("day_row = [5]", "Did you mean day_rows"),
        (SIZES, "day_rows is missing. List the rows"),
        ("day_rows = [5, 0]\n" + SIZES, r"day_rows is \[5, 0\]"),
        (ROWS + "text_bytes = 0\n" + SIZES, "text_bytes is 0, but 300 rows"),
        (ROWS + 'name = "a\\n"\n' + SIZES, "one line"),
        (ROWS + SIZES + "text_bytes = 9000", "put other keys above"),
        (ROWS + SIZES.replace("1 =", "3 ="), "cardinalities.1 is missing"),
        (ROWS + SIZES + "3 = [4]", "cardinalities.3 must list 26"),
        (ROWS + SIZES + f"3 = {[10] * 26}", "A higher limit cannot keep more"),
    ],
)
def test_a_wrong_profile_is_refused(tmp_path, text, complaint):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=f"mine.toml: .*{complaint}"):
        load_dataset("mine.toml")
