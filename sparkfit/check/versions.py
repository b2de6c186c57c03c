"""The versions that somebody's config implies, and whether they suit one another."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding, Severity
from sparkfit.base.version import java_major
from sparkfit.configs.submissions import Submission
from sparkfit.hardware.model import Hardware
from sparkfit.launch.runtime import installed_spark
from sparkfit.planning.options import Options
from sparkfit.spark import Stack, version
from sparkfit.spark.gpu import usable_nodes
from sparkfit.spark.versions import (
    assumed_stack,
    check_jar_cuda,
    check_java,
    choose_stack,
    mismatch,
    plugin_in,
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
    text = " ".join([str(options.rapids_jar or ""), *submission.conf.values()])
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
    written = options.spark_version or submission.spec.spark_version or (home and home[1]) or ""
    spark = ".".join(map(str, version(written))) if len(version(written)) == 3 else None
    # A vendor's build, such as 3.5.2-amzn-1, comes with a plugin that is patched to suit it.
    is_vendors = submission.spec.is_vendors or spark not in (None, written)
    is_vendors |= bool(re.search(r"rapids-4-spark_[\d.]+[-:][\d.]+-(?!cuda)[a-z]", text))
    unlisted_spark = spark if spark and not table.release(spark) else None
    unlisted_plugin = rapids if rapids and not table.plugin(rapids) else None
    for what, unlisted in (("Spark", unlisted_spark), ("Plugin", unlisted_plugin)):
        if unlisted:
            message = f"{what} {unlisted} is not in sparkfit's table, so what suits it is unknown."
            fix = "Hold the versions against the plugin's download page." if on_gpu else ""
            notes.append(Finding.warning("version-unknown", message, fix))

    nodes = usable_nodes(hardware) if on_gpu else []
    notes += check_jar_cuda(text, nodes)
    if unlisted_spark or unlisted_plugin:
        stack = assumed_stack(name, spark, rapids, nodes)
        return replace(stack, rapids=rapids or stack.rapids), notes
    jars = tuple(key for key, value in submission.conf.items() if plugin_in(value)[1])
    rule = options.kind.spark_conflict if options.job else None
    try:
        stack = choose_stack(name, rule, nodes, spark, rapids, scala, installed_spark())
    except SparkfitError as error:
        if not error.findings:
            raise
        # Where no plugin is named, the one that sparkfit would choose proves nothing.
        fixed = table.stacks[name]
        is_known = not is_vendors and (rapids or fixed or rule)
        then = f" Then name that plugin, for that Spark's Scala, in {' and '.join(jars)}."
        for each in error.findings:
            fix = each.fix + then if jars else each.fix
            notes.append(mismatch("error" if is_known else "warning", each.message, fix, *jars))
        spark, rapids = spark or fixed.get("spark"), rapids or fixed.get("rapids")
        return assumed_stack(name, spark, rapids, nodes), notes

    stated = bool(spark or table.stacks[name])
    if rapids and not (stated or is_vendors) and installed_spark() not in (None, stack.spark):
        message = (
            f"Plugin {rapids} for Scala {scala or stack.scala} does not start on the Spark that is "
            f"installed here, {installed_spark()}."
        )
        fix = f"Use Spark {stack.spark}, and say so with --spark-version."
        notes.append(mismatch("error" if hardware.is_here else "warning", message, fix, *jars))
    if stated or hardware.is_here:
        severity: Severity = "error" if stated and not is_vendors else "warning"
        notes += _check_against(stack.spark, submission, severity)
    return stack, notes


def _check_against(spark: str, submission: Submission, severity: Severity) -> Iterator[Finding]:
    """Check the shuffle manager and the Java that the config names against this Spark."""
    key, digits = "spark.shuffle.manager", spark.replace(".", "")
    if (named := _PLUGIN_SHUFFLE.search(submission.conf.get(key, ""))) and named[1] != digits:
        message = f"{key} is the plugin's for spark{named[1]}, which throws on Spark {spark}."
        fix = f"Set it to com.nvidia.spark.rapids.spark{digits}.RapidsShuffleManager."
        yield mismatch(severity, message, fix, key)
    home = submission.environment.get("JAVA_HOME", "")
    if java := re.search(r"(?:java|jdk)-?(1\.8|\d\d?)\b", home):
        yield from check_java(java_major(java[1]), spark, severity)
