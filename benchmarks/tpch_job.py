"""Jobs on TPC-H's tables: tpch_job.py FOLDER NAME...

The queries are the benchmark's, with its validation parameters, as DataFrame code. The job takes
whatever settings it is submitted with, and knows nothing of sparkfit.
"""

import sys
import tempfile

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as f
from pyspark.sql.functions import col

spark = SparkSession.builder.getOrCreate()
customer, lineitem, nation, orders, part, partsupp, supplier = (
    spark.read.parquet(f"{sys.argv[1]}/{name}.parquet")
    for name in ("customer", "lineitem", "nation", "orders", "part", "partsupp", "supplier")
)
revenue = col("l_extendedprice") * (1 - col("l_discount"))
of_order, of_customer = col("l_orderkey") == col("o_orderkey"), col("o_custkey") == col("c_custkey")
suppliers = supplier.join(nation, col("s_nationkey") == col("n_nationkey"))


def shipping_priority():
    return (
        customer.where("c_mktsegment = 'BUILDING'")
        .join(orders.where("o_orderdate < date '1995-03-15'"), of_customer)
        .join(lineitem.where("l_shipdate > date '1995-03-15'"), of_order)
        .groupBy("l_orderkey", "o_orderdate", "o_shippriority")
        .agg(f.sum(revenue).alias("revenue"))
        .orderBy(f.desc("revenue"), "o_orderdate")
        .limit(10)
    )


def product_type_profit():
    supplied = (col("ps_suppkey") == col("l_suppkey")) & (col("ps_partkey") == col("l_partkey"))
    return (
        lineitem.join(part.where("p_name like '%green%'"), col("p_partkey") == col("l_partkey"))
        .join(suppliers, col("s_suppkey") == col("l_suppkey"))
        .join(partsupp, supplied)
        .join(orders, of_order)
        .groupBy("n_name", f.year("o_orderdate").alias("year"))
        .agg(f.sum(revenue - col("ps_supplycost") * col("l_quantity")))
        .orderBy("n_name", f.desc("year"))
    )


def customer_distribution():
    return (
        customer.join(orders.where("o_comment not like '%special%requests%'"), of_customer, "left")
        .groupBy("c_custkey")
        .agg(f.count("o_orderkey").alias("orders"))
        .groupBy("orders")
        .count()
        .orderBy(f.desc("count"), f.desc("orders"))
    )


def large_volume_customer():
    large = lineitem.groupBy(col("l_orderkey").alias("large")).agg(f.sum("l_quantity").alias("all"))
    return (
        orders.join(large.where("all > 300"), col("o_orderkey") == col("large"), "semi")
        .join(customer, of_customer)
        .join(lineitem, of_order)
        .groupBy("c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice")
        .sum("l_quantity")
        .orderBy(f.desc("o_totalprice"), "o_orderdate")
        .limit(100)
    )


def suppliers_who_kept_orders_waiting():
    late = lineitem.where("l_receiptdate > l_commitdate")
    keys = (col("l_orderkey").alias("its_order"), col("l_suppkey").alias("its_supplier"))
    another = (col("its_order") == col("l_orderkey")) & (col("its_supplier") != col("l_suppkey"))
    return (
        late.join(lineitem.select(*keys), another, "semi")
        .join(late.select(*keys), another, "anti")
        .join(suppliers.where("n_name = 'SAUDI ARABIA'"), col("s_suppkey") == col("l_suppkey"))
        .join(orders.where("o_orderstatus = 'F'"), of_order)
        .groupBy("s_name")
        .count()
        .orderBy(f.desc("count"), "s_name")
        .limit(100)
    )


def latest_orders():
    newest = Window.partitionBy("o_custkey").orderBy(f.desc("o_orderdate"))
    ranked = orders.withColumn("earlier", f.lead("o_totalprice").over(newest))
    return written(ranked.where("o_totalprice > earlier"))


def distinct_pairs():
    return (
        lineitem.select("l_partkey", "l_suppkey").distinct().groupBy("l_suppkey").count().limit(9)
    )


