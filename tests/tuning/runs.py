"""Runs with one fault each, and some again as `tune` advises, all in one JVM: runs.py FOLDER"""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as f

import sparkfit

FOLDER = Path(sys.argv[1])
# A hot key must take seconds on any machine, so its rows sleep.
SLOW = "reflect('java.lang.Thread', 'sleep', cast(v % 40 = 0 as long))"


def healthy(spark):
    spark.range(100_000).groupBy(f.col("id") % 100).count().collect()


def sort(spark):
    rows = spark.range(0, 1_500_000, 1, 4).selectExpr("hash(id) k", "repeat(string(id), 12) v")
    rows.orderBy("k").write.format("noop").mode("overwrite").save()


def hot_rows(spark):
    return spark.range(0, 60_000, 1, 8).selectExpr("if(id % 21 = 0, id, 0) k", "id v", "uuid() u")


def hot_join(spark):
    joined = hot_rows(spark).join(spark.range(60_000).selectExpr("id k", "id w"), "k")
    joined.selectExpr(SLOW.replace("v %", "(v + w) %"), "u").write.format("noop").mode(
        "overwrite"
    ).save()


def hot_group(spark):
    lists = hot_rows(spark).groupBy("k").agg(f.collect_list("v").alias("vs"))
    rows = lists.select(f.explode("vs").alias("v"))
    rows.selectExpr(SLOW).write.format("noop").mode("overwrite").save()


def cache(spark):
    """The rows of a Python UDF, which are too many for the memory, and are read twice."""
    same = f.udf(lambda number: number, "long", useArrow=False)
    copies = spark.range(0, 40, 1, 4).select(
        same("id").alias("n"), f.explode(f.sequence(f.lit(1), f.lit(25_000)))
    )
    rows = copies.selectExpr("n", "uuid() u").cache()
    for _ in range(2):
        rows.write.format("noop").mode("overwrite").save()


def run(name, job, conf):
    (logs := FOLDER / name).mkdir()
    conf = {"spark.master": "local[2]", "spark.sql.shuffle.partitions": "8"} | conf
    conf |= {"spark.eventLog.enabled": "true", "spark.eventLog.dir": logs.as_uri()}
    with SparkSession.builder.config(
        map=conf | {"spark.ui.enabled": "false"}
    ).getOrCreate() as spark:
        job(spark)
    return logs


def twice(name, job, conf):
    """The JVM's heap cannot change, so the advice is for a machine that has no more to give."""
    advice = sparkfit.tune(run(name, job, conf), cores=2, memory="2G", gpus=0).conf
    (FOLDER / f"{name}.json").write_text(json.dumps(advice))
    run(f"{name}-tuned", job, conf | advice)


twice("spill", sort, {"spark.sql.shuffle.partitions": "2", "spark.memory.fraction": "0.15"})
twice("join", hot_join, {"spark.sql.autoBroadcastJoinThreshold": "-1"})
run("group", hot_group, {"spark.sql.adaptive.enabled": "false"})
run("cache", cache, {"spark.memory.fraction": "0.04"})
run("healthy", healthy, {"spark.eventLog.compress": "false"})
run("one-core", healthy, {"spark.master": "local[1]", "spark.eventLog.rolling.enabled": "false"})
run("lz4", healthy, {"spark.eventLog.compress": "true", "spark.eventLog.compression.codec": "lz4"})
