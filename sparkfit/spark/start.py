"""Settings that are each well formed, and with which Spark or the plugin still will not start.

Documented: SparkConf.validateSettings, SparkSubmit, ResourceUtils, and the plugin's Plugin.scala.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from sparkfit.findings import Finding
from sparkfit.model.plan import Manager
from sparkfit.spark import conf as key
from sparkfit.spark.conf import Conf
from sparkfit.units import MIB

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_REGISTRATOR = "com.nvidia.spark.rapids.GpuKryoRegistrator"
_GPU = "spark.executor.resource.gpu."


def check_start(conf: Conf, manager: Manager) -> Iterator[Finding]:
    for message, fix in (*_spark(conf), *_plugin(conf)):
        yield Finding("bad-value", "error", message, fix)
    if conf.count(key.EXECUTOR_GPUS) and manager in ("yarn", "kubernetes"):
        if not (f"{_GPU}discoveryScript" in conf or "spark.resources.discoveryPlugin" in conf):
            message = f"Without {_GPU}discoveryScript, executors on {manager} find no GPU."
            fix = "Set it to a script that lists them, unless the cluster's own defaults do."
            yield Finding("gpu-discovery", "warning", message, fix)
        if manager == "kubernetes" and f"{_GPU}vendor" not in conf:
            message = f"Spark cannot ask Kubernetes for a GPU without {_GPU}vendor."
            yield Finding("gpu-discovery", "error", message, f"Set {_GPU}vendor=nvidia.com.")


def _spark(conf: Conf) -> Iterator[tuple[str, str]]:
    values = conf.values
    for role in ("driver", "executor"):
        if "-Xmx" in values.get(name := f"spark.{role}.extraJavaOptions", ""):
            yield f"Spark refuses -Xmx in {name}.", f"Remove -Xmx, and set spark.{role}.memory."
        bare = values.get(name := f"spark.{role}.memory", "")
        if re.fullmatch("[0-9]{1,7}", bare) and int(bare) < MIB:
            unit = "g" if int(bare) < 450 else "m"
            yield f"{name}={bare} has no unit, so it is bytes.", f"Set {name}={bare}{unit}."
    if conf.flag("spark.memory.offHeap.enabled") and not conf.size("spark.memory.offHeap.size"):
        yield "spark.memory.offHeap.enabled needs a size.", "Set spark.memory.offHeap.size=4g."
    beat = _seconds(values.get("spark.executor.heartbeatInterval", "10s"), 1e-3)
    timeout = _seconds(values.get("spark.network.timeout", "120s"), 1)
    if beat and timeout and beat >= timeout:
        yield (
            f"spark.executor.heartbeatInterval, {beat:g} s, must be below spark.network.timeout, "
            f"{timeout:g} s.",
            f"Set spark.network.timeout={beat * 10:.0f}s.",
        )
    least, most = (f"spark.dynamicAllocation.{end}Executors" for end in ("min", "max"))
    if conf.flag("spark.dynamicAllocation.enabled") and conf.count(least) > conf.count(most) > 0:
        yield (
            f"{least}={conf.count(least)} is above {most}={conf.count(most)}.",
            f"Set {least}={conf.count(most)}.",
        )
    if re.fullmatch(r"spark://[\w.-]+", master := values.get("spark.master", "")):
        yield f"The master {master} has no port.", f"Write {master}:7077."


def _plugin(conf: Conf) -> Iterator[tuple[str, str]]:
    values = conf.values
    plugins = [name.strip() for name in values.get("spark.plugins", "").split(",")]
    if key.PLUGIN not in plugins and (near := get_close_matches(key.PLUGIN, plugins, 1, 0.88)):
        yield f"spark.plugins names {near[0]}, and there is no such class.", f"Write {key.PLUGIN}."
    kryo = values.get("spark.serializer", "").endswith("KryoSerializer")
    if conf.on_gpu and kryo and _REGISTRATOR not in values.get("spark.kryo.registrator", ""):
        yield (
            "With Kryo as spark.serializer, the plugin throws unless its classes are registered.",
            f"Set spark.kryo.registrator={_REGISTRATOR}.",
        )


def _seconds(text: str, bare_unit: float) -> float | None:
    match = re.fullmatch(r"([0-9]{1,19})(us|ms|s|m|min|h|d)?", text.lower())
    return int(match[1]) * _SECONDS.get(match[2], bare_unit) if match else None
