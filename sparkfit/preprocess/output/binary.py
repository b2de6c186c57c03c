"""NVIDIA's split binary: for each split, a raw file of labels, of dense values and of each id."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output import layout, raw
from sparkfit.preprocess.output.layout import (
    AGAIN,
    SIZES,
    Array,
    Channel,
    Check,
    Checks,
    DataFile,
    Encoded,
    Feature,
    Shape,
    Splits,
    read_sizes,
)
from sparkfit.preprocess.output.raw import CheckedFiles, write_span
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.checksums import Span, read_span

DENSE_DTYPE = "float16"
LOGS_MISSING = False
BUFFER_BYTES = 0
SPEC = "feature_spec.yaml"  # NVIDIA's loader finds the files with it.
_KINDS: dict[Channel, str] = {"label": "b", "numerical": "f", "categorical": "iu"}  # numpy's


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
    files: CheckedFiles, shape: Shape, split: str, rows: range, kept: Sequence[int]
) -> Iterator[Sequence[Array]]:
    import numpy as np

    def column(name: str, dtype: str, width: int) -> Array:
        return files.rows(f"{split}/{name}", dtype, width, rows)

    labels, dense, *ids = (column(name, *form) for name, form in _files(shape).items())
    carried = (column(f"{layout.kept_name(n)}.bin", shape.kept[n], 1).ravel() for n in kept)
    yield labels.ravel(), dense, np.hstack(ids), *carried


def plan_checks(folder: Path, splits: Splits, check_bytes: int) -> Checks | None:

    if not (folder / SPEC).exists():
        return None
    files, findings = _read_spec(folder / SPEC, list(splits)[:2])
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


def _read_spec(path: Path, required: Sequence[str]) -> tuple[list[DataFile], list[Finding]]:
    """Return the files of every split, and findings on where the spec contradicts itself."""
    import yaml

    folder = path.parent
    try:
        spec = yaml.safe_load(read_bytes(path))
        features = _features(spec)
        splits = {str(name): entries for name, entries in spec["source_spec"].items()}
        files = [
            file
            for split in dict.fromkeys([*required, *splits])
            for file in _split_files(folder, split, splits[split], features)
        ]
    except KeyError as error:
        raise UsageError(f"{path} lacks {error}. Restore it, or preprocess again.") from None
    except (yaml.YAMLError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is not a usable feature spec: {error}. Correct it.") from None
    if "validation" not in splits and (folder / "validation").is_dir():
        # NVIDIA's loader accepts no such mapping, so the folder is written but not listed.
        files += [
            replace(file, split="validation", path=folder / "validation" / file.path.name)
            for file in files
            if file.split == "test"
        ]
    return files, _contradictions(path, [f for f in features.values() if f.cardinality])


def _features(spec: Any) -> dict[str, Feature]:
    import numpy as np

    if not isinstance(spec, dict):
        raise ValueError("it is not a mapping")
    features = {}
    for channel, kinds in _KINDS.items():
        for name in spec["channel_spec"][channel]:
            entry = spec["feature_spec"][name]
            dtype = np.dtype(entry["dtype"]) if isinstance(entry["dtype"], str) else None
            if dtype is None or dtype.kind not in kinds:
                raise ValueError(f"{name} is a {channel} feature and cannot have type {dtype}")
            cardinality = entry.get("cardinality") if channel == "categorical" else 0
            if channel == "categorical" and (type(cardinality) is not int or cardinality < 1):
                raise ValueError(f"{name} needs a cardinality, a whole number of 1 or more")
            if name in features:
                raise ValueError(f"channel_spec lists {name} twice")
            features[name] = Feature(str(name), channel, dtype.name, cardinality)
    if len(spec["channel_spec"]["label"]) != 1:
        raise ValueError("it must have exactly one label")
    return features


def _split_files(
    folder: Path, split: str, entries: Any, features: dict[str, Feature]
) -> list[DataFile]:
    files = []
    for entry in entries:
        held = tuple(features[name] for name in entry["features"])
        if entry["type"] != "split_binary" or len(entry["files"]) != 1:
            raise ValueError(f"each entry of {split} must be of type split_binary, with one file")
        if len({(feature.channel, feature.dtype) for feature in held}) != 1:
            raise ValueError(f"{entry['files'][0]} must hold features of one channel and type")
        files.append(DataFile(split, folder / entry["files"][0], held))
    listed = [feature for file in files for feature in file.features]
    for feature in features.values():
        if (times := listed.count(feature)) != 1:
            raise ValueError(f"{split} lists {feature.name} {times} times, not once")
    return files


def _contradictions(path: Path, categorical: list[Feature]) -> list[Finding]:
    import numpy as np

    findings = [
        Finding.error(
            "id-type",
            f"{feature.name} has cardinality {feature.cardinality:,}, but its type {feature.dtype} "
            f"holds ids only up to {np.iinfo(feature.dtype).max:,}. Larger ids have wrapped.",
            "Preprocess again with a wider type.",
        )
        for feature in categorical
        if feature.cardinality - 1 > np.iinfo(feature.dtype).max
    ]
    if path.with_name(SIZES).exists():
        declared = [feature.cardinality for feature in categorical]
        if [size + 1 for size in read_sizes(path.parent).values()] != declared:
            findings.append(
                Finding.warning(
                    "model-size",
                    f"The cardinalities in {path.name} are not the largest ids in {SIZES} plus 1.",
                    f"They may come from different runs. Training reads {path.name}.",
                )
            )
    return findings
