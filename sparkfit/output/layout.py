"""The names, types and descriptions in a finished data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkfit.dataset.model import CATEGORICAL, DENSE

SPLITS = ("train", "test", "validation")
COLUMNS = [f"_c{column}" for column in range(1 + DENSE + CATEGORICAL)]  # NVIDIA's names
CATEGORICAL_FILES = [f"cat_{column}.bin" for column in range(CATEGORICAL)]
BINARY_FILES = ["label.bin", "numerical.bin", *CATEGORICAL_FILES]
DICTIONARIES = "dictionaries"
SKIPPED_ROWS = "skipped_rows.jsonl"


def id_dtype(cardinality: int) -> str:
    """NVIDIA's choice of type for a column's ids."""
    return "int8" if cardinality < 127 else "int16" if cardinality < 32767 else "int32"


def dictionary_file(column: int) -> Path:
    """Little-endian uint32: the hash of id 1, of id 2, and so on."""
    return Path(DICTIONARIES, f"cat_{column}.hashes")


def model_size(sizes: Sequence[int]) -> dict[str, int]:
    return dict(zip(COLUMNS[1 + DENSE :], sizes, strict=True))


def feature_spec(sizes: Sequence[int]) -> dict[str, Any]:
    """NVIDIA's loader accepts the mappings `train` and `test` only, so validation has none."""
    dense = [f"num_{column}" for column in range(DENSE)]
    features: dict[str, Any] = {
        name: {"cardinality": size + 1, "dtype": id_dtype(size + 1)}
        for name, size in zip(CATEGORICAL_FILES, sizes, strict=True)
    }
    features |= {name: {"dtype": "float16"} for name in dense} | {"label": {"dtype": "bool"}}
    files = {"numerical.bin": dense, "label.bin": ["label"]}
    files |= {name: [name] for name in CATEGORICAL_FILES}
    return {
        "channel_spec": {"categorical": CATEGORICAL_FILES, "label": ["label"], "numerical": dense},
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
