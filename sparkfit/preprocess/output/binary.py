"""NVIDIA's split binary: for each split, a raw file of labels, of dense values and of each id."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparkfit.base.findings import Finding
from sparkfit.preprocess.output import layout, raw
from sparkfit.preprocess.output.layout import AGAIN, Array, Check, Checks, Encoded, Shape, Splits
from sparkfit.preprocess.output.writing import write_span
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.checksums import Span, read_span

if TYPE_CHECKING:
    from sparkfit.preprocess.output.blocks import CheckedFiles

DENSE_DTYPE = "float16"
LOGS_MISSING = False
BUFFER_BYTES = 0
SPEC = "feature_spec.yaml"


def row_bytes(schema: Schema, cardinalities: Sequence[int], distinct: float = 0) -> int:
    ids = sum(map(layout.id_bytes, cardinalities))
    return 1 + 2 * len(schema.dense) + ids + layout.kept_bytes(schema)


def _files(shape: Shape) -> dict[str, tuple[str, int]]:
    """Each file of a split, with the type of its values and how many a row has."""
    ids = {f"cat_{n}.bin": (layout.id_dtype(size + 1), 1) for n, size in enumerate(shape.sizes)}
    return {"label.bin": ("uint8", 1), "numerical.bin": (DENSE_DTYPE, shape.dense), **ids}


def write_part(folder: Path, shape: Shape, split: str, offset: int, rows: Encoded) -> list[Span]:
    (folder / split).mkdir(exist_ok=True)
    names = [*_files(shape), *(f"{name}.bin" for name in shape.kept_types)]
    columns = zip(names, (rows.labels, rows.dense, *rows.ids, *rows.kept), strict=True)
    return [
        write_span(folder / split / name, offset * column[:1].nbytes, column)
        for name, column in columns
        if column.size
    ]


def finish(folder: Path, shape: Shape) -> list[Span]:
    import yaml

    (folder / SPEC).write_text(yaml.safe_dump(_feature_spec(shape)))
    return [read_span(folder / SPEC), *layout.write_sizes(folder, shape)]


def _feature_spec(shape: Shape) -> dict[str, Any]:
    """NVIDIA's loader accepts the mappings `train` and `test` only, so validation has none."""
    dense, ids = [f"num_{column}" for column in range(shape.dense)], list(_files(shape))[2:]
    features: dict[str, Any] = {
        name: {"cardinality": size + 1, "dtype": layout.id_dtype(size + 1)}
        for name, size in zip(ids, shape.sizes, strict=True)
    }
    features |= {name: {"dtype": "float16"} for name in dense} | {"label": {"dtype": "bool"}}
    files = {"numerical.bin": dense, "label.bin": ["label"]} | {name: [name] for name in ids}
    return {
        "channel_spec": {"categorical": ids, "label": ["label"], "numerical": dense},
        "feature_spec": features,
        "metadata": {},
        "source_spec": {
            split: [
                {"features": list(names), "files": [f"{split}/{file}"], "type": "split_binary"}
                for file, names in files.items()
                if names
            ]
            for split in list(shape.rows)[:2]
        },
    }


def advise(shape: Shape) -> list[Finding]:
    return []


def stretches(files: Iterable[str], shape: Shape, split: str) -> list[range]:
    rows = range(shape.rows[split])
    return [rows[window] for window in layout.windows(len(rows), shape.block_rows)]


def read(
    files: "CheckedFiles", shape: Shape, split: str, rows: range, kept: Sequence[int]
) -> Iterator[Sequence[Array]]:
    import numpy as np

    def column(name: str, dtype: str, width: int) -> Array:
        return files.rows(f"{split}/{name}", dtype, width, rows)

    labels, dense, *ids = (column(name, *form) for name, form in _files(shape).items())
    carried = (column(f"{layout.kept_name(n)}.bin", shape.kept[n], 1).ravel() for n in kept)
    yield labels.ravel(), dense, np.hstack(ids), *carried


def plan_checks(folder: Path, splits: Splits, check_bytes: int) -> Checks | None:
    from sparkfit.preprocess.output.feature_spec import read_spec

    if not (folder / SPEC).exists():
        return None
    files, findings = read_spec(folder / SPEC, list(splits)[:2])
    checks, rows = list[Check](), {}
    for split in dict.fromkeys(file.split for file in files):
        members = [file for file in files if file.split == split]
        if absent := [file.path for file in members if not file.path.is_file()]:
            message = f"{split} lacks {len(absent)} of its {len(members)} files, first {absent[0]}."
            findings.append(Finding.error("file-missing", message, AGAIN))
        sizes = {file: file.path.stat().st_size for file in members if file.path not in absent}
        counts = [size // raw.row_bytes(file) for file, size in sizes.items()]
        rows[split] = max(counts, key=counts.count, default=0)
        for file, size in sizes.items():
            count, spare = divmod(size, raw.row_bytes(file))
            if spare or count != rows[split]:
                message = (
                    f"{file.path} has {size:,} bytes, which is {count:,} rows"
                    f"{' and a part of one' if spare else ''}. Most of {split} has {rows[split]:,}."
                )
                findings.append(Finding.error("row-count", message, AGAIN))
            checks += raw.checks(file, range(count), 0, check_bytes)
        if sizes and not rows[split]:
            findings.append(layout.empty_split(folder, split))
    return Checks(checks, rows, findings)
