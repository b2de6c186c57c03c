import gzip
import pickle
import random
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.criteo.reader import MISSING
from sparkfit.preprocess.input.days import place_of
from sparkfit.preprocess.input.reader import coded_columns, pieces, read
from sparkfit.preprocess.input.rows import BadInput, with_line_number
from sparkfit.preprocess.input.source import discover

pytestmark = pytest.mark.usefixtures("with_and_without_numba")

NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def make_table(count, seed=0):
    rng = random.Random(seed)

    def number():
        return rng.choice([None, -1, 0, rng.randrange(10 ** rng.randint(1, 7)), 23159456])

    def hashed():
        return None if rng.random() < 0.2 else rng.getrandbits(32)

    return [
        [rng.randrange(2), *(number() for _ in range(13)), *(hashed() for _ in range(26))]
        for _ in range(count)
    ]


TABLE = make_table(60)


def cells(row, number="{}", hashed="{:08x}", missing=""):
    return [
        missing if value is None else (number if at < 14 else hashed).format(value)
        for at, value in enumerate(row)
    ]


def text(table=TABLE, separator="\t", end="\n", header=None, **style):
    rows = ([header] if header else []) + [cells(row, **style) for row in table]
    return "".join(separator.join(row) + end for row in rows).encode()


def load(path, piece_bytes=1 << 20, block_bytes=1 << 16, on_bad=None):
    table = []
    for piece in pieces(discover(str(path)), piece_bytes):
        for rows in read(pickle.loads(pickle.dumps(piece)), block_bytes, on_bad):
            assert not rows.hashes[~rows.present].any()
            dense = np.where(rows.dense == MISSING, None, rows.dense)
            hashes = np.where(rows.present, rows.hashes, None)
            table += np.vstack([rows.labels, dense, hashes]).T.tolist()
    return table


