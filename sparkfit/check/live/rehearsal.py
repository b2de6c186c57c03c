"""A rehearsal: real Spark schedules for other hardware here, without needing its RAM or cores."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB, MIB, plural
from sparkfit.spark import Conf, Offer, keys
from sparkfit.spark.shortfalls import describe

# Each is a JVM, and a rehearsal must end within a minute on 2 cores.
MAX_WORKERS = 3
REAL_EXECUTORS = 2
# It stands in for get_gpu_resources.sh, and finds whatever GPUs the worker is to offer.
GPU_SCRIPT = b"""#!/bin/sh
printf '{"name":"gpu","addresses":["%s"]}' "$(echo "$PLANNED_GPUS" | sed 's/ /","/g')"
"""

_PLUGIN = (
    *("spark.plugins", "spark.rapids.", keys.REGISTRATORS),
    *("spark.shuffle.manager", "spark.sql.cache.serializer", "spark.sql.extensions"),
)
# These name a file, a program or a service of the other machine.
_ELSEWHERE = (
    *("spark.archives", "spark.files", "spark.jars", "spark.submit.pyFiles"),
    *("spark.driver.extraClassPath", "spark.executor.extraClassPath", "spark.executorEnv."),
    *("spark.driver.resource", keys.GPU_DISCOVERY, "spark.resources.discoveryPlugin"),
    *("spark.pyspark.", "spark.python.daemon.module"),
    *("spark.driver.log.", "spark.kubernetes.", "spark.yarn."),
)


def as_listed(offer: Offer) -> Offer:
    """An offer as the master lists it: in whole MiB, and with only the number of its GPUs."""
    return Offer(offer.cores, offer.memory_bytes // MIB * MIB, tuple(range(len(offer.gpus))))


def one_of_each_shape(offers: Sequence[Offer]) -> list[Offer]:
    """The offers of the workers that stand in for all machines, the commonest first."""
    return [shape for shape, _ in Counter(map(as_listed, offers)).most_common(MAX_WORKERS)]


def conf_for(conf: Conf, folder: Path, java_program: Path) -> Conf:
    """Settings that make the same request of the master, with JVMs that fit on this machine."""
    kept = {k: v for k, v in conf.values.items() if not k.startswith(_PLUGIN + _ELSEWHERE)}
    if conf.size(keys.DRIVER_HEAP) > GIB:
        kept[keys.DRIVER_HEAP] = "1g"
    # A worker runs $JAVA_HOME/bin/java for each executor that the master grants. Ours starts the
    # first few, with a small heap, and holds the place of the others.
    small = "-Xms64m -Xmx1g" if conf.size(keys.HEAP) > GIB else ""
    real = "|".join(f'*" --executor-id {id} "*' for id in range(REAL_EXECUTORS))
    java = folder / "java" / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(
        "#!/bin/sh\n"
        f"export _JAVA_OPTIONS='{small} -XX:-AlwaysPreTouch'\n"
        f'case "$*" in {real}) exec {shlex.quote(str(java_program))} "$@";; esac\n'
        "exec sleep 86400\n"
    )
    java.chmod(0o700)
    return Conf(kept | {"spark.executorEnv.JAVA_HOME": str(java.parent.parent)})


def notice(offers: Sequence[Offer], local: bool) -> Finding:
    staged = one_of_each_shape(offers)
    stage = "local Spark on this machine stood in for the described one"
    if not local:
        shapes = "; ".join(describe([offer]) for offer in staged)
        stage = f"{plural(len(staged), 'worker')} on this machine ({shapes}) stood in for "
        stage += plural(len(offers), "described machine")
        stage += f", and at most {REAL_EXECUTORS} of the executors granted were started"
    untested = "Real memory, GPUs, the RAPIDS plugin, libraries and paths were not tested."
    message = f"This was a rehearsal of the scheduling only: {stage}. {untested}"
    return Finding.info("rehearsal", message, "Run sparkfit dry-run on the real machine too.")
