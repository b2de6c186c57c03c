"""NVIDIA's split binary: for each split, a raw file of labels, of dense values and of each id."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output import layout, raw
from sparkfit.preprocess.output.layout import Array, Checks, DataFile, Encoded, Feature, Shape
from sparkfit.preprocess.output.raw import Stored
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.checksums import Span
from sparkfit.storage.files import save
from sparkfit.storage.places import Place, each_near

DENSE_DTYPE = "float16"
LOGS_MISSING = False
BUFFER_BYTES = 0
SPEC = "feature_spec.yaml"  # NVIDIA's loader finds the files with it.
_KINDS: dict[layout.Channel, str] = {"label": "b", "numerical": "f", "categorical": "iu"}  # numpy's


def row_bytes(schema: Schema, cardinalities: Sequence[int], distinct: float = 0) -> int:
    ids = sum(map(layout.id_bytes, cardinalities))
    return 1 + 2 * len(schema.dense) + ids + layout.kept_bytes(schema)


def _files(shape: Shape) -> dict[str, tuple[str, int]]:
    """Each file of a split, with the type of its values and how many a row has."""
    ids = {f"cat_{n}.bin": (layout.id_dtype(size + 1), 1) for n, size in enumerate(shape.sizes)}
    return {"label.bin": ("uint8", 1), "numerical.bin": (DENSE_DTYPE, shape.dense), **ids}


def write(folder: Place, shape: Shape, split: str, at: int, rows: Encoded) -> list[Span]:
    (folder / split).mkdir(exist_ok=True)
    names = [*_files(shape), *(f"{name}.bin" for name in shape.kept_types)]
    columns = zip(names, (rows.labels, rows.dense, *rows.ids, *rows.kept), strict=True)
    spans = each_near(folder, lambda c: raw.write_rows(folder / split / c[0], [c[1]], at), columns)
    return list(chain.from_iterable(spans))


def finish(folder: Place, shape: Shape) -> list[Span]:
    import yaml

    return [
        save(folder / SPEC, yaml.safe_dump(_feature_spec(shape)).encode()),
        *layout.write_sizes(folder, shape),
    ]


def _feature_spec(shape: Shape) -> dict[str, Any]:
    """NVIDIA's loader accepts the mappings `train` and `test` only, so validation has none."""
    dense, ids = [f"num_{column}" for column in range(shape.dense)], list(_files(shape))[2:]
    features: dict[str, Any] = {name: {"dtype": DENSE_DTYPE} for name in dense}
    features["label"] = {"dtype": "bool"}
    for name, size in zip(ids, shape.sizes, strict=True):
        features[name] = {"cardinality": size + 1, "dtype": layout.id_dtype(size + 1)}
    files = {"numerical.bin": dense, "label.bin": ["label"]} | {name: [name] for name in ids}
    sources: dict[str, list[Any]] = {split: [] for split in list(shape.rows)[:2]}
    for split, file in product(sources, filter(files.get, files)):  # There may be no dense column.
        names, paths = list(files[file]), [f"{split}/{file}"]
        sources[split].append({"features": names, "files": paths, "type": "split_binary"})
    roles = {"categorical": ids, "label": ["label"], "numerical": dense}
    return {"channel_spec": roles, "feature_spec": features, "metadata": {}, "source_spec": sources}


def advise(shape: Shape) -> list[Finding]:
    return []


def stretches(data: Stored, split: str) -> list[range]:
    return layout.cut_range(range(data.shape.rows[split]), data.shape.block_rows)


def read(data: Stored, split: str, rows: range, kept: Sequence[int]) -> Iterator[Sequence[Array]]:
    import numpy as np

    files = [*_files(data.shape).items()]
    files += [(f"{layout.kept_name(n)}.bin", (data.shape.kept[n], 1)) for n in kept]
    arrays = each_near(data.folder, lambda f: data.rows(f"{split}/{f[0]}", *f[1], rows), files)
    labels, dense, *others = arrays
    ids, carried = others[: len(data.shape.sizes)], others[len(data.shape.sizes) :]
    yield labels.ravel(), dense, np.hstack(ids), *(column.ravel() for column in carried)


def plan_checks(folder: Place, splits: layout.Splits) -> Checks | None:
    if not (folder / SPEC).exists():
        return None
    files, findings = _read_spec(folder / SPEC, list(splits)[:2])
    checks, rows = list[layout.Check](), {}
    for split in dict.fromkeys(file.split for file in files):
        members = [file for file in files if file.split == split]
        if absent := [file.path for file in members if not file.path.is_file()]:
            message = f"{split} lacks {len(absent)} of its {len(members)} files, first {absent[0]}."
            findings.append(Finding.error("file-missing", message, layout.AGAIN))
        sizes = {file: file.path.stat().st_size for file in members if file.path not in absent}
        counts = [size // raw.row_bytes(file) for file, size in sizes.items()]
        rows[split] = max(counts, key=counts.count, default=0)
        for file, size in sizes.items():
            count, spare = divmod(size, raw.row_bytes(file))
            if spare or count != rows[split]:
                held = f"{size:,} bytes, which is {count:,} rows"
                held += " and a part of one" if spare else ""
                message = f"{file.path} has {held}. Most of {split} has {rows[split]:,}."
                findings.append(Finding.error("row-count", message, layout.AGAIN))
            checks += raw.checks(file, range(count), 0)
        if sizes and not rows[split]:
            findings.append(layout.empty_split(folder, split))
    return Checks(checks, rows, findings)


def _read_spec(path: Place, required: Sequence[str]) -> tuple[list[DataFile], list[Finding]]:
    """Return the files of every split, and findings on where the spec contradicts itself."""
    import yaml

    folder, files = path.parent, []
    try:
        spec = yaml.safe_load(read_bytes(path))
        features = _features(spec)
        splits = {str(name): entries for name, entries in spec["source_spec"].items()}
        for split in dict.fromkeys([*required, *splits]):
            files += _listed(folder, split, splits[split], features)
    except KeyError as error:
        raise UsageError(f"{path} lacks {error}. Restore it, or preprocess again.") from None
    except (yaml.YAMLError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is not a usable feature spec: {error}. Correct it.") from None
    if "validation" not in splits and (folder / "validation").is_dir():
        # NVIDIA's loader accepts no such mapping, so the folder is written but not listed.
        tests = [(file.path.name, file.features) for file in files if file.split == "test"]
        files += [DataFile("validation", folder / "validation" / n, held) for n, held in tests]
    return files, list(_contradictions(path, [f for f in features.values() if f.cardinality]))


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


def _listed(
    folder: Place, split: str, entries: Any, features: dict[str, Feature]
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


def _contradictions(path: Place, categorical: list[Feature]) -> Iterator[Finding]:
    import numpy as np

    for name, _, dtype, cardinality in categorical:
        if cardinality - 1 > (most := np.iinfo(dtype).max):
            message = f"{name} has cardinality {cardinality:,}, but its type {dtype} holds ids only"
            message += f" up to {most:,}. Larger ids have wrapped."
            yield Finding.error("id-type", message, "Preprocess again with a wider type.")
    if (sizes := path.with_name(layout.SIZES)).exists():
        largest = [feature.cardinality - 1 for feature in categorical]
        if list(layout.read_sizes(path.parent).values()) != largest:
            message = f"The cardinalities in {SPEC} are not the largest ids in {sizes.name} plus 1."
            fix = f"They may come from different runs. Training reads {path.name}."
            yield Finding.warning("model-size", message, fix)
