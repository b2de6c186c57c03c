"""Logs of any schema through both back ends, against the plain-Python oracle."""

import numpy as np
import pytest

import sparkfit
from job import oracle
from job.own_oracle import Logs, stored_rows
from support import findings

pytestmark = pytest.mark.spark


def actual(result, folder):
    """What the files hold. `load_output` and `verify` must agree with that."""
    data = sparkfit.load_output(folder)
    found = {split: stored_rows(folder, split, len(data.dense)) for split in result.rows}
    for split, rows in found.items():
        batches = [np.column_stack(batch) for batch in data.batches(split, rows=37)]
        assert {len(batch) for batch in batches[:-1]} <= {37}
        assert np.vstack(batches).tolist() == rows
    values = [list(map(str, data.dictionary(name))) for name in data.categorical]
    assert data.cardinalities == result.cardinalities == tuple(len(each) + 1 for each in values)
    assert findings("verify", folder)[0] == 0
    return found | {"dictionaries": values, "unseen": result.unseen and list(result.unseen)}


@pytest.mark.parametrize(
    ("backend", "seed"), [("arrow", n) for n in range(12)] + [("sql", n) for n in (0, 1, 5)]
)
def test_random_schemas_caps_and_extensions_match_the_oracle(run, tmp_path, backend, seed):
    logs = Logs.random(seed, dense=None if seed else 0)
    rng, profile = logs.rng, logs.profile(tmp_path / "logs.toml")
    earlier, cap = None, rng.choice([None, 2, 20])
    for step in range(2):
        days = logs.days(*(rng.randint(8, 900) for _ in range(rng.randint(1, 4))))
        options = {
            "frequency_limit": rng.choice([1, 2, 5]),
            "format": ("binary", "torchrec", "parquet")[(seed + step) % 3],
            "seed": rng.getrandbits(63),
            "holdout": rng.randint(0, max(1, len(days) - 1)),
            "max_ids": cap and cap + step * rng.choice([0, 9]),
            "extend": bool(step and seed % 4 != 1),
        }
        before = oracle.contents(tmp_path / "out0", but=())
        result, output = run(
            logs.write(tmp_path / f"logs{step}", days, rng.choice(["csv", "parquet"])),
            f"out{step}",
            dataset=profile,
            backend=backend,
            dictionaries=tmp_path / "out0" if step else None,
            set={
                "spark.sparkfit.chunkRows": rng.choice([40, 500, 10_000]),
                "spark.sparkfit.broadcastBytes": ["64m", "1k"][(seed + step) % 2],
            },
            **options,
        )
        earlier = logs.expected(days, earlier, **options)
        assert actual(result, output) == earlier
    assert oracle.contents(tmp_path / "out0", but=()) == before
