"""Reads EMR's configuration JSON, and the instances of the request or command that carries it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB
from sparkfit.configs.documents import Item
from sparkfit.configs.launch import ON_YARN, Launch
from sparkfit.configs.machines import Machines, number, on_yarn
from sparkfit.configs.origins import Origin
from sparkfit.configs.shell.interpreter import Command
from sparkfit.configs.shell.text import Text, fill, split, split_pair
from sparkfit.configs.spark_submit import read_options, read_submit
from sparkfit.hardware.values import MAX_NODES
from sparkfit.spark import keys


def read_emr(document: Item) -> Iterator[Launch]:
    items = list(document.walk())
    # EMR on EKS and EMR Serverless wrap the configuration. Both run executors in containers.
    implied = (
        {keys.MASTER: "k8s://"} if any(i["applicationConfiguration"] for i in items) else ON_YARN
    )
    launch = Launch.on_platform(document.place, implied)
    for item in items:
        if item["Classification"].value == "spark-defaults":
            item["Properties"].put_settings(launch, strings_for="EMR")
        elif item["Classification"].value == "yarn-site":
            launch.yarn_site |= {k: v.value or "" for k, v in item["Properties"].fields.items()}
        elif item["Classification"].value == "spark":
            if stray := [key for key in item["Properties"].fields if key.startswith("spark.")]:
                message = f"EMR takes {stray[0]} from spark-defaults, so it went unchecked here."
                fix = "Move Spark's settings from the classification spark to spark-defaults."
                launch.report(Finding.warning("nothing-read", message, fix), Origin(item.place))
        elif step := _step(item["Args"]):
            yield step
        elif options := item["sparkSubmitParameters"].value:
            job = read_options(options, item["sparkSubmitParameters"].place)
            job.implied, job.incomplete = {keys.MASTER: "k8s://"}, True
            yield job
    launch.machines = _workers([item for item in items if item["InstanceType"]])
    if launch.conf or launch.machines or launch.findings:
        yield launch


def _step(arguments: Item) -> Launch | None:
    words = tuple(each.value or "" for each in arguments.entries)
    job = read_submit(Command(arguments.place, words, {})) if words else None
    return job and replace(job, implied=dict(ON_YARN), incomplete=True, is_vendors=True)


def read_create_cluster(words: Sequence[Text], documents: Sequence[Item], place: str) -> Launch:
    """The instances of `aws emr create-cluster`. `documents` are its words that are JSON."""
    launch = Launch.on_platform(place, ON_YARN)
    groups = [item for each in documents for item in each.walk() if item["InstanceType"]]
    for word in words:
        if "InstanceType=" in fill(word):
            pairs = map(split_pair, split(word, ","))
            groups.append(Item(place, {fill(k): Item(place, value=v) for k, v in pairs}))
    launch.machines = _workers(groups)
    flags = dict(pairwise(words))
    if kind := flags.get("--instance-type"):
        count = number(flags.get("--instance-count"), MAX_NODES) or 1
        launch.machines = _offered(kind, str(max(1, count - 1)), kind)  # one is the primary node
    return launch


def _workers(groups: Sequence[Item]) -> Machines | None:
    def is_primary(group: Item) -> bool:
        return "MASTER" in (group["InstanceGroupType"].value, group["InstanceRole"].value)

    workers = [group for group in groups if not is_primary(group)] or groups
    if len({group["InstanceType"].value for group in workers}) != 1:
        return Machines("several instance types") if groups else None
    counts = [number(group["InstanceCount"].value, MAX_NODES) or 0 for group in workers]
    primary = next((group["InstanceType"].value for group in groups if is_primary(group)), None)
    return _offered(workers[0]["InstanceType"].value, str(sum(counts) * all(counts)), primary)


def _offered(kind: Text | None, count: str, primary: Text | None) -> Machines:
    machines = on_yarn(kind, count, primary)
    ram = machines.memory
    if ram and re.match(r"(g4dn|p3)\.", str(kind)):  # documented: EMR's task configuration
        return replace(machines, memory=ram - (8 if ram > 16 * GIB else 4) * GIB)
    return machines
