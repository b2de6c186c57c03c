"""Jobs that stock Spark finishes, and that a careless setting breaks: awkward_jobs.py DATA NAME...

Each reads DATA/NAME, and its result is printed as one line. They know nothing of sparkfit.
"""

import json
import sys
import tempfile
import urllib.request
from operator import add

import pandas as pd
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as f


def compressible_table(read):
    """Its 11 MB of Parquet are a gigabyte of rows."""
    both = read("events").join(read("devices"), "device", "left")
    return both.agg(f.count("*"), f.max("agent"), f.max("referrer"), f.max("consent")).first()


def widened_rows(read):
    one_hot = "concat(array_repeat(0d, int(page)), array(1d), array_repeat(0d, int(1999 - page)))"
    visits = read("visits").select("user", f.expr(one_hot).alias("vector"))
    users = read("users").withColumn("token", f.sha2(f.col("user").cast("string"), 512))
    both = users.join(visits, "user", "full")
    return both.agg(f.count("*"), f.max("token"), f.sum(f.col("vector")[7])).first()


def hot_key(read):
    ranked = read("rows").withColumn("at", f.rank().over(Window.partitionBy("key").orderBy("n")))
    return ranked.agg(f.max("at"), f.sum("at")).first()


def rdd_step(read):
    pairs = read("rows").limit(2000).repartition(9).rdd.map(lambda row: (row.n % 7, 1))
    counts = pairs.reduceByKey(add)
    return counts.getNumPartitions(), counts.values().sum()


def cache(read):
    padded = read("rows").withColumn("pad", f.sha2(f.col("n").cast("string"), 512)).cache()
    result = padded.count(), padded.agg(f.max("pad")).first()
    padded.unpersist()
    return result


def pandas_udf(read):
    def spread(group):
        return pd.DataFrame({"key": [group.key.iloc[0]], "width": [group.n.max() - group.n.min()]})

    groups = read("rows").groupBy("key").applyInPandas(spread, "key long, width long")
    return groups.agg(f.count("*"), f.sum("width")).first()


def large_collect(read):
    rows = read("rows").limit(60_000).selectExpr("repeat(sha2(string(n), 512), 16)").collect()
    return sum(len(row[0]) for row in rows)


def dynamic_overwrite(read):
    with tempfile.TemporaryDirectory() as table:
        for day in (1, 2):
            rows = read("rows").limit(10).withColumn("day", f.lit(day))
            rows.write.mode("overwrite").partitionBy("day").parquet(table)
        return sorted(rows.sparkSession.read.parquet(table).groupBy("day").count().collect())


def site_time_zone(read):
    return read("rows").agg(f.max(f.hour(f.timestamp_seconds("key")))).first()


def explosion(read):
    many = read("rows").where("n < 2000").selectExpr("n", "explode(sequence(1, 1000)) AS copy")
    return (
        many.groupBy("copy").agg(f.collect_list("n").alias("all")).agg(f.sum(f.size("all"))).first()
    )


def every_core(read):
    """A barrier stage fails unless all of its tasks can run at once."""
    context = read("rows").sparkSession.sparkContext
    cores = context._jvm.Runtime.getRuntime().availableProcessors()
    return context.parallelize(range(cores), cores).barrier().mapPartitions(list).collect()


def own_metrics(read):
    url = read("rows").sparkSession.sparkContext.uiWebUrl
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return len(json.load(opener.open(f"{url}/api/v1/applications")))


JOBS = [
    *(dynamic_overwrite, site_time_zone, rdd_step, every_core, own_metrics, hot_key, cache),
    *(pandas_udf, large_collect, explosion, compressible_table, widened_rows),
]

if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    for name in sys.argv[2:]:
        folder = f"{sys.argv[1]}/{name}"
        result = globals()[name](lambda table, at=folder: spark.read.parquet(f"{at}/{table}"))
        print(json.dumps([name, result]), flush=True)
