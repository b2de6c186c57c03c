"""The work of polars_own_job.py in DuckDB, with the same arguments."""

import sys
import tomllib
from pathlib import Path

import duckdb
from duckdb_job import write_splits


def main(logs, profile, output, scratch, limit, earlier=None):
    columns = tomllib.loads(profile.read_text())["columns"]
    db = duckdb.connect(config={"temp_directory": scratch})
    files = sorted(map(str, logs.glob("*/part-*")))
    reader = "read_parquet" if files[0].endswith(".parquet") else "read_csv"
    db.execute(f"CREATE TABLE clicks AS FROM {reader}(?, hive_partitioning = true)", [files])
    (output / "dictionaries").mkdir(parents=True)
    is_train = "true" if earlier else "dt < (SELECT max(dt) FROM clicks)"
    sizes = []
    for name in columns["categorical"]:
        nothing = f'(SELECT "{name}", 0 AS "id_{name}" FROM clicks LIMIT 0)'
        known = f"'{earlier}/{name}.parquet'" if earlier else nothing
        db.execute(
            f'CREATE TABLE "d_{name}" AS FROM {known} UNION ALL SELECT "{name}",'
            f' (row_number() OVER (ORDER BY count(*) DESC, hash("{name}"))'
            f" + (SELECT count(*) FROM {known}))::INT"
            f' FROM clicks ANTI JOIN {known} USING ("{name}")'
            f' WHERE "{name}" IS NOT NULL AND {is_train}'
            f' GROUP BY "{name}" HAVING count(*) >= {int(limit)}'
        )
        db.table(f"d_{name}").to_parquet(str(output / "dictionaries" / f"{name}.parquet"))
        sizes.append(len(db.table(f"d_{name}")))

    [(held_out,)] = db.sql(f"SELECT count(*) FROM clicks WHERE NOT {is_train}").fetchall()
    fields = [f"{columns['label']}::TINYINT"]
    fields += [f"coalesce(sign({x}) * ln(1 + abs({x})), 0)::FLOAT" for x in columns["dense"]]
    fields += [f'coalesce("id_{name}", 0)' for name in columns["categorical"]]
    joins = " ".join(f'LEFT JOIN "d_{name}" USING ("{name}")' for name in columns["categorical"])
    write_splits(db, fields, joins, held_out, sizes, output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), *sys.argv[4:])
