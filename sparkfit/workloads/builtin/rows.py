"""What one row costs the built-in job, which follows from the columns and the output format."""

from dataclasses import dataclass

from sparkfit.dataset.model import VALUE_BYTES
from sparkfit.dataset.schema import CATEGORICAL, CRITEO, DENSE
from sparkfit.model.plan import Work
from sparkfit.output import format_named
from sparkfit.output.layout import id_bytes
from sparkfit.units import MIB
from sparkfit.workloads.builtin.knobs import VALUE_CELL, Knobs, block_row
from sparkfit.workloads.joins import GPU_ROW

# Measured on Criteo's rows with 2-byte dense values, by the footprints in benchmarks/model.py.
WORKER_ROW = 330  # the most that a Python worker holds for each row of a chunk
ARROW_ROW = 105  # a row in `arrow`'s scratch at its peak
INGESTED_ROW = 70  # a row in a chunk that Python's ingest writes
SHUFFLED_ROW, SORTED_ROW = 80, 55  # a row in `sql`'s shuffle files, and in the Parquet after them

RECORD_ROW = 98  # derived: one of Criteo's encoded rows, and its shuffle key
HEAP_ROW = 330  # derived: an UnsafeRow of its 33 fields, and its place in a sort
HEAP_FIELDS = 7  # of those 33, the ones that are not categorical
DENSE_COPIES = 4  # derived: how often a worker holds a row's dense values

# Derived for any other categorical column, and checked by benchmarks/own_logs.py.
KEY, COUNT, OFFSET, ID = 8, 4, 8, 4
# A worker holds a cell's flag and two codes, and its distinct values both by block and by chunk.
WORKER_CELL = 2 * ID + 1 + 2 * VALUE_CELL
BLOCK_COPIES = 8  # of the block that is being parsed: as text, as fields, as values and as keys
# Measured on 1,281 columns of Parquet: a column's dictionary page and data page, of 1 MiB each at
# most, or else their bytes for each row of a small file.
COLUMN_PAGES, PAGE_CELL = 2 * MIB, 12
TEXT_SLOWDOWN = 3  # measured there: the time for such a cell, over that for one of Criteo's


@dataclass(frozen=True)
class RowCosts:
    """Bytes for one row, unless it says otherwise."""

    worker: int
    record: int
    ingested: int
    heap: int
    gpu: int
    scratch: float
    shuffle: float  # the part of scratch that is Spark's shuffle files
    moved: float  # written to scratch and read from it, in all
    time: float  # as a multiple of that for one of Criteo's rows
    dictionaries: int  # the size of the output's, in all
    pages: int = 0  # what a reader of Parquet holds, whatever the rows that it asks for


def is_scanned(work: Work) -> bool:
    """Whether Spark should read all of the input by itself. Only Python sets rows aside."""
    is_plain = work.clicks.schema.is_criteo and work.clicks.plain and not work.skip_bad_rows
    return work.engine == "sql" and is_plain


def _sql_moved(ingested: float, shuffled: float, encoded: float) -> float:
    """Each file is written, has its checksum taken, and is checked and read by each later stage."""
    return 5 * ingested + 2 * shuffled + 4 * encoded


def row_costs(work: Work) -> RowCosts:
    schema, is_half = work.clicks.schema, format_named(work.output_format).DENSE_DTYPE == "float16"
    dense = len(schema.dense) * (2 if is_half else 4)
    return _criteo(work, dense) if schema.is_criteo else _own(work, dense)


def _criteo(work: Work, dense: int) -> RowCosts:
    wider = dense - 2 * DENSE
    earlier = sum(work.earlier_cardinalities) * (KEY + ID) / work.clicks.rows
    scratch, shuffle, moved = ARROW_ROW + wider, 0, 2.0 * (INGESTED_ROW + RECORD_ROW + 2 * wider)
    if work.engine == "sql":  # whose dense values are still integers, whatever the format
        stored = 0 if is_scanned(work) else INGESTED_ROW
        scratch, shuffle = stored + SHUFFLED_ROW + SORTED_ROW, SHUFFLED_ROW
        moved = _sql_moved(stored, SHUFFLED_ROW, SORTED_ROW)
    return RowCosts(
        worker=WORKER_ROW + DENSE_COPIES * wider,
        record=RECORD_ROW,
        ingested=INGESTED_ROW,
        heap=HEAP_ROW,
        gpu=GPU_ROW,
        scratch=scratch + earlier,
        shuffle=shuffle,
        moved=moved,
        time=1,
        dictionaries=4 * (sum(work.cardinalities()) - CATEGORICAL),
    )


def _own(work: Work, dense: int) -> RowCosts:
    data, sizes = work.clicks, work.cardinalities()
    schema, is_sql = data.schema, work.engine == "sql"
    columns, fields = len(schema.categorical), len(schema.names)
    lengths = data.value_bytes or (VALUE_BYTES,) * columns
    dictionaries = sum(
        (n - 1) * (KEY + OFFSET + text) for n, text in zip(sizes, lengths, strict=True)
    )
    # A chunk stores each of its distinct values once. At worst every row has a new one.
    chunk = min(data.rows, Knobs.chunk_rows)
    shares = [min(1, distinct / chunk) for distinct in data.cardinalities(1)]
    values = sum(
        s * (KEY + COUNT + OFFSET + ID + text) for s, text in zip(shares, lengths, strict=True)
    )
    record = KEY + 1 + dense + sum(map(id_bytes, sizes))
    ingested = 1 + dense + round(values) + sum(id_bytes(n) for n in data.cardinalities(1))
    # The counted values and the sorted earlier ones are each about as large as the dictionaries.
    counted = (2 * dictionaries + sum(work.earlier_cardinalities) * (KEY + ID)) / data.rows
    shuffle_row = (record + 2 * values) * is_sql  # texts are shuffled to count, and to rank
    return RowCosts(
        worker=DENSE_COPIES * dense + WORKER_CELL * columns + BLOCK_COPIES * block_row(fields),
        record=record,
        ingested=ingested,
        heap=HEAP_ROW * (HEAP_FIELDS + dense // 8 + columns) // (HEAP_FIELDS + CATEGORICAL),
        gpu=2 * GPU_ROW * columns // CATEGORICAL + dense,  # with a key and a column for a cell
        scratch=max(ingested, record) + counted + (record + shuffle_row) * is_sql,
        shuffle=shuffle_row,
        moved=_sql_moved(ingested, shuffle_row, record) if is_sql else 2 * (ingested + record),
        time=(1 + len(schema.dense) + TEXT_SLOWDOWN * columns) / len(CRITEO.names),
        dictionaries=dictionaries,
        pages=fields * min(COLUMN_PAGES, data.rows * PAGE_CELL) * (data.encoding == "parquet"),
    )
