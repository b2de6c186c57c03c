"""TorchRec's day files: day_N_labels.npy, day_N_dense.npy and day_N_sparse.npy.

Its trainer opens exactly 24 days. So train is cut into 23 equal ones, and day 23 is test followed
by validation.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sparkfit.checksums import Span
from sparkfit.dataset.schema import CATEGORICAL, Schema
from sparkfit.findings import Finding
from sparkfit.output import layout, raw
from sparkfit.output.layout import Array, Check, Checks, DataFile, Encoded, Shape
from sparkfit.output.writing import write_span
from sparkfit.units import MIB

DENSE_DTYPE = "float32"
LOGS_MISSING = True
BUFFER_BYTES = 0
_TRAIN_DAYS = 23
_HEADER_BYTES = 128  # documented: np.save pads its header to this, for any two dimensions
_TYPES = {"labels": "<i4", "dense": "<f4", "sparse": "<i4"}
_BLOCK_BYTES = MIB


def row_bytes(schema: Schema, cardinalities: Sequence[int], distinct: float = 0) -> int:
    return 4 * len(schema.names)


def _stretches(rows: dict[str, int], split: str) -> Iterator[tuple[int, int, range]]:
    """Yield each day that holds rows of a split, the first of them in that day, and their range."""
    if split != "train":
        yield _TRAIN_DAYS, rows["test"] * (split == "validation"), range(rows[split])
        return
    for day in range(_TRAIN_DAYS):
        yield day, 0, range(*(rows["train"] * n // _TRAIN_DAYS for n in (day, day + 1)))


def _path(folder: Path, day: int, kind: str) -> Path:
    return folder / f"day_{day}_{kind}.npy"


def _widths(shape: Shape) -> dict[str, int]:
    return dict(zip(_TYPES, (1, shape.dense, len(shape.sizes)), strict=True))


def _headers(shape: Shape) -> Iterator[tuple[int, str, bytes, int]]:
    """Yield each file's day, kind, header and size."""
    from numpy.lib.format import write_array_header_1_0

    days = {d: at + len(rows) for s in shape.rows for d, at, rows in _stretches(shape.rows, s)}
    for day, rows in days.items():
        for kind, width in _widths(shape).items():
            fields = {"descr": _TYPES[kind], "fortran_order": False, "shape": (rows, width)}
            write_array_header_1_0(header := io.BytesIO(), fields)
            yield day, kind, header.getvalue(), _HEADER_BYTES + 4 * rows * width


def write_part(folder: Path, shape: Shape, split: str, offset: int, rows: Encoded) -> list[Span]:
    import numpy as np

    spans, step = [], max(1, _BLOCK_BYTES // len(rows.ids))  # so that stacking stays in the cache
    for day, first, held in _stretches(shape.rows, split):
        start, stop = max(held.start, offset), min(held.stop, offset + len(rows.labels))
        for row in range(start, stop, step):
            here = slice(row - offset, min(row + step, stop) - offset)
            ids = np.stack([column[here] for column in rows.ids], axis=1, dtype=np.int32)
            arrays = (rows.labels[here].astype(np.int32), rows.dense[here], ids)
            for (kind, width), array in zip(_widths(shape).items(), arrays, strict=True):
                at = _HEADER_BYTES + 4 * width * (first + row - held.start)
                spans += [write_span(_path(folder, day, kind), at, array)] if width else []
    return spans


def finish(folder: Path, shape: Shape) -> list[Span]:
    import numpy as np

    return [
        write_span(_path(folder, day, kind), 0, np.frombuffer(header, np.uint8))
        for day, kind, header, _ in _headers(shape)
    ] + layout.write_sizes(folder, shape)


def advise(shape: Shape) -> list[Finding]:
    sizes = ",".join(str(size + 1) for size in shape.sizes)
    no_test = f"There is no day {_TRAIN_DAYS}, which dlrm_main.py opens. " * (len(shape.rows) == 1)
    message = (
        f"{no_test}TorchRec takes each id modulo its table's size, so give dlrm_main.py exactly"
        f" --num_embeddings_per_feature {sizes}"
    )
    if len(shape.sizes) != CATEGORICAL:  # which dlrm_main.py cannot load
        message = f"The embedding tables need these numbers of rows: {sizes}"
    return [Finding.info("torchrec-tables", message)]


def read_split(folder: Path, shape: Shape, split: str) -> Iterator[Sequence[Array]]:
    for day, first, held in _stretches(shape.rows, split):
        for window in layout.windows(len(held), shape.block_rows):
            rows = slice(first + window.start, first + window.stop)
            labels, dense, ids = (
                raw.read_rows(_path(folder, day, kind), _TYPES[kind], width, rows, _HEADER_BYTES)
                for kind, width in _widths(shape).items()
            )
            yield labels.ravel(), dense, ids


def plan_checks(folder: Path, splits: Sequence[str], check_bytes: int) -> Checks | None:
    if not ((folder / layout.SIZES).exists() and any(folder.glob(layout.DAY_FILES))):
        return None
    features = layout.numbered_features(folder)
    by_kind = {
        kind: tuple(replace(f, dtype=_TYPES[kind]) for f in features if f.channel == channel)
        for kind, channel in zip(_TYPES, ("label", "numerical", "categorical"), strict=True)
    }
    days = range(_TRAIN_DAYS + ("test" in splits))
    paths = [_path(folder, day, kind) for day in days for kind in _TYPES]
    if absent := [path for path in paths if not path.is_file()]:
        message = f"{len(absent)} of the {len(paths)} day files are missing, first {absent[0]}."
        return Checks([], {}, [Finding.error("file-missing", message, layout.AGAIN)])
    counts = [
        max(0, _path(folder, day, "labels").stat().st_size - _HEADER_BYTES) // 4 for day in days
    ]
    rows = {"train": sum(counts[:_TRAIN_DAYS])}
    for held_out in counts[_TRAIN_DAYS:]:
        rows |= {"test": held_out // 2, "validation": held_out - held_out // 2}
    sizes = tuple(each.cardinality - 1 for each in by_kind["sparse"])
    for day, kind, header, size in _headers(Shape(len(by_kind["dense"]), sizes, rows)):
        with (path := _path(folder, day, kind)).open("rb") as stored:
            if (stored.read(_HEADER_BYTES), stored.seek(0, 2)) != (header, size):
                message = f"The header or the size of {path} does not fit the other day files."
                return Checks([], rows, [Finding.error("row-count", message, layout.AGAIN)])
    checks = list[Check]()
    for split in rows:
        for day, first, held in _stretches(rows, split):
            for kind, held_features in filter(lambda item: item[1], by_kind.items()):
                file = DataFile(split, _path(folder, day, kind), held_features)
                offset = _HEADER_BYTES + first * raw.row_bytes(file)
                checks += raw.checks(file, held, offset, check_bytes)
    return Checks(checks, rows, [layout.empty_split(folder, s) for s in rows if not rows[s]])
