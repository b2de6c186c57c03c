"""The rows a second that `load_output` gives one process, beside NumPy reading without checks."""

import json
import time
from statistics import median

import numpy as np

import sparkfit
from benchmarks.bench import FREQUENCY_LIMIT, table
from sparkfit.preprocess.output import FORMATS
from sparkfit.preprocess.output.layout import id_dtype

ROWS, BATCH, ROUNDS = 4_800_000, 4096, 5


def unchecked(folder):
    """The same batches from the binary files, in the stored order."""
    sizes = json.loads((folder / "model_size.json").read_text()).values()
    labels = np.memmap(folder / "train/label.bin", "u1", "r")
    dense = np.memmap(folder / "train/numerical.bin", "f2", "r").reshape(len(labels), -1)
    ids = [
        np.memmap(folder / f"train/cat_{n}.bin", id_dtype(size + 1), "r")
        for n, size in enumerate(sizes)
    ]
    for start in range(0, len(labels), BATCH):
        rows = slice(start, start + BATCH)
        stacked = np.column_stack([column[rows] for column in ids]).astype(np.int64)
        yield labels[rows].astype(np.float32), dense[rows].astype(np.float32), stacked


def rate(batches):
    began = time.perf_counter()
    return sum(len(labels) for labels, *_ in batches) / (time.perf_counter() - began)


def loading(bench):
    def measure(name):
        folder = bench.folder / f"loading-{name}"
        sparkfit.run(bench.days(ROWS), folder, format=name, frequency_limit=FREQUENCY_LIMIT)
        bench.warm([folder])
        data, rates = sparkfit.load_output(folder), {}
        for seed in range(ROUNDS):  # in turns, so that the machine's drift falls on all
            ways = {"stored": data.batches(), "shuffled": data.batches(seed=seed)}
            for way, batches in (ways | {"numpy": unchecked(folder)}).items():
                if way != "numpy" or name == "binary":
                    rates.setdefault(way, []).append(rate(batches))
        return {way: median(each) for way, each in rates.items()}

    found = {
        name: bench.once(f"loading-{name}", lambda name=name: measure(name)) for name in FORMATS
    }
    table(
        ["Format", "Stored order", "With a seed", "NumPy, unchecked"],
        (
            [name, *(f"{each / 1e6:.1f} M" for each in rates.values())]
            for name, rates in found.items()
        ),
    )
