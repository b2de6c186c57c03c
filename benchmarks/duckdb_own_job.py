"""The same work on any schema, in DuckDB: duckdb_own_job.py LOGS PROFILE OUTPUT SCRATCH LIMIT."""

import sys
import tomllib
from pathlib import Path

import duckdb
from duckdb_job import write_splits


def main(logs, profile, output, scratch, limit):
    columns = tomllib.loads(profile.read_text())["columns"]
    db = duckdb.connect(config={"temp_directory": scratch})
    files = sorted(map(str, logs.glob("*/part-*")))
    reader = "read_parquet" if files[0].endswith(".parquet") else "read_csv"
    db.execute(f"CREATE TABLE clicks AS FROM {reader}(?, hive_partitioning = true)", [files])
    (output / "dictionaries").mkdir(parents=True)
    sizes = []
    for name in columns["categorical"]:
        db.execute(
            f'CREATE TABLE "d_{name}" AS SELECT "{name}",'
            f' row_number() OVER (ORDER BY count(*) DESC, hash("{name}"))::INT AS "id_{name}"'
            f' FROM clicks WHERE "{name}" IS NOT NULL AND dt < (SELECT max(dt) FROM clicks)'
            f' GROUP BY "{name}" HAVING count(*) >= {int(limit)}'
        )
        db.table(f"d_{name}").to_parquet(str(output / "dictionaries" / f"{name}.parquet"))
        sizes.append(len(db.table(f"d_{name}")))

    [(held_out,)] = db.sql(
        "SELECT count(*) FROM clicks WHERE dt = (SELECT max(dt) FROM clicks)"
    ).fetchall()
    fields = [f"{columns['label']}::TINYINT"]
    fields += [f"coalesce(sign({x}) * ln(1 + abs({x})), 0)::FLOAT" for x in columns["dense"]]
    fields += [f'coalesce("id_{name}", 0)' for name in columns["categorical"]]
    joins = " ".join(f'LEFT JOIN "d_{name}" USING ("{name}")' for name in columns["categorical"])
    write_splits(db, fields, joins, held_out, sizes, output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), *sys.argv[4:])
