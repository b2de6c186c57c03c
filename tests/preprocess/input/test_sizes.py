"""Profiles, the sample generator, and what `inspect` makes of input."""

import gzip
from collections import Counter

import pytest

from preprocess.oracle import contents
from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.criteo.sample import write_sample
from sparkfit.preprocess.input.inspection import inspect
from sparkfit.preprocess.input.profiles import load_dataset

ROWS = 200_000


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A folder, and how often each (column, hash) occurs in it."""
    folder, counts = tmp_path_factory.mktemp("sample"), Counter()
    for day in write_sample(folder, ROWS, days=4):
        for line in day.read_text().splitlines():
            counts.update(cell for cell in enumerate(line.split("\t")[14:]) if cell[1])
    return folder, counts


@pytest.mark.parametrize("limit", [1, 3, 15])
def test_dictionary_sizes_from_a_hundredth_are_not_under_nor_twice_the_truth(sample, limit):
    folder, counts = sample
    true = sum(count >= limit for count in counts.values())
    dataset = inspect(str(folder), ROWS // 100).dataset
    assert true <= sum(dataset.cardinalities(limit)) <= 2 * true
    assert dataset.rows == pytest.approx(ROWS, rel=0.02)
    assert sum(inspect(str(folder), 2 * ROWS).dataset.cardinalities(limit)) == true + 26


def test_the_published_sizes_and_those_between():
    criteo = load_dataset("criteo")
    assert criteo.rows == 4_373_472_329
    assert round(sum(criteo.cardinalities(1)) / 1e6) == 883
    sizes = [criteo.cardinalities(limit) for limit in range(1, 200)]
    assert all(list(column) == sorted(column, reverse=True) for column in zip(*sizes, strict=True))
    assert "erring high" in criteo.cardinality_note(7)
    one_day = sum(criteo.part(criteo.day_rows[:1]).cardinalities(1))
    assert sum(sizes[0]) / 24 < one_day < sum(sizes[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("day_row = [5]", "day_rows"),
        ("day_rows = [5]", "cardinalities"),
        (f"day_rows = [5]\n[cardinalities]\n1 = {[9] * 26}", "the most that 5 rows allow"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_wrong_profile_is_refused(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_dataset("mine.toml")


def test_a_sample_follows_its_seed_and_replaces_only_a_sample(tmp_path):
    def days(seed):
        write_sample(tmp_path, 100, days=2, seed=seed)
        return contents(tmp_path, but=[".sparkfit-sample.json"])

    assert days(0) == days(0) != days(1)
    (tmp_path / "day_0").write_text("real data")
    with pytest.raises(UsageError, match="left as it is"):
        days(0)


def test_missing_and_small_days_get_one_warning_unless_they_are_a_sample(tmp_path):
    first, _ = write_sample(tmp_path, 100, days=2)
    assert not inspect(str(tmp_path)).findings
    (tmp_path / "day_5.gz").write_bytes(gzip.compress(first.read_bytes()))
    [warning] = inspect(str(tmp_path)).findings
    assert "missing (2-4, 6-23)" in warning.message
