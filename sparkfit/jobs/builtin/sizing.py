"""The built-in job: its settings, and what any settings cost it."""

import math
from collections.abc import Mapping
from dataclasses import replace

from sparkfit.base.units import KIB, MIB, ceil_div, human, plural, round_up
from sparkfit.jobs import joins
from sparkfit.jobs.builtin.timing import time_of
from sparkfit.jobs.builtin.work import RECORD_ROW, Work, compiles, is_scanned, long_bytes
from sparkfit.jobs.joins import GPU_HASH_ENTRY
from sparkfit.preprocess import knobs
from sparkfit.preprocess.knobs import BROADCAST_ENTRY_BYTES, READ_SECONDS, Knobs
from sparkfit.sizing.demand import MIN_HEAP, Concurrency, Demand, MemoryBudget
from sparkfit.sizing.job import ALL_STAGES
from sparkfit.spark import Conf, Draft
from sparkfit.spark.gpu_costs import task_vram
from sparkfit.spark.keys import BATCH_ROWS, SPLIT

SHUFFLE_READ = 64 * KIB  # assumed: the least that a disk reads at near its full speed
# Assumed: a store's reads are fast from the first size on. Below the second, all of Criteo would
# take over a million requests.
STORE_READ, LEAST_STORE_READ = 4 * MIB, 2 * MIB
STORE_SLOTS = 320  # derived: with so many chunks, the job makes about half a million requests
STORE_CHUNKS = 3  # measured: so many at once keep a core busy
MIN_CHUNK_ROWS = 2**13  # one block of the reader
FAST_CHUNK_BYTES = 320 * MIB  # assumed: a chunk of wide rows is fast once it is this large

# Fitted to the peaks of the footprints in benchmarks/model.py.
WORKER = 64 * MIB  # a Python worker that has loaded numpy and pyarrow
# What numba adds to it as it compiles, or pyarrow's work for other input than Criteo's.
WORKER_EXTRA = 56 * MIB
DRIVER_PYTHON = 208 * MIB  # the driver, the worker daemon, `sparkfit run`, and shared libraries
SPARK_PYTHON = 72 * MIB  # the first two of those, which a pool does without
NUMBA_CODE = 56 * MIB  # its libraries, which a machine's processes share
SAMPLING = 40 * MIB  # what `sparkfit run` keeps from compiling its parser
PARSER_CODE = 256 * MIB  # compiling the methods that Spark generates to parse Criteo's fields
LONG_COPIES = 1.5  # how often Spark's buffers hold a chunk's long values, off the heap
IDLE_HEAP = 144 * MIB  # the heap of a driver that runs no SQL

# Derived from storage/streams.py: a store's client, and the blocks that are being fetched or sent.
STORE_BUFFERS = 192 * MIB
CHUNK_HEAP = 32 * KIB  # assumed: the tasks of one chunk, in the driver's heap
TASK_FLOOR = 96 * MIB  # assumed: a Parquet row group, its writer and a page to sort in
PAGE = MIB
GPU_ENTRY = 12  # derived: a long and an id
JOINS = joins.Joins(BROADCAST_ENTRY_BYTES, GPU_ENTRY, TASK_FLOOR)

ARROW_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "With the arrow back end the JVM only schedules tasks, and Python does the work. These flags "
    "make it start fast, and keep its compiler and GC threads off the cores.",
)
_ENVIRONMENT = (
    ("OPENBLAS_NUM_THREADS", 1, "Otherwise numpy starts a thread for each core in every worker."),
    ("MALLOC_MMAP_THRESHOLD_", 32 * MIB, "With this, malloc reuses freed arrays up to 32 MiB."),
    ("MALLOC_TRIM_THRESHOLD_", 256 * MIB, "A Python worker keeps this much freed memory to reuse."),
    ("ARROW_DEFAULT_MEMORY_POOL", "system", "Arrow then reuses the memory that numpy has freed."),
)


