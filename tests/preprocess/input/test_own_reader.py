"""Reading the columns that a profile names. Python's csv module writes the files."""

import csv
import gzip
import io
import math
import random
from decimal import Decimal
from itertools import compress, count
from operator import not_
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preprocess.own_oracle import xxh64
from sparkfit.base.errors import UsageError
from sparkfit.preprocess.input.reader import coded_columns, pieces, read
from sparkfit.preprocess.input.rows import BadInput, with_line_number
from sparkfit.preprocess.input.source import discover
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.schema import Schema

pytestmark = pytest.mark.usefixtures("with_and_without_numba")

SCHEMA = Schema("y", ("x",), ("c",), "none")
CLEAN = 'y,x,c\n1,0.5,a\n0,,"b,""c"""\n1,-2,\n0,1e3,é\n'
ROWS = [(1, 0.5, "a"), (0, None, 'b,"c"'), (1, -2, None), (0, 1000, "é")]


def saved(content, name="logs.csv"):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def parquet(**columns):
    size = len(next(iter(columns.values())))
    table = pa.table({"y": [1] * size, "x": [0.0] * size, "c": ["a"] * size} | columns)
    pq.write_table(table, "logs.parquet")
    return Path("logs.parquet")


def rows(path, piece_bytes=10**9, block_bytes=10**6, on_bad=None, dtype="float32"):
    found = []
    for piece in pieces(discover(str(path), SCHEMA), piece_bytes, 4):
        for block in read(piece, block_bytes, on_bad, dtype):
            texts = block.values[0].texts.arrow()
            dense = np.where(block.missing[0], None, block.dense[0])
            cells = zip(block.labels, dense, block.places[0], block.present[0], strict=True)
            found += [(y, x, texts[at].as_py() if present else None) for y, x, at, present in cells]
    return found


@given(st.lists(st.binary(max_size=100), max_size=20))
def test_keys_are_xxh64(values):
    keys = Texts.of(pa.array([b"before", *values], pa.large_binary())[1:]).keys()
    assert keys.tolist() == list(map(xxh64, values))


@pytest.mark.parametrize("block_bytes", [300, 10**6])
def test_a_dictionary_page_gives_the_cells_that_plain_pages_do(block_bytes):
    cells = random.Random(0).choices([b"a", b"", None, "é".encode(), b"\xff", b"z" * 4097], k=4000)
    path, bad = parquet(c=cells), []
    footer = pq.read_metadata(path)
    assert coded_columns(footer, [0]) == ["c"]
    found = rows(path, block_bytes=block_bytes * 100, on_bad=bad.append)
    is_bad = [cell in (b"\xff", b"z" * 4097) for cell in cells]
    good = [cell.decode() if cell else None for cell in compress(cells, map(not_, is_bad))]
    assert [value for *_, value in found] == good
    assert [row.position for row in bad] == list(compress(count(1), is_bad))
    assert {row.text[-1] for row in bad} == {"z", "\ufffd"}


@pytest.mark.parametrize("seed", range(40))
def test_any_cut_of_any_quoting_gives_the_same_rows(seed):
    rng, text = random.Random(seed), io.StringIO()
    separator, order = rng.choice(",;\t|"), rng.sample("yxc", 3)
    letters = ['"', "\n", "\r\n", separator, "2", "é", "\ufeff"][seed % 3 :]
    expected = [
        (rng.randint(0, 1), rng.random(), "".join(rng.choices(letters, k=rng.randrange(7))) or None)
        for _ in range(150)
    ]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.DictWriter(text, order, delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows(dict(zip("yxc", row, strict=True)) for row in expected)
    content = text.getvalue().encode()
    path = saved(gzip.compress(content) if seed % 4 == 0 else content)
    assert rows(path, rng.choice([13, 200, 10**6]), rng.choice([1, 90, 10**6])) == expected


def test_a_value_with_the_fields_of_rows_is_never_read_as_rows():
    value = "a,2,z\n" * 50
    path = saved(f'y,x,c\n0,1,"{value}"\n0,1,b\n')
    assert rows(path) == [(0, 1, value), (0, 1, "b")]
    with pytest.raises(BadInput, match="gzip the file"):
        rows(path, piece_bytes=100)
    assert rows(saved(gzip.compress(path.read_bytes())), piece_bytes=20)[0] == (0, 1, value)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.rstrip(),
        CLEAN + ",,\n  \n",
        "Clicks in March,,\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace("y,x,c", '"y", x ,c'),
        CLEAN.replace("\n", ",\n"),
        'y, x, c\n1, 0.5, a\n0, , "b,""c"""\n1, -2, \n0, 1e3, é\n',
        'y,x,c\n1 , 0.5 , a \n0 ,  ,  "b,""c""" \n1 , -2 ,\n0 , 1e3 , é\n',
        CLEAN.replace("\n1,", "\nTRUE,").replace("\n0,", "\nfalse,"),
        CLEAN.replace("\n1,", "\n1.0,").replace("0,,", "0,NaN,"),
    ],
)
def test_as_people_save_it(text):
    assert rows(saved(text)) == rows(saved(text), 7, 5) == ROWS


