"""Five TPC-H queries that join, aggregate and sort: tpch_job.py FOLDER

They are the benchmark's queries 3, 9, 13, 18 and 21 with its validation parameters, as DataFrame
code. The job takes whatever settings it is submitted with, and knows nothing of sparkfit.
"""

import sys

from pyspark.sql import SparkSession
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


for query in (
    shipping_priority,
    product_type_profit,
    customer_distribution,
    large_volume_customer,
    suppliers_who_kept_orders_waiting,
):
    spark.sparkContext.setJobDescription(query.__name__)
    rows = query().collect()
    print(query.__name__, len(rows), tuple(rows[0]))
