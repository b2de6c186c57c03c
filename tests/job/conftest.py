import os
import sys

import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """With the real plugin where it is at hand, which then says what a GPU would not run."""
    os.environ["PYSPARK_PYTHON"] = sys.executable
    folder = tmp_path_factory.mktemp("spark")
    log4j = folder / "log4j2.properties"
    log4j.write_text(
        f"appender.f.type=File\nappender.f.name=f\nappender.f.fileName={folder}/log\n"
        "rootLogger.level=warn\nrootLogger.appenderRef.f.ref=f\n"
    )
    conf = {
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={log4j}",
        "spark.buffer.pageSize": "1m",
        "spark.local.dir": str(folder),
        "spark.ui.enabled": "false",
    }
    if jar := os.environ.get("SPARKFIT_RAPIDS_JAR"):
        conf["spark.driver.extraClassPath"] = jar
        conf["spark.plugins"] = "com.nvidia.spark.SQLPlugin"
        conf["spark.rapids.sql.mode"] = "explainOnly"
        conf["spark.rapids.sql.explain"] = "ALL"
    session = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    session.log = folder / "log"
    yield session
    session.stop()
