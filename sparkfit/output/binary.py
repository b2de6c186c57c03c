"""NVIDIA's split binary: for each split, a raw file of labels, of dense values and of each id."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from sparkfit.checksums import Span, crc32
from sparkfit.dataset.model import CATEGORICAL, DENSE
from sparkfit.findings import Finding
from sparkfit.output import layout
from sparkfit.output.layout import AGAIN, Block, Check, Checks, DataFile, Encoded
from sparkfit.output.writing import as_bytes, write_at
from sparkfit.units import MIB

DENSE_DTYPE = "float16"
USES_PYARROW = False
SPEC = "feature_spec.yaml"
_ID_FILES = [f"cat_{column}.bin" for column in range(CATEGORICAL)]
_BLOCK_BYTES = MIB


def row_bytes(cardinalities: Sequence[int]) -> int:
    return 1 + 2 * DENSE + sum(map(layout.id_bytes, cardinalities))


def write_part(folder: Path, offset: int, rows: Encoded) -> list[Span]:
    spans, columns = [], (rows.labels, rows.dense, *rows.ids)
    for name, column in zip(("label.bin", "numerical.bin", *_ID_FILES), columns, strict=True):
        start = offset * column[:1].nbytes
        write_at(folder / name, [(start, column)])
        spans.append(Span(folder / name, start, column.nbytes, crc32(as_bytes(column))))
    return spans


def finish(folder: Path, sizes: Sequence[int]) -> list[Path]:
    import yaml

    (folder / SPEC).write_text(yaml.safe_dump(_feature_spec(sizes)))
    return [folder / SPEC, *layout.write_sizes(folder, sizes)]


def _feature_spec(sizes: Sequence[int]) -> dict[str, Any]:
    """NVIDIA's loader accepts the mappings `train` and `test` only, so validation has none."""
    dense = [f"num_{column}" for column in range(DENSE)]
    features: dict[str, Any] = {
        name: {"cardinality": size + 1, "dtype": layout.id_dtype(size + 1)}
        for name, size in zip(_ID_FILES, sizes, strict=True)
    }
    features |= {name: {"dtype": "float16"} for name in dense} | {"label": {"dtype": "bool"}}
    files = {"numerical.bin": dense, "label.bin": ["label"]}
    files |= {name: [name] for name in _ID_FILES}
    return {
        "channel_spec": {"categorical": _ID_FILES, "label": ["label"], "numerical": dense},
        "feature_spec": features,
        "metadata": {},
        "source_spec": {
            split: [
                {"features": list(names), "files": [f"{split}/{file}"], "type": "split_binary"}
                for file, names in files.items()
            ]
            for split in ("train", "test")
        },
    }


def plan_checks(folder: Path, check_bytes: int) -> Checks | None:
    from sparkfit.output.feature_spec import read_spec

    if not (folder / SPEC).exists():
        return None
    files, findings = read_spec(folder / SPEC)
    checks, rows = list[Check](), {}
    for split in dict.fromkeys(file.split for file in files):
        members = [file for file in files if file.split == split]
        if absent := [file.path for file in members if not file.path.is_file()]:
            message = f"{split} lacks {len(absent)} of its {len(members)} files, first {absent[0]}."
            findings.append(Finding.error("file-missing", message, AGAIN))
        sizes = {file: file.path.stat().st_size for file in members if file.path not in absent}
        counts = [size // _width(file) for file, size in sizes.items()]
        rows[split] = max(counts, key=counts.count, default=0)
        for file, size in sizes.items():
            count, spare = divmod(size, width := _width(file))
            if spare or count != rows[split]:
                message = (
                    f"{file.path} has {size:,} bytes, which is {count:,} rows"
                    f"{' and a part of one' * bool(spare)}. Most of {split} has {rows[split]:,}."
                )
                findings.append(Finding.error("row-count", message, AGAIN))
            step = max(1, check_bytes // width)
            for start, stop in pairwise([*range(0, count, step), count]):
                checks.append(Check(file, start, stop, range(start * width, stop * width), _read))
        if sizes and not rows[split]:
            findings.append(layout.empty_split(folder, split))
    return Checks(checks, rows, findings)


def _read(check: Check) -> Iterator[Block]:
    import numpy as np

    features, width = check.file.features, _width(check.file)
    step, dtype = max(1, _BLOCK_BYTES // width), features[0].dtype
    buffer = np.empty((step, len(features)), "uint8" if dtype == "bool" else dtype)
    with check.file.path.open("rb") as file:
        file.seek(check.offsets.start)
        for row in range(check.start, check.stop, step):
            values = buffer[: check.stop - row]
            if file.readinto(values.data) != values.nbytes:
                raise ValueError("it shrank while it was read")
            yield Block(row, features, values)


def _width(file: DataFile) -> int:
    import numpy as np

    return len(file.features) * np.dtype(file.features[0].dtype).itemsize
