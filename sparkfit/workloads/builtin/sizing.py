"""The built-in job: its settings, and what any settings cost it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from sparkfit.model.plan import Plan, Work
from sparkfit.spark.conf import BATCH_BYTES, BATCH_ROWS, SPLIT, Conf, Draft
from sparkfit.units import KIB, MIB, ceil_div, human, round_up
from sparkfit.workloads.builtin import knobs as builtin_knobs
from sparkfit.workloads.builtin.knobs import (
    BROADCAST_BYTES,
    BROADCAST_ENTRY_BYTES,
    CHUNK_ROWS,
    MAX_CHUNK_ROWS,
    Knobs,
    gzip_shares,
    head_sizes,
)
from sparkfit.workloads.demand import (
    GPU_COPIES,
    MIN_HEAP,
    QUERY_PLANS,
    SQL_JVM,
    Demand,
    Load,
    Room,
    binary_row_bytes,
    heap_for,
)

STAGES: tuple[str, ...] = builtin_knobs.STAGES

FAST_CHUNK_ROWS = 2**18  # measured: the grid in benchmarks/model.py
SHUFFLE_READ = 64 * KIB  # assumed: the least that a disk reads at near its full speed
MIN_CHUNK_ROWS = 2**13  # one block of the reader
RECORD_ROW = 98  # derived: an encoded row and its shuffle key

# Measured: a Python worker with numpy, what pyarrow adds, and the most for each chunk row.
WORKER, PYARROW, WORKER_ROW = 60 * MIB, 56 * MIB, 330
DRIVER_PYTHON = 176 * MIB  # measured: the driver, the worker daemon and `sparkfit run` itself
IDLE_HEAP, CHUNK_HEAP = 144 * MIB, 32 * KIB  # measured; assumed: a chunk's tasks, in the driver
# Measured: bytes for a row in scratch at its peak, in the ingest's Parquet, and in Parquet output.
SCRATCH_ROW = {"arrow": 105, "sql": 200}
INGESTED_ROW, PARQUET_ROW = 70, 46
PARQUET_DENSE = 26  # derived: what float32 adds to float16, in scratch
DICTIONARY_ENTRY = 4

HEAP_ROW = 330  # derived: an UnsafeRow of 33 fields, and its place in a sort
TAIL_CELL = 10  # assumed: shuffle bytes for a row, for each dictionary not broadcast whole
TASK_FLOOR = 96 * MIB  # assumed: a Parquet row group, its writer and a page to sort in
PAGE = MIB
GPU_ROW = 416  # derived: 26 exploded longs, as the array and as rows
GPU_ENTRY, GPU_HASH_ENTRY = 12, 16  # derived: a long and an id; assumed: 8-byte slots, half full

# Measured: core-seconds for a million rows. `sparkfit calibrate` saves rates under these names.
RATES = {
    **{"arrow.ingest": 2.1, "arrow.count": 0.2, "arrow.rank": 0.2, "arrow.encode": 0.6},
    **{"arrow.write": 0.3, "arrow.verify": 0.3, "arrow.start": 9.0},
    **{"sql.ingest": 3.0, "sql.count": 5.8, "sql.rank": 0.6, "sql.encode": 12.6},
    **{"sql.write": 1.0, "sql.verify": 0.3, "sql.start": 46.0},
}
INFLATE = 0.21  # measured: its time, as a share of the ingest of plain text
OPEN_SECONDS = 1e-4  # assumed: each task of these stages opens a file for every chunk
ARROW_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "the JVM only hands out tasks, so it starts fast and leaves the cores to Python",
)


class Timing(NamedTuple):
    rows: int
    seconds: float
    stages: Mapping[str, float]


def tune(draft: Draft, work: Work, stage: str, load: Load, room: Room) -> None:
    """All stages run in one application, so they get the same settings."""
    rows = work.dataset.rows
    # The writer reads chunk x part / rows rows from each chunk, and parts are as long as chunks.
    for_disk = math.isqrt(rows * SHUFFLE_READ // RECORD_ROW)
    fastest = min(max(FAST_CHUNK_ROWS, for_disk), ceil_div(rows, load.slots), MAX_CHUNK_ROWS)
    # Tasks open chunks x chunks files, so below this it is better to run fewer tasks at once.
    least = min(fastest, for_disk // 2) if work.engine == "arrow" else 1
    chunk = round_up(max(least, fastest * room.scale), MIN_CHUNK_ROWS)
    draft.put_count(
        CHUNK_ROWS,
        chunk,
        f"the rows that a task holds, {human(chunk * WORKER_ROW)} at "
        f"{WORKER_ROW} B each: the greater of {FAST_CHUNK_ROWS:,} and the "
        f"{for_disk:,} that make a shuffle read {human(SHUFFLE_READ)}, at most {rows:,} rows / "
        f"{load.slots} slots" + (f", x {chunk / fastest:.2g} to fit" if chunk < fastest else ""),
    )
    for variable, value, why in (
        ("OPENBLAS_NUM_THREADS", 1, "numpy would start a thread for each core in every worker"),
        ("MALLOC_MMAP_THRESHOLD_", 32 * MIB, "reuses numpy's temporaries, with no page faults"),
        ("MALLOC_TRIM_THRESHOLD_", 256 * MIB, "keeps a chunk's memory for the next chunk"),
    ):
        draft.put(f"spark.executorEnv.{variable}", value, why)
    options, why = SQL_JVM if work.engine == "sql" else ARROW_JVM
    for role in ("driver", "executor"):
        draft.put(f"spark.{role}.extraJavaOptions", options, why)
    if work.engine == "sql":
        _tune_sql(draft, work, load, room)


def _tune_sql(draft: Draft, work: Work, load: Load, room: Room) -> None:
    draft.put_size("spark.buffer.pageSize", PAGE, "each of 27 broadcast tables takes a page")
    even = work.dataset.rows * INGESTED_ROW // (4 * load.slots)
    draft.put_size(
        SPLIT,
        max(4 * MIB, round_up(min(128 * MIB * room.scale, even), MIB)),
        f"of the ingest's Parquet: at most 128 MiB x {room.scale:g}, and {human(even)} to give "
        f"each of {load.slots} slots 4 tasks",
    )
    if load.gpu_tasks:
        batch = draft.size(BATCH_BYTES)
        batch_rows = draft.put_count(
            BATCH_ROWS, max(1, batch // GPU_ROW), f"{human(batch)} batch / {GPU_ROW} B a row"
        )
        spare = room.pool_bytes * 0.9 - load.gpu_tasks * GPU_COPIES * batch_rows * GPU_ROW
        # At worst one table takes it all: held twice while it loads, and hashed by each task.
        entries = spare / (2 * GPU_ENTRY + load.gpu_tasks * GPU_HASH_ENTRY)
        entries, where = min(entries, room.ram_bytes * 0.1 / GPU_ENTRY), "spare VRAM and host RAM"
    else:
        entries, where = (
            room.ram_bytes * 0.2 / BROADCAST_ENTRY_BYTES,
            "a fifth of an executor's RAM",
        )
    sizes = _entries(work)
    # A floor, for input that turns out larger than planned.
    entries = min(max(0, entries) * room.scale**0.5, max(sum(sizes), 2**16))
    budget = round_up(entries * BROADCAST_ENTRY_BYTES, MIB)
    heads = head_sizes(sizes, budget)
    draft.put_size(
        BROADCAST_BYTES,
        budget,
        f"{sum(heads):,} of {sum(sizes):,} dictionary entries at limit {work.frequency_limit} x "
        f"{BROADCAST_ENTRY_BYTES} B in a heap, within {where}. The rarer values of "
        f"{_long(sizes, heads)} column(s) are joined by one shuffle. The job divides this "
        "budget again once it has the exact sizes",
    )


def _entries(work: Work) -> list[int]:
    return [size - 1 for size in work.dataset.cardinalities(work.frequency_limit)]


def _long(sizes: list[int], heads: list[int]) -> int:
    return sum(head < size for size, head in zip(sizes, heads, strict=True))


def demand(conf: Conf, work: Work, stage: str, load: Load, rates: Mapping[str, float]) -> Demand:
    """Python workers and heaps keep their memory between stages, so every stage counts the peak."""
    knobs, engine = Knobs.read(conf.values), work.engine
    chunk = min(knobs.chunk_rows, work.dataset.rows)
    row = WORKER_ROW + (4 * PARQUET_DENSE if work.output_format == "parquet" else 0)
    parquet = engine == "sql" or "parquet" in (work.output_format, work.dataset.encoding)
    python = load.tasks * (WORKER + PYARROW * parquet + chunk * row)
    rate = {**RATES, **rates}
    seconds = rate[f"{engine}.{stage}"] * work.dataset.rows / 1e6 / _busy(work, stage, load)
    seconds += rate[f"{engine}.start"] if stage == STAGES[0] else 0
    if engine == "arrow":
        chunks = work.dataset.rows // chunk
        if stage in ("count", "rank", "encode", "write"):
            seconds += chunks**2 * OPEN_SECONDS / load.slots
        idle = IDLE_HEAP + chunks * CHUNK_HEAP
        return Demand(
            driver_heap=max(MIN_HEAP, idle),
            idle_heap=idle,
            python=python,
            driver_python=DRIVER_PYTHON,
            seconds=seconds,
        )

    heads = head_sizes(_entries(work), knobs.broadcast_bytes)
    vram: dict[str, int] = {}
    if load.gpu_tasks:
        batch = min(work.dataset.rows, conf.count(BATCH_ROWS, chunk)) * GPU_ROW
        vram = {"task batches": load.gpu_tasks * GPU_COPIES * batch}
        if stage == "encode":
            vram["broadcast tables"] = (sum(heads) + max(heads)) * GPU_ENTRY
            vram["hash tables"] = load.gpu_tasks * max(heads) * GPU_HASH_ENTRY
        entry, held = GPU_ENTRY, sum(heads) * GPU_ENTRY
    else:
        # A table is held twice: built, and as compressed pieces of a third of that.
        entry = BROADCAST_ENTRY_BYTES
        held = sum(heads) * entry * 4 // 3 + (len(heads) + 1) * PAGE
    return Demand(
        heap=heap_for(held + load.tasks * TASK_FLOOR, conf) + QUERY_PLANS,
        heap_wanted=heap_for(held + load.tasks * chunk * HEAP_ROW, conf) + QUERY_PLANS,
        driver_heap=MIN_HEAP + held + max(heads) * entry,
        python=python,
        driver_python=DRIVER_PYTHON + (2 * max(heads) * entry if load.gpu_tasks else 0),
        buffers=load.tasks * conf.size(SPLIT) if load.gpu_tasks else 0,
        vram=vram,
        largest_broadcast=max(heads) * entry,
        seconds=seconds,
    )


def rates_from(plan: Plan, small: Timing, large: Timing) -> dict[str, float]:
    """The rates under which `demand` predicts both runs: a line through them, for each stage."""
    millions, slots = (large.rows - small.rows) / 1e6, plan.stages[0].slots
    slopes = {name: max(0, large.stages[name] - small.stages[name]) / millions for name in STAGES}
    rates = {name: slope * slots for name, slope in slopes.items()}
    rates["start"] = max(0, large.seconds - sum(slopes.values()) * large.rows / 1e6)
    return {f"{plan.work.engine}.{name}": max(0.001, round(r, 3)) for name, r in rates.items()}


def _busy(work: Work, stage: str, load: Load) -> float:
    """Tasks at work, on average. Each that shares a gzip file inflates it from the start."""
    if stage == "ingest" and work.dataset.encoding == "gzip":
        days = len(work.dataset.day_rows)
        return days / ceil_div(days, load.slots) / (1 / gzip_shares(days, load.slots) + INFLATE)
    return load.slots


def disk(conf: Conf, work: Work) -> tuple[int, int]:
    """Encoding deletes each chunk that it has read; `sql` holds its input, shuffle and result."""
    rows, sizes = work.dataset.rows, _entries(work)
    scratch, row = SCRATCH_ROW[work.engine], PARQUET_ROW
    if work.engine == "sql":
        scratch += _tail_join_row(conf, work)
    if work.output_format == "binary":
        row = binary_row_bytes(work.dataset.cardinalities(work.frequency_limit))
    else:
        scratch += PARQUET_DENSE
    return rows * scratch, rows * row + sum(sizes) * DICTIONARY_ENTRY


def shuffle_files(conf: Conf, work: Work) -> int:
    """`arrow` exchanges rows through the shared scratch folder, and not by Spark's shuffle."""
    if work.engine == "arrow":
        return 0
    return work.dataset.rows * (RECORD_ROW + _tail_join_row(conf, work))


def _tail_join_row(conf: Conf, work: Work) -> int:
    """The shuffle bytes for a row that it takes to join the values that are not broadcast."""
    sizes = _entries(work)
    long = _long(sizes, head_sizes(sizes, Knobs.read(conf.values).broadcast_bytes))
    return RECORD_ROW + long * TAIL_CELL if long else 0
