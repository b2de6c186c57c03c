"""NVIDIA's `spark_data_utils.py --low_mem`: its settings, and what any settings cost it."""

import math
from collections.abc import Mapping

from sparkfit.model.plan import Conversion, Work
from sparkfit.spark.conf import BATCH_BYTES, BATCH_ROWS, BROADCAST, PARTITIONS, SPLIT, Conf, Draft
from sparkfit.units import GIB, MIB, ceil_div, human, round_up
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

STAGES: tuple[str, ...] = ("dictionary", "train", "test", "validation")
PER_DAY = "--dict_build_shuffle_parallel_per_day"
LOW_MEM = "--low_mem"

# Bytes for one dictionary entry.
FILE_ENTRY = 13  # measured: in the job's Parquet files
ESTIMATED_ENTRY = 10  # Spark's estimate after pruning; rounded down, so more counts as broadcast
HEAP_ENTRY = 120  # derived: two UnsafeRows, their header and a hash slot
GPU_ENTRY = 20  # derived: 8 characters, an offset, an id and the job's join salt
GPU_HASH_ENTRY = 16  # assumed: 8-byte slots, half full, built again by each task
COUNT_ENTRY = 90  # derived: a (column, value, count) entry in a hash aggregate
# Bytes for one row.
HEAP_ROW = 400  # derived: an UnsafeRow of 41 fields, some still strings
GPU_ROW = 416  # derived: 26 exploded strings with offsets and positions; parsed rows are less
GPU_SORT_ROW = 220  # derived: 13 doubles, 27 integers and the ordinal
SHUFFLE_ROW = 140  # measured: compressed, for each shuffle of all rows
PARQUET_ROW = 43  # measured
RECORD_ROW = 160  # documented: the conversion's intermediate record, written twice
PANDAS_ROW = 920  # measured: the conversion's copies of one Parquet file

PANDAS_PROCESS = 128 * MIB  # measured
DRIVER_PYTHON = 64 * MIB  # measured
TASK_FLOOR = 64 * MIB  # assumed: execution memory below which a task spills without end
MAX_BROADCAST = 8 * GIB  # documented: BroadcastExchangeExec
MAX_FILES = 16_000  # derived: the conversion passes every file name to one `cat`
# Measured: core-seconds for a million rows, and seconds to start each stage. Assumed: a shuffle.
RATES = {"dictionary": 14.0, "transform": 30.0, "shuffle": 5.0, "start": 30.0}


def _entries(work: Work) -> list[int]:
    return sorted(size - 1 for size in work.dataset.cardinalities(work.frequency_limit))


def _broadcast(conf: Conf, work: Work) -> list[int]:
    """The dictionaries that Spark broadcasts: it judges by file size, not by size in memory."""
    threshold = conf.size(BROADCAST) if LOW_MEM in conf else math.inf
    return [entries for entries in _entries(work) if entries * ESTIMATED_ENTRY <= threshold]


def _rows(work: Work, stage: str) -> int:
    return work.dataset.split_rows.get(stage, work.dataset.rows)


def _days(work: Work) -> int:
    return max(2, len(work.dataset.day_rows))  # run.sh cuts a single file in two


def _text_row(work: Work) -> int:
    return ceil_div(work.dataset.text_bytes, work.dataset.rows)


def _gpu_broadcast(tables: list[int], gpu_tasks: int) -> dict[str, int]:
    largest = max(tables, default=0)
    return {
        "broadcast tables": (sum(tables) + largest) * GPU_ENTRY,  # one more copy while loading
        "hash tables": gpu_tasks * largest * GPU_HASH_ENTRY,
    }


