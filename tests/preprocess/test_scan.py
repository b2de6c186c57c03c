"""Spark's own scan accepts the plainest files, reads them rightly, and doubts every other."""

import random
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkfit
from preprocess import oracle
from preprocess.scanning import sql_backend
from sparkfit.planning.options import Options
from sparkfit.preprocess.input.source import InputFile, discover
from sparkfit.preprocess.schema import CRITEO
from sparkfit.preprocess.sql import scan as sql_scan
from sparkfit.preprocess.sql.scan import Scan
from sparkfit.running import Preprocessing

DAY = oracle.random_days(3, [12])[0]
TEXT = "".join(map(oracle.line, DAY)).encode()
PLAIN_LINE = re.compile(rb"[01](\t(0|-?[1-9][0-9]*)?){13}(\t([0-9a-fA-F]{8})?){26}")
ODD_CELLS = [
    *(b" 7", b"7 ", b"+7", b"07", b"-0", b"7.0", b"7e0", b"-", b"2147483648", b"-2147483648", b"2"),
    *(b'"7"', b'""', b'"', b"\\", b"\1", b"\0", b"\r", b"\xff", b"null", "\u0667".encode(), b" "),
    *(b"1234567", b"123456789", b"1234567 ", b" 1234567", b"-1234567", b"1234567g", b"0x123456"),
]


def parsed(text):
    """The rows of text that is exactly as Criteo wrote it, or else None."""
    lines = text.removesuffix(b"\n").split(b"\n")
    if not all(map(PLAIN_LINE.fullmatch, lines)):
        return None
    cells = [line.split(b"\t") for line in lines]
    rows = [[int(c, 16 if at > 13 else 10) if c else None for at, c in enumerate(r)] for r in cells]
    return rows if all(abs(x or 0) < 2**31 for row in rows for x in row[:14]) else None


def scanned(spark, tmp_path, like, paths, split_bytes):
    """The rows of each file that is accepted, by its place among `paths`."""
    backend = sql_backend(spark, tmp_path)
    files = {
        n: InputFile(str(path), 0, path.stat().st_size, 0, like.encoding, like.layout, CRITEO)
        for n, path in enumerate(paths)
    }
    receipts = {each.piece: each for each in backend.scan(Scan(files, split_bytes))[0]}
    accepted = Scan({n: files[n] for n in receipts}, split_bytes)
    found = {n: [] for n in receipts}
    for chunk, _, *row, _ in sorted(sql_scan.rows(backend._files, accepted).collect()):
        dense = [None if x == -(2**31) else x for x in row[1:14]]
        found[chunk >> 32].append([row[0], *dense, *(h and h % 2**32 for h in row[14:])])
    for n, receipt in receipts.items():
        columns = list(zip(*found[n], strict=True))
        assert (sum(receipt.chunk_rows), receipt.clicks) == (len(found[n]), sum(columns[0]))
        assert receipt.present == [len(c) - c.count(None) for c in columns[14:]]
        assert receipt.undefined == sum((x or 0) <= -3 for c in columns[1:14] for x in c)
    return found


