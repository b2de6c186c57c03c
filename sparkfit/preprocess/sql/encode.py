"""The query that replaces values by ids and puts the rows in order, for the `sql` back end."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.kernels import as_long
from sparkfit.preprocess.knobs import broadcast_entries
from sparkfit.preprocess.records import Job, Table
from sparkfit.preprocess.sql.rows import dense_columns, has_raw_dense


class _Field(NamedTuple):
    """Where a column is in the LONG words that are shuffled."""

    word: int
    shift: int
    bits: int


def encode(
    job: Job,
    table: Table,
    sizes: Sequence[int],
    rows: DataFrame,
    ranked: DataFrame,
    partitions: int,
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
            frequent = ranked.where(f"col = {column} AND id <= {cutoffs[column]}").selectExpr(
                f"key AS frequent{column}", f"id AS id{column}"
            )
            match = F.expr(f"{kind.sql_key(column)} = frequent{column}")
            joined = joined.join(F.broadcast(frequent), match, "left")
        return joined

    values = {name: f"coalesce({name}, 0)" for name in fields}
    packed = join_frequent(job.columns).selectExpr("row", *_packed(fields, values))
    large = [column for column in job.columns if cutoffs[column] < sizes[column]]
    if large:
        misses = {c: f"IF(id{c} IS NULL, {kind.sql_key(c)}, NULL)" for c in large}
        exploded, value = kind.sql_cells(misses), list(kind.sql_identity)
        rare = " OR ".join(
            f"(col = {c} AND id BETWEEN {cutoffs[c] + 1} AND {sizes[c]})" for c in large
        )
        found = join_frequent(large).selectExpr("row", exploded).join(ranked.where(rare), value)
        values = {f"id{column}": f"IF(col = {column}, id, 0)" for column in large}
        packed = packed.union(found.selectExpr("row", *_packed(fields, values)))
    part, key = _placement(job, table)
    shuffled = packed.withColumn("part", F.expr(part)).repartition(partitions, "part")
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
    train, test = table.split_rows["train"], table.split_rows.get("test", 0)
    step = job.chunk_rows
    key = f"xxhash64(CAST('{as_long(job.seed)}' AS LONG), row)"
    width = 2**32 // ceil_div(train, step) + 1
    return (
        f"CASE WHEN row < {train} THEN (shiftright({key}, 32) + {2**31}) DIV {width}"
        f" WHEN row < {train + test} THEN {1 << 32} + (row - {train}) DIV {step}"
        f" ELSE {2 << 32} + (row - {train + test}) DIV {step} END",
        f"IF(row < {train}, {key}, row)",
    )
