"""The forms in which the benchmarks give the job its rows. Each is made once, and kept."""

import shutil
from datetime import date, timedelta
from functools import wraps
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip
from pyarrow import csv

PART_ROWS = 770_000
SMALL_FILES = 5000
TYPES = {"label": pa.int32()} | {f"integer_feature_{n}": pa.int32() for n in range(1, 14)}
TYPES |= {f"categorical_feature_{n}": pa.string() for n in range(1, 27)}


def kept(write_day):
    """Turn a function that writes one of the 24 days into one that returns the whole folder."""

    @wraps(write_day)
    def folder_of(bench, rows):
        folder = bench.folder / f"{write_day.__name__.removesuffix('_days')}-{rows}"
        if not folder.exists():
            shutil.rmtree(draft := folder.with_suffix(".new"), ignore_errors=True)
            draft.mkdir(parents=True)
            for day in range(24):
                write_day(bench, rows, day, draft)
            draft.rename(folder)
        return folder

    return folder_of


def text_days(bench, rows):
    return bench.days(rows)


@kept
def gzip_days(bench, rows, day, folder):
    text = (bench.days(rows) / f"day_{day}").read_bytes()
    (folder / f"day_{day}.gz").write_bytes(igzip.compress(text, 3))


@kept
def parquet_days(bench, rows, day, folder):
    """The layout in which Criteo now distributes them."""
    write_parts(bench.days(rows), day, folder, range(0, rows, PART_ROWS))


@kept
def small_days(bench, rows, day, folder):
    """The same layout, in thousands of files."""
    files = (SMALL_FILES + day) // 24
    write_parts(bench.days(rows), day, folder, [rows // 24 * n // files for n in range(files)])


def write_parts(days, day, folder, starts):
    text = csv.read_csv(
        days / f"day_{day}",
        csv.ReadOptions(column_names=list(TYPES)),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=TYPES, strings_can_be_null=True),
    )
    (parts := folder / f"day={date(2015, 2, 15) + timedelta(day)}").mkdir()
    cuts = [*(start for start in starts if start < len(text)), len(text)]
    for number, (start, stop) in enumerate(pairwise(cuts)):
        part = parts / f"part-{number:05}.snappy.parquet"
        pq.write_table(text[start:stop], part, write_page_checksum=True)


@kept
def other_days(bench, rows, day, folder):
    """Text that owes nothing to `sparkfit sample`: other laws, and many more distinct values."""
    rng, count = np.random.default_rng(day), rows // 24
    columns = [rng.integers(0, 2, count)]
    for n in range(13):
        columns.append(pa.array(rng.geometric(3.0**-n, count), mask=rng.random(count) < 0.1))
    for n in range(26):
        ranks = rng.zipf(1.05 + n / 20, count) if n % 2 else rng.integers(0, 2 ** (n + 2), count)
        digits = (ranks.astype(np.uint32) * np.uint32(0x9E3779B1)).tobytes().hex().encode()
        columns.append(pa.array(np.frombuffer(digits, "S8"), pa.string(), rng.random(count) < 0.05))
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(pa.table(columns, list(TYPES)), folder / f"day_{day}", options)
