"""Generate day files that resemble the Terabyte logs from a seed. No value in them is Criteo's.

Integers follow a log-normal distribution and categorical values a power law, both fitted to each
column of real rows. A marker file records the size and modification time of each file written, so
that a later sample replaces only generated files, and never real data.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.units import human
from sparkfit.preprocess.input.dataset import ROW_BYTES
from sparkfit.preprocess.input.days import is_day
from sparkfit.preprocess.input.source import Source
from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.schema import CATEGORICAL, DENSE
from sparkfit.storage.files import remove, writing
from sparkfit.storage.locations import is_url
from sparkfit.storage.places import Place, children, listed, place

MARKER = ".sparkfit-sample.json"
FORMAT = 1
MAX_DAYS = 1000

_BLOCK_ROWS = 8192
_QUANTILES = 2**12

_CLICKS = 0.028  # measured: the click rate of 32,768 real rows
# Measured on the same rows, for each integer column: the share that is missing, the least value,
# and the mean and standard deviation of ln(x - least + 0.5).
_INTEGERS = (
    (0.23, 0, 2.2, 1.3),
    (0.09, 0, 5.1, 1.6),
    (0.26, 0, 1.4, 1.1),
    (0.47, 0, 3.5, 1.8),
    (0.42, 0, 1.9, 1.3),
    (0.08, 0, -0.3, 0.9),
    (0.03, 0, -0.6, 0.3),
    (0.0, -1, 2.5, 2.1),
    (0.0, 0, 1.5, 1.5),
    (0.08, 0, -0.5, 0.4),
    (0.42, 0, 1.0, 0.8),
    (0.02, 0, 7.7, 2.7),
    (0.26, 0, 1.7, 1.1),
)
# Each categorical column has (missing, commonest, s, q, n):
# - Measured: `missing` is the share of rows with no value, and `commonest` is the share that has
#   the most frequent value.
# - Fitted to the distinct values of those rows and to the published cardinalities: there are n
#   other values, and the r-th of them has the weight (r + q)^-s.
_CATEGORIES = (
    (0.03, 0.26, 1.05, 0.2, 713_000_000),
    (0.00, 0.09, 1.87, 110, 36_500),
    (0.00, 0.03, 2.17, 560, 17_200),
    (0.00, 0.29, 1.50, 2.5, 7_390),
    (0.00, 0.21, 1.27, 1.6, 20_200),
    (0.00, 0.88, 1.33, 0.51, 2),
    (0.00, 0.04, 1.99, 210, 7_070),
    (0.00, 0.09, 2.04, 16, 1_430),
    (0.00, 0.52, 2.51, 0.2, 61),
    (0.03, 0.26, 1.10, 0.51, 368_000_000),
    (0.03, 0.26, 1.52, 19, 3_520_000),
    (0.00, 0.24, 1.68, 310, 325_000),
    (0.00, 0.35, 3.22, 0.26, 9),
    (0.43, 0.43, 1.79, 29, 2_210),
    (0.00, 0.09, 2.34, 120, 11_300),
    (0.43, 0.43, 3.21, 2.3, 125),
    (0.43, 0.42, 2.06, 2.7, 2),
    (0.00, 0.51, 2.04, 2.2, 971),
    (0.00, 0.52, 1.26, 1.1, 13),
    (0.03, 0.26, 1.04, 0.14, 1_300_000_000),
    (0.03, 0.26, 1.22, 3.1, 92_800_000),
    (0.03, 0.26, 1.07, 0.38, 572_000_000),
    (0.43, 0.26, 1.31, 21, 432_000),
    (0.00, 0.03, 2.41, 440, 12_500),
    (0.00, 0.48, 3.02, 0.87, 102),
    (0.00, 0.33, 2.73, 0.4, 34),
)


def write_sample(directory: str | Path, rows: int, days: int = 24, seed: int = 0) -> list[Place]:
    """Write `rows` rows as day_0, day_1 and so on, replacing any earlier sample in `directory`.

    Each day gets at least two rows, so a very small sample has fewer days than were asked for.
    """
    if rows < 1 or seed < 0 or not 1 <= days <= MAX_DAYS:
        fix = f"Give at least 1 row, 1 to {MAX_DAYS:,} days, and a seed of 0 or more."
        raise UsageError(f"Cannot sample {rows:,} rows over {days:,} days from seed {seed}. {fix}")
    folder = place(directory) if is_url(str(directory)) else Path(directory).expanduser()
    days = max(1, min(days, rows // 2))
    paths = [folder / f"day_{day}" for day in range(days)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        earlier = _earlier_sample(listed(folder))
        if isinstance(folder, Path) and (free := shutil.disk_usage(folder).free) < rows * ROW_BYTES:
            need = f"{rows:,} rows take {human(rows * ROW_BYTES)}"
            fix = "Ask for fewer rows, or use another disk."
            raise SparkfitError(f"{need}, and {folder} has {human(free)} free. {fix}")
        remove(earlier)
        marker: dict[str, Any] = {"format": FORMAT, "rows": rows, "seed": seed, "files": {}}
        try:
            for path in _write_days(paths, rows, seed):
                marker["files"][path.name] = _stamp(path)
        finally:
            (folder / MARKER).write_text(json.dumps(marker) + "\n")
    except OSError as error:
        cause = f"Cannot write a sample to {folder}: {error.strerror}."
        raise UsageError(f"{cause} Use another folder.") from None
    return paths


def is_sample(source: Source) -> bool:
    """Tell whether `write_sample` made these files, by size only, as copying changes times."""
    paths = {file.place: file.size for file in source.files}
    stamps = _stamps(place(source.files[0].path).parent)
    return all(stamps.get(path.name, [None])[0] == size for path, size in paths.items())


def _stamp(path: Place) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def _stamps(folder: Place) -> dict[str, list[int]]:
    """Read the size and modification time of each generated file from the folder's marker."""
    if not (path := folder / MARKER).is_file():
        return {}
    try:
        marker = json.loads(read_bytes(path))
        if marker["format"] != FORMAT:
            cause = f"has format {marker['format']!r}, and this sparkfit reads format {FORMAT}"
            raise UsageError(f"{path} {cause}. Upgrade sparkfit, or delete that file.")
        return {name: [size, mtime] for name, (size, mtime) in marker["files"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}  # With a damaged marker, no file counts as generated.


def _earlier_sample(folder: Place) -> list[Place]:
    """List the folder's day files, or raise UsageError if any of them may be real data."""
    stamps, days = _stamps(folder), list(filter(is_day, children(folder)))
    for path in days:
        if stamps.get(path.name) != _stamp(path):
            cause = "was not written by `sparkfit sample`, or has changed since"
            raise UsageError(f"{path} {cause}, and is left as it is. Use another folder.")
    return days


def _write_days(paths: list[Place], rows: int, seed: int) -> Iterator[Place]:
    """Yield each one once it is whole."""
    integers, done = _integer_texts(), 0
    for day, path in enumerate(paths):
        rng = np.random.default_rng([seed, day])
        end = rows * (day + 1) // len(paths)
        with writing(path) as file:
            while count := min(_BLOCK_ROWS, end - done):
                file.write(_block(rng, count, integers))
                done += count
        yield path


def _integer_texts() -> Array:
    """Tabulate each column's quantiles as text: a tab and up to 7 digits, NUL-padded to 8 bytes."""
    scores = np.array([NormalDist().inv_cdf((n + 0.5) / _QUANTILES) for n in range(_QUANTILES)])
    table = np.full((DENSE, _QUANTILES), b"\t", "S8")
    for texts, (missing, least, mean, deviation) in zip(table, _INTEGERS, strict=True):
        filled = round(_QUANTILES * (1 - missing))
        picked = scores[np.linspace(0, _QUANTILES - 1, filled).astype(int)]
        values = np.minimum(np.exp(mean + deviation * picked), 10**7 - 1).astype(int) + least
        texts[:filled] = [b"\t%d" % value for value in values.tolist()]
    return table.view(np.uint64)


def _block(rng: np.random.Generator, count: int, integers: Array) -> bytes:
    """Generate `count` lines. They are built at a fixed width, and the NUL padding is removed."""
    field = [("tab", "u1"), ("digits", "u8")]
    line = [("label", "u1"), ("dense", "u8", DENSE), ("hashes", field, CATEGORICAL), ("end", "u1")]
    lines: Array = np.empty(count, line)
    lines["label"] = ord("0") + (rng.random(count) < _CLICKS)
    picks = rng.integers(0, _QUANTILES, (count, DENSE), np.uint16)
    lines["dense"] = integers.take(picks + _QUANTILES * np.arange(DENSE))

    # Columns with the same share of missing values use the same random draw. As in the real logs,
    # they are then missing, or have their commonest value, in the same rows.
    draws: dict[float, Array] = {}
    digits = np.empty((CATEGORICAL, count), np.uint64)
    for column, (missing, commonest, s, q, n) in enumerate(_CATEGORIES):
        key = missing or column
        draw = draws[key] if key in draws else draws.setdefault(key, rng.random(count))
        low, high = q ** (1 - s), (n + q) ** (1 - s)
        rank = (low + (high - low) * rng.random(count)) ** (1 / (1 - s)) - q + 1
        ranks = np.clip(rank, 1, n).astype(np.uint32) * (draw >= missing + commonest)
        hexed = _scramble(ranks, column).tobytes().hex().encode()
        np.multiply(np.frombuffer(hexed, np.uint64), draw >= missing, out=digits[column])
    lines["hashes"]["tab"] = ord("\t")
    lines["hashes"]["digits"] = digits.T
    lines["end"] = ord("\n")
    return lines.tobytes().translate(None, b"\0")


def _scramble(ranks: Array, column: int) -> Array:
    """Turn ranks into hash-like values, by a one-to-one map that differs for each column."""
    values = ranks + np.uint32((column + 1) * 0x9E3779B9 % 2**32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        values ^= values >> 16
        values *= np.uint32(factor)
    values ^= values >> 16
    return values
