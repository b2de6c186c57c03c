"""Reads a Databricks cluster, on its own or within a job's or a bundle's definition."""

from collections.abc import Iterator
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.configs.documents import Item
from sparkfit.configs.launch import Launch
from sparkfit.configs.machines import instances
from sparkfit.hardware.profiles import parse_gpus
from sparkfit.spark import keys


def read_databricks(document: Item) -> Iterator[Launch]:
    return (
        _cluster(item) for item in document.walk() if item["spark_conf"] or item["node_type_id"]
    )


def _cluster(cluster: Item) -> Launch:
    # Databricks runs a standalone master, with one executor on each worker.
    launch = Launch.on_platform(cluster.place, {keys.MASTER: "spark://"})
    cluster["spark_conf"].put_settings(launch)
    worker, workers = cluster["node_type_id"].value, cluster["num_workers"].value
    driver = cluster["driver_node_type_id"].value or worker
    if str(cluster["is_single_node"].value).lower() == "true":
        launch.implied[keys.MASTER] = "local[*]"
    if str({**launch.implied, **launch.conf}[keys.MASTER]).startswith("local"):
        launch.machines = replace(instances(driver, "1"), for_executors=False)
        return launch
    launch.machines = instances(
        worker, cluster["autoscale"]["max_workers"].value or workers, driver
    )
    gpus = len(parse_gpus(launch.machines.gpus or "0"))
    if gpus > 1 and keys.PLUGIN in str(launch.conf.get("spark.plugins")):
        message = (
            f"Databricks gives one executor all {gpus} GPUs of a {worker}, and the plugin one."
        )
        fix = "Use a node type that has one GPU."
        launch.report(Finding.error("gpu-count", message, fix, ("spark.plugins",)))
    elif gpus:
        launch.implied[keys.EXECUTOR_GPUS] = str(gpus)
    return launch