@pytest.fixture
def save(tmp_path):
    def write(data, name="day_0"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def prefixed(data, first=0):
    return b"".join(b"%d\t%s" % pair for pair in enumerate(data.splitlines(True), first))


def alphabetical(names):
    order = sorted(range(40), key=names.__getitem__)
    rows = [names, *map(cells, TABLE)]
    return "".join("\t".join(row[at] for at in order) + "\n" for row in rows).encode()


def series(label, dense, categorical, first=1):
    numbered = [dense.format(n + first) for n in range(13)]
    return [label, *numbered, *(categorical.format(n + first) for n in range(26))]


UNNUMBERED = [f"z_{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
SAME = {
    "clean": text(),
    "crlf": text(end="\r\n"),
    "bom": b"\xef\xbb\xbf" + text(),
    "bom and header": b"\xef\xbb\xbf" + text(separator=",", header=NAMES),
    "no final newline": text()[:-1],
    "blank lines": b"\n" + text(end="\n \r\n") + b"\t" * 39 + b"\n",
    "upper case": text(hashed="{:08X}"),
    "floats": text(number="{:.1f}"),
    "exponents": text(number="{:.9e}"),
    "quotes": text(separator=",", number='"{}"', hashed='"{:08x}"', missing='""'),
    "padding": text(separator=", "),
    "NA": text(missing="NA"),
    "NaN": text(missing="NaN"),
    "semicolons": text(separator=";"),
    "bars": text(separator="|"),
    "spaces": text(separator=" "),
    "trailing separator": text(end="\t\n"),
    "id column": prefixed(text()),
    "named id column": "\t".join(["Id", *NAMES]).encode() + b"\n" + prefixed(text()),
    "title": b"Criteo sample\n\n" + text(header=NAMES),
    "title and no header": b"Criteo, day 0\n# exported on Monday\n" + text(),
    "comment header": b"# " + text(header=NAMES),
    "comment header, no space": b"#" + text(separator=",", header=NAMES),
    "own names, sorted": alphabetical(series("clicked", "count_{}", "hash_{}")),
    "names that read as hex": text(header=series("label", "if{}", "cf{}")),
    "such names, sorted": alphabetical(series("label", "d{}", "cf{}")),
    "own suffixes, sorted": alphabetical(series("clicked", "count_{0}_{0:c}", "h{}", 97)),
    "own label, sorted": alphabetical(series("outcome", "z{}", "a{}_id", first=0)),
    "header with spaces": alphabetical(series("y", "n{}", "h{}")).replace(b"\t", b" ", 39),
    "numbers with gaps": alphabetical(["label", *(f"m{7 * n}" for n in range(13)), *UNNUMBERED]),
    "one series, sorted": alphabetical(["label", *(f"f{n}" for n in range(39))]),
    "spark header, sorted": alphabetical([f"_c{n}" for n in range(40)]),
    "pandas header, sorted": alphabetical([str(n) for n in range(40)]),
    "stripped": re.sub(rb"\t+\n", b"\n", text()),
    "stripped, with a header": re.sub(rb",+\n", b"\r\n", text(separator=",", header=NAMES)),
    "pandas header": text(header=[str(n) for n in range(40)]),
    "spark header": text(header=[f"_c{n}" for n in range(40)]),
    "reordered": "\n".join("\t".join(r[::-1]) for r in [NAMES, *map(cells, TABLE)]).encode(),
    "gzip": gzip.compress(text(header=NAMES)),
    "gzip members": gzip.compress(text()[:5000]) + gzip.compress(text()[5000:]),
}


@pytest.mark.parametrize("kind", SAME)
def test_text_as_people_save_it_reads_as_the_clean_file(save, kind):
    assert load(save(SAME[kind])) == TABLE
    assert load(save(SAME[kind]), piece_bytes=5000, block_bytes=3000) == TABLE


def test_every_cut_gives_each_row_once(save):
    data = text(TABLE[:3], header=NAMES)
    for piece_bytes in [1, *range(90, len(data), 17)]:
        assert load(save(data), piece_bytes) == TABLE[:3]


@pytest.mark.parametrize("level", [0, 9])  # text that is shorter, and longer, than expected
@pytest.mark.parametrize("count", [2, 7, 500])
def test_tasks_that_share_a_gzip_file_give_each_row_once_and_know_its_line(save, count, level):
    data = text(header=NAMES) + b"\n" * 50_000 + b"1\t2\n"
    source, bad = discover(str(save(gzip.compress(data, level)))), []
    shares = pieces(source, 1, count)
    labels = [y for piece in shares for rows in read(piece, 9000, bad.append) for y in rows.labels]
    assert len(shares) == count
    assert labels == [row[0] for row in TABLE]
    assert [row.position for row in bad] == [data.count(b"\n")]


def test_the_whole_32_bit_range_is_read(save):
    table = [[1, 2**31 - 1, 1 - 2**31, 123456789, -1234567, *[None] * 9, 0, *[2**32 - 1] * 25]]
    assert load(save(text(table))) == table


BAD_CELLS = [
    *[(0, value, "label") for value in ("2", "-1", "", "01x")],
    *[(3, value, "I3") for value in ("2.5", "-", "1-", "0x10", "inf", "2147483648", "-2147483648")],
    *[(at, value, name) for at, name in ((0, "label"), (3, "I3")) for value in ("-nan", "nan(7)")],
    (0, "NaN", "label"),
    *[(20, v, "C7") for v in ("abcdef1", "abcdef123", "0xabcdef", "0xabcdef12", "abcdefg1", "é")],
]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(("column", "value", "name"), BAD_CELLS)
def test_a_bad_cell_is_named_or_set_aside(save, column, value, name, compress):
    rows = [NAMES, *map(cells, TABLE)]
    rows[41][column] = value
    path = save(compress("".join("\t".join(row) + "\n" for row in rows).encode()))
    with pytest.raises(BadInput) as caught:
        load(path, 4000)
    row = pickle.loads(pickle.dumps(caught.value)).row
    assert f"day_0, line 42: {name} is" in with_line_number(row).message
    bad = []
    assert load(path, 4000, on_bad=bad.append) == TABLE[:40] + TABLE[41:]
    assert [row.text for row in bad] == ["\t".join(rows[41])]


def test_a_last_line_cut_anywhere_is_refused(save):
    last = text([[1, *range(13), *range(2**31, 2**31 + 26)]])[:-1]
    for size in range(1, len(last), 3):
        if size != len(last) - 8:  # there it is a whole row without C26
            with pytest.raises(BadInput) as caught:
                load(save(text(TABLE[:2]) + last[:size]))
            assert "line 3" in with_line_number(caught.value.row).message


def oracle(line):
    fields = [field.strip(' "') for field in line.rstrip("\r").split("\t")]
    number = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|"
    if len(fields) != 40 or not all(re.fullmatch(number, field) for field in fields[:14]):
        return None
    if not all(re.fullmatch("[0-9a-f]{8}|", field) for field in fields[14:]):
        return None
    numbers = [float(field) if field else None for field in fields[:14]]
    if numbers[0] not in (0, 1) or any(n and (abs(n) >= 2**31 or n % 1) for n in numbers):
        return None
    return numbers + [int(field, 16) if field else None for field in fields[14:]]


@settings(max_examples=300)
@given(st.randoms(use_true_random=True), st.integers(1, 3))
def test_damaged_text_agrees_with_a_plain_parser(tmp_path_factory, rng, edits):
    tail = list(text(TABLE[1:4]).decode())
    for _ in range(edits):
        at = rng.randrange(len(tail))
        tail[at : at + rng.randrange(2)] = rng.choice(["", *'\t\t\n\r-.0e:/g" '])
    data = text(TABLE[:1]).decode() + "".join(tail)
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data.encode())
    assume(not discover(str(path)).files[0].layout.stripped)  # Two lines that break may look so.
    expected = [oracle(line) for line in data.split("\n") if line.strip('\t\r "')]
    bad = []
    assert load(path, on_bad=bad.append) == [row for row in expected if row]
    assert len(bad) == expected.count(None)


LONG = text() * 10
REFUSED = [
    (gzip.compress(text())[:-20], "truncated"),
    (gzip.compress(LONG)[:-4], "gzip file is truncated"),
    (gzip.compress(LONG)[:-8] + bytes(8), "gzip file is damaged"),
    (gzip.compress(LONG) + b"more than a header's worth", "gzip file is damaged"),
    (b"", "is empty"),
    (text([], header=NAMES), "no rows"),
    (b"".join(line[2:] for line in text().splitlines(True)), "no label column"),
    (text(header=["id", *NAMES[1:]]), "no label column"),
    (text(header=[*NAMES[:-1], "C1"]), "each once"),
    (
        text(end="\t0a1b2c3d\n", header=["label", *(f"f{n}" for n in range(39))]).replace(
            b"0a1b2c3d", b"f39", 1
        ),
        "41 column names",
    ),
    (b"# columns: " + " ".join(NAMES).encode() + b"\n" + text(), "41 names above"),
    (text([[1, *[2] * 39]] * 3, hashed="{}"), "already preprocessed"),
    (b"1" * 10**6, "line 1: .* 4,096 bytes"),
    (LONG + b"1" * 10**6, "4,096 bytes"),
    (b"1," * 100, "limit of 64"),
    (b"a,b\n1,2\n", "2 fields"),
    (text().decode().encode("utf-16"), "UTF-16"),
    (text(end="\r"), "CR line ends"),
    (b"BZh91AY", "bzip2"),
    (b"PAR1 and no footer", "truncated"),
]


@pytest.mark.parametrize(("data", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_unusable_files_are_refused_even_when_skipping(save, data, cause):
    with pytest.raises(UsageError, match=f"day_0.*{cause}"):
        load(save(data), on_bad=lambda row: None)


def test_a_full_disk_under_on_bad_is_not_blamed_on_the_input(save):
    def full(row):
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        load(save(text() + b"1\n"), on_bad=full)


def test_a_growing_file_is_refused(save):
    (piece,) = pieces(discover(str(save(text()))), 1 << 20)
    save(text() * 2)
    with pytest.raises(UsageError, match="is changing"):
        next(read(piece, 1000))


def parquet(table, convert, kind, names=NAMES, group_rows=16):
    columns = list(zip(*table, strict=True))
    arrays = [pa.array(column, pa.int32()) for column in columns[:14]]
    arrays += [pa.array([v if v is None else convert(v) for v in c], kind) for c in columns[14:]]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(arrays, names).select(sorted(names)), sink, row_group_size=group_rows)
    return sink.getvalue().to_pybytes()


HEX = "{:08x}".format


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (HEX, pa.string()),
        (HEX, pa.large_string()),
        (HEX, pa.dictionary(pa.int32(), pa.string())),
        (lambda value: value - (value >> 31 << 32), pa.int32()),
        (int, pa.int64()),
        (float, pa.float64()),
    ],
)
def test_parquet_hashes_of_any_type(save, convert, kind):
    assert load(save(parquet(TABLE, convert, kind)), piece_bytes=9000) == TABLE


