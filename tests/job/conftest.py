import os

import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark(tmp_path_factory, executor_python):
    """Tasks have only numpy and pyarrow. The real plugin, if at hand, says what a GPU would run."""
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
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", executor_python)
        session = SparkSession.builder.master("local[2]").config(map=conf).getOrCreate()
    session.log = folder / "log"
    yield session
    session.stop()
