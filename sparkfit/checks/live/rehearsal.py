"""Scheduling for hardware that is not this machine, without needing its RAM or its cores."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkfit.checks.live.fit import count, describe
from sparkfit.cluster.master import Resources
from sparkfit.cluster.runtime import find_runtime
from sparkfit.findings import Finding
from sparkfit.model.plan import Offer
from sparkfit.units import GIB, parse_spark_size

# Each is a JVM, and a rehearsal must end within a minute on 2 cores.
MAX_WORKERS = 3
REAL_EXECUTORS = 2

# The plugin, and whatever names a file, a program or a service of the other machine.
_ELSEWHERE = (
    "spark.archives",
    "spark.driver.extraClassPath",
    "spark.driver.log.",
    "spark.driver.resource",
    "spark.executor.extraClassPath",
    "spark.executor.resource.gpu.discoveryScript",
    "spark.executorEnv.",
    "spark.files",
    "spark.jars",
    "spark.kryo.registrator",
    "spark.kubernetes.",
    "spark.plugins",
    "spark.pyspark.",
    "spark.python.daemon.module",
    "spark.rapids.",
    "spark.resources.discoveryPlugin",
    "spark.shuffle.manager",
    "spark.sql.cache.serializer",
    "spark.sql.extensions",
    "spark.submit.pyFiles",
    "spark.yarn.",
)


def resources(offer: Offer) -> Resources:
    return Resources(offer.cores, offer.memory_bytes, len(offer.gpus))


def one_of_each_shape(offers: Sequence[Offer]) -> list[Offer]:
    """The commonest shapes first."""
    examples = {resources(offer): offer for offer in offers}
    shapes = Counter(map(resources, offers)).most_common(MAX_WORKERS)
    return [examples[shape] for shape, _ in shapes]


def rehearsal_conf(conf: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The same request to the master, from processes that fit on this machine."""
    kept = {key: value for key, value in conf.items() if not key.startswith(_ELSEWHERE)}
    if _exceeds_a_gib(kept.get("spark.driver.memory", "")):
        kept["spark.driver.memory"] = "1g"
    # A worker runs $JAVA_HOME/bin/java for each executor that the master grants. Ours starts the
    # first few, with a small heap, and holds the place of the others.
    small = "-Xms64m -Xmx1g" if _exceeds_a_gib(kept.get("spark.executor.memory", "")) else ""
    real = "|".join(f'*" --executor-id {id} "*' for id in range(REAL_EXECUTORS))
    java = folder / "java" / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(
        "#!/bin/sh\n"
        f"export _JAVA_OPTIONS='{small} -XX:-AlwaysPreTouch'\n"
        f'case "$*" in {real}) exec {shlex.quote(str(find_runtime().java_program))} "$@";; esac\n'
        "exec sleep 86400\n"
    )
    java.chmod(0o700)
    return kept | {"spark.executorEnv.JAVA_HOME": str(java.parent.parent)}


def rehearsal_notice(offers: Sequence[Offer], local: bool) -> Finding:
    staged = one_of_each_shape(offers)
    stage = "local Spark on this machine stood in for the described one"
    if not local:
        shapes = "; ".join(describe(resources(offer)) for offer in staged)
        stage = (
            f"{count(len(staged), 'worker')} on this machine ({shapes}) stood in for "
            f"{count(len(offers), 'described machine')}, and at most {REAL_EXECUTORS} of the "
            "executors granted were started"
        )
    return Finding(
        "rehearsal",
        "info",
        f"This was a rehearsal of the scheduling only: {stage}. Real memory, GPUs, the RAPIDS "
        "plugin, libraries and paths were not tested.",
        "Run sparkfit dry-run on the real machine too.",
    )


def _exceeds_a_gib(size: str) -> bool:
    return (parse_spark_size(size) or 0) > GIB
