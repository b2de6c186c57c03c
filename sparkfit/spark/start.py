"""Settings that are each well formed, and with which Spark or the plugin still will not start.

Documented: SparkConf.validateSettings, SparkSubmit, ResourceUtils, and the plugin's Plugin.scala.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from sparkfit.findings import Finding
from sparkfit.spark import keys
from sparkfit.spark.conf import Conf
from sparkfit.spark.managers import Manager
from sparkfit.spark.values import bad_value, seconds
from sparkfit.units import MIB

_REGISTRATOR = "com.nvidia.spark.rapids.GpuKryoRegistrator"


def check_start(conf: Conf, manager: Manager) -> Iterator[Finding]:
    yield from _spark(conf)
    yield from _plugin(conf)
    if conf.count(keys.EXECUTOR_GPUS) and manager.has_containers:
        if not (keys.GPU_DISCOVERY in conf or "spark.resources.discoveryPlugin" in conf):
            message = f"Without {keys.GPU_DISCOVERY}, executors on {manager.name} find no GPU."
            fix = "Set it to a script that lists them, unless the cluster's own defaults do."
            yield Finding.warning("gpu-discovery", message, fix, (keys.GPU_DISCOVERY,))
        if manager.gpu_vendor and keys.GPU_VENDOR not in conf:
            message = f"Spark cannot ask {manager.name} for a GPU without {keys.GPU_VENDOR}."
            fix = f"Set {keys.GPU_VENDOR}={manager.gpu_vendor}."
            yield Finding.error("gpu-discovery", message, fix, (keys.GPU_VENDOR,))


def _spark(conf: Conf) -> Iterator[Finding]:
    values = conf.values
    for role in ("driver", "executor"):
        heap, options = f"spark.{role}.memory", f"spark.{role}.extraJavaOptions"
        if "-Xmx" in values.get(options, ""):
            fix = f"Remove -Xmx, and set {heap}."
            yield bad_value(f"Spark refuses -Xmx in {options}.", fix, options)
        if re.fullmatch("[0-9]{1,7}", bare := values.get(heap, "")) and int(bare) < MIB:
            fix = f"Set {heap}={bare}{'g' if int(bare) < 450 else 'm'}."
            yield bad_value(f"{heap}={bare} has no unit, so it is bytes.", fix, heap)
    enabled, size = "spark.memory.offHeap.enabled", "spark.memory.offHeap.size"
    if conf.flag(enabled) and not conf.off_heap:
        yield bad_value(f"{enabled} needs a size.", f"Set {size}=4g.", enabled, size)
    interval, timeout = "spark.executor.heartbeatInterval", "spark.network.timeout"
    beat, limit = seconds(values.get(interval, "10s"), 1e-3), seconds(values.get(timeout, "120s"))
    if beat and limit and beat >= limit > 0:
        message = f"{interval}, {beat:g} s, must be below {timeout}, {limit:g} s."
        yield bad_value(message, f"Set {timeout}={beat * 10:.0f}s.", interval, timeout)
    least, most = keys.MIN_EXECUTORS, keys.MAX_EXECUTORS
    if conf.flag(keys.DYNAMIC) and conf.count(least) > conf.count(most) > 0:
        message = f"{least}={conf.count(least)} is above {most}={conf.count(most)}."
        yield bad_value(message, f"Set {least}={conf.count(most)}.", least, most)
    if re.fullmatch(r"spark://[\w.-]+", master := values.get("spark.master", "")):
        message = f"The master {master} has no port."
        yield bad_value(message, f"Write {master}:7077.", "spark.master")


def _plugin(conf: Conf) -> Iterator[Finding]:
    values, registrator = conf.values, "spark.kryo.registrator"
    plugins = [name.strip() for name in values.get("spark.plugins", "").split(",")]
    if keys.PLUGIN not in plugins and (near := get_close_matches(keys.PLUGIN, plugins, 1, 0.88)):
        message = f"spark.plugins names {near[0]}, and there is no such class."
        yield bad_value(message, f"Write {keys.PLUGIN}.", "spark.plugins")
    kryo = values.get("spark.serializer", "").endswith("KryoSerializer")
    if conf.on_gpu and kryo and _REGISTRATOR not in values.get(registrator, ""):
        message = (
            "With Kryo as the serializer, the plugin throws unless its classes are registered."
        )
        yield bad_value(message, f"Set {registrator}={_REGISTRATOR}.", registrator)
