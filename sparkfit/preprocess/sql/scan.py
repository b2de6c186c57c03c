"""Criteo's rows, straight from the input, in operators that RAPIDS runs on the GPU.

Spark's readers forgive too much to judge a file. So a line is read whole, expressions validate its
raw fields, and each valid row is given a weight: its bytes in text, and 1 in Parquet. A file is
accepted only if its weights add up to its size, or to the rows in its footer. Whatever a reader
drops or mends is missing from that sum. Any other file is doubted, and left to Python's reader,
which alone says what is wrong with a row. So is a file with a page that fails its checksum.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkfit.base.units import ceil_div
from sparkfit.preprocess.input import pages
from sparkfit.preprocess.input.criteo.columns import LARGEST_ID
from sparkfit.preprocess.input.criteo.layout import MAX_LINE_BYTES
from sparkfit.preprocess.input.criteo.reader import MARKS, MISSING
from sparkfit.preprocess.input.layout import SPARK_TYPES
from sparkfit.preprocess.input.reader import Piece
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.output.layout import cut_range
from sparkfit.preprocess.records import Job, Receipt
from sparkfit.preprocess.runners.spark import SparkRunner
from sparkfit.preprocess.schema import CATEGORICAL, DENSE
from sparkfit.preprocess.sql.rows import Files, pattern
from sparkfit.storage.places import Place, StorePath

TALLY = "key LONG, chunk LONG, seen LONG"

# Sums over a chunk are tallied with the values, as if they were columns after the categorical ones.
_WEIGHT, _CLICKS, _UNDEFINED, _MARK, _ABSENT = range(CATEGORICAL, CATEGORICAL + 5)
_PAGE_BYTE_SECONDS = 2e-9  # the rough time to verify a byte of Parquet, to balance tasks
_TEXT_OPTIONS = {
    "sep": "\1",  # No valid line has it.
    "lineSep": "\n",  # Otherwise a lone CR would end a line too.
    "mapreduce.input.linerecordreader.line.maxlength": str(MAX_LINE_BYTES),
}


class Scan(NamedTuple):
    files: Mapping[int, InputFile]  # The key is the number of the first piece.
    split_bytes: int


def with_sound_pages(runner: SparkRunner, scan: Scan) -> Scan:
    """The scan without the Parquet files that have a damaged page."""
    pieces, seconds = [], []
    for file in scan.files.values():
        if groups := len(file.layout.row_groups):
            for some in cut_range(range(groups), ceil_div(groups * scan.split_bytes, file.size)):
                pieces.append(Piece(file, some.start, some.stop))
                seconds.append(file.size * len(some) / groups * _PAGE_BYTE_SECONDS)
    verdicts = zip(pieces, runner.map_reads(pages.are_sound, pieces, seconds), strict=True)
    damaged = {piece.file.path for piece, is_sound in verdicts if not is_sound}
    return scan._replace(files={n: f for n, f in scan.files.items() if f.path not in damaged})


def accepted(files: Files, scan: Scan) -> Scan:
    """The scan without the files whose weights do not add up. This tallies nothing."""
    weights = rows(files, scan).groupBy(F.shiftright("chunk", 32)).sum("weight")
    found = {row[0]: row[1] for row in files.runner.watch(weights.collect)}
    whole = {n: file for n, file in scan.files.items() if found.get(n) == _whole_weight(file)}
    return scan._replace(files=whole)


def rows(files: Files, scan: Scan) -> DataFrame:
    """The rows, with the columns of an ingested chunk and a `weight`."""
    first, spark = next(iter(scan.files.values())), files.spark
    # With these, each split is a partition of its own, whatever the cores and the other files.
    spark.conf.set("spark.sql.files.maxPartitionBytes", str(scan.split_bytes))
    spark.conf.set("spark.sql.files.openCostInBytes", str(scan.split_bytes))
    spark.conf.unset("spark.sql.files.maxPartitionNum")
    reader = spark.read.option("recursiveFileLookup", True)  # Then day=N is not a column.
    paths = [pattern(file.place) for file in scan.files.values()]
    if first.encoding == "parquet":
        types = [SPARK_TYPES[each] for each in first.layout.types]
        names = (name.replace("`", "``") for name in first.layout.used_names)
        reader.schema(", ".join(map("`{}` {}".format, names, types)))
        found = reader.parquet(*paths).toDF(*(f"field{at}" for at in range(len(types))))
        return _parsed(_placed(files, scan, found), types, "1")
    found = reader.schema("text STRING").options(**_TEXT_OPTIONS).csv(paths)
    count = first.layout.fields
    raw = _placed(files, scan, found).selectExpr("*", "split(text, '\\t') AS fields")
    raw = raw.selectExpr("*", *(f"fields[{at}] AS field{at}" for at in range(count)))
    weight = f"IF(size(fields) = {count}, octet_length(text) + 1, 0)"
    return _parsed(raw, ["STRING"] * count, weight)


def _placed(files: Files, scan: Scan, raw: DataFrame) -> DataFrame:
    """Add each row's `chunk`, which is its file's piece and its split, and its `line` there."""
    pieces = {_path_in(file.place): piece for piece, file in scan.files.items()}
    numbers = {name: pieces[unquote(urlsplit(name).path)] for name in raw.inputFiles()}
    known = files.table("pieces", "name STRING, piece LONG", numbers)
    line = f"CAST(monotonically_increasing_id() & {2**33 - 1} AS INT) AS line"
    split = "input_file_name() AS name", "input_file_block_start() AS start"
    chunk = F.expr(f"shiftleft(piece, 32) + start DIV {scan.split_bytes}")
    placed = raw.selectExpr("*", *split, line)
    return placed.join(F.broadcast(known), "name").withColumn("chunk", chunk)


def _path_in(path: Place) -> str:
    """What follows the host in its URL."""
    return f"/{path.key}" if isinstance(path, StorePath) else str(path)


def _parsed(raw: DataFrame, types: list[str], weight: str) -> DataFrame:
    """Parse the fields, and judge them. Only the plainest spelling of a value passes."""
    values, checks, small = [], [], []
    names = ["label", *(f"dense{n}" for n in range(DENSE))]
    names += [f"hash{n}" for n in range(CATEGORICAL)]
    for at, (name, kind) in enumerate(zip(names, types, strict=True)):
        field, is_hash = f"field{at}", at > DENSE
        low, high = (-(2**31), 2**32 - 1) if is_hash else (MISSING + 1, 2**31 - 1) if at else (0, 1)
        value, is_absent = f"CAST({field} AS LONG)", f"{field} IS NULL"
        if kind != "STRING":
            is_exact = f"{name} = {field}"
            if is_hash:
                small.append(f"{name} BETWEEN 0 AND {LARGEST_ID - 1}")
        else:
            is_absent += f" OR {field} = ''"
            is_exact = f"CAST({name} AS STRING) = {field}"
            if is_hash:
                # conv stops at the first character that is no digit. So the 1 is worth 2^32 only
                # if eight digits follow it.
                number = f"CAST(conv(concat('1', {field}), 16, 10) AS LONG) - {2**32}"
                value = f"IF({field} = '', NULL, {number})"
                is_exact, low = f"octet_length({field}) = 8", 0
        values.append(f"{value} AS {name}")
        check = f"{is_exact} AND {name} BETWEEN {low} AND {high}"
        checks.append(f"({is_absent} OR {check})" if at else check)
    if len(small) == CATEGORICAL:  # Such a row may be of a preprocessed data set.
        checks.append(f"NOT coalesce({' AND '.join(small)}, false)")
    columns = ["chunk", "line", "CAST(label AS BYTE) AS label"]
    columns += [f"CAST(coalesce({n}, {MISSING}) AS INT) AS {n}" for n in names[1 : 1 + DENSE]]
    columns += [*names[1 + DENSE :], f"IF({' AND '.join(checks)}, {weight}, 0) AS weight"]
    return raw.selectExpr("*", *values).selectExpr(*columns)


def tally(job: Job, scanned: DataFrame) -> DataFrame:
    """In one pass, count the values, and what the receipts need. Only the latter has a `chunk`."""
    undefined = " + ".join(f"IF(dense{n} BETWEEN {MISSING + 1} AND -3, 1, 0)" for n in range(DENSE))
    hashes = " + ".join(f"coalesce(hash{n}, 0L)" for n in job.columns)
    mark = f"({hashes}) & {MARKS - 1}"  # It must equal `CriteoRows.mark`.
    sums = {_WEIGHT: "weight", _CLICKS: "label", _UNDEFINED: undefined, _MARK: mark}
    cells = [f"coalesce({job.schema.keys.sql_key(n)}, {_ABSENT << 32 | n}L)" for n in job.columns]
    cells += [f"{column << 32}L + coalesce({amount}, 0)" for column, amount in sums.items()]
    exploded = scanned.selectExpr("chunk", f"explode(array({', '.join(cells)})) AS key")
    marked = exploded.selectExpr("key", f"IF(key < {CATEGORICAL << 32}, NULL, chunk) AS chunk")
    return marked.groupBy("key", "chunk").agg(F.count("*").alias("seen"))


def receipts(runner: SparkRunner, scan: Scan, tallies: DataFrame) -> list[Receipt]:
    """The receipts of the files that are accepted."""
    sums = {"rows": f"IF(shiftright(key, 32) = {_WEIGHT}, seen, 0)"}
    sums["invalid"] = f"IF(key = {_WEIGHT << 32}, seen, 0)"
    for column, name in enumerate(("weight", "clicks", "undefined", "mark"), _WEIGHT):
        sums[name] = f"IF(shiftright(key, 32) = {column}, seen * (key & {2**32 - 1}), 0)"
    sums |= {f"absent{n}": f"IF(key = {_ABSENT << 32 | n}, seen, 0)" for n in range(CATEGORICAL)}
    totals = (F.expr(f"sum({amount}) AS {name}") for name, amount in sums.items())
    found = runner.watch(tallies.where("chunk IS NOT NULL").groupBy("chunk").agg(*totals).collect)
    by_chunk, made = {row["chunk"]: Counter(row.asDict()) for row in found}, []
    for piece, file in scan.files.items():
        numbers = range(ceil_div(file.size, scan.split_bytes))
        splits = [by_chunk.get(piece << 32 | number, Counter()) for number in numbers]
        total = sum(splits, Counter[str]())
        if total["weight"] == _whole_weight(file) and not total["invalid"]:
            present = [total["rows"] - total[f"absent{n}"] for n in range(CATEGORICAL)]
            counts = [split["rows"] for split in splits], [(total["rows"], total["mark"])]
            receipt = Receipt(piece, file.day, present, [], *counts, total["clicks"], scanned=file)
            made.append(replace(receipt, undefined=total["undefined"]))
    return made


def _whole_weight(file: InputFile) -> int:
    if file.encoding == "parquet":
        return sum(file.layout.row_groups)
    return file.size if file.last_byte() == b"\n" else file.size + 1
