"""The size of any input. The oracle is the layout of Spark's rows, applied to the values."""

import bz2
import gzip
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkfit
from support import by_id, cli

MACHINE = {"job": "custom", "cores": 4, "memory": "16G", "gpus": 0}
RANDOM = random.Random(0)
COLUMNS = {
    "id": list(range(20_000)),
    "flag": [0] * 20_000,  # next to nothing on disk
    "url": [f"https://example.org/{RANDOM.randrange(20):060}" for _ in range(20_000)],  # likewise
    "text": [RANDOM.randbytes(RANDOM.randrange(30)).hex() for _ in range(20_000)],
}
ROWS = list(zip(*COLUMNS.values(), strict=True))
IN_MEMORY = sum(24 + 8 * len(row) + len(row[2]) + len(row[3]) for row in ROWS)
CSV = "".join(",".join(map(str, row)) + "\n" for row in ROWS).encode()


def tables(path):
    return sparkfit.plan(**MACHINE, input=path).job.sizes.tables


def write_parquet(path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(COLUMNS), path, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "zstd"}, {"use_dictionary": False}, {"row_group_size": 700}],
    ids=str,
)
def test_parquet_is_sized_by_its_values_however_it_is_stored(options):
    write_parquet("t.parquet", **options)
    assert 0.95 < tables("t.parquet").memory_bytes / IN_MEMORY < 1.25


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CSV),
        ("t.csv", b"\xef\xbb\xbf" + CSV.replace(b"\n", b"\r\n").replace(b",", b";")),
        ("t.csv", CSV.replace(b"\n", b"\r")),
        ("t.csv.gz", gzip.compress(CSV)),
        ("t.csv.bz2", bz2.compress(CSV)),
    ],
    ids=["plain", "spreadsheet", "old mac", "gzip", "bzip2"],
)
def test_text_is_sized_by_a_sample(name, content):
    Path(name).write_bytes(content)
    assert 0.95 < tables(name).memory_bytes / IN_MEMORY < 1.25


def test_a_folder_counts_what_spark_would_read():
    for day in range(100):
        Path(f"t/_dt={day}").mkdir(parents=True)
        Path(f"t/_dt={day}/part-0.csv").write_bytes(CSV[:50_000])
    write_parquet("t/other/part-0")
    before = tables("t")
    for name in ("_SUCCESS", ".part-0.crc", "_temporary/0.json", "other/empty.csv"):
        (Path("t") / name).parent.mkdir(exist_ok=True)
        (Path("t") / name).write_bytes(b"" if "empty" in name else CSV)
    assert (tables("t"), before.files) == (before, 101)
    assert 0.9 < before.memory_bytes / (IN_MEMORY * (1 + 5e6 / len(CSV))) < 1.25


def test_a_format_that_cannot_be_sampled_says_that_its_size_is_assumed():
    Path("t.orc").write_bytes(b"ORC" + bytes(997))
    assert (tables("t.orc").memory_bytes, "assumed" in tables("t.orc").basis) == (4000, True)


def test_a_large_file_that_spark_cannot_split_is_named():
    with Path("big.json.gz").open("wb") as file:
        file.write(gzip.compress(CSV * 3))
        file.truncate(2**30)
    found = by_id(sparkfit.plan(**MACHINE, input="big.json.gz").findings)
    assert "big.json.gz" in found["input-compressed"]["message"]


@pytest.mark.parametrize("fault", ["missing", "empty", "cut"])
def test_input_that_cannot_be_sized_is_refused(fault):
    if fault != "missing":
        Path("t").mkdir()
    if fault == "cut":
        write_parquet("t/part-0.parquet")
        Path("t/part-0.parquet").write_bytes(Path("t/part-0.parquet").read_bytes()[:-100])
    result = cli("generate", **MACHINE, input="t")
    assert result.exit_code == 2
    assert ("part-0.parquet" if fault == "cut" else "--input-size") in result.stderr