@pytest.mark.slow
def test_text_is_accepted_only_as_criteo_wrote_it(spark, tmp_path):
    rng, first, rest = random.Random(0), *TEXT.split(b"\n", 1)
    texts = [
        *(TEXT, TEXT[:-1], TEXT.upper(), TEXT + b"\n", TEXT[:-2], TEXT + bytes(9000)),
        *(first + end + rest for end in (b"\r\n", b"\r", b"\n\n", b"\t\n", b"\1x\n", b"\n\t")),
        *(b'"' + first + b'"\n' + rest, b"\n" + TEXT[:-1], b"\xef\xbb\xbf" + TEXT),
        first.rpartition(b"\t")[0] + b"\n" + rest.replace(b"\n", b"\t\n", 1),
    ]
    for cell in ODD_CELLS:
        cells = first.split(b"\t")
        is_hash = len(cell) in (7, 8, 9)
        cells[rng.randrange(14, 40) if is_hash else rng.choice([0, 1, 13])] = cell
        texts.append(rest + b"\t".join(cells) + b"\n")
    (folder := tmp_path / "a [b] 100% é#?").mkdir()
    paths = [folder / f"day_{n}" for n in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text)
    found = scanned(spark, tmp_path, discover(str(paths[0])).files[0], paths, len(TEXT) * 2 // 3)
    assert found == {n: rows for n, text in enumerate(texts) if (rows := parsed(text))}
    assert found.keys() >= {0, 1, 2}


@pytest.mark.parametrize("as_text", [True, False])
def test_parquet_is_accepted_only_if_every_cell_and_page_is_sound(spark, tmp_path, as_text):
    table = oracle.as_table(DAY, as_text)
    hashes = ["1234567", "1234567g", " 1234567"] if as_text else [2**32, -(2**31) - 1]
    faults = [(0, None), (0, 2), (1, 0.5), (1, float("inf")), (2, -(2**31))]
    tables = [table, table] if as_text else [table, table, table]
    for at, cell in [*faults, *((39, each) for each in hashes)]:
        column = pa.array([*table[at].to_pylist()[:-1], cell], table[at].type)
        tables.append(table.set_column(at, table.field(at), column))
    if not as_text:  # ids, and not hashes
        small = [pa.array([7] * len(DAY))] * 26
        tables.append(pa.table([*table.columns[:14], *small], table.column_names))
    paths = [tmp_path / f"day_{n}.parquet" for n in range(len(tables))]
    for path, each in zip(paths, tables, strict=True):
        pq.write_table(each, path, row_group_size=5, write_page_checksum=True, compression="none")
    page = pq.read_metadata(paths[1]).row_group(0).column(3)
    content = bytearray(paths[1].read_bytes())
    content[page.data_page_offset - 1] ^= 1  # the last value of the dictionary
    paths[1].write_bytes(content)
    if not as_text:  # Spark's reader throws on this codec, and Python's knows it.
        pq.write_table(table, paths[2], compression="brotli")
    like = discover(str(paths[0])).files[0]
    assert scanned(spark, tmp_path, like, paths, like.size // 2) == {0: parsed(TEXT)}


@pytest.mark.parametrize("write", [oracle.write_days, oracle.write_parquet_days])
def test_a_failure_that_cpus_do_not_repeat_fails_the_scan(spark, tmp_path, monkeypatch, write):
    """The plugin's readers report a GPU's failure as an IOException. Hadoop's stands in for it."""
    file, rows = discover(str(write(tmp_path / "in", [DAY]))).files[0], sql_scan.rows
    day = Path(file.path)
    wrong_sums = day.with_name(f".{day.name}.crc")
    wrong_sums.write_bytes(b"crc\0" + (512).to_bytes(4, "big") + bytes(4096))

    def mended_without_the_plugin(files, scan):
        if files.spark.conf.get("spark.rapids.sql.enabled", "true") == "false":
            wrong_sums.unlink()
        return rows(files, scan)

    monkeypatch.setattr(sql_scan, "rows", mended_without_the_plugin)
    with pytest.raises(Exception, match="ChecksumException"):
        scanned(spark, tmp_path, file, [day], file.size)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_both_back_ends_refuse_a_damaged_page_alike(spark, has_checksums):
    """Only a checksum shows a changed value. Without one, the damage breaks the compression."""
    table, day = oracle.as_table(DAY, True), Path("day_0.parquet")
    codec = "none" if has_checksums else "gzip"
    pq.write_table(table, day, 5, write_page_checksum=has_checksums, compression=codec)
    options = (Options.of(input=day, output=b, backend=b, gpus=0) for b in ("arrow", "sql"))
    runs, content = [Preprocessing(each, spark) for each in options], bytearray(day.read_bytes())
    content[pq.read_metadata(day).row_group(1).column(3).data_page_offset - 1] ^= 1
    day.write_bytes(content)
    messages = set()
    for run in runs:
        with pytest.raises(sparkfit.SparkfitError, match="Parquet file is damaged") as refusal:
            run.execute(None)
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_both_back_ends_name_a_bad_row_alike(spark):
    messages = []
    for backend in ("arrow", "sql"):
        Path("day_0").write_bytes(TEXT)  # or planning would find the row first
        run = Preprocessing(
            Options.of(input="day_0", output=backend, backend=backend, gpus=0), spark
        )
        Path("day_0").write_bytes(TEXT + TEXT.replace(b"\t", b"\tx", 1))
        with pytest.raises(sparkfit.SparkfitError, match="line 13") as refusal:
            run.execute(None)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


@pytest.mark.slow
def test_input_that_changes_between_two_scans_is_noticed(spark, run, tmp_path):
    def edit(event):
        if event.stage == "rank":
            Path("day_0").write_bytes(TEXT.replace(b"\n0", b"\n1"))

    Path("day_0").write_bytes(TEXT)
    with pytest.raises(sparkfit.SparkfitError, match="changed while it was read"):
        run("day_0", backend="sql", progress=edit)
