"""The job in plain Python, and readers of its output. Nothing here comes from sparkfit."""

import json
import math
import random
import struct
from collections import Counter
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

SPLITS = ("train", "test", "validation")


def random_days(seed, day_rows, values=40):
    """Rows of (label, 13 integers, 26 hashes), with None for missing."""
    rng = random.Random(seed)
    edges = [0, 1, 2**31 - 1, 2**31, 2**32 - 1]
    pools = [
        edges + [rng.getrandbits(32) for _ in range(rng.randint(0, values))] for _ in range(26)
    ]
    for pool in pools:
        rng.shuffle(pool)
    gaps = [rng.choice([0, 0, 0.03, 0.5, 1]) for _ in range(26)]
    dense = [None, -4, -3, -2, -1, 0, 65532, 65533, 2**31 - 1]

    def row():
        return (
            rng.randint(0, 1),
            [rng.choice([*dense, rng.randrange(100), rng.randrange(10**7)]) for _ in range(13)],
            [
                None if rng.random() < gap else pool[int(len(pool) * rng.random() ** 3)]
                for pool, gap in zip(pools, gaps, strict=True)
            ],
        )

    return [[row() for _ in range(rows)] for rows in day_rows]


def line(row):
    label, dense, hashes = row
    fields = [str(label), *("" if x is None else str(x) for x in dense)]
    return "\t".join(fields + ["" if h is None else f"{h:08x}" for h in hashes]) + "\n"


def write_days(folder, days):
    folder.mkdir(parents=True, exist_ok=True)
    for number, day in enumerate(days):
        (folder / f"day_{number}").write_text("".join(map(line, day)))
    return folder


def as_table(day, hashes_as_text=True):
    """With the names that Criteo now uses, and with one dense column as pandas would save it."""
    labels, dense, hashes = zip(*day, strict=True)
    columns = {"label": pa.array(labels, pa.int32())}
    for n, cells in enumerate(zip(*dense, strict=True), 1):
        columns[f"integer_feature_{n}"] = pa.array(cells, pa.int32() if n > 1 else pa.float64())
    for n, cells in enumerate(zip(*hashes, strict=True), 1):
        texts = pa.array([None if h is None else f"{h:08x}" for h in cells], pa.string())
        columns[f"categorical_feature_{n}"] = texts if hashes_as_text else pa.array(cells, "int64")
    return pa.table(columns)


def write_parquet_days(folder, days):
    """Each day in two parts, of several row groups."""
    for number, day in enumerate(days):
        (parts := folder / f"day=2015-02-{15 + number}").mkdir(parents=True)
        for part, rows in enumerate((day[: len(day) // 2], day[len(day) // 2 :])):
            pq.write_table(as_table(rows), parts / f"part-{part}.parquet", row_group_size=40)
    return folder


def xxhash64(value, seed):
    """XXH64 of one little-endian long."""
    p1, p2, p3 = 11400714785074694791, 14029467366897019727, 1609587929392839161
    p4, p5, mask = 9650029242287828579, 2870177450012600261, 2**64 - 1

    def rotate(x, bits):
        return ((x & mask) << bits | (x & mask) >> (64 - bits)) & mask

    h = rotate((seed + p5 + 8) ^ rotate(value * p2, 31) * p1, 27) * p1 + p4 & mask
    h = (h ^ h >> 33) * p2 & mask
    h = (h ^ h >> 29) * p3 & mask
    return h ^ h >> 32


def shuffle_key(row, seed):
    return (xxhash64(row, xxhash64(seed, 42)) + 2**63) % 2**64 - 2**63


def dense_value(x, half=True):
    value = 0.0 if x is None or x <= -3 else math.log(x + 3)
    (value,) = struct.unpack("f", struct.pack("f", value))
    return struct.unpack("e", struct.pack("e", value))[0] if half else value


def expected(days, limit, seed=0, half=True):
    rows = [row for day in days for row in day]
    dictionaries = []
    for column in range(26):
        counts = Counter(row[2][column] for row in rows if row[2][column] is not None)
        kept = [value for value in counts if counts[value] >= limit]
        dictionaries.append(sorted(kept, key=lambda value: (-counts[value], value)))
    ids = [{value: n for n, value in enumerate(values, 1)} for values in dictionaries]
    encoded = [
        [label, *(dense_value(x, half) for x in dense)]
        + [ids[column].get(value, 0) for column, value in enumerate(hashes)]
        for label, dense, hashes in rows
    ]
    train = len(rows) * 6 // 7 if len(days) == 1 else len(rows) - len(days[-1])
    middle = train + (len(rows) - train) // 2
    return {
        "dictionaries": dictionaries,
        "sizes": [len(values) for values in dictionaries],
        "train": [encoded[n] for n in sorted(range(train), key=lambda n: shuffle_key(n, seed))],
        "test": encoded[train:middle],
        "validation": encoded[middle:],
    }


def read_split(folder, split):
    """Labels, dense and ids as arrays."""
    if not (folder / "feature_spec.yaml").exists():
        table = pq.read_table(sorted((folder / split).iterdir()))
        columns = [table[f"_c{n}"].to_numpy() for n in range(40)]
        return columns[0], np.column_stack(columns[1:14]), np.column_stack(columns[14:])
    spec = yaml.safe_load((folder / "feature_spec.yaml").read_text())["feature_spec"]
    names = [f"cat_{n}.bin" for n in range(26)]
    return (
        np.fromfile(folder / split / "label.bin", np.uint8),
        np.fromfile(folder / split / "numerical.bin", np.float16).reshape(-1, 13),
        np.column_stack([np.fromfile(folder / split / n, spec[n]["dtype"]) for n in names]),
    )


def actual(folder):
    found = {
        "dictionaries": [
            np.fromfile(folder / "dictionaries" / f"cat_{n}.hashes", "<u4").tolist()
            for n in range(26)
        ],
        "sizes": list(json.loads((folder / "model_size.json").read_text()).values()),
    }
    for split in SPLITS:
        columns = (array.tolist() for array in read_split(folder, split))
        found[split] = [[label, *dense, *ids] for label, dense, ids in zip(*columns, strict=True)]
    return found


def contents(folder, but=("sparkfit.json",)):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in but)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def digest(folder):
    """In the form of expected.json, where each id stands as its count, to be free of ties."""
    splits = {split: read_split(folder, split) for split in SPLITS}
    everything = np.concatenate([ids for *_, ids in splits.values()])
    counts = [np.bincount(column) for column in everything.T]
    found = {"frequency_limit": 3}
    found["model_size"] = json.loads((folder / "model_size.json").read_text())
    for split, (labels, dense, ids) in splits.items():
        seen = np.column_stack([counts[n][ids[:, n]] for n in range(26)]) * (ids != 0)
        parts = zip(labels.astype("u1"), dense.astype("<f2"), seen.astype("<i4"), strict=True)
        rows = [b"".join(part.tobytes() for part in row) for row in parts]
        found[split] = {
            "rows": len(rows),
            "clicks": int(labels.sum()),
            "zero_ids": int((ids == 0).sum()),
            "sha256": sha256(b"".join(sorted(rows) if split == "train" else rows)).hexdigest(),
        }
    return found
