"""Reads a Databricks cluster, on its own or within a job's or a bundle's definition."""

from collections.abc import Iterator
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.configs.documents import Item
from sparkfit.configs.machines import instances
from sparkfit.configs.spec import Spec
from sparkfit.hardware.profiles import parse_gpus
from sparkfit.spark import keys


def read_databricks(document: Item) -> Iterator[Spec]:
    return (_cluster(i) for i in document.walk() if i["spark_conf"] or i["node_type_id"])


def _cluster(cluster: Item) -> Spec:
    # Databricks runs a standalone master, with one executor on each worker.
    spec = Spec.on_platform(cluster.place, {keys.MASTER: "spark://"})
    cluster["spark_conf"].put_settings(spec)
    worker, workers = cluster["node_type_id"].value, cluster["num_workers"].value
    driver = cluster["driver_node_type_id"].value or worker
    if str(cluster["is_single_node"].value).lower() == "true":
        spec.implied[keys.MASTER] = "local[*]"
    if str({**spec.implied, **spec.conf}[keys.MASTER]).startswith("local"):
        spec.machines = replace(instances(driver, "1"), for_executors=False)
        return spec
    spec.machines = instances(worker, cluster["autoscale"]["max_workers"].value or workers, driver)
    gpus = len(parse_gpus(spec.machines.gpus or "0"))
    if gpus > 1 and keys.PLUGIN in str(spec.conf.get("spark.plugins")):
        message = f"Databricks gives one executor all {gpus} GPUs of a {worker}; the plugin uses 1."
        fix = "Use a node type that has one GPU."
        spec.report(Finding.error("gpu-count", message, fix, ("spark.plugins",)))
    elif gpus:
        spec.implied[keys.EXECUTOR_GPUS] = str(gpus)
    return spec