@pytest.mark.parametrize(
    ("convert", "kind", "cause"),
    [
        (float, pa.float32(), "lost digits"),
        (lambda value: value << 20, pa.int64(), "row 1: C. is .*not a hash of 32 bits"),
        (lambda value: value % 100, pa.int32(), "already preprocessed"),
        (lambda value: [value], pa.list_(pa.int64()), "has type list"),
    ],
)
def test_parquet_without_hashes_is_refused(save, convert, kind, cause):
    table = [[value or 0 for value in row] for row in TABLE]
    with pytest.raises(UsageError, match=cause):
        load(save(parquet(table, convert, kind)))


def test_a_bad_parquet_row_is_numbered(save):
    table, bad = [*TABLE[:40], [2, *TABLE[0][1:]], *TABLE[40:]], []
    assert load(save(parquet(table, HEX, pa.string())), 1, on_bad=bad.append) == TABLE
    assert "row 41: label is '2'" in with_line_number(bad[0]).message


@pytest.mark.parametrize(
    ("at", "odd", "meant"),
    [
        (20, "", None),
        (20, "NA", None),
        (20, " ABCDEF01", 0xABCDEF01),
        (20, "xyz", ...),
        (3, MISSING, ...),
    ],
)
def test_parquet_that_is_read_as_codes_has_its_odd_cells_judged(save, at, odd, meant):
    table, bad = [list(row) for row in TABLE * 40], []
    table[1500][at] = odd
    data = parquet(table, lambda v: HEX(v) if v != odd else v, pa.string(), group_rows=1200)
    assert len(coded_columns(pq.read_metadata(pa.BufferReader(data)), [0, 1])) == 26
    table[1500][at] = meant
    assert load(save(data), on_bad=bad.append) == [row for row in table if ... not in row]
    assert [row.position for row in bad] == [1501] * (meant is ...)


