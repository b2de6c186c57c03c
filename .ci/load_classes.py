"""A small Spark job that loads the classes which the tests use most, for the JVM to archive."""

import sys

from pyspark.sql import SparkSession

spark = SparkSession.builder.config("spark.ui.enabled", "false").getOrCreate()
spark.sparkContext.range(5).sum()
spark.range(9).groupBy("id").count().write.parquet(sys.argv[1])
spark.read.parquet(sys.argv[1]).collect()
spark.stop()
