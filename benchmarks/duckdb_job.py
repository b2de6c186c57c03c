"""The same work as a plain DuckDB script: duckdb_job.py DAYS OUTPUT SCRATCH LIMIT."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np

DENSE, CATEGORICAL = range(13), range(26)


def main(days, output, scratch, limit):
    db = duckdb.connect(config={"temp_directory": scratch})
    columns = {"label": "TINYINT"} | {f"i{n}": "INT" for n in DENSE}
    columns |= {f"c{n}": "VARCHAR" for n in CATEGORICAL}
    hashes = ", ".join(f"('0x' || c{n})::UINTEGER AS c{n}" for n in CATEGORICAL)
    if parts := sorted(days.glob("day=*")):
        files = [f"{each}/*.parquet" for each in parts]
        source = f"read_parquet(?, hive_partitioning = false) AS day({', '.join(columns)})"
    else:
        files = [str(days / f"day_{day}") for day in range(24)]
        source = (
            f"read_csv(?, delim = '\t', header = false, auto_detect = false, columns = {columns})"
        )
    db.execute(f"CREATE TABLE clicks AS SELECT * REPLACE ({hashes}) FROM {source}", [files])
    sizes = []
    for n in CATEGORICAL:
        db.execute(
            f"CREATE TABLE d{n} AS SELECT c{n}, row_number() OVER (ORDER BY count(*) DESC, c{n})"
            f"::INT AS id{n} FROM clicks WHERE c{n} IS NOT NULL GROUP BY c{n}"
            f" HAVING count(*) >= {int(limit)}"
        )
        sizes.append(db.sql(f"SELECT count(*) FROM d{n}").fetchall()[0][0])

    [(held_out,)] = db.execute(f"SELECT count(*) FROM {source}", [files[-1:]]).fetchall()
    fields = ["label", *(f"coalesce(ln(greatest(i{n} + 3, 1)), 0)::FLOAT" for n in DENSE)]
    fields += [f"coalesce(id{n}, 0)" for n in CATEGORICAL]
    joins = " ".join(f"LEFT JOIN d{n} USING (c{n})" for n in CATEGORICAL)
    write_splits(db, fields, joins, held_out, sizes, output)


def write_splits(db, fields, joins, held_out, sizes, output):
    [(rows,)] = db.sql("SELECT count(*) FROM clicks").fetchall()
    train, test = rows - held_out, rows - held_out + held_out // 2
    for split, low, high, order in (
        ("train", 0, train, "hash(clicks.rowid)"),
        ("test", train, test, "clicks.rowid"),
        ("validation", test, rows, "clicks.rowid"),
    ):
        where = f"clicks.rowid >= {low} AND clicks.rowid < {high}"
        query = f"SELECT {', '.join(fields)} FROM clicks {joins} WHERE {where} ORDER BY {order}"
        write(output / split, db.sql(query).to_arrow_reader(2**17), sizes)
    (output / "model_size.json").write_text(json.dumps(sizes))


def write(folder, batches, sizes):
    folder.mkdir(parents=True)
    names = ["label", "numerical", *(f"cat_{n}" for n in range(len(sizes)))]
    types = [np.int8 if size < 126 else np.int16 if size < 32766 else np.int32 for size in sizes]
    with ExitStack() as stack:
        files = [stack.enter_context((folder / f"{name}.bin").open("wb")) for name in names]
        for batch in batches:
            label, *values = (column.to_numpy() for column in batch.columns)
            dense, columns = values[: -len(sizes)], values[-len(sizes) :]
            arrays = [label, np.column_stack(dense).astype(np.float16)]
            arrays += [ids.astype(kind) for ids, kind in zip(columns, types, strict=True)]
            for file, array in zip(files, arrays, strict=True):
                file.write(array.data)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
