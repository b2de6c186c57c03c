"""What one row costs the built-in job, which follows from the columns and the output format."""

from dataclasses import dataclass

from sparkfit.base.units import MIB
from sparkfit.jobs.builtin.work import Work
from sparkfit.jobs.joins import GPU_ROW
from sparkfit.preprocess.input.dataset import is_worth_compiling
from sparkfit.preprocess.knobs import VALUE_CELL, Knobs, block_row
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import id_bytes, kept_bytes
from sparkfit.preprocess.schema import CATEGORICAL, CRITEO

# Measured on Criteo's rows, by the footprints in benchmarks/model.py.
PARSED_ROW = 190  # what a worker holds for a row in the ingest, beside its dense values
SORT_ROW = 60  # what it holds in the write, beside two copies of its record
INGESTED_ROW = 70  # a row in a chunk that Python's ingest writes for `sql`
PARQUET_BATCH = 96 * MIB  # what a reader of Parquet holds: pages, and a batch in three forms

RECORD_ROW = 98  # derived: a record of the full Criteo set, by which all of its parts are cut
HEAP_ROW = 330  # derived: an UnsafeRow of its 33 fields, and its place in a sort
HEAP_FIELDS = 7  # the ones among those 33 that are not categorical
DENSE_COPIES = 4  # derived: how often a worker holds a row's dense values

# Derived for any other categorical column, and checked by benchmarks/own_logs.py.
KEY, COUNT, OFFSET, ID = 8, 4, 8, 4
# A worker holds a cell's flag and two codes, and its distinct values both by block and by chunk.
WORKER_CELL = 2 * ID + 1 + 2 * VALUE_CELL
BLOCK_COPIES = 8  # The block being parsed is held as text, as fields, as values and as keys.
# Measured on 1,281 columns of Parquet: a column's dictionary page and data page, of 1 MiB each at
# most, or else their bytes for each row of a small file.
COLUMN_PAGES, PAGE_CELL = 2 * MIB, 12
TEXT_SLOWDOWN = 3  # measured there: the time for such a cell, over that for one of Criteo's


@dataclass(frozen=True)
class RowCosts:
    """Bytes for one row, unless it says otherwise."""

    worker: int
    dense: int  # its finished dense values, and its kept ones
    record: int  # encoded, with its shuffle key
    ingested: int
    heap: int
    gpu: int
    time: float  # a multiple of the time for one of Criteo's rows
    pages: int  # what reading or writing Parquet takes, whatever the rows of a chunk


def is_scanned(work: Work) -> bool:
    """Whether Spark should read all of the input by itself. Only Python sets rows aside."""
    is_plain = work.dataset.schema.is_criteo and work.dataset.plain and not work.skip_bad_rows
    return work.backend == "sql" and is_plain


def compiles(work: Work) -> bool:
    """Whether Python workers may load numba. The job has only a rough size to decide that by."""
    most_bytes = 2 * work.dataset.text_bytes
    return is_worth_compiling(work.dataset.schema, most_bytes) and not is_scanned(work)


def value_bytes(work: Work) -> float:
    """The most that a row's text values take in a chunk, which stores each distinct one once."""
    data, chunk = work.dataset, min(work.dataset.rows, Knobs.chunk_rows)
    columns = zip(data.cardinalities(1), data.text_lengths, strict=True)
    return sum(min(1, n / chunk) * (KEY + COUNT + OFFSET + ID + text) for n, text in columns)


def row_costs(work: Work) -> RowCosts:
    schema, is_half = work.dataset.schema, format_named(work.output_format).DENSE_DTYPE == "float16"
    dense = len(schema.dense) * (2 if is_half else 4)
    dense += kept_bytes(schema)  # They travel as the dense values do.
    record = KEY + 1 + dense + sum(map(id_bytes, work.cardinalities()))
    return (_criteo if schema.is_criteo else _named)(work, dense, record)


def _criteo(work: Work, dense: int, record: int) -> RowCosts:
    reading = PARQUET_BATCH if work.dataset.encoding == "parquet" else 0
    writing = format_named(work.output_format).BUFFER_BYTES
    return RowCosts(
        worker=max(PARSED_ROW + 2 * dense, 2 * record + SORT_ROW),
        dense=dense,
        record=record,
        ingested=INGESTED_ROW,
        heap=HEAP_ROW,
        gpu=GPU_ROW,
        time=1,
        pages=min(max(reading, writing), 4 * work.dataset.text_bytes),
    )


def _named(work: Work, dense: int, record: int) -> RowCosts:
    data = work.dataset
    columns, fields = len(data.schema.categorical), len(data.schema.names)
    return RowCosts(
        worker=DENSE_COPIES * dense + WORKER_CELL * columns + BLOCK_COPIES * block_row(fields),
        dense=dense,
        record=record,
        ingested=1 + dense + round(value_bytes(work)) + sum(map(id_bytes, data.cardinalities(1))),
        heap=HEAP_ROW * (HEAP_FIELDS + dense // 8 + columns) // (HEAP_FIELDS + CATEGORICAL),
        gpu=2 * GPU_ROW * columns // CATEGORICAL + dense,  # A cell has a key and a column.
        time=(fields + (TEXT_SLOWDOWN - 1) * columns) / len(CRITEO.names),
        pages=fields * min(COLUMN_PAGES, data.rows * PAGE_CELL)
        if data.encoding == "parquet"
        else 0,
    )
