"""The same work on any schema, in Polars.

polars_own_job.py LOGS PROFILE OUTPUT SCRATCH LIMIT [DICTIONARIES]

With the dictionaries of an earlier output, it extends those, and holds no day out.
"""

import sys
import tomllib
from pathlib import Path

import polars as pl
from polars_job import Splits


def main(logs, profile, output, limit, earlier=None):
    columns = tomllib.loads(profile.read_text())["columns"]
    files = sorted(logs.glob("*/part-*"))
    scan = pl.scan_parquet if files[0].suffix == ".parquet" else pl.scan_csv
    values = pl.col(columns["dense"])
    dense = (values.sign() * values.abs().log1p()).fill_null(0).cast(pl.Float32).cast(pl.Float16)
    days = [scan(file).with_columns(dense).collect() for file in files]
    clicks = pl.concat(days)
    splits = Splits(output, len(clicks), 0 if earlier else len(days[-1]))
    splits.write("label", clicks[columns["label"]].cast(pl.Int8).to_numpy())
    splits.write("numerical", clicks.select(columns["dense"]).to_numpy(order="c"))
    (output / "dictionaries").mkdir()
    for n, name in enumerate(columns["categorical"]):
        column = clicks.lazy().select(name)
        known = pl.read_parquet(earlier / f"{name}.parquet") if earlier else clicks[:0, [name]]
        counts = column.head(splits.train).drop_nulls().group_by(name).len()
        new = counts.filter(pl.col("len") >= limit).join(known.lazy(), name, how="anti")
        new = new.sort("len", pl.col(name).hash(), descending=[True, False]).select(name).collect()
        ids = pl.concat([known, new])
        ids.write_parquet(output / "dictionaries" / f"{name}.parquet", compression="snappy")
        splits.write_ids(n, column, ids.with_row_index("id", 1))
    splits.finish()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[5]), *map(Path, sys.argv[6:]))
