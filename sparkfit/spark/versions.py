"""Which Spark, plugin, Scala, CUDA and JDK versions suit one another, the job and the GPU."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sparkfit.errors import SparkfitError, UsageError, unknown
from sparkfit.findings import Finding
from sparkfit.hardware.model import Node
from sparkfit.model.plan import Stack


@dataclass(frozen=True)
class Plugin:
    version: str
    spark: list[str]  # every patch release that it starts on, oldest first
    cuda: str
    min_driver: str
    min_capability: float
    max_capability: float = 99
    arm: bool = False
    cudf: str | None = None  # a second jar


@dataclass(frozen=True)
class Spark:
    """One minor release."""

    scala: str
    java: list[int]  # the one to use first


@dataclass(frozen=True)
class Versions:
    """profiles/stacks.toml"""

    stacks: dict[str, dict[str, str]]
    spark: dict[str, Spark]
    plugins: list[Plugin]

    def plugin(self, name: str) -> Plugin | None:
        """A month's patch releases share an entry."""
        wanted = version(name)
        for each in self.plugins:
            if len(wanted) == 3 and version(each.version)[:2] == wanted[:2]:
                return replace(each, version=f"{each.version.rpartition('.')[0]}.{wanted[2]}")
        return None

    def release(self, spark: str) -> Spark | None:
        return self.spark.get(".".join(spark.split(".")[:2]))


def version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d{1,9}", text))


def conflicts(
    spark: str, plugin: Plugin | None, job: str | None, nodes: Sequence[Node]
) -> Iterator[str]:
    """Why these cannot work together. `nodes` holds only the GPUs that would be used."""
    if job == "nvidia" and version(spark) >= (4,):
        yield f"NVIDIA's job needs Spark 3, not {spark}"
    if job == "builtin" and version(spark) < (3, 5):
        yield f"the built-in job needs Spark 3.5 or later, not {spark}"
    if plugin is None:
        return
    name = f"plugin {plugin.version}"
    if spark not in plugin.spark:
        yield f"{name} does not start on Spark {spark}"
    for node in nodes:
        if node.driver_version and version(node.driver_version) < version(plugin.min_driver):
            yield (
                f"{name} (CUDA {plugin.cuda}) needs driver {plugin.min_driver} or later, "
                f"not {node.driver_version}"
            )
        if node.gpus and node.arch != "x86_64" and not plugin.arm:
            yield f"{name} has no jar for {node.arch}"
        for gpu in node.gpus:
            capability = gpu.compute_capability or plugin.min_capability
            if not plugin.min_capability <= capability <= plugin.max_capability:
                yield f"{name} does not run on the {gpu.name} (compute capability {capability})"


def choose_stack(
    versions: Versions,
    name: str,
    job: str | None,
    nodes: Sequence[Node],
    *,
    spark: str | None = None,
    rapids: str | None = None,
    scala: str | None = None,
    installed: str | None = None,
) -> Stack:
    """The first pair that works: plugins in the table's order, the installed Spark if it will do.

    `scala` is that of a jar which the user has.
    """
    if name not in versions.stacks:
        raise unknown("stack", name, versions.stacks)
    if spark and not (re.fullmatch(r"\d+\.\d+\.\d+", spark) and versions.release(spark)):
        raise UsageError(
            f"--spark-version {spark!r} is not a Spark that sparkfit knows. Give all three "
            f"numbers of a release of {', '.join(versions.spark)}."
        )
    if rapids and not versions.plugin(rapids):
        raise unknown("plugin version", rapids, [each.version for each in versions.plugins])
    fixed = versions.stacks[name]
    wanted = (spark or fixed.get("spark"), rapids or fixed.get("rapids"))
    pairs = list(_pairs(versions, nodes, *wanted, installed))

    def faults(spark: str, plugin: Plugin | None) -> list[str]:
        found = list(dict.fromkeys(conflicts(spark, plugin, job, nodes)))
        release = versions.release(spark)
        if plugin and release and scala not in (None, release.scala):
            found.append(f"the jar is for Scala {scala}, and Spark {spark} for {release.scala}")
        return found

    for pair in pairs:
        if not faults(*pair):
            return describe(versions, name, *pair, nodes)

    causes = min((faults(*pair) for pair in pairs), key=len)
    message = f"These versions cannot work together: {'; '.join(causes)}."
    fix = nearest(versions, job, nodes, *wanted)
    if name == "nvidia-image" and job == "builtin":
        fix = f"Add --job nvidia to keep this stack. {fix}"
    raise SparkfitError(f"{message} {fix}", [Finding("version-mismatch", "error", message, fix)])


def nearest(
    versions: Versions,
    job: str | None,
    nodes: Sequence[Node],
    spark: str | None,
    rapids: str | None,
) -> str:
    """The working pair that keeps the most of what was asked for, as advice."""
    for kept_spark, kept_rapids in ((spark, None), (None, rapids), (None, None)):
        for each, plugin in _pairs(versions, nodes, kept_spark, kept_rapids, None):
            if not any(conflicts(each, plugin, job, nodes)):
                tail = f" --rapids-version {plugin.version}" if plugin else ""
                return f"The nearest that works: --stack current --spark-version {each}{tail}."
    image = versions.stacks["nvidia-image"]
    unfit = any(conflicts(image["spark"], versions.plugin(image["rapids"]), "nvidia", nodes))
    other = "" if unfit else " try --stack nvidia-image --job nvidia,"
    return f"Update the driver,{other} or use CPUs with --gpus 0."


def _pairs(
    versions: Versions,
    nodes: Sequence[Node],
    spark: str | None,
    rapids: str | None,
    installed: str | None,
) -> Iterator[tuple[str, Plugin | None]]:
    on_gpu = any(node.gpus for node in nodes)
    named = versions.plugin(rapids) if rapids else None
    for plugin in [named] if named else versions.plugins:
        # Unless asked for, nothing older than the pyspark that sparkfit installs beside.
        listed = [each for each in reversed(plugin.spark) if named or version(each) >= (3, 5)]
        here = [installed] if installed and versions.release(installed) else []
        for each in [spark] if spark else here + listed:
            yield each, plugin if on_gpu else None


def describe(
    versions: Versions, name: str, spark: str, plugin: Plugin | None, nodes: Sequence[Node]
) -> Stack:
    release = versions.release(spark) or next(reversed(versions.spark.values()))
    scala, java = release.scala, release.java[0]
    if plugin is None:
        return Stack(name, spark, scala, java, reason="no GPU is used, so there is no plugin")
    jar = f"com.nvidia:rapids-4-spark_{scala}:{plugin.version}"
    if any(node.arch != "x86_64" for node in nodes):
        jar += f":jar:cuda{version(plugin.cuda)[0]}-arm64"
    drivers = sorted({node.driver_version for node in nodes if node.driver_version})
    return Stack(
        name,
        spark,
        scala,
        java,
        rapids=plugin.version,
        cuda=plugin.cuda,
        min_driver=plugin.min_driver,
        jars=(jar, plugin.cudf) if plugin.cudf else (jar,),
        plugin_sparks=tuple(plugin.spark),
        reason=f"plugin {plugin.version} lists Spark {spark}, and its CUDA {plugin.cuda} needs "
        f"driver {plugin.min_driver} or later; "
        + (f"the driver is {', '.join(drivers)}" if drivers else "the driver is not known"),
    )