def test_text_stays_as_it_is():
    values = ["NA", "null", "07", "7", "7.0", " 7", '5" screen']
    found = rows(saved("y,x,c\n" + "".join(f"0,0,{value}\n" for value in values)), 9)
    assert [row[2] for row in found] == values


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"2,0,a", "y is '2', not 0, 1, true or false"),
        (b",0,a", "y is missing"),
        (b"1,abc,a", "x is 'abc', not a finite number"),
        (b"1,inf,a", "x is 'inf', not a finite number"),
        (b"1,1e999,a", "not a finite number"),
        (b'1,"0,5",a', "x is '0,5'"),
        (b"1,-70000,a", "not within ±65504, as float16 needs"),
        (b"1,0", "2 of 3 comma-separated fields"),
        (b'1,0,"a\nb",c', "4 of 3"),
        (b'1,0,"a"b', "after its closing quote"),
        (b"1,0,caf\xe9", "not UTF-8"),
        (b"1,0," + b"z" * 4097, "4,096 bytes"),
        (b"y,x,c", "y is 'y'"),
    ],
    ids=lambda value: repr(value)[:30],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_bad_row_is_named_and_the_others_stay(line, cause, pack):
    path, bad = saved(pack(CLEAN.encode() + line + b"\n1,1,last\n")), []
    assert rows(path, on_bad=bad.append, dtype="float16") == [*ROWS, (1, 1, "last")]
    (row,) = map(with_line_number, bad)
    assert (row.position, row.text) == (6, line.decode(errors="backslashreplace"))
    assert cause in row.cause


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (CLEAN + '1,0,"open\n1,0,b\n', "a quote opens"),
        (CLEAN + "1,0,b\n" * 50_000 + "1,0," + "z" * 200_000, "over the limit of 131,072 bytes"),
        (CLEAN + "z" * 10**6, "over the limit of 131,072 bytes"),
        (gzip.compress(CLEAN.encode() + b"1,0,b\n" * 10**5)[:-20], "truncated"),
        (CLEAN.replace("y,x,c", "y,X,c"), "no column 'x'.*Is it 'X'"),
        (CLEAN.replace("y,x,c", "y,x,c,c"), "two columns named 'c'"),
        (CLEAN.partition("\n")[2], "no header"),
        ('""', "no header"),
        (CLEAN.encode("utf-16"), "UTF-16"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_damaged_file_stops_the_reader_though_rows_may_be_skipped(content, complaint):
    with pytest.raises(UsageError, match=complaint):
        rows(saved(content), on_bad=lambda row: None)


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        (pa.array([2**64 - 1, None, 0], pa.uint64()), [str(2**64 - 1), None, "0"]),
        (pa.array([-(2**63), 2**53 + 1]), [str(-(2**63)), str(2**53 + 1)]),
        (pa.array([7.0, math.nan, None, -1.0]), ["7", None, None, "-1"]),
        (pa.array([Decimal(2**64 - 1)], pa.decimal128(20)), [str(2**64 - 1)]),
        (pa.array(["a", None, "a", ""]).dictionary_encode(), ["a", None, "a", None]),
        (pa.array(["a"], pa.large_string()), ["a"]),
        (pa.array([b"ab"], pa.binary(2)), ["ab"]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.nulls(2), [None, None]),
    ],
)
def test_parquets_categorical_types(column, texts):
    assert [row[2] for row in rows(parquet(c=column))] == texts


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"c": [1.0, 0.5]}, "c is '0.5', not a whole number; list it under `dense`"),
        ({"c": [1.0, 2.0**53]}, "below 2^53"),
        ({"c": pa.array([1, 2**24], pa.float32())}, "below 2^24"),
        ({"x": [1.0, -math.inf]}, "finite"),
        ({"x": [1.0, 1e39]}, "float32"),
        ({"y": [True, None]}, "y is missing"),
    ],
)
def test_parquets_bad_rows(columns, cause):
    bad = []
    assert len(rows(parquet(**columns), on_bad=bad.append)) == 1
    assert [(row.position, cause in row.cause) for row in bad] == [(2, True)]


@pytest.mark.parametrize("name", ["x", "c"])
def test_a_list_is_refused_by_name_unless_it_is_not_used(name):
    with pytest.raises(UsageError, match=f"column '{name}' cannot be used.*list"):
        rows(parquet(**{name: [[1, 2]]}))
    assert rows(parquet(tags=[[1, 2]])) == [(1, 0, "a")]


