"""The versions that somebody's config implies, and whether they suit one another."""

import re
from dataclasses import replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding, Severity
from sparkfit.configs.submissions import Submission
from sparkfit.hardware.model import Hardware
from sparkfit.launch.runtime import installed_spark
from sparkfit.planning.options import Options
from sparkfit.spark import Stack, version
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
    rapids, notes = options.rapids_version or rapids, []
    if len(suffixes := set(re.findall(r"_(2\.1[23])[-:]\d", text))) > 1:
        message = (
            f"The jars are for Scala {' and '.join(sorted(suffixes))}. Spark runs on one of them, "
            "so the other's classes may fail when they are used."
        )
        notes.append(mismatch("warning", message, "Use those that end as Spark's own jars do."))
    for option, given in (("spark", options.spark_version), ("rapids", options.rapids_version)):
        if given and len(version(given)) < 3:
            raise UsageError(f"--{option}-version is {given!r}. Give three numbers, as in 3.5.2.")
    home = re.search(r"spark-(\d\.\d+\.\d+)", submission.environment.get("SPARK_HOME", ""))
    written = options.spark_version or submission.launch.spark_version or (home and home[1]) or ""
    spark = ".".join(map(str, version(written))) if len(version(written)) == 3 else None
    # A vendor's build, such as 3.5.2-amzn-1, comes with a plugin that is patched to suit it.
    is_vendors = submission.launch.is_vendors or spark not in (None, written)
    is_vendors |= bool(re.search(r"rapids-4-spark_[\d.]+[-:][\d.]+-(?!cuda)[a-z]", text))
    unlisted_spark = spark if spark and not table.release(spark) else None
    unlisted_plugin = rapids if rapids and not table.plugin(rapids) else None
    for what, unlisted in (("Spark", unlisted_spark), ("Plugin", unlisted_plugin)):
        if unlisted:
            message = f"{what} {unlisted} is not in sparkfit's table, so what suits it is unknown."
            fix = "Hold the versions against the plugin's download page." * on_gpu
            notes.append(Finding.warning("version-unknown", message, fix))

    nodes = usable_nodes(hardware) if on_gpu else []
    notes += check_jar_cuda(text, nodes)
    if unlisted_spark or unlisted_plugin:
        plugin = table.plugin(rapids) or table.plugins[0]
        stack = stack_of(name, spark or plugin.spark[-1], plugin, nodes)
        return replace(stack, rapids=rapids or stack.rapids), notes
    jars = tuple(key for key, value in submission.conf.items() if plugin_in(value)[1])
    rule = options.workload.spark_conflict if options.job else None
    try:
        stack = choose_stack(name, rule, nodes, spark, rapids, scala, installed_spark())
    except SparkfitError as error:
        if not error.findings:
            raise
        # Where no plugin is named, the one that sparkfit would choose proves nothing.
        is_known = not is_vendors and (rapids or table.stacks[name] or rule)
        then = f" Then name that plugin, for that Spark's Scala, in {' and '.join(jars)}."
        errors = (replace(e, fix=e.fix + then * bool(jars), settings=jars) for e in error.findings)
        notes += (e if is_known else replace(e, severity="warning") for e in errors)
        plugin = table.plugin(rapids or table.stacks[name].get("rapids")) or table.plugins[0]
        spark = spark or table.stacks[name].get("spark") or plugin.spark[-1]
        return stack_of(name, spark, plugin, nodes), notes

    stated = bool(spark or table.stacks[name])
    severity: Severity = "error" if stated and not is_vendors else "warning"
    if rapids and not (stated or is_vendors) and installed_spark() not in (None, stack.spark):
        notes.append(
            mismatch(
                "error" if hardware.is_here else "warning",
                f"Plugin {rapids} for Scala {scala or stack.scala} does not start on the Spark "
                f"that is installed here, {installed_spark()}.",
                f"Use Spark {stack.spark}, and say so with --spark-version.",
                *jars,
            )
        )
    shuffle = _PLUGIN_SHUFFLE.search(submission.conf.get("spark.shuffle.manager", ""))
    digits = stack.spark.replace(".", "")
    if shuffle and shuffle[1] != digits and (stated or hardware.is_here):
        notes.append(
            mismatch(
                severity,
                f"spark.shuffle.manager is the plugin's for spark{shuffle[1]}, which throws on "
                f"Spark {stack.spark}.",
                f"Set it to com.nvidia.spark.rapids.spark{digits}.RapidsShuffleManager.",
                "spark.shuffle.manager",
            )
        )
    java = re.search(r"(?:java|jdk)-?(1\.8|\d\d?)\b", submission.environment.get("JAVA_HOME", ""))
    if java and (stated or hardware.is_here):
        notes += check_java(java_major(java[1]), stack.spark, severity)
    return stack, notes
