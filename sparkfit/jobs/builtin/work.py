"""What the built-in job is to compute, the size of its dictionaries, and what a row costs it."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import sub
from typing import NamedTuple

from sparkfit.base.units import MIB
from sparkfit.jobs.click_logs import ClickLogJob
from sparkfit.jobs.joins import GPU_ROW
from sparkfit.preprocess.input.dataset import is_worth_compiling, split_rows
from sparkfit.preprocess.knobs import MAX_IDS, MOST_PENDING, VALUE_CELL, Knobs, block_row
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import id_bytes, kept_bytes
from sparkfit.preprocess.schema import CATEGORICAL, CRITEO

# Measured on Criteo's rows, by the footprints in benchmarks/model.py.
PARSED_ROW = 190  # what a worker holds for a row in the ingest, beside its dense values
SORT_ROW = 60  # what it holds in the write, beside two copies of its record
INGESTED_ROW = 70  # a row in a chunk that Python's ingest writes for `sql`
PARQUET_BATCH = 80 * MIB  # what a reader of Parquet holds: pages, and a batch in three forms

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
class Work(ClickLogJob):
    backend: str
    seed: int = 0
    skip_bad_rows: bool = False
    holdout: int = 1
    max_ids: int | None = None
    extend: bool = False
    # The output that --dictionaries names has so many ids, and so many counted values without one.
    earlier_cardinalities: tuple[int, ...] = ()
    earlier_pending: tuple[int, ...] = ()
    # The cloud of each of "input", "scratch", "output" and "dictionaries" that is in a store.
    in_stores: dict[str, str] = field(default_factory=dict)

    @property
    def writes_to_store(self) -> bool:
        return not self.in_stores.keys().isdisjoint(("scratch", "output"))

    @property
    def split_rows(self) -> dict[str, int]:
        return split_rows(self.dataset.day_rows, self.holdout, self.dataset.presplit)

    def cardinalities(self, limit: int | None = None) -> tuple[int, ...]:
        return self._at_limit(limit) if limit else self._cardinalities

    @property
    def entries(self) -> list[int]:
        """The values in each dictionary, where id 0 has none."""
        return [size - 1 for size in self._cardinalities]

    @property
    def earlier_entries(self) -> int:
        """The ids and the pending values of --dictionaries."""
        return sum(self.earlier_cardinalities) + sum(self.earlier_pending)

    @cached_property
    def pending(self) -> int:
        """The values without an id whose counts the output will carry, over all columns."""
        if self.frequency_limit == 1:
            return 0
        # The most is carried if none of the input's values had an id.
        without_id = self.dataset.cardinalities(1)
        if not self.earlier_cardinalities:
            without_id = tuple(map(sub, without_id, self._cardinalities))
        before = self.earlier_pending or (0,) * len(without_id)
        return sum(min(a + b, MOST_PENDING) for a, b in zip(without_id, before, strict=True))

    @cached_property
    def row(self) -> "RowCosts":
        return _row_costs(self)

    @cached_property
    def _cardinalities(self) -> tuple[int, ...]:
        """The planner asks for these thousands of times."""
        return self._at_limit(self.frequency_limit)

    def _at_limit(self, limit: int) -> tuple[int, ...]:
        sizes, known = self.dataset.cardinalities(limit), self.earlier_cardinalities
        if self.earlier_pending:  # Any of those that is seen again may reach the limit.
            most = zip(sizes, self.earlier_pending, self.dataset.cardinalities(1), strict=True)
            sizes = tuple(min(size + pending, distinct) for size, pending, distinct in most)
        if known and self.extend:
            sizes = tuple(old + new - 1 for old, new in zip(known, sizes, strict=True))
        elif known:
            sizes = known
        return tuple(min(size, self.max_ids or MAX_IDS) for size in sizes)


class RowCosts(NamedTuple):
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
    return is_worth_compiling(most_bytes)


def value_bytes(work: Work) -> float:
    """The most that a row's text values take in a chunk, which stores each distinct one once."""
    data, chunk = work.dataset, min(work.dataset.rows, Knobs.chunk_rows)
    columns = zip(data.cardinalities(1), data.text_lengths, strict=True)
    return sum(min(1, n / chunk) * (KEY + COUNT + OFFSET + ID + text) for n, text in columns)


def long_bytes(work: Work) -> int:
    """What a row's text takes beyond the room that a chunk has for it."""
    if not work.dataset.schema.keys.has_text:
        return 0
    return max(0, round(value_bytes(work)) - VALUE_CELL * len(work.entries))


def _row_costs(work: Work) -> RowCosts:
    data, output = work.dataset, format_named(work.output_format)
    columns, fields = len(data.schema.categorical), len(data.schema.names)
    dense = len(data.schema.dense) * (2 if output.DENSE_DTYPE == "float16" else 4)
    dense += kept_bytes(data.schema)  # They travel as the dense values do.
    record = KEY + 1 + dense + sum(map(id_bytes, work.cardinalities()))
    is_parquet = data.encoding == "parquet"
    if data.schema.is_criteo:
        worker = max(PARSED_ROW + 2 * dense, 2 * record + SORT_ROW)
        buffers = max(PARQUET_BATCH if is_parquet else 0, output.BUFFER_BYTES)
        pages = min(buffers, 4 * data.text_bytes)
        return RowCosts(worker, dense, record, INGESTED_ROW, HEAP_ROW, GPU_ROW, time=1, pages=pages)
    # One column's text is held once more as it is sorted, and may be all that a chunk has.
    cells = WORKER_CELL * columns + min(max(data.text_lengths), VALUE_CELL * columns)
    heap = HEAP_ROW * (HEAP_FIELDS + dense // 8 + columns) // (HEAP_FIELDS + CATEGORICAL)
    return RowCosts(
        worker=DENSE_COPIES * dense + cells + BLOCK_COPIES * block_row(fields),
        dense=dense,
        record=record,
        ingested=1 + dense + round(value_bytes(work)) + sum(map(id_bytes, data.cardinalities(1))),
        heap=heap + long_bytes(work),
        gpu=2 * GPU_ROW * columns // CATEGORICAL + dense,  # A cell has a key and a column.
        time=(fields + (TEXT_SLOWDOWN - 1) * columns) / len(CRITEO.names),
        pages=fields * min(COLUMN_PAGES, data.rows * PAGE_CELL) if is_parquet else 0,
    )
