"""NVIDIA's `spark_data_utils.py --low_mem`: its settings, and what any settings cost it."""

import math
from collections.abc import Mapping
from dataclasses import replace

from sparkfit.base.units import GIB, MIB, ceil_div, human, round_up
from sparkfit.jobs import joins
from sparkfit.jobs.click_logs import ClickLogJob
from sparkfit.jobs.joins import GPU_ROW
from sparkfit.preprocess.output import binary
from sparkfit.sizing.demand import Concurrency, Demand, Disk, MemoryBudget
from sparkfit.sizing.plan import LastStep
from sparkfit.spark import Conf, Draft
from sparkfit.spark.conf import MAX_BROADCAST
from sparkfit.spark.gpu_costs import GPU_START, task_vram
from sparkfit.spark.keys import BATCH_ROWS, BROADCAST, PARTITIONS, SPLIT

STAGES: tuple[str, ...] = ("dictionary", "train", "test", "validation")
PER_DAY = "--dict_build_shuffle_parallel_per_day"
LOW_MEM = "--low_mem"

# Figures marked as measured are from the footprints in benchmarks/model.py.
# Bytes for one dictionary entry.
FILE_ENTRY = 13  # measured: in the job's Parquet files
ESTIMATED_ENTRY = 10  # Spark's estimate after pruning; rounded down, so more counts as broadcast
HEAP_ENTRY = 120  # derived: two UnsafeRows, their header and a hash slot
GPU_ENTRY = 20  # derived: 8 characters, an offset, an id and the job's join salt
COUNT_ENTRY = 90  # derived: a (column, value, count) entry in a hash aggregate
# Bytes for one row.
HEAP_ROW = 400  # derived: an UnsafeRow of 41 fields, some still strings
GPU_SORT_ROW = 220  # derived: 13 doubles, 27 integers and the ordinal
SHUFFLE_ROW = 140  # measured: compressed, for each shuffle of all rows
PARQUET_ROW = 43  # measured
RECORD_ROW = 160  # documented: the conversion's intermediate record, written twice
PANDAS_ROW = 920  # measured: the conversion's copies of one Parquet file

PANDAS_PROCESS = 128 * MIB  # measured
DRIVER_PYTHON = 64 * MIB  # measured
TASK_FLOOR = 64 * MIB  # assumed: execution memory below which a task spills without end
JOINS = joins.Joins(HEAP_ENTRY, GPU_ENTRY, TASK_FLOOR)
MAX_FILES = 16_000  # derived: the conversion passes every file name to one `cat`
# Measured: core-seconds for a million rows, and the seconds that it takes to start a stage.
RATES = {"dictionary": 14.0, "transform": 30.0, "start": 30.0}
SHUFFLE_RATE = 5.0  # assumed: the core-seconds that one more shuffle of a million rows takes


def _entries(job: ClickLogJob) -> list[int]:
    return sorted(size - 1 for size in job.dataset.cardinalities(job.frequency_limit))


def _broadcast(conf: Conf, job: ClickLogJob) -> list[int]:
    """The dictionaries that Spark broadcasts: it judges by file size, not by size in memory."""
    threshold = conf.size(BROADCAST) if LOW_MEM in conf else math.inf
    return [entries for entries in _entries(job) if entries * ESTIMATED_ENTRY <= threshold]


def _rows(job: ClickLogJob, stage: str) -> int:
    return job.dataset.split_rows.get(stage, job.dataset.rows)


def _days(job: ClickLogJob) -> int:
    return max(2, len(job.dataset.day_rows))  # run.sh cuts a single file in two


def _text_row(job: ClickLogJob) -> int:
    return ceil_div(job.dataset.text_bytes, job.dataset.rows)


