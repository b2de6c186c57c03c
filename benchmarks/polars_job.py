"""The same work as a plain Polars script: polars_job.py DAYS OUTPUT SCRATCH LIMIT."""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

DENSE, CATEGORICAL = [f"i{n}" for n in range(13)], [f"c{n}" for n in range(26)]


def main(days, output, limit):
    schema = {"label": pl.Int8} | dict.fromkeys(DENSE, pl.Int32)
    schema |= dict.fromkeys(CATEGORICAL, pl.String)
    dense = (pl.col(DENSE) + 3).clip(1).log().fill_null(0).cast(pl.Float32).cast(pl.Float16)
    hashes = pl.col(CATEGORICAL).str.to_integer(base=16, dtype=pl.UInt32)
    parsed = [
        pl.scan_csv(days / f"day_{day}", separator="\t", has_header=False, schema=schema)
        .with_columns(dense, hashes)
        .collect(engine="streaming")
        for day in range(24)
    ]
    clicks, held_out = pl.concat(parsed), len(parsed[-1])
    train, test = len(clicks) - held_out, len(clicks) - held_out + held_out // 2
    order = np.random.default_rng(0).permutation(train)
    splits = {"train": order, "test": slice(train, test), "validation": slice(test, None)}

    def write(name, values):
        for split, rows in splits.items():
            (output / split).mkdir(parents=True, exist_ok=True)
            picked = values.take(rows, axis=0) if split == "train" else values[rows]
            picked.tofile(output / split / f"{name}.bin")

    write("label", clicks["label"].to_numpy())
    write("numerical", clicks.select(DENSE).to_numpy(order="c"))
    sizes = []
    for n, name in enumerate(CATEGORICAL):
        column = clicks.lazy().select(name)
        counts = column.drop_nulls().group_by(name).len().filter(pl.col("len") >= limit)
        ids = counts.sort("len", name, descending=[True, False]).with_row_index("id", 1).collect()
        sizes.append(size := len(ids))
        kind = pl.Int8 if size < 126 else pl.Int16 if size < 32766 else pl.Int32
        joined = column.join(ids.lazy(), name, how="left", maintain_order="left")
        write(
            f"cat_{n}",
            joined.select(pl.col("id").fill_null(0).cast(kind)).collect()["id"].to_numpy(),
        )
    (output / "model_size.json").write_text(json.dumps(sizes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[4]))
