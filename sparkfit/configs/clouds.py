"""Reads the clusters and jobs of the Spark Operator, Databricks, EMR and Dataproc."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB
from sparkfit.configs.documents import Item
from sparkfit.configs.machines import Machines, instances, number, on_yarn
from sparkfit.configs.shell.interpreter import Command
from sparkfit.configs.spark_submit import read_options, read_submit
from sparkfit.configs.spec import ON_YARN, Origin, Spec
from sparkfit.configs.text import Text, fill, known_end, long_options, shorten, split, split_pair
from sparkfit.hardware.profiles import gpus_named, parse_gpus
from sparkfit.hardware.values import MAX_NODES
from sparkfit.spark import keys
from sparkfit.spark.managers import JVM_ON_KUBERNETES

# The Spark Operator passes these after sparkConf, so they win.
_TYPED = {"memoryOverheadFactor": keys.POD_OVERHEAD_FACTOR, "executor.instances": keys.INSTANCES}
_OF_A_POD = {
    "cores": "spark.{}.cores",
    "coreRequest": "spark.kubernetes.{}.request.cores",
    "coreLimit": "spark.kubernetes.{}.limit.cores",
    "memory": "spark.{}.memory",
    "memoryOverhead": "spark.{}.memoryOverhead",
    "javaOptions": "spark.{}.extraJavaOptions",
}
for _pod in ("driver", "executor"):
    _TYPED |= {f"{_pod}.{name}": key.format(_pod) for name, key in _OF_A_POD.items()}
_FIELDS = ("enabled", "initialExecutors", "minExecutors", "maxExecutors")
_DYNAMIC = {f"dynamicAllocation.{name}": f"spark.dynamicAllocation.{name}" for name in _FIELDS}

_GCLOUD_CLUSTERS = re.compile(r"clusters create|set-managed-cluster")
_GCLOUD_JOBS = re.compile(r"(jobs submit|add-job|batches submit) (py)?spark")


def read_document(document: Item) -> list[Spec]:
    """Try the readers of JSON and YAML. Each looks for its own shape, at any depth."""
    items, specs = list(document.walk()), []
    for item in items:
        if item["kind"].value == "SparkApplication":
            specs.append(_operator(item["spec"], item.place))
        elif item["kind"].value == "ScheduledSparkApplication":
            specs.append(_operator(item["spec"]["template"], item.place))
    specs += (_databricks(item) for item in items if item["spark_conf"] or item["node_type_id"])
    specs += _emr(items, document.place)
    if not specs and any(key.startswith("spark.") for key in document.fields):
        specs.append(Spec(document.place, loads_defaults=False))  # a plain table of settings
        document.put_settings(specs[0])
    return specs


def _operator(fields: Item, place: str) -> Spec:
    """The Spark Operator's SparkApplication. Documented: its submission.go and defaults.go."""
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


def _databricks(cluster: Item) -> Spec:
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


def _emr(items: Sequence[Item], place: str) -> Iterator[Spec]:
    """EMR's configuration JSON, and the steps and instances of the request that carries it."""
    # EMR on EKS and EMR Serverless wrap the configuration. Both run executors in containers.
    is_wrapped = any(item["applicationConfiguration"] for item in items)
    spec = Spec.on_platform(place, {keys.MASTER: "k8s://"} if is_wrapped else ON_YARN)
    for item in items:
        words = tuple(each.value or "" for each in item["Args"].entries)
        if item["Classification"].value == "spark-defaults":
            item["Properties"].put_settings(spec, strings_for="EMR")
        elif item["Classification"].value == "yarn-site":
            spec.yarn_site |= {k: v.value or "" for k, v in item["Properties"].fields.items()}
        elif item["Classification"].value == "spark":
            if stray := [key for key in item["Properties"].fields if key.startswith("spark.")]:
                message = f"EMR takes {stray[0]} from spark-defaults, so it went unchecked here."
                fix = "Move Spark's settings from the classification spark to spark-defaults."
                spec.report(Finding.warning("nothing-read", message, fix), Origin(item.place))
        elif words and (step := read_submit(Command(item["Args"].place, words, {}))):
            yield replace(step, implied=dict(ON_YARN), incomplete=True, is_vendors=True)
        elif options := item["sparkSubmitParameters"].value:
            job = read_options(options, item["sparkSubmitParameters"].place)
            job.implied, job.incomplete = {keys.MASTER: "k8s://"}, True
            yield job
    spec.machines = _emr_workers([item for item in items if item["InstanceType"]])
    if spec.conf or spec.machines or spec.findings:
        yield spec


