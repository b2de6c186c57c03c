import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.output.values import run_check
from sparkfit.preprocess.output.verify import plan_checks, report, verify

ROWS = 1000
SPLITS = ("train", "test", "validation")


def spec(**changes):
    features = {
        "user": {"dtype": "int32", "cardinality": 70000},
        "ad": {"dtype": "int8", "cardinality": 128},
        "x": {"dtype": "float16"},
        "y": {"dtype": "float16"},
        "click": {"dtype": "bool"},
    }
    files = {"u.bin": ["user"], "a.bin": ["ad"], "n.bin": ["x", "y"], "l.bin": ["click"]}
    return yaml.safe_dump(
        {
            "channel_spec": {
                "categorical": ["user", "ad"],
                "numerical": ["x", "y"],
                "label": ["click"],
            },
            "feature_spec": features | changes,
            "source_spec": {
                split: [
                    {"type": "split_binary", "features": names, "files": [f"{split}/{file}"]}
                    for file, names in files.items()
                ]
                for split in SPLITS[:2]
            },
        }
    )


@pytest.fixture
def folder(tmp_path):
    for split in SPLITS:
        (tmp_path / split).mkdir()
        np.linspace(0, 69999, ROWS).astype("int32").tofile(tmp_path / split / "u.bin")
        np.linspace(0, 127, ROWS).astype("int8").tofile(tmp_path / split / "a.bin")
        np.linspace(-65504, 65504, 2 * ROWS).astype("float16").tofile(tmp_path / split / "n.bin")
        (np.arange(ROWS) % 2).astype("bool").tofile(tmp_path / split / "l.bin")
    (tmp_path / "feature_spec.yaml").write_text(spec())
    return tmp_path


def errors(folder):
    return [(f.id, f.message) for f in verify(folder).findings if f.severity == "error"]


def poke(path, dtype, index, value):
    values = np.fromfile(path, dtype)
    values[index] = value
    values.tofile(path)


def test_a_sound_set_passes_with_or_without_validation(folder):
    assert "validation 1,000" in verify(folder).findings[-1].message
    shutil.rmtree(folder / "validation")
    assert verify(folder).ok


@pytest.mark.parametrize(
    ("file", "dtype", "index", "value", "finding", "place"),
    [
        ("train/u.bin", "int32", 999, 70000, "id-out-of-range", "train, user, row 999"),
        ("validation/a.bin", "int8", 0, -128, "id-out-of-range", "validation, ad, row 0"),
        ("test/n.bin", "float16", 1001, -np.inf, "dense-not-finite", "test, y, row 500"),
        ("test/n.bin", "float16", 14, np.nan, "dense-not-finite", "test, x, row 7"),
        ("train/l.bin", "uint8", 3, 2, "label-invalid", "train, click, row 3"),
    ],
)
def test_a_wrong_value_is_placed(folder, file, dtype, index, value, finding, place):
    poke(folder / file, dtype, index, value)
    ((found, message),) = errors(folder)
    assert found == finding and message.startswith(place)


def test_checks_can_be_spread_out(folder, monkeypatch):
    poke(folder / "train/u.bin", "int32", [333, 334, 900], 2**31 - 1)
    with monkeypatch.context() as patch:
        patch.setattr("sparkfit.preprocess.output.raw.CHECK_BYTES", 400)
        planned = plan_checks(folder)
    results = [run_check(pickle.loads(pickle.dumps(check))) for check in planned.checks]
    assert report(planned, reversed(results)).findings[0] in verify(folder).findings
    assert "row 333" in errors(folder)[0][1] and "3 rows" in errors(folder)[0][1]


def test_short_missing_and_empty_files(folder):
    (folder / "train/u.bin").write_bytes(bytes(4 * ROWS + 1))
    (folder / "train/l.bin").write_bytes(bytes(ROWS - 1))
    (folder / "validation/a.bin").unlink()
    for path in (folder / "test").iterdir():
        path.write_bytes(b"")
    expected = ["row-count", "row-count", "split-empty", "file-missing"]
    assert [found for found, _ in errors(folder)] == expected


def test_a_cardinality_must_fit_its_type(folder):
    (folder / "feature_spec.yaml").write_text(spec(ad={"dtype": "int8", "cardinality": 129}))
    assert [found for found, _ in errors(folder)] == ["id-type"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a mapping"),
        ("a: [", "not a usable"),
        ("a: 1", "lacks 'channel_spec'"),
        (spec(ad={"dtype": "int8", "cardinality": "auto"}), "needs a cardinality"),
        (spec(ad={"dtype": "float32", "cardinality": 3}), "cannot have type"),
        (spec().replace("split_binary", "csv"), "split_binary"),
    ],
    ids=range(6),
)
def test_a_broken_spec_is_refused(folder, text, cause):
    (folder / "feature_spec.yaml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        verify(folder)


def test_parquet_output(tmp_path):
    def write(name, **changes):
        columns = {f"_c{n}": [0.5, 2.0] if 0 < n < 14 else [0, 1] for n in range(40)}
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns | changes), tmp_path / name)

    with pytest.raises(UsageError, match="has no feature_spec"):
        verify(tmp_path)
    (tmp_path / "model_size.json").write_text(json.dumps({f"_c{n}": 1 for n in range(14, 40)}))
    for split in SPLITS:
        write(f"{split}/part-0.parquet")
    assert verify(tmp_path).ok
    write("train/part-1.parquet", _c20=[1, 2], _c21=[None, 1])
    (tmp_path / "test/part-0.parquet").write_bytes(b"PAR1")
    found = errors(tmp_path)
    assert found[0][0] == "file-unreadable"
    assert [message[:18] for _, message in found[1:]] == [
        "train, _c20, row 3",
        "train, _c21, row 2",
    ]


def test_nvidias_own_specs_are_understood(dlrm_checkout, tmp_path):
    specs = sorted(dlrm_checkout.rglob("tests/feature_specs/*.yaml"))
    assert specs
    for path in specs:
        shutil.copy(path, tmp_path / "feature_spec.yaml")
        assert [found for found, _ in errors(tmp_path)] == ["file-missing"] * 2