def clerk_words():
    # On Spark 4.2.0 an Arrow UDF hangs when it reads straight from this table.
    words = f.udf(lambda text: len(set(text.split())), "int", useArrow=False)
    return orders.groupBy("o_clerk").agg(f.sum(words("o_comment"))).orderBy("o_clerk").limit(9)


def cached_orders():
    kept = orders.join(customer, of_customer).select("o_orderdate", "o_comment", "c_name").cache()
    kept.count()
    return kept.groupBy("c_name").agg(f.max("o_comment"), f.min("o_orderdate")).limit(9)


def repartitioned():
    columns = ("l_orderkey", "l_partkey", "l_quantity", "l_shipdate", "l_shipmode")
    return written(lineitem.select(*columns).repartition(8, "l_partkey"))


def pricing_summary():
    sums = map(f.sum, ("l_quantity", "l_extendedprice", revenue, revenue * (1 + col("l_tax"))))
    means = map(f.avg, ("l_quantity", "l_extendedprice", "l_discount"))
    return (
        lineitem.where("l_shipdate <= date '1998-09-02'")
        .groupBy("l_returnflag", "l_linestatus")
        .agg(*sums, *means, f.count("*"))
        .orderBy("l_returnflag", "l_linestatus")
    )


def order_priority():
    return (
        orders.where("o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01'")
        .join(lineitem.where("l_commitdate < l_receiptdate"), of_order, "semi")
        .groupBy("o_orderpriority")
        .count()
        .orderBy("o_orderpriority")
    )


def local_supplier_volume():
    local = (col("l_suppkey") == col("s_suppkey")) & (col("c_nationkey") == col("s_nationkey"))
    return (
        customer.join(orders.where("year(o_orderdate) = 1994"), of_customer)
        .join(lineitem, of_order)
        .join(suppliers.where("n_regionkey = 2"), local)
        .groupBy("n_name")
        .agg(f.sum(revenue).alias("revenue"))
        .orderBy(f.desc("revenue"))
    )


def returned_items():
    quarter = "o_orderdate >= date '1993-10-01' and o_orderdate < date '1994-01-01'"
    return (
        customer.join(orders.where(quarter), of_customer)
        .join(lineitem.where("l_returnflag = 'R'"), of_order)
        .join(nation, col("c_nationkey") == col("n_nationkey"))
        .groupBy("c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment")
        .agg(f.sum(revenue).alias("revenue"))
        .orderBy(f.desc("revenue"))
        .limit(20)
    )


def small_quantity_revenue():
    usual = lineitem.groupBy(col("l_partkey").alias("its")).agg(f.avg("l_quantity").alias("mean"))
    boxes = part.where("p_brand = 'Brand#23' and p_container = 'MED BOX'")
    return (
        lineitem.join(boxes, col("p_partkey") == col("l_partkey"))
        .join(usual, col("its") == col("p_partkey"))
        .where("l_quantity < 0.2 * mean")
        .agg(f.sum("l_extendedprice") / 7)
    )


def skewed_etl():
    """A join, a pandas UDF, a window in which one key has 30% of the rows, and a write."""
    score = f.pandas_udf(lambda text: text.str.count("e") / text.str.len(), "double")
    account = f.when(col("o_orderkey") % 10 < 3, 0).otherwise(col("o_custkey"))
    by_account = Window.partitionBy("account").orderBy("o_orderdate", "o_orderkey")
    return written(
        orders.join(customer, of_customer)
        .withColumns({"account": account, "score": score("o_comment")})
        .withColumn("running", f.sum("score").over(by_account))
        .select("o_orderkey", "o_comment", "account", "running", "c_mktsegment"),
        "c_mktsegment",
    )


def sorted_lines():
    columns = ("l_orderkey", "l_partkey", "l_extendedprice", "l_shipdate")
    return written(lineitem.select(*columns).orderBy("l_shipdate", "l_extendedprice"))


def written(rows, *partitions):
    with tempfile.TemporaryDirectory() as folder:
        rows.write.partitionBy(*partitions).parquet(f"{folder}/rows")
    return spark.range(1)


for name in sys.argv[2:]:
    spark.sparkContext.setJobDescription(name)
    rows = globals()[name]().collect()
    print(name, len(rows), tuple(rows[0]))
