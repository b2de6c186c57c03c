"""The compiled reader of Parquet's pages against pyarrow's."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkfit.preprocess.compiled import compiling
from sparkfit.preprocess.compiled.criteo_parquet import blocks
from sparkfit.preprocess.input.reader import Piece, read
from sparkfit.preprocess.input.rows import BadInput
from sparkfit.preprocess.input.source import discover
from sparkfit.preprocess.schema import CRITEO

PATH = Path("day_0.parquet")
SMALL_PAGES = {"data_page_size": 300, "write_batch_size": 50, "dictionary_pagesize_limit": 900}


def table(rows):
    """Columns have from one value to all distinct ones, and from no null to only nulls."""
    rng = np.random.default_rng(0)
    columns = [pa.array(rng.random(rows) < 0.03).cast(pa.int32())]
    for n in range(39):
        values = rng.choice(rng.integers(1 - 2**31, 2**31, 1 + 3 ** (n % 9) // 2), rows)
        nulls = rng.random(rows) < (0, 0.02, 0.5, 0, 1)[n % 5]
        texts = [f"{value % 2**32:08x}" if n % 4 or value % 3 else "" for value in values]
        columns.append(pa.array(*((values, "int32") if n < 13 else (texts, "string")), mask=nulls))
    return pa.table(columns, list(CRITEO.names))


def cells(found):
    parts = [np.vstack([each.labels, each.dense, each.hashes, each.present]) for each in found]
    return np.hstack(parts).T.tolist() if parts else []


def whole(file, compiles):
    """The rows, and then the bad ones, or else the error."""
    bad = []
    with compiling(compiles):
        try:
            return cells(read(Piece.whole(file), 64 * file.layout.row_bytes, bad.append)), bad
        except BadInput:
            return "damaged"


def taken(file, at_once=False):
    """The rows that the compiled reader gives by itself."""
    with file.place.open("rb") as raw:
        footer, groups = pq.read_metadata(raw), range(len(file.layout.row_groups))
        return cells(b for n in groups for b in blocks(raw, footer, n, file.layout, 333, at_once))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("pages", [{}, SMALL_PAGES, {"use_dictionary": False}, {"version": "1.0"}])
def test_it_takes_all_of_the_usual_pages(version, compression, pages):
    given = table(1500)
    if version == "1.0":  # A column that cannot be null has no levels.
        given = given.cast(given.schema.set(0, given.field(0).with_nullable(False)))
    options = {"data_page_version": version, "compression": compression, "row_group_size": 1000}
    pq.write_table(given, PATH, write_page_checksum=True, **options, **pages)
    [file] = discover(str(PATH)).files
    assert (taken(file, at_once=version == "1.0"), []) == whole(file, False)


def test_it_takes_what_spark_writes(spark):
    pq.write_table(table(3000), PATH)
    writer = spark.read.parquet(str(PATH.resolve())).coalesce(1).write
    writer.options(**{"parquet.page.size": 500, "parquet.dictionary.page.size": 900})
    writer.parquet(str(Path("spark/day_0").resolve()))
    [file], [original] = discover("spark").files, discover(str(PATH)).files
    assert (taken(file), []) == whole(original, False)


@pytest.mark.parametrize(
    ("column", "cell"), [(0, 2), (0, None), (1, -(2**31)), (21, "1234567"), (21, "1234567g")]
)
def test_pyarrow_goes_on_from_a_bad_row(column, cell):
    given = table(1000)
    values = given[column].to_pylist()
    values[700] = cell
    given = given.set_column(column, given.field(column), pa.array(values, given[column].type))
    pq.write_table(given, PATH, use_dictionary=False, **SMALL_PAGES)
    [file] = discover(str(PATH)).files
    rows, bad = whole(file, True)
    assert 0 < len(taken(file)) < 700
    assert (len(rows), [row.position for row in bad]) == (999, [701])
    assert (rows, bad) == whole(file, False)


def test_pyarrow_reads_other_encodings():
    encoding = {"use_dictionary": False, "column_encoding": {"I1": "DELTA_BINARY_PACKED"}}
    pq.write_table(table(100), PATH, **encoding)
    [file] = discover(str(PATH)).files
    assert (taken(file), whole(file, True)) == ([], whole(file, False))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_damage_without_checksums_is_never_read_otherwise_than_by_pyarrow(version, compression):
    options = {"data_page_version": version, "compression": compression, "write_statistics": False}
    pq.write_table(table(60), PATH, **options)
    [file], content, rng = discover(str(PATH)).files, PATH.read_bytes(), random.Random(0)
    clean, pages_end = whole(file, False), len(content) - pq.read_metadata(PATH).serialized_size - 8
    refused = 0
    for _ in range(60):
        damaged = bytearray(content)
        damaged[rng.randrange(4, pages_end)] ^= 1 << rng.randrange(8)
        PATH.write_bytes(damaged)
        ours, theirs = whole(file, True), whole(file, False)
        # pyarrow also refuses damage to a part of a header that says nothing of the values.
        assert ours == theirs or (ours, theirs) == (clean, "damaged")
        refused += ours == "damaged"
    assert refused > 3