def put_settings(
    job: ClickLogJob, draft: Draft, stage: str, at_once: Concurrency, memory: MemoryBudget
) -> None:
    why = "This ranks a column's values in parallel, and makes joins obey the broadcast threshold."
    draft.put(LOW_MEM, "", why)
    why = "Each partition becomes a file that the conversion loads whole, so none may be merged."
    draft.put("spark.sql.adaptive.coalescePartitions.enabled", False, why)
    why = "Each broadcast table takes at least one memory page, which by default is up to 64 MiB."
    draft.put_size("spark.buffer.pageSize", 4 * MIB, why)
    joins.put_java_options(draft, *joins.JAVA_OPTIONS)
    split, partition_rows = int(GIB * memory.scale), int(2_000_000 * memory.scale)
    why = f"{human(split)}, which a task has the memory for"
    if at_once.gpu_tasks:
        partition_rows = joins.put_batch_rows(draft)
        split = partition_rows * _text_row(job)
        why = f"one GPU batch ({partition_rows:,} rows x {_text_row(job)} B), buffered in host RAM"
    draft.put_size(
        SPLIT,
        max(4 * MIB, round_up(min(split, job.dataset.text_bytes // at_once.slots), MIB)),
        f"A task reads this much text. It is the lesser of {why}, and an even share of "
        f"{human(job.dataset.text_bytes)} among {at_once.slots} slots, but at least 4 MiB.",
    )
    _put_broadcast(draft, job, at_once, memory)

    rows = _rows(job, stage)
    wanted = min(MAX_FILES, ceil_div(rows, partition_rows))
    draft.put_count(
        PARTITIONS,
        round_up(max(1, wanted), at_once.slots) if wanted < MAX_FILES // 2 else wanted,
        f"The {rows:,} rows are cut into partitions of about {partition_rows:,}, in whole waves of "
        f"{at_once.slots} slots and at most {MAX_FILES:,} in all."
        + (f" This stage itself uses days x {PER_DAY} instead." if stage == "dictionary" else ""),
    )
    if stage == "dictionary":
        distinct, days = sum(job.dataset.cardinalities(1)), _days(job)
        each = partition_rows * HEAP_ROW // COUNT_ENTRY
        draft.put_count(
            PER_DAY,
            ceil_div(max(at_once.slots, ceil_div(distinct, each)), days),
            f"The job multiplies this by the {days} days to get its counting tasks. Each of "
            f"{at_once.slots} slots needs one, and a task has memory for {each:,} of the "
            f"{distinct:,} distinct values.",
        )


def _put_broadcast(
    draft: Draft, job: ClickLogJob, at_once: Concurrency, memory: MemoryBudget
) -> None:
    """Broadcast the most dictionaries that fit: each one left out shuffles every row again."""
    entries = _entries(job)
    if at_once.gpu_tasks:
        working = at_once.gpu_tasks * task_vram(draft.count(BATCH_ROWS) * GPU_ROW)
        budget, where = int((memory.pool_bytes * 0.9 - working) * memory.scale**0.5), "VRAM"
    else:
        budget, where = int(memory.ram_bytes * 0.3 * memory.scale**0.5), "heap"

    def cost(tables: list[int]) -> int:
        if at_once.gpu_tasks:
            return sum(JOINS.vram(tables, at_once.gpu_tasks).values())
        return sum(tables) * HEAP_ENTRY

    largest = MAX_BROADCAST // (GPU_ENTRY if at_once.gpu_tasks else HEAP_ENTRY)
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
        f"Spark compares this with a dictionary's file size, {FILE_ENTRY} B an entry, and not with "
        f"its size in memory. At frequency limit {job.frequency_limit} it broadcasts "
        f"{len(tables)} of {len(entries)} dictionaries, whose {sum(tables):,} entries take "
        f"{human(cost(tables))} of the {human(max(0, budget))} of {where} that is set aside for "
        f"them. Broadcasting all would take {human(cost(entries))}.",
    )


def demand(
    job: ClickLogJob, conf: Conf, stage: str, at_once: Concurrency, rates: Mapping[str, float]
) -> Demand:
    rows = _rows(job, stage)
    split = min(conf.size(SPLIT), rows * _text_row(job))
    split_rows = max(1, split // _text_row(job))
    if stage == "dictionary":
        tables = []
        groups = sum(job.dataset.cardinalities(1)) // (_days(job) * conf.count(PER_DAY, 2))
        sorting, gpu_sorting = groups * COUNT_ENTRY, groups * (GPU_ENTRY + 4)
        rate = RATES["dictionary"]
    else:
        tables = _broadcast(conf, job)
        partition = rows // conf.count(PARTITIONS, 200)
        sorting, gpu_sorting = partition * HEAP_ROW, partition * GPU_SORT_ROW
        rate = RATES["transform"] + SHUFFLE_RATE * (len(_entries(job)) - len(tables))
    pages = len(tables) * conf.size("spark.buffer.pageSize", _default_page(conf, at_once))
    needs = JOINS.demand(conf, at_once, tables, pages, max(sorting, split))
    if at_once.gpu_tasks:
        batch = min(split_rows, conf.count(BATCH_ROWS, split_rows)) * GPU_ROW
        vram = {"task batches": at_once.gpu_tasks * task_vram(max(batch, gpu_sorting))}
        vram |= JOINS.vram(tables, at_once.gpu_tasks)
        needs = replace(needs, vram=vram, buffers=at_once.tasks * split)
    seconds = rate * rows / 1e6 / joins.operator_cores(at_once)
    python = needs.driver_python + DRIVER_PYTHON
    start = RATES["start"] + (GPU_START if at_once.gpu_tasks else 0)
    return replace(needs, driver_python=python, seconds=seconds, start=start)


def _default_page(conf: Conf, at_once: Concurrency) -> int:
    """Spark's page size when none is set. Documented: MemoryManager.pageSizeBytes."""
    heap = max(conf.size("spark.executor.memory"), conf.size("spark.driver.memory"))
    return min(64 * MIB, max(MIB, 1 << int(heap * 0.3 / at_once.tasks / 16).bit_length()))


def disk(job: ClickLogJob, conf: Conf, cores: int) -> Disk:
    """Spark's shuffle files are gone before the conversion writes its two copies."""
    entries, rows = _entries(job), job.dataset.rows
    shuffle = rows * (1 + len(entries) - len(_broadcast(conf, job))) * SHUFFLE_ROW
    converting = rows * (PARQUET_ROW + 2 * RECORD_ROW)
    scratch = max(rows * PARQUET_ROW + shuffle, converting)
    output = rows * binary.row_bytes(job.dataset.schema, job.cardinalities())
    output += sum(entries) * FILE_ENTRY
    moved = job.dataset.stored_bytes + 2 * (converting + output)
    return Disk(scratch, shuffle, output, moved, exchanged=2 * shuffle, after_shuffle=converting)


def conversion(job: ClickLogJob, stages: Mapping[str, Conf], cores: int, ram: int) -> LastStep:
    """`parquet_to_binary.py` loads a whole Parquet file in each of its processes."""
    partitions = {name: conf.count(PARTITIONS, 200) for name, conf in stages.items()}
    splits = job.dataset.split_rows.items()
    file_rows = max(ceil_div(rows, partitions[name]) for name, rows in splits)
    each = PANDAS_PROCESS + file_rows * PANDAS_ROW
    jobs = max(1, min(cores, partitions["train"], (ram - PANDAS_PROCESS) // each))
    return LastStep(
        "conversion",
        "CONVERSION_JOBS",
        jobs,
        PANDAS_PROCESS + jobs * each,
        f"Each process of the conversion loads one Parquet file of {file_rows:,} rows, and needs "
        f"{human(each)} at {PANDAS_ROW} B a row. The machine's {cores} cores and {human(ram)} "
        f"of usable RAM can run {jobs} at once.",
    )
