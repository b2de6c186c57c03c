"""The versions that somebody's config implies, and whether they suit one another."""

import re

from sparkfit.checks.sources.scripts import Submission
from sparkfit.cluster.runtime import installed_spark
from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding
from sparkfit.hardware.model import Hardware
from sparkfit.planning.options import Options
from sparkfit.spark import Stack
from sparkfit.spark.gpu import usable_nodes
from sparkfit.spark.stack import java_major
from sparkfit.spark.versions import (
    check_jar_cuda,
    check_java,
    choose_stack,
    mismatch,
    plugin_in,
    stack_of,
    versions,
)

_PLUGIN_SHUFFLE = re.compile(r"com\.nvidia\.spark\.rapids\.spark(\d+)\.")


def infer_stack(
    options: Options, submission: Submission, hardware: Hardware, on_gpu: bool
) -> tuple[Stack, list[Finding]]:
    """Take versions from the options, else from the config's jars and paths.

    A version that neither of them gives is assumed to be one that works.
    """
    name, table = options.stack or "current", versions()
    text = " ".join([options.rapids_jar or "", *submission.conf.values()])
    scala, rapids = plugin_in(text)
    if rapids and not table.plugin(rapids):
        message = f"Plugin {rapids} is not in sparkfit's table, so its versions went unchecked."
        fix = "Hold them against the plugin's download page."
        notes = [Finding.warning("version-unknown", message, fix)]
        newest = table.plugins[0]
        return stack_of(name, options.spark_version or newest.spark[-1], newest, []), notes
    notes = []
    if len(suffixes := set(re.findall(r"_(2\.1[23])[-:]\d", text))) > 1:
        message = f"The jars are for Scala {' and '.join(sorted(suffixes))}, which cannot be mixed."
        notes.append(mismatch("error", message, "Use those that end as Spark's own jars do."))
    home = re.search(r"spark-(\d\.\d+\.\d+)", submission.environment.get("SPARK_HOME", ""))
    spark = options.spark_version or (home[1] if home and table.release(home[1]) else None)
    rapids = options.rapids_version or rapids
    nodes = usable_nodes(hardware) if on_gpu else []
    notes += check_jar_cuda(text, nodes)
    rule = options.workload.spark_conflict if options.job else None
    try:
        stack = choose_stack(name, rule, nodes, spark, rapids, scala, installed_spark())
    except SparkfitError as error:
        if not error.findings:
            raise
        notes += error.findings
        plugin = table.plugin(rapids or table.stacks[name].get("rapids")) or table.plugins[0]
        spark = spark or table.stacks[name].get("spark") or plugin.spark[-1]
        return stack_of(name, spark, plugin, nodes), notes

    stated = bool(spark or table.stacks[name])
    if rapids and not stated and installed_spark() not in (None, stack.spark):
        notes.append(
            mismatch(
                "error" if hardware.is_here else "warning",
                f"Plugin {rapids} for Scala {scala or stack.scala} does not start on the Spark "
                f"that is installed here, {installed_spark()}.",
                f"Use Spark {stack.spark}, and say so with --spark-version.",
            )
        )
    shuffle = _PLUGIN_SHUFFLE.search(submission.conf.get("spark.shuffle.manager", ""))
    if shuffle and shuffle[1] != (digits := stack.spark.replace(".", "")):
        notes.append(
            mismatch(
                "error" if stated else "warning",
                f"spark.shuffle.manager is the plugin's for spark{shuffle[1]}, which throws on "
                f"Spark {stack.spark}.",
                f"Set it to com.nvidia.spark.rapids.spark{digits}.RapidsShuffleManager.",
            )
        )
    java = re.search(r"(?:java|jdk)-?(1\.8|\d\d?)\b", submission.environment.get("JAVA_HOME", ""))
    if java:
        notes += check_java(java_major(java[1]), stack.spark, "error" if stated else "warning")
    return stack, notes
