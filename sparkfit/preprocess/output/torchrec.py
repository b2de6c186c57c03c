"""TorchRec's day files: day_N_labels.npy, day_N_dense.npy and day_N_sparse.npy.

Its trainer opens exactly 24 days. So train is cut into 23 equal ones, and day 23 is test followed
by validation.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product

from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, ceil_div
from sparkfit.preprocess.output import layout, raw
from sparkfit.preprocess.output.layout import Array, Check, Checks, DataFile, Encoded, Shape, Splits
from sparkfit.preprocess.output.raw import Stored
from sparkfit.preprocess.schema import CATEGORICAL, Schema
from sparkfit.storage.checksums import Span
from sparkfit.storage.places import Place, each_near

DENSE_DTYPE = "float32"
LOGS_MISSING = True
BUFFER_BYTES = 0
TRAIN_DAYS = 23
_HEADER_BYTES = 128  # documented: np.save pads its header to this, for any two dimensions
_TYPES = {"labels": "<i4", "dense": "<f4", "sparse": "<i4"}
_BLOCK_BYTES = MIB


def row_bytes(schema: Schema, cardinalities: Sequence[int], distinct: float = 0) -> int:
    return 4 * (1 + len(schema.dense) + len(schema.categorical)) + layout.kept_bytes(schema)


def _days(rows: dict[str, int], split: str) -> Iterator[tuple[int, int, range]]:
    """Yield each day that holds rows of a split, the first of them in that day, and their range."""
    if split != "train":
        yield TRAIN_DAYS, rows["test"] if split == "validation" else 0, range(rows[split])
        return
    for day in range(TRAIN_DAYS):
        yield day, 0, range(*(rows["train"] * n // TRAIN_DAYS for n in (day, day + 1)))


def _name(day: int, kind: str) -> str:
    return f"day_{day}_{kind}.npy"


def _kinds(shape: Shape) -> dict[str, tuple[str, int]]:
    """Each file of a day, with the type of its values and how many a row has."""
    widths = {"dense": shape.dense, "sparse": len(shape.sizes)}
    return {kind: (name, widths.get(kind, 1)) for kind, name in (_TYPES | shape.kept_types).items()}


def _headers(shape: Shape) -> Iterator[tuple[str, Array, int]]:
    """Yield each file's name, header and size."""
    import numpy as np
    from numpy.lib.format import write_array_header_1_0

    days = {d: at + len(rows) for s in shape.rows for d, at, rows in _days(shape.rows, s)}
    for day, rows in days.items():
        for kind, (name, width) in _kinds(shape).items():
            dtype = np.dtype(name)
            fields = {"descr": dtype.str, "fortran_order": False, "shape": (rows, width)}
            write_array_header_1_0(header := io.BytesIO(), fields)
            size = _HEADER_BYTES + dtype.itemsize * rows * width
            yield _name(day, kind), np.frombuffer(header.getvalue(), np.uint8), size