def tune(draft: Draft, work: Work, stage: str, load: Load, room: Room) -> None:
    draft.put(LOW_MEM, "", "ranks each column in parallel, and honours the broadcast threshold")
    draft.put(
        "spark.sql.adaptive.coalescePartitions.enabled",
        False,
        "keeps the planned partitions: each becomes a file that the conversion loads whole",
    )
    draft.put_size(
        "spark.buffer.pageSize", 4 * MIB, "each broadcast table takes a page, by default to 64 MiB"
    )
    for role in ("driver", "executor"):
        draft.put(f"spark.{role}.extraJavaOptions", *SQL_JVM)
    split, partition_rows = int(GIB * room.scale), int(2_000_000 * room.scale)
    why = f"{human(split)}, which each task has memory for"
    if load.gpu_tasks:
        batch = draft.size(BATCH_BYTES)
        batch_rows = draft.put_count(
            BATCH_ROWS, max(1, batch // GPU_ROW), f"{human(batch)} batch / {GPU_ROW} B a row"
        )
        split, partition_rows = batch_rows * _text_row(work), batch_rows
        why = f"one batch of {batch_rows:,} rows x {_text_row(work)} B, buffered in host RAM"
    even = work.dataset.text_bytes // load.slots
    draft.put_size(
        SPLIT,
        max(4 * MIB, round_up(min(split, even), MIB)),
        f"the lesser of {why}, and {human(work.dataset.text_bytes)} / {load.slots} slots",
    )
    _tune_broadcast(draft, work, load, room)

    rows = _rows(work, stage)
    wanted = min(MAX_FILES, ceil_div(rows, partition_rows))
    draft.put_count(
        PARTITIONS,
        round_up(max(1, wanted), load.slots) if wanted < MAX_FILES // 2 else wanted,
        f"{rows:,} rows / {partition_rows:,} a partition, at least one for each of {load.slots} "
        f"slots and at most {MAX_FILES:,}"
        + (f"; this stage overrides it with days x {PER_DAY}" if stage == "dictionary" else ""),
    )
    if stage == "dictionary":
        distinct, days = sum(work.dataset.cardinalities(1)), _days(work)
        each = partition_rows * HEAP_ROW // COUNT_ENTRY
        draft.put_count(
            PER_DAY,
            ceil_div(max(load.slots, ceil_div(distinct, each)), days),
            f"max({load.slots} slots, {distinct:,} values / {each:,} a task) / {days} days",
        )


def _tune_broadcast(draft: Draft, work: Work, load: Load, room: Room) -> None:
    """Broadcast the most dictionaries that fit: each one left out shuffles every row again."""
    entries = _entries(work)
    if load.gpu_tasks:
        working = load.gpu_tasks * GPU_COPIES * draft.count(BATCH_ROWS) * GPU_ROW
        budget, where = int((room.pool_bytes * 0.9 - working) * room.scale**0.5), "VRAM"
    else:
        budget, where = int(room.ram_bytes * 0.3 * room.scale**0.5), "heap"

    def cost(tables: list[int]) -> int:
        if load.gpu_tasks:
            return sum(_gpu_broadcast(tables, load.gpu_tasks).values())
        return sum(tables) * HEAP_ENTRY

    largest = MAX_BROADCAST // (GPU_ENTRY if load.gpu_tasks else HEAP_ENTRY)
    # The job joins files of up to 10 MiB with no care for skew, so they must be broadcast.
    threshold = 10 * MIB
    for size in entries:
        candidate = round_up(size * FILE_ENTRY, MIB)
        caught = [each for each in entries if each * ESTIMATED_ENTRY <= candidate]
        if max(caught) < largest and cost(caught) <= budget:
            threshold = max(threshold, candidate)
    tables = [each for each in entries if each * ESTIMATED_ENTRY <= threshold]
    draft.put_size(
        BROADCAST,
        threshold,
        f"Spark compares this with a dictionary's file ({FILE_ENTRY} B an entry), not its size in "
        f"memory. At limit {work.frequency_limit} it admits {len(tables)} of {len(entries)} "
        f"dictionaries: {sum(tables):,} entries, {human(cost(tables))} of {where} out of "
        f"{human(max(0, budget))} spared for them. All would take {human(cost(entries))}",
    )


def demand(conf: Conf, work: Work, stage: str, load: Load, rates: Mapping[str, float]) -> Demand:
    rows = _rows(work, stage)
    split = min(conf.size(SPLIT), rows * _text_row(work))
    split_rows = max(1, split // _text_row(work))
    if stage == "dictionary":
        tables = []
        groups = sum(work.dataset.cardinalities(1)) // (_days(work) * conf.count(PER_DAY, 2))
        sorting, gpu_sorting = groups * COUNT_ENTRY, groups * (GPU_ENTRY + 4)
        rate = RATES["dictionary"]
    else:
        tables = _broadcast(conf, work)
        partition = rows // conf.count(PARTITIONS, 200)
        sorting, gpu_sorting = partition * HEAP_ROW, partition * GPU_SORT_ROW
        rate = RATES["transform"] + RATES["shuffle"] * (len(_entries(work)) - len(tables))
    largest = max(tables, default=0)

    vram: dict[str, int] = {}
    if load.gpu_tasks:
        batch = min(split_rows, conf.count(BATCH_ROWS, split_rows)) * GPU_ROW
        vram = {"task batches": load.gpu_tasks * GPU_COPIES * max(batch, gpu_sorting)}
        vram |= _gpu_broadcast(tables, load.gpu_tasks)
        entry, held = GPU_ENTRY, sum(tables) * GPU_ENTRY  # the heap has only the serialised pieces
    else:
        page = conf.size("spark.buffer.pageSize", _default_page(conf, load))
        # A table is held twice: built, and as compressed pieces of a third of that.
        entry, held = HEAP_ENTRY, sum(tables) * HEAP_ENTRY * 4 // 3 + len(tables) * page
    return Demand(
        heap=heap_for(held + load.tasks * TASK_FLOOR, conf) + QUERY_PLANS,
        heap_wanted=heap_for(held + load.tasks * max(sorting, split), conf),
        driver_heap=MIN_HEAP + held + largest * entry,
        driver_python=DRIVER_PYTHON + (2 * largest * entry if load.gpu_tasks else 0),
        buffers=load.tasks * split if load.gpu_tasks else 0,
        vram=vram,
        largest_broadcast=largest * entry,
        seconds=RATES["start"] + rate * rows / 1e6 / load.slots,
    )


def _default_page(conf: Conf, load: Load) -> int:
    """Documented: MemoryManager.pageSizeBytes."""
    heap = max(conf.size("spark.executor.memory"), conf.size("spark.driver.memory"))
    return min(64 * MIB, max(MIB, 1 << int(heap * 0.3 / load.tasks / 16).bit_length()))


def disk(conf: Conf, work: Work) -> tuple[int, int]:
    """Spark's shuffles are gone before the conversion's two copies are written."""
    entries, rows = _entries(work), work.dataset.rows
    output = rows * binary_row_bytes(work.dataset.cardinalities(work.frequency_limit))
    scratch = rows * PARQUET_ROW + max(shuffle_files(conf, work), rows * 2 * RECORD_ROW)
    return scratch, output + sum(entries) * FILE_ENTRY


def shuffle_files(conf: Conf, work: Work) -> int:
    shuffles = 1 + len(_entries(work)) - len(_broadcast(conf, work))
    return work.dataset.rows * shuffles * SHUFFLE_ROW


def conversion(work: Work, partitions: Mapping[str, int], cores: int, ram: int) -> Conversion:
    """`parquet_to_binary.py` loads a whole file in each of its processes."""
    splits = work.dataset.split_rows.items()
    file_rows = max(ceil_div(rows, partitions[name]) for name, rows in splits)
    each = PANDAS_PROCESS + file_rows * PANDAS_ROW
    jobs = max(1, min(cores, partitions["train"], (ram - PANDAS_PROCESS) // each))
    return Conversion(
        jobs,
        PANDAS_PROCESS + jobs * each,
        f"each process loads a file of {file_rows:,} rows x {PANDAS_ROW} B: {jobs} x {human(each)} "
        f"fit {cores} cores and {human(ram)}",
    )
