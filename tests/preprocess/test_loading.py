"""`load_output` as a trainer uses it: ranks, epochs, workers, and files that rot."""

import os
import pickle
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkfit
from sparkfit.preprocess.output.layout import Shape
from support import call, unpack

ROWS = 20_001


@pytest.fixture(scope="module", params=["binary", "parquet", "torchrec"])
def output(tmp_path_factory, request):
    folder, rows = tmp_path_factory.mktemp("loading"), np.arange(ROWS)
    columns = {"click": rows % 2, "x": rows % 100, "c": rows % 300, "row": rows}
    pq.write_table(pa.table(columns), folder / "logs.parquet")
    roles = 'dense = ["x"]\ncategorical = ["c"]\nkeep = ["row"]\ndense_transform = "none"'
    (folder / "p.toml").write_text(f'[columns]\nlabel = "click"\n{roles}')
    options = {"dataset": folder / "p.toml", "format": request.param, "holdout": 0, "gpus": 0}
    options["set"] = {"spark.sparkfit.chunkRows": 6000}
    sparkfit.run(folder / "logs.parquet", folder / "out", **options)
    return folder / "out"


@pytest.fixture
def data(output, monkeypatch):
    monkeypatch.setattr(Shape, "block_rows", 700)
    return sparkfit.load_output(output)


def numbers(data, batches):
    """Each batch's row numbers, once all of its columns are seen to be of those rows."""
    values, found = np.array([-1, *data.dictionary("c")]), []
    for labels, dense, ids, kept in batches:
        rows = kept["row"]
        assert np.array_equal(
            [labels, dense[:, 0], values[ids[:, 0]]], [rows % 2, rows % 100, rows % 300]
        )
        found.append(rows.tolist())
    return found


@pytest.mark.parametrize(
    ("ranks", "rows", "seed"),
    [(1, 4096, None), (2, 1000, None), (2, 1000, 0), (7, 333, 5), (3, 10**6, 1)],
)
def test_ranks_share_every_row_in_equally_many_batches(data, ranks, rows, seed):
    shares = [
        data.batches("train", rows, rank=rank, world_size=ranks, seed=seed, keep=["row"])
        for rank in range(ranks)
    ]
    found = [numbers(data, share) for share in shares]
    assert len({*map(len, shares), *map(len, found)}) == 1
    assert sorted(row for share in found for batch in share for row in batch) == list(range(ROWS))
    for share in found:
        assert {len(batch) for batch in share[:-2]} <= {rows}
        assert all(0 < len(batch) <= rows for batch in share)


def test_batches_of_one_row_are_equally_many_too(data):
    shares = [data.batches("train", 1, rank=rank, world_size=4) for rank in range(4)]
    assert {len(share) for share in shares} == {ROWS // 4}
    assert {len(share[n][0]) for share in shares for n in (0, -2, -1)} == {1}


def test_each_seed_has_its_own_order_and_batches(data):
    def epoch(seed):
        return numbers(data, data.batches("train", 100, seed=seed, keep=["row"]))

    assert epoch(1) == epoch(1)
    orders = [{frozenset(batch) for batch in epoch(seed)[:-1]} for seed in (None, 0, 1)]
    assert not (orders[0] & orders[1] or orders[1] & orders[2])


def test_workers_that_take_batches_by_number_get_those_of_a_loop(data):
    batches = data.batches("train", 512, rank=1, world_size=2, seed=3, keep=["row"])
    wanted = numbers(data, batches)
    assert numbers(data, [next(batches), next(batches)]) == wanted[:2]
    worker, order = pickle.loads(pickle.dumps(batches)), list(range(len(batches)))
    random.Random(0).shuffle(order)
    assert numbers(data, map(worker.__getitem__, order)) == [wanted[n] for n in order]


@pytest.mark.parametrize("seed", range(8))
def test_a_flipped_bit_is_never_in_a_batch(data, output, seed):
    rng, copy = random.Random(seed), shutil.copytree(output, Path("copy"))
    options = {"rows": 500, "seed": rng.choice([None, 1]), "keep": ["row"]}
    batches, found = sparkfit.load_output(copy).batches("train", **options), []
    path = rng.choice(sorted([*copy.glob("train/*"), *copy.glob("day_*"), copy / "blocks.crc32"]))
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)
    with pytest.raises(sparkfit.SparkfitError, match=re.escape(path.name)):
        found.extend(batches)
    assert numbers(data, found) == numbers(data, data.batches("train", **options))[: len(found)]


def test_an_output_without_checksums_of_blocks_is_checked_by_its_files():
    unpack("format-2/output.tar.gz")
    path = Path("out/train/cat_0.bin")
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(sparkfit.SparkfitError, match=r"cat_0\.bin does not match"):
        sparkfit.load_output("out").batches("train", 1)[0]


def test_wrong_arguments_are_refused(data):
    for arguments, complaint in (
        ({"rank": 2, "world_size": 2}, "0 to 1"),
        ({"world_size": 0}, "1 or more"),
        ({"world_size": ROWS + 1}, "smaller world_size"),
        ({"seed": -1}, "0 or more"),
        ({"seed": "1"}, "seed"),
        ({"keep": "row"}, "keep"),
        ({"keep": ["rows"]}, "Did you mean row"),
    ):
        with pytest.raises(sparkfit.SparkfitError, match=complaint):
            data.batches("train", **arguments)


def test_the_docs_loop_trains_under_torchrun(run):
    if not (python := os.environ.get("SPARKFIT_TORCH_PYTHON")):
        pytest.skip("SPARKFIT_TORCH_PYTHON is not set")
    rng = np.random.default_rng(0)
    users = rng.integers(0, 500, 200_001)
    clicks = rng.random(len(users)) < np.where(users % 2, 0.9, 0.1)
    columns = {"click": clicks, "user": users, "x": rng.random(len(users))}
    pq.write_table(pa.table(columns | {"weight": np.full(len(users), 1.0)}), "logs.parquet")
    roles = 'label = "click"\ndense = ["x"]\ncategorical = ["user"]\nkeep = ["weight"]'
    Path("p.toml").write_text(f"[columns]\n{roles}")
    run("logs.parquet", dataset="p.toml")
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    (loop,) = [
        each for each in re.findall(r"(?s)```python\n(.*?)```", page) if "world_size" in each
    ]
    state = "[len(batches), loss.item(), sum(p.sum().item() for p in model.parameters())]"
    Path("train.py").write_text(f"{loop}\nopen(f'rank{{rank}}', 'w').write(repr({state}))")
    torchrun = [
        python,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    trained = call(*torchrun, "train.py", GLOO_SOCKET_IFNAME="lo")
    assert trained.returncode == 0, trained.stderr
    first, second = (eval(Path(f"rank{rank}").read_text()) for rank in (0, 1))
    print(first, second)
    assert (first[0], first[2]) == (second[0], second[2])
    assert max(first[1], second[1]) < 0.4  # Guessing gives 0.69, and the best model 0.33.
