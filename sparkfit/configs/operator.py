"""Reads the Spark Operator's SparkApplication. Documented: its submission.go and defaults.go."""

from collections.abc import Iterator
from functools import reduce

from sparkfit.configs.documents import Item
from sparkfit.configs.origins import Origin
from sparkfit.configs.spec import Spec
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


def read_operator(document: Item) -> Iterator[Spec]:
    for item in document.walk():
        if item["kind"].value == "SparkApplication":
            yield _application(item["spec"], item.place)
        elif item["kind"].value == "ScheduledSparkApplication":
            yield _application(item["spec"]["template"], item.place)


def _application(fields: Item, place: str) -> Spec:
    spec = Spec(place, loads_defaults=False, application=fields["mainApplicationFile"].value or "")
    spec.implied = {keys.MASTER: "k8s://", keys.INSTANCES: "1"}
    if fields["type"].value not in ("Python", "R"):
        spec.implied |= JVM_ON_KUBERNETES
    fields["sparkConf"].put_settings(spec, strings_for="A SparkApplication's sparkConf")
    is_dynamic = str(fields["dynamicAllocation"]["enabled"].value).lower() == "true"
    for path, key in (_TYPED | _DYNAMIC if is_dynamic else _TYPED).items():
        item = reduce(Item.__getitem__, path.split("."), fields)
        if item.value is not None:
            spec.put(key, item.value, Origin(item.place, path))
    for selector in (fields["nodeSelector"], fields["executor"]["nodeSelector"]):
        for label, item in selector.fields.items():
            spec.put(f"{keys.NODE_SELECTOR}{label}", item.value or "", Origin(item.place))
    if fields["executor"]["gpu"] or fields["executor"]["template"]:
        spec.unstated.add(keys.EXECUTOR_GPUS)  # A pod may get its own GPU without Spark asking.
    if isinstance(version := fields["sparkVersion"].value, str):
        spec.spark_version = version
    spec.is_vendors = True  # The version is only a label: the image decides what runs.
    return spec
