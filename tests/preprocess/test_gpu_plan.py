"""The plan that the real plugin makes for a GPU. Making it needs no GPU, and it is not run."""

import pytest

from preprocess import oracle
from preprocess.scanning import sql_backend
from sparkfit.preprocess.input.source import discover
from sparkfit.preprocess.sql import backend as sql
from sparkfit.preprocess.sql import scan as sql_scan
from sparkfit.preprocess.sql.rows import Files
from sparkfit.preprocess.sql.scan import Scan

pytestmark = pytest.mark.plugin


def operators(node):
    yield node
    for at in range(node.children().size()):
        yield from operators(node.children().apply(at))


@pytest.mark.parametrize("write", [oracle.write_days, oracle.write_parquet_days])
def test_a_gpu_numbers_the_rows_of_each_split_by_themselves(rapids_jar, spark, tmp_path, write):
    """A row's number rests on this: no batch has rows of two splits, and none moves before it."""
    source = discover(str(write(tmp_path / "in", oracle.random_days(0, [9, 9]))))
    job = sql_backend(spark, tmp_path).job
    on_gpu = {"spark.rapids.sql.mode": "executeOnGPU", "spark.sql.adaptive.enabled": "false"}
    session = sql._session(spark, sql._SETTINGS | on_gpu)
    rows = sql_scan.rows(Files(job, None, session), Scan(dict(enumerate(source.files)), 999))
    plan = list(operators(rows._jdf.queryExecution().executedPlan()))
    assert all(each.nodeName().startswith("Gpu") for each in plan)
    (numbering,) = (op for op in plan if "monotonically_increasing_id" in op.simpleString(999))
    *between, scan = operators(numbering)
    assert {each.nodeName() for each in between} == {"GpuProject"}
    assert scan.queryUsesInputFile()  # or it would read several files into one batch
