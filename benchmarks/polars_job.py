"""The same work as a plain Polars script: polars_job.py DAYS OUTPUT SCRATCH LIMIT."""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

DENSE, CATEGORICAL = [f"i{n}" for n in range(13)], [f"c{n}" for n in range(26)]
SCHEMA = {"label": pl.Int8} | dict.fromkeys(DENSE, pl.Int32) | dict.fromkeys(CATEGORICAL, pl.String)


class Splits:
    def __init__(self, output, rows, held_out):
        self.output, self.train, self.sizes = output, rows - held_out, []
        self.order = np.random.default_rng(0).permutation(self.train)
        self.test = self.train + held_out // 2

    def write(self, name, values):
        splits = {
            "train": values.take(self.order, axis=0),
            "test": values[self.train : self.test],
            "validation": values[self.test :],
        }
        for split, picked in splits.items():
            (self.output / split).mkdir(parents=True, exist_ok=True)
            picked.tofile(self.output / split / f"{name}.bin")

    def write_ids(self, n, column, ids):
        self.sizes.append(size := len(ids))
        kind = pl.Int8 if size < 126 else pl.Int16 if size < 32766 else pl.Int32
        joined = column.join(ids.lazy(), ids.columns[1], how="left", maintain_order="left")
        values = joined.select(pl.col("id").fill_null(0).cast(kind)).collect()["id"]
        self.write(f"cat_{n}", values.to_numpy())

    def finish(self):
        (self.output / "model_size.json").write_text(json.dumps(self.sizes))


def scan(days):
    if parts := sorted(days.glob("day=*")):
        days = (pl.scan_parquet(each / "*.parquet") for each in parts)
        return [day.rename(dict(zip(day.collect_schema(), SCHEMA, strict=True))) for day in days]
    options = {"separator": "\t", "has_header": False, "schema": SCHEMA}
    return [pl.scan_csv(days / f"day_{day}", **options) for day in range(24)]


def main(days, output, limit):
    dense = (pl.col(DENSE) + 3).clip(1).log().fill_null(0).cast(pl.Float32).cast(pl.Float16)
    hashes = pl.col(CATEGORICAL).str.to_integer(base=16, dtype=pl.UInt32)
    fields = (pl.col("label").cast(pl.Int8), dense, hashes)
    parsed = [day.select(fields).collect(engine="streaming") for day in scan(days)]
    clicks = pl.concat(parsed)
    splits = Splits(output, len(clicks), len(parsed[-1]))
    splits.write("label", clicks["label"].to_numpy())
    splits.write("numerical", clicks.select(DENSE).to_numpy(order="c"))
    for n, name in enumerate(CATEGORICAL):
        column = clicks.lazy().select(name)
        counts = column.drop_nulls().group_by(name).len().filter(pl.col("len") >= limit)
        ids = counts.sort("len", name, descending=[True, False]).with_row_index("id", 1).collect()
        splits.write_ids(n, column, ids)
    splits.finish()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[4]))
