"""Click logs of any schema, and the job on them in plain Python. Nothing is from sparkfit."""

import csv
import json
import math
import random
import struct
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preprocess.oracle import shuffle_key

MASK = 2**64 - 1
P1, P2, P3 = 11400714785074694791, 14029467366897019727, 1609587929392839161
P4, P5 = 9650029242287828579, 2870177450012600261
ODD_WORDS = [
    "a,b",
    'say "hi"',
    "two\nlines",
    "\r\n",
    '"',
    "NA",
    "07",
    "7",
    " 7",
    "é",
    "日本",
    "\ufeffx",
]
EDGES = {
    "int64": [0, -1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63), 2**32, 2**33],
    "uint64": [0, 2**64 - 1, 2**63, 2**63 + 1],
    "int8": [0, -128, 127],
    "string": [*ODD_WORDS, "x" * 4096, "x" * 4095 + "y"],
}


def xxh64(data, seed=42):
    def rotate(x, bits):
        return ((x & MASK) << bits | (x & MASK) >> (64 - bits)) & MASK

    def mix(lane, word):
        return rotate(lane + word * P2, 31) * P1 & MASK

    def take(size):
        nonlocal rest
        word, rest = int.from_bytes(rest[:size], "little"), rest[size:]
        return word

    rest, h = data, seed + P5
    if len(data) >= 32:
        lanes = [seed + P1 + P2, seed + P2, seed, seed - P1]
        while len(rest) >= 32:
            lanes = [mix(lane, take(8)) for lane in lanes]
        h = sum(map(rotate, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            h = (h ^ mix(0, lane)) * P1 + P4
    h += len(data)
    while len(rest) >= 8:
        h = rotate(h ^ mix(0, take(8)), 27) * P1 + P4
    if len(rest) >= 4:
        h = rotate(h ^ take(4) * P1, 23) * P2 + P3
    while rest:
        h = rotate(h ^ take(1) * P5, 11) * P1
    h &= MASK
    h = (h ^ h >> 33) * P2 & MASK
    h = (h ^ h >> 29) * P3 & MASK
    return ((h ^ h >> 32) + 2**63) % 2**64 - 2**63


@dataclass
class Logs:
    """A random schema. Rows are (label, dense values, categorical values), None for missing."""

    rng: random.Random
    dense: dict  # name -> Arrow type
    categorical: dict
    transform: str
    pools: list

    @staticmethod
    def random(seed, dense=None, categorical=None, values=300):
        rng = random.Random(seed)
        dense = rng.choice([0, 1, 3, 6]) if dense is None else dense
        kinds = [
            "string",
            *rng.choices([*EDGES, "string"], k=(categorical or rng.randint(1, 6)) - 1),
        ]

        def value(kind):
            if kind == "string":
                return "".join(rng.choices('abc,\n"é ', k=rng.choice([1, 3, 8, 12, 33, 70])))
            return rng.randint(int(np.iinfo(kind).min), int(np.iinfo(kind).max))

        pools = [
            [value(kind) for _ in range(rng.randint(0, values))] + EDGES[kind] for kind in kinds
        ]
        for pool in pools:
            rng.shuffle(pool)
        return Logs(
            rng,
            {f"x {n}": rng.choice(["float64", "float32", "int64"]) for n in range(dense)},
            {f'c"{n},é': kind for n, kind in enumerate(kinds)},
            rng.choice(["signed-log1p", "log3", "none"]),
            pools,
        )

    def days(self, *day_rows):
        """Each call favours other values, as time does."""
        rng = self.rng
        pools = [rng.sample(pool, len(pool)) for pool in self.pools]
        gaps = [rng.choice([0, 0, 0.1, 0.5, 1]) * (n > 0) for n in range(len(pools))]

        def number(kind):
            value = rng.choice([0, -3, -2.5, -1, 0.25, 60_000, rng.uniform(-50, 50)])
            return None if rng.random() < 0.1 else np.dtype(kind).type(value).item()

        def row():
            values = [
                None if rng.random() < gap else pool[int(len(pool) * rng.random() ** 3)]
                for pool, gap in zip(pools, gaps, strict=True)
            ]
            return rng.random() < 0.3, list(map(number, self.dense.values())), values

        return [[row() for _ in range(rows)] for rows in day_rows]

    def profile(self, path):
        lists = {"dense": [*self.dense], "categorical": [*self.categorical]}
        roles = {"label": "clicked", **lists, "dense_transform": self.transform}
        path.write_text(
            "[columns]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in roles.items())
        )
        return path

    def write(self, folder, days, form, month=3):
        """Each day is two files, whose columns are in an order of their own, beside one unused."""
        types = {"clicked": "bool", **self.dense, **self.categorical, "unused": "string"}
        for number, day in enumerate(days):
            (home := folder / f"dt=2024-{month:02}-{number + 8:02}").mkdir(parents=True)
            for part, rows in enumerate((day[: len(day) // 3], day[len(day) // 3 :])):
                records = [dict(zip(types, (y, *x, *c, "?,\n"), strict=True)) for y, x, c in rows]
                names = self.rng.sample([*types], len(types))
                if form == "parquet":
                    schema = pa.schema([(name, types[name]) for name in names])
                    table = pa.Table.from_pylist(records, schema)
                    pq.write_table(table, home / f"{part}-a1f.parquet", row_group_size=150)
                    continue
                with (home / f"part-{part}.csv").open("w", newline="", encoding="utf-8") as file:
                    writer = csv.DictWriter(file, names)
                    writer.writeheader()
                    writer.writerows(records)
        return folder

    def dense_value(self, x, format):
        if self.transform == "log3":
            x = 0 if x is None and format == "torchrec" else x
            value = 0 if x is None or x <= -3 else math.log(x + 3)
        elif self.transform == "signed-log1p":
            value = math.copysign(math.log1p(abs(x or 0)), x or 0)
        else:
            value = x or 0
        for code in "fe" if format == "binary" else "f":
            (value,) = struct.unpack(code, struct.pack(code, value))
        return value

    def carried(self, days, holdout, frequency_limit):
        """The counts that a run over these days hands on, for the values that it gives no id."""
        rows = [row for day in days[: len(days) - holdout or 1] for row in day]
        rows = rows[: len(rows) * 6 // 7] if len(days) == holdout else rows
        columns = (Counter(map(str, values)) for values in zip(*(r[2] for r in rows), strict=True))
        return [Counter({v: min(n, frequency_limit - 1) for v, n in c.items()}) for c in columns]

    def expected(
        self,
        days,
        earlier=None,
        *,
        frequency_limit,
        format="binary",
        seed=0,
        holdout=1,
        max_ids=None,
        extend=False,
        carried=None,
    ):
        """`carried` has each column's counts from other days."""
        rows = [row for day in days for row in day]
        train = sum(map(len, days[: len(days) - holdout]))
        train = len(rows) * 6 // 7 if len(days) == holdout else train
        dictionaries, unseen = [], []
        for column in range(len(self.categorical)):
            values = [None if row[2][column] is None else str(row[2][column]) for row in rows]
            counts = Counter(filter(None, values[:train]))
            old = earlier["dictionaries"][column] if earlier else []
            for value in counts if carried else ():
                counts[value] += carried[column][value]
            new = [v for v in counts.keys() - {*old} if counts[v] >= frequency_limit]
            new.sort(key=lambda value: (-counts[value], xxh64(value.encode())))
            kept = (old + (new if extend or not earlier else []))[: max_ids and max_ids - 1]
            dictionaries.append(kept)
            present = list(filter(None, values))
            unseen.append(sum(value not in kept for value in present) / max(1, len(present)))
        ids = [{value: n for n, value in enumerate(values, 1)} for values in dictionaries]
        encoded = [
            [int(label), *(self.dense_value(x, format) for x in dense)]
            + [0 if v is None else ids[c].get(str(v), 0) for c, v in enumerate(values)]
            for label, dense, values in rows
        ]
        middle = train + (len(rows) - train) // 2
        order = sorted(range(train), key=lambda n: shuffle_key(n, seed))
        splits = {"train": [encoded[n] for n in order]}
        if holdout:
            splits |= {"test": encoded[train:middle], "validation": encoded[middle:]}
        return {"dictionaries": dictionaries, "unseen": unseen if earlier else None, **splits}


def stored_rows(folder, split, dense):
    """The rows of a split, read from its files as docs/data.md describes them."""
    sizes = json.loads((folder / "model_size.json").read_text()).values()
    if (folder / "day_0_labels.npy").exists():
        days = range(23) if split == "train" else [23]
        kinds = ("labels", "dense", "sparse")
        parts = [np.vstack([np.load(folder / f"day_{d}_{k}.npy") for d in days]) for k in kinds]
        assert [part.dtype.name for part in parts] == ["int32", "float32", "int32"]
        rows = np.hstack(parts).tolist()
        half = len(rows) // 2
        return {"train": rows, "test": rows[:half], "validation": rows[half:]}[split]
    if not (folder / "feature_spec.yaml").exists():
        table = pq.read_table(sorted((folder / split).iterdir()))
        return [list(row.values()) for row in table.to_pylist()]
    columns = [np.fromfile(folder / split / "label.bin", "u1")]
    if dense:
        columns.append(np.fromfile(folder / split / "numerical.bin", "f2").reshape(-1, dense))
    for n, size in enumerate(sizes):
        kind = "i1" if size < 126 else "i2" if size < 32766 else "i4"
        columns.append(np.fromfile(folder / split / f"cat_{n}.bin", kind))
    return np.column_stack([each.astype(float) for each in columns]).tolist()
