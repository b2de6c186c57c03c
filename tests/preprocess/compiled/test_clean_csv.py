"""The compiled parser against Python's csv module."""

import csv
import io
import random

import pytest

from sparkfit.preprocess.compiled.clean_csv import clean_rows
from sparkfit.preprocess.input.layout import Layout

FIELDS, USED = 4, (3, 0, 1)


def written(rng, separator, rows):
    letters, text = ['"', separator, " ", "é", "a" * 7, "b" * 30], io.StringIO()
    style = {"lineterminator": rng.choice(["\n", "\r\n"]), "quoting": rng.choice([0, 1])}
    csv.writer(text, delimiter=separator, **style).writerows(
        ["".join(rng.choices(letters, k=rng.randrange(4))) for _ in range(FIELDS)]
        for _ in range(rows)
    )
    return text.getvalue()


def compiled(text, separator, first=0):
    found = clean_rows(text.encode(), Layout(USED, FIELDS, separator=separator))
    if found is None:
        return None
    lines = text.encode().splitlines(keepends=True)
    assert [*found.bounds] == [sum(map(len, lines[:n])) for n in range(len(lines) + 1)]
    columns = (each.to_pylist() for each in found.columns(first, len(lines)))
    return [[cell.decode() for cell in row] for row in zip(*columns, strict=True)]


def expected(text, separator):
    rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True))
    assert {len(row) for row in rows} == {FIELDS}
    return [[row[at] for at in USED] for row in rows]


@pytest.mark.parametrize("separator", ",\t\1")
@pytest.mark.parametrize("seed", range(4))
def test_it_takes_whatever_the_module_writes_in_single_lines(separator, seed):
    text = written(random.Random(seed), separator, 300)
    assert compiled(text, separator, seed) == expected(text, separator)[seed:]


def test_whatever_it_takes_the_module_reads_alike():
    rng, taken = random.Random(0), 0
    for _ in range(5000):
        text = written(rng, ",", 3)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(text) - 1)
            noise = rng.choice(["", '"', '""', ",", "\n", "\r", "\r\n", "x"])
            text = text[:at] + noise + text[min(at + rng.randrange(2), len(text) - 1) :]
        if (found := compiled(text, ",")) is not None:
            assert found == expected(text, ","), text
            taken += 1
    assert 300 < taken < 3000
