"""Parquet with NVIDIA's column names: a folder of files for each split, and model_size.json."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap

from sparkfit.base.findings import Finding
from sparkfit.base.units import KIB, MIB
from sparkfit.preprocess.output import layout
from sparkfit.preprocess.output.layout import Array, Block, Check, Checks, Encoded, Shape, Splits
from sparkfit.preprocess.output.raw import Stored
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.checksums import Span
from sparkfit.storage.files import writing
from sparkfit.storage.places import Place, each_near, files_in

DENSE_DTYPE = "float32"
LOGS_MISSING = False
BUFFER_BYTES = 48 * MIB  # measured, with the loading of pyarrow
_CRITEO_ROW_BYTES = 40  # measured: the footprints in benchmarks/model.py
_BATCH_ROWS = 32_768

finish = layout.write_sizes


def row_bytes(schema: Schema, cardinalities: Sequence[int], distinct: float) -> float:
    if schema.is_criteo:
        return _CRITEO_ROW_BYTES + 4 * distinct  # Each of those is in a dictionary page.
    # At worst no value repeats, and Parquet stores each in a dictionary and a code for it too.
    ids = (layout.id_bytes(each) + (2 if each > 2**15 else 0) for each in cardinalities)
    return 1 + 6 * len(schema.dense) + sum(ids) + 1.25 * layout.kept_bytes(schema)


def _name(split: str, offset: int) -> str:
    """A file is named by its first row, so that the order of names is the order of rows."""
    return f"{split}/part-{offset:012}.parquet"


def write(folder: Place, shape: Shape, split: str, at: int, rows: Encoded) -> list[Span]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = (column.astype("int32", copy=False) for column in rows.ids)
    columns = [rows.labels.astype("int32"), *rows.dense.T, *ids, *rows.kept]
    table = pa.table(columns, names=[*shape.columns, *shape.kept_types])
    (folder / split).mkdir(exist_ok=True)
    with writing(folder / _name(split, at)) as file:
        pq.write_table(table, file)
    return [file.span]


def advise(shape: Shape) -> list[Finding]:
    return []


def stretches(data: Stored, split: str) -> list[range]:
    matches = (re.fullmatch(rf"{split}/part-(\d+)\.parquet", name) for name in data.sizes)
    firsts = sorted(int(match[1]) for match in matches if match)
    return list(starmap(range, pairwise([*firsts, data.shape.rows[split]])))


def read(data: Stored, split: str, rows: range, kept: Sequence[int]) -> Iterator[Sequence[Array]]:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    shape, name = data.shape, _name(split, rows.start)
    carried = {layout.kept_name(n): shape.kept[n] for n in kept}
    parquet = pq.ParquetFile(pa.BufferReader(data.read(name, 0, data.sizes[name])))
    for batch in parquet.iter_batches(shape.block_rows, columns=[*shape.columns, *carried]):
        labels, *features = (batch[each].to_numpy() for each in shape.columns)
        dense = np.reshape(features[: shape.dense], (shape.dense, len(labels))).T
        others = (batch[n].to_numpy(zero_copy_only=False).astype(t) for n, t in carried.items())
        yield labels, np.ascontiguousarray(dense), np.column_stack(features[shape.dense :]), *others


def plan_checks(folder: Place, splits: Splits) -> Checks | None:
    if not (folder / layout.SIZES).exists() or any(folder.glob("*/*.bin")):
        return None
    features = layout.numbered_features(folder)
    checks, findings, rows = [], [], dict.fromkeys(splits, 0)
    for split in rows:
        damaged = []
        paths = files_in(folder / split, "[!._]*.parquet")
        for path, count in zip(paths, each_near(folder, _count_rows, paths), strict=True):
            if isinstance(count, Finding):
                damaged.append(count)
                continue
            file, offsets = layout.DataFile(split, path, features), range(path.stat().st_size)
            checks.append(Check(file, range(rows[split], rows[split] + count), offsets, _read))
            rows[split] += count
        findings += damaged if damaged or rows[split] else [layout.empty_split(folder, split)]
    return Checks(checks, rows, findings)


def _count_rows(path: Place) -> int | Finding:
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            return int(pq.read_metadata(file).num_rows)
    except (OSError, ValueError) as error:
        return layout.unreadable(path, error)


def _read(check: Check) -> Iterator[Block]:
    import pyarrow.parquet as pq

    row = check.rows.start
    with check.file.path.open("rb") as file:
        parquet = pq.ParquetFile(file, buffer_size=64 * KIB, pre_buffer=False)
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            for feature in check.file.features:
                if batch.schema.names.count(feature.name) != 1:
                    raise ValueError(f"it must have one column {feature.name}")
                column = batch.column(feature.name)
                values = column.to_numpy(zero_copy_only=False)  # A null becomes NaN.
                floats = feature.channel == "numerical" or column.null_count
                if values.dtype.kind not in ("biuf" if floats else "biu"):
                    raise ValueError(f"its column {feature.name} has type {column.type}")
                yield row, (feature,), values[:, None]
            row += batch.num_rows