def test_the_hugging_face_layout(save, tmp_path):
    names = ["label", *(f"integer_feature_{n}" for n in range(1, 14))]
    names += [f"categorical_feature_{n}" for n in range(1, 27)]
    for n, name in enumerate(["02-28/part-00000-f", "02-28/part-00001-a", "03-01/part-00000-b"]):
        data = parquet(TABLE[20 * n : 20 * n + 20], HEX, pa.string(), names)
        save(data, f"data/day=2015-{name}.c000.snappy.parquet")
    save(b"# card", "README.md")
    save(b"", "data/day=2015-03-01/_SUCCESS")
    assert [file.day for file in discover(str(tmp_path)).files] == [0, 0, 1]
    assert load(tmp_path) == TABLE


def test_files_that_are_named_by_their_dates_are_days(save, tmp_path):
    save(text(TABLE[30:]), "logs/2026-03-10.tsv")
    first = save(gzip.compress(text(TABLE[:30])), "logs/2026-03-09.tsv.gz")
    assert (discover(str(tmp_path / "logs")).days, load(tmp_path / "logs")) == (2, TABLE)
    assert place_of(first)[0] == "2026-03-09"
    (tmp_path / "logs").rename(table := tmp_path / "dt=2026-03-11")
    assert (discover(str(table)).days, place_of(table / first.name)[0]) == (1, "2026-03-11")


def test_ids_are_refused_after_an_empty_row_group(tmp_path):
    ids = pa.table([pa.array([1] * 50, pa.int32())] * 40, NAMES)
    with pq.ParquetWriter(tmp_path / "day_0", ids.schema) as writer:
        writer.write_table(ids[:0])
        writer.write_table(ids)
    with pytest.raises(UsageError, match="already preprocessed"):
        load(tmp_path / "day_0")


def test_days_come_in_numeric_order_and_strays_are_named(save, tmp_path):
    save(text(TABLE[30:]), "day_10")
    save(gzip.compress(text(TABLE[:30])), "day_2.gz")
    for name in ("notes.txt", "day_2.gz.md5", "._day_2.gz", "day_10_dense.npy", "holiday_3.txt"):
        save(b"x", name)
    for name in ("packed/day_2.tar.gz", "day_10_$folder$", "day_2.gz:Zone.Identifier"):
        save(b"x", name)
    source = discover(str(tmp_path))
    assert (source.days, source.day_numbers) == (2, (2, 10))
    assert [(f.severity, "notes.txt" in f.message) for f in source.findings] == [("info", True)]
    assert load(tmp_path) == TABLE


@pytest.mark.parametrize(
    "names",
    [
        *(["day_2.tar.gz"], ["day_2 (1).gz"], ["day_2.gz.part"], ["day_2", "day_2.aria2"]),
        *(["Copy of day_2"], ["day 2.txt"], ["day_2.gz.1"], [".day_2.gz.Xy12Ab"], ["day_1.bak"]),
        *(["day_2/part-0", "day_2/part-1.crdownload"], ["day_2/part-0", "day_2/_temporary"]),
        *(["day_2/part-0", "day_2/part-1._COPYING_"], ["day_2/part-0", "day_2/.part-1.Ab3dEf"]),
        *(["day_2/part-0.csv", "day_2/part-0 (1).csv"], ["data/day_2"], ["more/day_2"]),
        *(["day_2/part-0", "day_2/part-0.bak"], ["day_2/part-0.gz", "day_2/part-0.gz.1"]),
        *(["day_2/part-0", "day_2/part-1.tmp"], ["day_2/part-0", "day_2/part-0~"]),
    ],
    ids=" ".join,
)
def test_what_looks_like_a_day_and_is_not_read_whole_is_refused(save, tmp_path, names):
    for name in ("day_0", "day_1", *names):
        save(text(), name)
    with pytest.raises(UsageError, match=re.escape(names[-1].rpartition("/")[2])):
        discover(str(tmp_path))