def write(folder: Place, shape: Shape, split: str, at: int, rows: Encoded) -> list[Span]:
    import numpy as np

    spans, step = [], max(1, _BLOCK_BYTES // len(rows.ids))
    for day, first, held in _days(shape.rows, split):
        ours = range(max(held.start, at), min(held.stop, at + len(rows.labels)))
        here = slice(ours.start - at, ours.start - at + len(ours))
        row = first + ours.start - held.start
        # Stacking so few rows stays in the cache.
        few = ([column[here][w] for column in rows.ids] for w in layout.windows(len(ours), step))
        files: list[Iterable[Array]] = [[rows.labels[here].astype(np.int32)], [rows.dense[here]]]
        files.append(np.stack(columns, axis=1, dtype=np.int32) for columns in few)
        files += [[column[here]] for column in rows.kept]
        for kind, blocks in zip(_kinds(shape), files, strict=True):
            spans += raw.write_rows(folder / _name(day, kind), blocks, row, _HEADER_BYTES)
    return spans


def finish(folder: Place, shape: Shape) -> list[Span]:
    spans = each_near(folder, lambda f: raw.write_rows(folder / f[0], [f[1]], 0), _headers(shape))
    return [*chain.from_iterable(spans), *layout.write_sizes(folder, shape)]


def advise(shape: Shape) -> list[Finding]:
    sizes = ",".join(str(size + 1) for size in shape.sizes)
    message = "TorchRec takes each id modulo its table's size, so give dlrm_main.py exactly"
    message += f" --num_embeddings_per_feature {sizes}"
    if len(shape.sizes) != CATEGORICAL:  # dlrm_main.py cannot load those.
        message = f"The embedding tables need these numbers of rows: {sizes}"
    elif "test" not in shape.rows:
        message = f"There is no day {TRAIN_DAYS}, which dlrm_main.py opens. {message}"
    return [Finding.info("torchrec-tables", message)]


def stretches(data: Stored, split: str) -> list[range]:
    days = (held for *_, held in _days(data.shape.rows, split))
    return [each for held in days for each in layout.cut_range(held, data.shape.block_rows)]


def read(data: Stored, split: str, rows: range, kept: Sequence[int]) -> Iterator[Sequence[Array]]:
    day, first, held = next(each for each in _days(data.shape.rows, split) if rows.start in each[2])
    in_day = range(first + rows.start - held.start, first + rows.stop - held.start)
    kinds, wanted = _kinds(data.shape), [*_TYPES, *map(layout.kept_name, kept)]
    # These rows are wide, and are checked and shuffled faster while they are in the CPU's cache.
    parts = layout.cut_range(in_day, ceil_div(data.shape.block_rows, 3))

    def load(item: tuple[range, str]) -> Array:
        return data.rows(_name(day, item[1]), *kinds[item[1]], item[0], _HEADER_BYTES)

    arrays = each_near(data.folder, load, product(parts, wanted))
    for _ in parts:
        labels, dense, ids, *carried = islice(arrays, len(wanted))
        yield labels.ravel(), dense, ids, *(column.ravel() for column in carried)


def plan_checks(folder: Place, splits: Splits) -> Checks | None:
    if not ((folder / layout.SIZES).exists() and any(folder.glob(layout.DAY_FILES))):
        return None
    features = layout.numbered_features(folder)
    by_kind = {
        kind: tuple(f._replace(dtype=_TYPES[kind]) for f in features if f.channel == channel)
        for kind, channel in zip(_TYPES, ("label", "numerical", "categorical"), strict=True)
    }
    days = range(TRAIN_DAYS + 1 if "test" in splits else TRAIN_DAYS)
    paths = [folder / _name(day, kind) for day in days for kind in _TYPES]
    if absent := [path for path in paths if not path.is_file()]:
        message = f"{len(absent)} of the {len(paths)} day files are missing, first {absent[0]}."
        return Checks([], {}, [Finding.error("file-missing", message, layout.AGAIN)])
    labels = (folder / _name(day, "labels") for day in days)
    counts = [max(0, path.stat().st_size - _HEADER_BYTES) // 4 for path in labels]
    rows = {"train": sum(counts[:TRAIN_DAYS])}
    for held_out in counts[TRAIN_DAYS:]:
        test = min(splits["test"], held_out) or held_out // 2
        rows |= {"test": test, "validation": held_out - test}
    sizes = tuple(each.cardinality - 1 for each in by_kind["sparse"])

    def misfit(file: tuple[str, Array, int]) -> Place | None:
        name, header, size = file
        if (path := folder / name).stat().st_size != size:
            return path
        return path if (raw.read_at(path, "uint8", 0, len(header)) != header).any() else None

    headers = _headers(Shape(len(by_kind["dense"]), sizes, rows))
    for path in filter(None, each_near(folder, misfit, headers)):
        message = f"The header or the size of {path} does not fit the other day files."
        return Checks([], rows, [Finding.error("row-count", message, layout.AGAIN)])
    checks = list[Check]()
    for split in rows:
        for day, first, held in _days(rows, split):
            for kind in filter(by_kind.get, by_kind):  # There may be no dense column.
                file = DataFile(split, folder / _name(day, kind), by_kind[kind])
                checks += raw.checks(file, held, _HEADER_BYTES + first * raw.row_bytes(file))
    return Checks(checks, rows, [layout.empty_split(folder, s) for s in rows if not rows[s]])
