"""Reading feature_spec.yaml, with which NVIDIA's loader finds the files of a binary data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_bytes
from sparkfit.base.findings import Finding
from sparkfit.preprocess.output.layout import SIZES, Channel, DataFile, Feature, read_sizes

_KINDS: dict[Channel, str] = {"label": "b", "numerical": "f", "categorical": "iu"}  # numpy's


def read_spec(path: Path, required: Sequence[str]) -> tuple[list[DataFile], list[Finding]]:
    """Return the files of every split, and findings on where the spec contradicts itself."""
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
