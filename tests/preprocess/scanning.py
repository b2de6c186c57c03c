"""The `sql` back end by itself, for tests of its scan."""

from sparkfit.preprocess.journal import Journal
from sparkfit.preprocess.records import Job
from sparkfit.preprocess.runners.spark import SparkRunner
from sparkfit.preprocess.schema import CRITEO
from sparkfit.preprocess.sql.backend import SqlBackend


def sql_backend(spark, folder):
    sizes = {"chunk_rows": 2**18, "broadcast_bytes": 0, "split_bytes": 0, "chunks_at_once": 1}
    job = Job(CRITEO, 1, earlier=None, journal=Journal(folder, folder), **sizes)
    return SqlBackend(job, SparkRunner(spark, 2), None)