@pytest.mark.parametrize("name", ["part-{:05}-1f.c000.csv", "part-r-{:05}", "part-m-{:05}.gz"])
@pytest.mark.parametrize("header", [None, NAMES])
def test_parts_without_rows_are_passed_over(save, tmp_path, name, header):
    for n, rows in enumerate([[], TABLE[:30], [], TABLE[30:]]):
        data = text(rows, header=header)
        save(gzip.compress(data) if name.endswith("gz") else data, f"day_0/{name.format(n)}")
    assert load(tmp_path) == TABLE


@pytest.mark.parametrize(
    ("second", "cause"),
    [(text(), "header on every file"), (b"\n" * 40_000 + text(), "blank")],
    ids=["no header", "blank start"],
)
@pytest.mark.parametrize("name", ["part-{}", "day_{}"])
def test_a_file_that_would_be_misread_or_passed_over(save, tmp_path, name, second, cause):
    save(SAME["own names, sorted"], name.format(0))
    save(second, name.format(1))
    with pytest.raises(UsageError, match=cause):
        discover(str(tmp_path))


def test_a_cut_line_among_stripped_ones_is_a_bad_row(save):
    with pytest.raises(BadInput, match="15 of 40"):
        load(save(SAME["stripped"] + b"0" + b"\t1" * 13 + b"\t0a1b2c3d"))


def test_a_few_stripped_lines_get_advice_that_works(save):
    whole = [row for row in TABLE if row[-1] is not None]
    table = [*whole * 4, [*whole[0][:-2], None, None]]
    with pytest.raises(BadInput) as caught:
        load(save(re.sub(rb"\t+\n", b"\n", text(table)), "FILE"))
    advice = caught.value.row.advice
    assert "skip" not in advice and "download" not in advice
    subprocess.run(advice[advice.index("awk") :], shell=True, check=True)
    assert load("NEW") == table


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["day_3", "day_3.gz"], "both day_3 and day_3.gz"),
        (["a.txt", "b.txt"], "Cannot tell"),
        (["train.txt", "train.txt.gz"], "both train.txt and train.txt.gz"),
        (["feature_spec.yaml"], "already preprocessed"),
        (["README.md"], "no data"),
    ],
)
def test_unclear_folders_are_refused(save, tmp_path, names, cause):
    for name in names:
        save(text(), name)
    with pytest.raises(UsageError, match=cause):
        discover(str(tmp_path))


def test_gzip_needs_neither_isal_nor_numba(save):
    code = (
        "import sys; sys.modules.update(isal=None, numba=None, yaml=None)\n"
        "from sparkfit.preprocess.input.source import discover\n"
        "source = discover(sys.argv[1]); assert 'pyarrow' not in sys.modules\n"
        "from sparkfit.preprocess.input.reader import pieces\n"
        "from sparkfit.preprocess.input.reader import read\n"
        "print(sum(map(len, read(pieces(source, 1)[0], 1000))))"
    )
    command = [sys.executable, "-c", code, save(gzip.compress(text()))]
    assert subprocess.check_output(command) == b"60\n"


def test_cases_from_users(real_data):
    cases = real_data / "cases/inputs"

    def plainly(name):
        lines = (cases / name).read_text().splitlines()
        return [oracle(line + "\t" * (39 - line.count("\t"))) for line in lines]

    for name in ("own_names.tsv", "own_names_alpha.tsv"):
        assert load(cases / name) == plainly("own_names.tsv")[1:]
    assert load(cases / "comment_header.tsv") == plainly("comment_header.tsv")[1:]
    assert load(cases / "stripped-tail.txt") == plainly("stripped-tail.txt")


def test_real_files(real_data):
    days = load(real_data / "terabyte/days")
    assert len(days) == 32768
    assert days == load(real_data / "terabyte/signed_hashes.parquet")
    kaggle = real_data / "kaggle"
    train = [oracle(line) for line in (kaggle / "train.txt").read_text().splitlines()]
    assert load(kaggle / "train.txt") == load(kaggle / "gzip_days") == train
    assert load(kaggle / "id_column_crlf.csv")[:250] == train
    assert len(load(kaggle / "header_floats.txt")) == 200
