"""Reads the Spark Operator's SparkApplication. Documented: its submission.go and defaults.go."""

from collections.abc import Iterator
from functools import reduce

from sparkfit.configs.documents import Item
from sparkfit.configs.launch import Launch
from sparkfit.configs.origins import Origin
from sparkfit.spark import keys
from sparkfit.spark.managers import JVM_ON_KUBERNETES

# The operator passes these after sparkConf, so they win.
_TYPED = {
    "memoryOverheadFactor": keys.POD_OVERHEAD_FACTOR,
    "executor.instances": keys.INSTANCES,
    **{
        f"{role}.{name}": key.format(role)
        for role in ("driver", "executor")
        for name, key in {
            "cores": "spark.{}.cores",
            "coreRequest": "spark.kubernetes.{}.request.cores",
            "coreLimit": "spark.kubernetes.{}.limit.cores",
            "memory": "spark.{}.memory",
            "memoryOverhead": "spark.{}.memoryOverhead",
            "javaOptions": "spark.{}.extraJavaOptions",
        }.items()
    },
}
_DYNAMIC = {
    "dynamicAllocation.enabled": keys.DYNAMIC,
    "dynamicAllocation.initialExecutors": keys.INITIAL_EXECUTORS,
    "dynamicAllocation.minExecutors": keys.MIN_EXECUTORS,
    "dynamicAllocation.maxExecutors": keys.MAX_EXECUTORS,
}


def read_operator(document: Item) -> Iterator[Launch]:
    for item in document.walk():
        if item["kind"].value == "SparkApplication":
            yield _application(item["spec"], item.place)
        elif item["kind"].value == "ScheduledSparkApplication":
            yield _application(item["spec"]["template"], item.place)


def _application(spec: Item, place: str) -> Launch:
    launch = Launch(
        place, loads_defaults=False, application=spec["mainApplicationFile"].value or ""
    )
    launch.implied = {keys.MASTER: "k8s://", keys.INSTANCES: "1"}
    if spec["type"].value not in ("Python", "R"):
        launch.implied |= JVM_ON_KUBERNETES
    spec["sparkConf"].put_settings(launch, strings_for="A SparkApplication's sparkConf")
    is_dynamic = str(spec["dynamicAllocation"]["enabled"].value).lower() == "true"
    for path, key in (_TYPED | _DYNAMIC if is_dynamic else _TYPED).items():
        item = reduce(Item.__getitem__, path.split("."), spec)
        if item.value is not None:
            launch.put(key, item.value, Origin(item.place, path))
    for selector in (spec["nodeSelector"], spec["executor"]["nodeSelector"]):
        for label, item in selector.fields.items():
            launch.put(f"{keys.NODE_SELECTOR}{label}", item.value or "", Origin(item.place))
    if spec["executor"]["gpu"] or spec["executor"]["template"]:
        launch.unstated.add(keys.EXECUTOR_GPUS)  # A pod may get its own GPU without Spark asking.
    if isinstance(version := spec["sparkVersion"].value, str):
        launch.spark_version = version
    launch.is_vendors = True  # The version is only a label: the image decides what runs.
    return launch