def most_slots(work: Work) -> int | None:
    """Each slot gets a chunk, and the requests for scratch grow with the square of the chunks."""
    if work.backend != "arrow" or "scratch" not in work.in_stores:
        return None
    return max(STORE_SLOTS, math.isqrt(work.dataset.rows * work.row.record // STORE_READ))


def put_settings(
    work: Work, draft: Draft, stage: str, at_once: Concurrency, memory: MemoryBudget
) -> None:
    """All stages run in one application, so they get the same settings."""
    rows, row = work.dataset.rows, work.row
    fast = min(Knobs.chunk_rows, FAST_CHUNK_BYTES // row.worker)
    # A writer task reads chunk x chunk / rows rows from each chunk, which should be worth a seek.
    record = RECORD_ROW if work.dataset.schema.is_criteo else row.record
    read, least_read = SHUFFLE_READ, SHUFFLE_READ // 4
    if "scratch" in work.in_stores:
        read, least_read = STORE_READ, LEAST_STORE_READ
    for_disk = math.isqrt(rows * read // record)
    fastest = min(max(fast, for_disk), ceil_div(rows, at_once.slots), knobs.MAX_CHUNK_ROWS)
    # Tasks make chunks x chunks reads, so below this it is better to run fewer tasks at once.
    least = min(fastest, math.isqrt(rows * least_read // record)) if work.backend == "arrow" else 1
    chunk = round_up(max(least, fastest * memory.scale), MIN_CHUNK_ROWS)
    cut = f" It was cut to {chunk / fastest:.0%} of that to fit in RAM." if chunk < fastest else ""
    draft.put_count(
        knobs.CHUNK_ROWS,
        chunk,
        f"A task holds this many rows at once, which is {human(chunk * row.worker)} at "
        f"{row.worker} B a row. Tasks slow down below {fast:,} rows, and {for_disk:,} are needed "
        f"for shuffle reads of {human(read)}. The larger is used, or an even share of "
        f"the {rows:,} rows among {plural(at_once.slots, 'slot')} if that is less, rounded up to a "
        f"multiple of {MIN_CHUNK_ROWS:,}.{cut}",
    )
    if "output" in work.in_stores:
        draft.put(
            knobs.CHUNKS_AT_ONCE,
            STORE_CHUNKS if memory.scale == 1 else 1,
            f"With {STORE_CHUNKS}, a task works on one chunk while it fetches or sends others. "
            "Each takes its own memory, so this is the first thing that is cut to fit in RAM.",
        )
    for variable, value, why in _ENVIRONMENT:
        draft.put(f"spark.executorEnv.{variable}", value, why)
    joins.put_java_options(draft, *(joins.JAVA_OPTIONS if work.backend == "sql" else ARROW_JVM))
    if work.backend == "sql":
        _put_sql_settings(draft, work, at_once, memory)


def _put_sql_settings(draft: Draft, work: Work, at_once: Concurrency, memory: MemoryBudget) -> None:
    why = "Each broadcast table takes at least one memory page, so pages are kept small."
    page = draft.put_size("spark.buffer.pageSize", PAGE, why)
    draft.put(
        "spark.executorEnv.JDK_JAVA_OPTIONS",
        f"-Dspark.buffer.pageSize={page}",
        "When an executor of Spark 4.2 loads a broadcast table, it looks for the page size only "
        "among Java's properties, and would take up to 64 MiB for each. Spark refuses this option "
        "in spark.executor.extraJavaOptions.",
    )
    row = work.row
    scanned = work.dataset.stored_bytes if is_scanned(work) else work.dataset.rows * row.ingested
    most, even = 128 * MIB * memory.scale, scanned // (4 * at_once.slots)
    draft.put_size(
        SPLIT,
        max(4 * MIB, round_up(min(most, even), MIB)),
        f"A task reads this much of a file. Its memory allows {human(most)}, and "
        f"{human(even)} would give each of {at_once.slots} slots 4 tasks. The smaller is used, but "
        "never less than 4 MiB.",
    )
    entries, where = memory.ram_bytes * 0.2 / BROADCAST_ENTRY_BYTES, "a fifth of an executor's RAM"
    if tasks := at_once.gpu_tasks:
        batch = joins.put_batch_rows(draft, row.gpu) * row.gpu
        spare = memory.pool_bytes * 0.9 - tasks * task_vram(batch)
        # At worst one table takes it all. It is held twice while it loads, and each task hashes it.
        entries = spare / (2 * GPU_ENTRY + tasks * GPU_HASH_ENTRY)
        entries, where = min(entries, memory.ram_bytes * 0.1 / GPU_ENTRY), "spare VRAM and host RAM"
    sizes = work.entries
    # There is room for 2^16 entries at least, in case the input is larger than planned.
    entries = min(max(0, entries) * memory.scale**0.5, max(sum(sizes), 2**16))
    budget = round_up(entries * BROADCAST_ENTRY_BYTES, MIB)
    broadcast = sum(knobs.broadcast_entries(sizes, budget))
    rest = "So no column needs a shuffle join."
    if partial := knobs.partly_broadcast(sizes, budget):
        rest = f"The rarer values of {plural(partial, 'column')} go through a shuffle join instead."
    draft.put_size(
        knobs.BROADCAST_BYTES,
        budget,
        f"The job may broadcast dictionaries of this size in all, counted at "
        f"{BROADCAST_ENTRY_BYTES} B an entry. At frequency limit {work.frequency_limit}, "
        f"{broadcast:,} of {sum(sizes):,} entries fit in {where}. {rest}",
    )


def demand(
    work: Work, conf: Conf, stage: str, at_once: Concurrency, rates: Mapping[str, float]
) -> Demand:
    """Python workers and heaps keep their memory between stages, so every stage counts the peak."""
    chosen, backend = Knobs.read(conf.values), work.backend
    chunk = min(chosen.chunk_rows, work.dataset.rows)
    row = work.row
    is_light = backend == "arrow" and work.dataset.schema.is_criteo and not compiles(work)
    worker = WORKER if is_light else WORKER + WORKER_EXTRA
    buffers = min(STORE_BUFFERS, WORKER + 2 * work.dataset.text_bytes) if work.in_stores else 0
    held = min(chosen.chunks_at_once, ceil_div(work.dataset.rows, max(1, chunk) * at_once.slots))
    python = at_once.tasks * (worker + max(1, held) * (buffers + row.pages + chunk * row.worker))
    driver_python = DRIVER_PYTHON + buffers
    if compiles(work):
        is_parsed = work.dataset.schema.is_criteo and work.dataset.encoding != "parquet"
        driver_python += NUMBA_CODE + (SAMPLING if is_parsed else 0)
    stages = knobs.STAGES if stage == ALL_STAGES else (stage,)
    timed = time_of(work, stages, at_once, rates)
    if backend == "arrow":
        chunks = work.dataset.rows // chunk
        exchanges = sum(each in ("count", "encode", "write") for each in stages)
        reading = exchanges * chunks**2 * READ_SECONDS / at_once.slots
        timed = timed._replace(seconds=timed.seconds + reading)
        idle = IDLE_HEAP + chunks * CHUNK_HEAP
        return Demand(
            driver_heap=max(MIN_HEAP, idle),
            idle_heap=idle,
            python=python,
            driver_python=driver_python,
            **timed._asdict(),
        )

    tables = knobs.broadcast_entries(work.entries, chosen.broadcast_bytes)
    needs = JOINS.demand(conf, at_once, tables, (len(tables) + 1) * PAGE, chunk * row.heap)
    if at_once.gpu_tasks:
        batch = min(work.dataset.rows, conf.count(BATCH_ROWS, chunk)) * row.gpu
        vram = {"task batches": at_once.gpu_tasks * task_vram(batch)}
        vram |= JOINS.vram(tables, at_once.gpu_tasks) if "encode" in stages else {}
        needs = replace(needs, vram=vram, buffers=at_once.tasks * conf.size(SPLIT))
    parser = PARSER_CODE if is_scanned(work) and not at_once.gpu_tasks else 0
    return replace(
        needs,
        heap_wanted=needs.heap_wanted + joins.QUERY_PLANS,
        off_heap=parser + round(at_once.tasks * chunk * long_bytes(work) * LONG_COPIES),
        python=python,
        driver_python=needs.driver_python + driver_python,
        **timed._asdict(),
    )
