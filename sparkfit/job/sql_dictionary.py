"""The queries that count values and assign their ids, for the `sql` back end.

A value is identified by `col`, the number of its column, and `key`. Criteo's key has the column
packed above the 32-bit hash, so it is enough alone, and one LONG is Spark's fastest kind of key.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfit.dataset.texts import Texts
from sparkfit.job.model import Job
from sparkfit.job.writer import write_dictionary
from sparkfit.output.writing import atomically

COUNTS = "col INT, key LONG, seen LONG, id INT, text STRING"  # `id` is the earlier one, if any
RANKS = "col INT, key LONG, id INT"

# Millions of values can share a count. The top bits of the hash cut them into 64 ranges, so that
# they are not all ranked in one task.
_ZONE_BITS = 6
_TEXT_BATCH_ROWS = 2**13  # so that even the longest values take little memory


def key_of(job: Job, column: int) -> str:
    """SQL for the key of an ingested row's value."""
    if job.schema.is_criteo:
        return f"((CAST(hash{column} AS LONG) & {2**32 - 1}) | {column << 32}L)"
    return f"hash{column}"


def cells(job: Job, keys: dict[int, str]) -> tuple[str, list[str]]:
    """SQL that makes a row of each of these columns' keys, and the fields that identify it."""
    if job.schema.is_criteo:
        return f"explode(array({', '.join(keys.values())})) AS key", ["key"]
    every = ", ".join(keys.get(column, "NULL") for column in range(max(keys) + 1))
    return f"posexplode(array({every})) AS (col, key)", ["col", "key"]


def save_earlier(job: Job, item: tuple[int, int, slice]) -> None:
    """Save a slice of an earlier dictionary in the form of RANKS."""
    number, column, entries = item
    keys = (
        job.earlier_keys(column, entries).astype(np.int64) | (column << 32) * job.schema.is_criteo
    )
    ids = np.arange(entries.start + 1, entries.stop + 1, dtype=np.int32)
    table = pa.table({"col": np.full_like(ids, column), "key": keys, "id": ids})
    with atomically(job.file("count", f"earlier/{number}.parquet")) as temporary:
        pq.write_table(table, temporary, use_dictionary=False)


def count(
    job: Job, rows: DataFrame | None, tallies: DataFrame | None, earlier: DataFrame | None
) -> DataFrame:
    """The values that have an id or earn one, in the form of COUNTS.

    `tallies` has the `key` and `seen` of the values in the input that is not among `rows`.
    """
    exploded, value = cells(job, {column: key_of(job, column) for column in job.columns})
    if rows:
        each = rows.selectExpr(exploded, "1L AS seen").where("key IS NOT NULL")
        tallies = each.union(tallies) if tallies else each
    assert tallies
    found = tallies.groupBy(*value).agg(F.sum("seen").alias("seen"))
    if job.schema.is_criteo:
        found = found.selectExpr("*", "CAST(shiftright(key, 32) AS INT) AS col")
    if earlier is None:
        found = found.selectExpr("*", "CAST(NULL AS INT) AS id")
    else:
        found = found.join(earlier, ["col", "key"], "left")
    found = found.where(f"id IS NOT NULL OR seen >= {job.frequency_limit}")
    if job.schema.is_criteo:
        return found.selectExpr("*", "CAST(NULL AS STRING) AS text")
    assert rows
    pairs = ", ".join(f"named_struct('key', hash{n}, 'text', text{n})" for n in job.columns)
    texts = rows.selectExpr(f"posexplode(array({pairs})) AS (col, pair)")
    texts = texts.selectExpr("col", "pair.key", "pair.text").where("text IS NOT NULL")
    spelt = found.join(texts, ["col", "key"]).groupBy("col", "key", "seen", "id")
    return spelt.agg(F.min("text").alias("text"))


def rank(job: Job, counts: DataFrame) -> DataFrame:
    """Number each column's new values by falling count and then by hash, after the earlier ones.

    One window over a whole column would run in a single task. So values are grouped by count and
    range of hashes. An id is then the number of values in earlier groups, plus the value's rank
    within its own group. Where its text ends in the dictionary is found in the same way.
    """
    bits = 8 * np.dtype(job.schema.key_dtype).itemsize
    new = counts.where("id IS NULL").selectExpr(
        *("col", "key", "seen", "text", "coalesce(octet_length(text), 0) AS bytes"),
        f"shiftright(key, {bits - _ZONE_BITS}) AS zone",
    )

    def before(name: str, earlier: Sequence[int]) -> str:
        return (
            f"array({', '.join(f'{each}L' for each in earlier)})[col] - {name} + sum({name}) OVER"
            " (PARTITION BY col ORDER BY seen DESC, zone ROWS UNBOUNDED PRECEDING)"
            f" AS {name}_before"
        )

    group = ["col", "seen", "zone"]
    groups = new.groupBy(*group).agg(F.count("*").alias("ids"), F.sum("bytes").alias("bytes"))
    groups = groups.selectExpr(
        *group, before("ids", job.earlier.sizes), before("bytes", job.earlier.text_bytes)
    )
    within = f"PARTITION BY {', '.join(group)} ORDER BY key ROWS UNBOUNDED PRECEDING"
    numbered = new.join(groups, group).selectExpr(
        *("col", "key", "text", f"ids_before + row_number() OVER ({within}) AS id"),
        f"bytes_before + sum(bytes) OVER ({within}) AS text_end",
    )
    ranked = numbered.where(f"id <= {job.last_id}").withColumn("id", F.col("id").cast("int"))
    known = counts.where("id IS NOT NULL").select("col", "key", "id")
    return ranked.sortWithinPartitions("col", "id").unionByName(known, allowMissingColumns=True)


def export(job: Job, file: Path) -> int:
    """Write the new ids of one ranked file to the dictionaries, and return their `entry_sum`."""
    total, step = 0, job.chunk_rows if job.schema.is_criteo else _TEXT_BATCH_ROWS
    for batch in pq.ParquetFile(file).iter_batches(step, use_threads=False):
        columns, keys, ids = (batch[name].to_numpy() for name in ("col", "key", "id"))
        for column in np.unique(columns).tolist():
            new = np.flatnonzero((columns == column) & (ids > job.earlier.sizes[column]))
            spelt = None
            if not job.schema.is_criteo:
                texts = Texts.of(batch["text"].take(new).cast(pa.large_string()))
                spelt = texts, batch["text_end"].take(new).to_numpy()
            stored = keys[new].astype(job.schema.key_dtype)
            total += write_dictionary(job, column, ids[new], stored, spelt)
    return total