def read_create_cluster(words: Sequence[Text], documents: Sequence[Item], place: str) -> Spec:
    """The instances of `aws emr create-cluster`. `documents` are its words that are JSON."""
    spec = Spec.on_platform(place, ON_YARN)
    groups = [item for each in documents for item in each.walk() if item["InstanceType"]]
    for word in words:
        if "InstanceType=" in fill(word):
            pairs = map(split_pair, split(word, ","))
            groups.append(Item(place, {fill(k): Item(place, value=v) for k, v in pairs}))
    spec.machines = _emr_workers(groups)
    flags = dict(long_options(words))
    if kind := flags.get("--instance-type"):
        count = number(flags.get("--instance-count"), MAX_NODES) or 1
        spec.machines = _emr_offer(kind, str(max(1, count - 1)), kind)  # One is the primary node.
    return spec


def _emr_workers(groups: Sequence[Item]) -> Machines | None:
    roles = {g: (g["InstanceGroupType"].value, g["InstanceRole"].value) for g in groups}
    workers = [group for group in groups if "MASTER" not in roles[group]] or groups
    if len({group["InstanceType"].value for group in workers}) != 1:
        return Machines("several instance types") if groups else None
    counts = [number(group["InstanceCount"].value, MAX_NODES) or 0 for group in workers]
    primary = next((g["InstanceType"].value for g in groups if "MASTER" in roles[g]), None)
    count = str(sum(counts)) if all(counts) else None
    return _emr_offer(workers[0]["InstanceType"].value, count, primary)


def _emr_offer(kind: Text | None, count: str | None, primary: Text | None) -> Machines:
    machines = on_yarn(kind, count, primary)
    ram = machines.memory
    if ram and re.match(r"(g4dn|p3)\.", str(kind)):  # documented: EMR's task configuration
        return replace(machines, memory=ram - (8 if ram > 16 * GIB else 4) * GIB)
    return machines


def read_gcloud(words: Sequence[Text], place: str) -> Spec | None:
    """A Dataproc cluster or job, from the words after `gcloud`. Those after `--` go to the job."""
    words = words[: words.index("--")] if "--" in words else words
    line = " ".join(map(fill, words))
    if "dataproc" not in words or not (_GCLOUD_CLUSTERS.search(line) or _GCLOUD_JOBS.search(line)):
        return None
    spec = Spec.on_platform(place, ON_YARN)
    spec.is_cluster = bool(_GCLOUD_CLUSTERS.search(line))
    flags = list(long_options(words))
    for text in (value for name, value in flags if name == "--properties"):
        _read_properties(spec, text, takes_prefix=spec.is_cluster or "batches" in words)
    if spec.is_cluster:
        spec.machines = _dataproc_workers(dict(flags))
    else:
        spec.application = next((w for w in words if known_end(w).endswith(".py")), "")
    return spec


def _read_properties(spec: Spec, text: Text, takes_prefix: bool) -> None:
    """Read a list of properties. A leading ^#^ makes # its separator (`gcloud topic escaping`)."""
    if escape := re.match(r"\^([^^]+)\^", fill(text, " ")):
        text = split(text, rf"^{re.escape(escape[0])}")[-1]
    for entry in filter(None, split(text, re.escape(escape[1] if escape else ","))):
        key, value = split_pair(entry)
        if not isinstance(key, str):
            spec.unseen.append(key)
            continue
        file, _, name = key.partition(":") if takes_prefix and ":" in key else ("", "", key)
        if value is None:
            message = f"gcloud will stop: {shorten(key)!r} in --properties has no `=`."
            fix = "If a value has commas, start the list with ^#^, and separate its entries with #."
            spec.report(Finding.error("bad-option", message, fix))
        elif file == "yarn":
            spec.yarn_site[name] = value
        elif spec.is_cluster and not file:
            message = f"A cluster's property needs its file's prefix, and {shorten(key)} has none."
            fix = f"Write spark:{shorten(key)}."
            spec.report(Finding.warning("ignored-key", message, fix, (key,)))
        elif file == "spark" or not (file or key.startswith("dataproc.")):
            spec.put(name, value, Origin(spec.place))


def _dataproc_workers(flags: dict[str, Text]) -> Machines:
    role = "master" if "--single-node" in flags else "worker"
    count = "1" if role == "master" else flags.get("--num-workers", "2")
    if secondary := flags.get("--num-secondary-workers"):
        count = str((number(count) or 0) + (number(secondary) or 0))
    kind = flags.get(f"--{role}-machine-type")
    machines = on_yarn(kind, count, flags.get("--master-machine-type"))
    if accelerator := flags.get(f"--{role}-accelerator"):
        parts = {fill(name): value for name, value in map(split_pair, split(accelerator, ","))}
        each = number(parts.get("count", "1"))
        gpus = gpus_named(fill(parts.get("type") or ""), each) if each else None
        machines = replace(machines, gpus=gpus)
    return machines
