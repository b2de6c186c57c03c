"""The queries that count values, assign their ids, and put the encoded rows in order."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.entries import write_keys, write_texts
from sparkfit.preprocess.kernels import Texts, as_long
from sparkfit.preprocess.knobs import broadcast_entries
from sparkfit.preprocess.records import Entries, Job, Ranks, Table
from sparkfit.preprocess.sql.rows import dense_columns, has_raw_dense, parquet_file
from sparkfit.storage.files import writing
from sparkfit.storage.places import Place

EARLIER = "col INT, key LONG, id INT, carried INT"  # Each has an id or a count.
# `present` is a value's cells in this input, `seen` its whole count, and `id` its earlier one.
COUNTS = "col INT, key LONG, present LONG, seen LONG, id INT, text STRING"
RANKS = "col INT, key LONG, id INT"

# Millions of values can share a count. The top bits of the hash cut them into 64 ranges, so that
# they are not all ranked in one task.
_ZONE_BITS = 6
_TEXT_BATCH_ROWS = 2**13  # Even the longest values then take little memory.


def save_earlier(job: Job, part: Entries) -> None:
    """Save a slice of an earlier output in the form of EARLIER."""
    keys, numbers = job.read_earlier(part)
    keys = keys.astype(np.int64) | (part.column * job.schema.keys.sql_stride)
    columns = {"col": np.full(len(keys), part.column, np.int32), "key": keys}
    columns["carried" if part.is_pending else "id"] = numbers.astype(np.int32)
    with writing(job.file("count", f"earlier/{part.number}.parquet")) as file:
        pq.write_table(pa.table(columns), file, use_dictionary=False)


def count(
    job: Job, table: Table, rows: DataFrame | None, tally: DataFrame | None, known: DataFrame | None
) -> DataFrame:
    """The values that have an id, earn one or are pending, in the form of COUNTS.

    `tally` has the `key` and `seen` of the values in the input that is not among `rows`. Those
    need their numbers only if some do not count. `known` is in the form of EARLIER.
    """

    def weight(ranges: Sequence[range]) -> str:
        if list(ranges) == [range(table.rows)]:
            return "1L"
        within = (f"row BETWEEN {each.start} AND {each.stop - 1}" for each in ranges)
        return f"IF({' OR '.join(within) or 'false'}, 1L, 0L)"

    kind, value, parts = job.schema.keys, job.schema.keys.sql_identity, []
    exploded = kind.sql_cells({column: kind.sql_key(column) for column in job.columns})
    if rows:
        weights = f"{weight([range(table.deciding)])} AS present", f"{weight(table.fresh)} AS added"
        parts.append(rows.selectExpr(exploded, *weights).where("key IS NOT NULL"))
    if tally:
        parts.append(tally.selectExpr("key", "seen AS present", "seen AS added"))
    if known:
        pending = known.where("carried IS NOT NULL")
        parts.append(pending.selectExpr(*value, "0L AS present", "CAST(carried AS LONG) AS added"))
    found = reduce(lambda a, b: a.union(b), parts).groupBy(*value)
    summed = found.agg(F.sum("present").alias("present"), F.sum("added").alias("added"))
    summed = summed.selectExpr(f"{kind.sql_column} AS col", "key", "present", "added")
    if known:
        summed = summed.join(known.where("id IS NOT NULL").drop("carried"), ["col", "key"], "left")
    else:
        summed = summed.selectExpr("*", "CAST(NULL AS INT) AS id")
    short = f"least(added, {job.frequency_limit - 1}L)"
    seen = f"IF(present > 0 AND {job.adds_ids}, greatest(present, added), {short}) AS seen"
    counted = summed.selectExpr("col", "key", "present", seen, "id")
    counted = counted.where("id IS NOT NULL OR seen > 0 OR present > 0")
    if not kind.has_text:
        return counted.selectExpr("*", "CAST(NULL AS STRING) AS text")
    assert rows
    pairs = ", ".join(f"named_struct('key', hash{n}, 'text', text{n})" for n in job.columns)
    texts = rows.selectExpr(f"posexplode(array({pairs})) AS (col, pair)")
    texts = texts.selectExpr("col", "pair.key", "pair.text").where("text IS NOT NULL")
    with_texts = counted.join(texts, ["col", "key"], "left").groupBy(*counted.columns)
    return with_texts.agg(F.expr(f"min(IF(seen >= {job.frequency_limit}, text, NULL)) AS text"))


def levels(job: Job, counts: DataFrame) -> DataFrame:
    """For each column and count up to the limit: the values without an id, and the cells."""
    level = f"IF(id IS NULL, least(seen, {job.frequency_limit}L), 0L) AS level"
    grouped = counts.selectExpr("col", level, "present").groupBy("col", "level")
    return grouped.agg(F.count("*"), F.sum("present"))


def rank(job: Job, ranks: Ranks, counts: DataFrame) -> DataFrame:
    """Number each column's new values by falling count and then by hash, after the earlier ones.

    One window over a whole column would run in a single task. So values are grouped by count and
    range of hashes. An id is then the number of values in earlier groups, plus the value's rank
    within its own group. Where its text ends in the dictionary is found in the same way. The
    pending values are numbered on from the last id.
    """
    size = "coalesce(octet_length(text), 0) AS bytes"
    zone = f"shiftright(key, {8 * job.schema.keys.key_bytes - _ZONE_BITS}) AS zone"
    new = counts.where("id IS NULL AND seen > 0")
    new = new.selectExpr("col", "key", "seen", "text", size, zone)

    def by_column(numbers: Sequence[int]) -> str:
        return f"array({', '.join(f'{each}L' for each in numbers)})[col]"

    def before(name: str, earlier: Sequence[int]) -> str:
        window = "PARTITION BY col ORDER BY seen DESC, zone ROWS UNBOUNDED PRECEDING"
        return f"{by_column(earlier)} - {name} + sum({name}) OVER ({window}) AS {name}_before"

    group = ["col", "seen", "zone"]
    groups = new.groupBy(*group).agg(F.count("*").alias("ids"), F.sum("bytes").alias("bytes"))
    last = by_column(list(map(ranks.last, job.columns)))
    starts = before("ids", job.earlier.sizes), before("bytes", job.earlier.text_bytes)
    groups = groups.selectExpr(*group, *starts).where(f"ids_before < {last}")
    within = f"PARTITION BY {', '.join(group)} ORDER BY key ROWS UNBOUNDED PRECEDING"
    number = f"ids_before + row_number() OVER ({within}) AS id"
    text_end = f"bytes_before + sum(bytes) OVER ({within}) AS text_end"
    numbered = new.join(groups, group).selectExpr("col", "key", "text", number, text_end)
    ranked = numbered.where(f"id <= {last}").withColumn("id", F.col("id").cast("int"))
    known = counts.where("id IS NOT NULL").select("col", "key", "id")
    return ranked.sortWithinPartitions("col", "id").unionByName(known, allowMissingColumns=True)


def export(job: Job, ranks: Ranks, file: Place) -> int:
    """Write the new ids and pending values of one ranked file, and return their `entry_sum`."""
    total, kind = 0, job.schema.keys
    step = _TEXT_BATCH_ROWS if kind.has_text else job.chunk_rows
    for batch in parquet_file(file).iter_batches(step, use_threads=False):
        columns, keys, ids = (batch[name].to_numpy() for name in ("col", "key", "id"))
        for column in np.unique(columns).tolist():
            at = np.flatnonzero(columns == column)
            total += write_keys(job, ranks, column, ids[at], keys[at].astype(kind.dtype))
            if kind.has_text:
                new = at[(ids[at] > job.earlier.sizes[column]) & (ids[at] <= ranks.sizes[column])]
                texts = Texts.of(batch["text"].take(new).cast(pa.large_string()))
                ends = batch["text_end"].take(new).to_numpy()  # A pending value has none.
                write_texts(job, ranks, column, ids[new], texts, ends)
    return total


class _Field(NamedTuple):
    """Where a column is in the LONG words that are shuffled."""

    word: int
    shift: int
    bits: int


def encode(
    job: Job, table: Table, sizes: Sequence[int], rows: DataFrame, ranked: DataFrame, tasks: int
) -> DataFrame:
    """Broadcast each dictionary's most frequent values, and join the rest by shuffle.

    Only the cells that miss the broadcasts go through that join, all columns together. No frequent
    value is among them, so it is not skewed. Each id that it finds is sent after its row, in words
    that are otherwise 0, and is added to it there. So the rows themselves are shuffled only once.
    """
    cutoffs = broadcast_entries(sizes, job.broadcast_bytes)  # the last ids to broadcast
    fields, kind = _fields(job, sizes), job.schema.keys

    def join_frequent(columns: Sequence[int]) -> DataFrame:
        joined = rows
        for column in columns:
            frequent = ranked.where(f"col = {column} AND id <= {cutoffs[column]}")
            frequent = frequent.selectExpr(f"key AS frequent{column}", f"id AS id{column}")
            match = F.expr(f"{kind.sql_key(column)} = frequent{column}")
            joined = joined.join(F.broadcast(frequent), match, "left")
        return joined

    values = {name: f"coalesce({name}, 0)" for name in fields}
    packed = join_frequent(job.columns).selectExpr("row", *_packed(fields, values))
    large = [column for column in job.columns if cutoffs[column] < sizes[column]]
    if large:
        misses = {c: f"IF(id{c} IS NULL, {kind.sql_key(c)}, NULL)" for c in large}
        exploded, value = kind.sql_cells(misses), list(kind.sql_identity)
        rare = (f"(col = {c} AND id BETWEEN {cutoffs[c] + 1} AND {sizes[c]})" for c in large)
        cells = join_frequent(large).selectExpr("row", exploded)
        found = cells.join(ranked.where(" OR ".join(rare)), value)
        values = {f"id{column}": f"IF(col = {column}, id, 0)" for column in large}
        packed = packed.union(found.selectExpr("row", *_packed(fields, values)))
    part, key = _placement(job, table)
    shuffled = packed.withColumn("part", F.expr(part)).repartition(tasks, "part")
    if large:
        sums = (F.sum(word).alias(word) for word in packed.columns[1:])
        shuffled = shuffled.groupBy("part", "row").agg(*sums)
    ordered = shuffled.withColumn("key", F.expr(key)).sortWithinPartitions("part", "key")
    return ordered.selectExpr("part", "key", *(_unpacked(*each) for each in fields.items()))


def _fields(job: Job, sizes: Sequence[int]) -> dict[str, _Field]:
    """A Spark row spends 8 bytes on every field, however small, so packing shrinks the shuffle."""
    widths = dict.fromkeys(dense_columns(job), 32 if has_raw_dense(job) else 64) | {"label": 1}
    widths |= {f"id{column}": max(1, size.bit_length()) for column, size in enumerate(sizes)}
    fields, used = {}, list[int]()
    for name, bits in widths.items():
        word = next((at for at, taken in enumerate(used) if taken + bits <= 64), len(used))
        if word == len(used):
            used.append(0)
        fields[name] = _Field(word, used[word], bits)
        used[word] += bits
    return fields


def _packed(fields: Mapping[str, _Field], values: Mapping[str, str]) -> list[str]:
    words: dict[int, list[str]] = {field.word: [] for field in fields.values()}
    for name, value in values.items():
        word, shift, bits = fields[name]
        words[word].append(f"shiftleft(CAST({value} AS LONG) & {as_long(2**bits - 1)}L, {shift})")
    return [f"{' | '.join(terms) or '0L'} AS word{word}" for word, terms in words.items()]


def _unpacked(name: str, field: _Field) -> str:
    bits = f"shiftright(word{field.word}, {field.shift}) & {as_long(2**field.bits - 1)}L"
    return f"CAST({bits} AS {'INT' if field.bits <= 32 else 'LONG'}) AS {name}"


def _placement(job: Job, table: Table) -> tuple[str, str]:
    """Return SQL for the part that a row goes to, and for the key that orders it there.

    A part's number has the split in its upper 32 bits and the position within the split in the
    lower ones. Train parts are equal ranges of the shuffle key, and the other parts are ranges
    of row numbers.
    """
    train, test, step = table.split_rows["train"], table.split_rows.get("test", 0), job.chunk_rows
    key = f"xxhash64(CAST('{as_long(job.seed)}' AS LONG), row)"
    width = 2**32 // ceil_div(train, step) + 1
    part = f"CASE WHEN row < {train} THEN (shiftright({key}, 32) + {2**31}) DIV {width}"
    part += f" WHEN row < {train + test} THEN {1 << 32} + (row - {train}) DIV {step}"
    part += f" ELSE {2 << 32} + (row - {train + test}) DIV {step} END"
    return part, f"IF(row < {train}, {key}, row)"
