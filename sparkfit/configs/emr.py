"""Reads EMR's configuration JSON, and the instances of the request or command that carries it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB
from sparkfit.configs.documents import Item
from sparkfit.configs.machines import Machines, number, on_yarn
from sparkfit.configs.origins import Origin
from sparkfit.configs.shell.interpreter import Command
from sparkfit.configs.spark_submit import read_options, read_submit
from sparkfit.configs.spec import ON_YARN, Spec
from sparkfit.configs.text import Text, fill, long_options, split, split_pair
from sparkfit.hardware.values import MAX_NODES
from sparkfit.spark import keys


def read_emr(document: Item) -> Iterator[Spec]:
    items = list(document.walk())
    # EMR on EKS and EMR Serverless wrap the configuration. Both run executors in containers.
    is_wrapped = any(item["applicationConfiguration"] for item in items)
    spec = Spec.on_platform(document.place, {keys.MASTER: "k8s://"} if is_wrapped else ON_YARN)
    for item in items:
        if item["Classification"].value == "spark-defaults":
            item["Properties"].put_settings(spec, strings_for="EMR")
        elif item["Classification"].value == "yarn-site":
            spec.yarn_site |= {k: v.value or "" for k, v in item["Properties"].fields.items()}
        elif item["Classification"].value == "spark":
            if stray := [key for key in item["Properties"].fields if key.startswith("spark.")]:
                message = f"EMR takes {stray[0]} from spark-defaults, so it went unchecked here."
                fix = "Move Spark's settings from the classification spark to spark-defaults."
                spec.report(Finding.warning("nothing-read", message, fix), Origin(item.place))
        elif step := _step(item["Args"]):
            yield step
        elif options := item["sparkSubmitParameters"].value:
            job = read_options(options, item["sparkSubmitParameters"].place)
            job.implied, job.incomplete = {keys.MASTER: "k8s://"}, True
            yield job
    spec.machines = _workers([item for item in items if item["InstanceType"]])
    if spec.conf or spec.machines or spec.findings:
        yield spec


def _step(arguments: Item) -> Spec | None:
    words = tuple(each.value or "" for each in arguments.entries)
    job = read_submit(Command(arguments.place, words, {})) if words else None
    return job and replace(job, implied=dict(ON_YARN), incomplete=True, is_vendors=True)


def read_create_cluster(words: Sequence[Text], documents: Sequence[Item], place: str) -> Spec:
    """The instances of `aws emr create-cluster`. `documents` are its words that are JSON."""
    spec = Spec.on_platform(place, ON_YARN)
    groups = [item for each in documents for item in each.walk() if item["InstanceType"]]
    for word in words:
        if "InstanceType=" in fill(word):
            pairs = map(split_pair, split(word, ","))
            groups.append(Item(place, {fill(k): Item(place, value=v) for k, v in pairs}))
    spec.machines = _workers(groups)
    flags = dict(long_options(words))
    if kind := flags.get("--instance-type"):
        count = number(flags.get("--instance-count"), MAX_NODES) or 1
        spec.machines = _offered(kind, str(max(1, count - 1)), kind)  # One is the primary node.
    return spec


def _workers(groups: Sequence[Item]) -> Machines | None:
    def is_primary(group: Item) -> bool:
        return "MASTER" in (group["InstanceGroupType"].value, group["InstanceRole"].value)

    workers = [group for group in groups if not is_primary(group)] or groups
    if len({group["InstanceType"].value for group in workers}) != 1:
        return Machines("several instance types") if groups else None
    counts = [number(group["InstanceCount"].value, MAX_NODES) or 0 for group in workers]
    primary = next((group["InstanceType"].value for group in groups if is_primary(group)), None)
    count = str(sum(counts)) if all(counts) else None
    return _offered(workers[0]["InstanceType"].value, count, primary)


def _offered(kind: Text | None, count: str | None, primary: Text | None) -> Machines:
    machines = on_yarn(kind, count, primary)
    ram = machines.memory
    if ram and re.match(r"(g4dn|p3)\.", str(kind)):  # documented: EMR's task configuration
        return replace(machines, memory=ram - (8 if ram > 16 * GIB else 4) * GIB)
    return machines