@pytest.mark.parametrize(
    "days",
    [
        [["dt=2023-12-31/a.csv", "dt=2023-12-31/b.csv"], ["dt=2024-01-01/a.csv"]],
        [["date=20240109/000000_0"], ["date=20240110/000000_0"]],
        [["year=2024/month=2/day=29/a.csv"], ["year=2024/month=10/day=1/a.csv"]],
        [["dt=2024-01-01/hr=9/a.csv", "dt=2024-01-01/hr=10/a.csv"], ["dt=2024-01-02/hr=0/a.csv"]],
        [["day=2024-01-01/hour=0/a.csv"], ["day=2024-01-02/hour=0/a.csv"]],
        [["t=2024-01-01 05%3A00/a.csv", "t=2024-01-01 06%3A00/a.csv"], ["t=2024-01-02/a.csv"]],
        [["geo=DE/dt=2024-01-01/a.csv", "geo=US/dt=2024-01-01/a.csv"], ["geo=DE/dt=2024-01-02/a"]],
        [["geo=DE/a.csv", "geo=US/a.csv"]],
        [["month=2024-01/day=9/a.csv"], ["month=2024-01/day=10/a.csv"]],
        [["dt=2024-1-5/a.csv"], ["dt=2024%2F01%2F31/a.csv"]],
        [["ad=20019999/dt=2024-01-01/a.csv"], ["ad=20019998/dt=2024-01-02/a.csv"]],
        [["year=2024/month=1/region=3/day=1/a.csv"], ["year=2024/month=1/region=2/day=2/a.csv"]],
        [["year=2024/day=2/month=1/a.csv"], ["year=2024/day=1/month=2/a.csv"]],
    ],
)
def test_dated_folders_are_days(days):
    expected = [
        (day, saved(CLEAN, f"in/{name}").absolute()) for day, d in enumerate(days) for name in d
    ]
    saved("", "in/_SUCCESS")
    assert [(file.day, Path(file.path)) for file in discover("in", SCHEMA).files] == expected


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("dt=__HIVE_DEFAULT_PARTITION__/a.csv", "no date in its path"),
        ("dt=2024-02-30/a.csv", "not a date"),
        ("run=20240301/dt=2024-01-02/a.csv", "different dates under run and under dt"),
        ("dt=2024-01-01.bak/a.csv", "looks like a copy"),
        ("_delta_log/010.checkpoint.parquet", "Delta table"),
        ("dt=2024-01-01/a (1).csv", "Cannot tell what to read"),
        ("dt=2024-01-01/b.csv.part", "unfinished"),
        ("_temporary/0/a.csv", "has not finished"),
    ],
)
def test_no_rows_are_left_out_or_read_twice(name, complaint):
    saved(CLEAN, "in/dt=2024-01-01/a.csv")
    saved(CLEAN, f"in/{name}")
    with pytest.raises(UsageError, match=complaint):
        discover("in", SCHEMA)


def test_the_input_may_be_one_year_of_a_table():
    for name in ("month=1/day=31", "month=2/day=1"):
        saved(CLEAN, f"year=2024/{name}/a.csv")
    assert discover("year=2024", SCHEMA).days == 2


def test_dates_whose_order_is_not_clear_are_refused():
    for name in ("dt=31-01-2024", "dt=01-02-2024"):
        saved(CLEAN, f"in/{name}/a.csv")
    with pytest.raises(UsageError, match="with the year first"):
        discover("in", SCHEMA)


def test_rows_above_the_header_are_not_taken_for_a_title():
    with pytest.raises(UsageError, match=r"line 1: .* before the header on line 2"):
        rows(saved(f"0,1,a\n{CLEAN}"))


@pytest.mark.parametrize("separator", ",\t;|")
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "between", [[], [""], ["1,2,hat"] * 50, ["no row", "  "], ['1,2,"a,b"'], ["1,2,a,b,c", "y,x,c"]]
)
def test_stray_quotes_never_join_rows_though_rows_may_be_skipped(separator, end, between):
    lines = ["y,x,c", "1,0,a", '1.000e+00,1,"red shoes', *between, 'true,3,tv 55"', "1,4,b", ""]
    path = saved(end.join(lines).replace(",", separator))
    for piece_bytes, block_bytes in ((10**9, 10**6), (10**9, 5), (20, 10**6)):
        with pytest.raises(BadInput, match="a quote opens") as refusal:
            rows(path, piece_bytes, block_bytes, on_bad=lambda row: None)
        assert with_line_number(refusal.value.row).position == 3


@pytest.mark.parametrize("value", ["a\nb", "12 High St,\nFlat 1, Leeds, UK", "a\n\n1,2\n"])
def test_real_line_breaks_are_read(value):
    assert rows(saved(f'y,x,c\n1,4,"{value}"\n0,1,b\n')) == [(1, 4, value), (0, 1, "b")]
    assert rows(saved(f'c,x,y\n"{value}",4,1\nb,1,0\n')) == [(1, 4, value), (0, 1, "b")]


def test_blocks_of_parquet_shrink_when_its_footer_hides_long_values():
    path = parquet(c=["-", "z", *(f"{n:h>2000}" for n in range(98))] * 100)
    (piece,) = pieces(discover(str(path), SCHEMA), 10**9)
    first, *others = map(len, read(piece, 2**20))
    assert (first, sum(others)) == (8192, 10_000 - 8192)
    assert max(others) * 1600 < 2**20
