"""Whether the versions that a config names, or that are installed, suit one another."""

import re
from collections.abc import Iterator

from sparkfit.checks.sources.scripts import Submission
from sparkfit.cluster.runtime import find_runtime, installed_spark, java_major
from sparkfit.errors import SparkfitError
from sparkfit.findings import Finding, Severity
from sparkfit.hardware.model import Hardware
from sparkfit.model.plan import Plan, Stack
from sparkfit.planning.options import Options
from sparkfit.planning.versions import check_jar_cuda, plugin_in, usable_nodes, versions
from sparkfit.spark.versions import choose_stack, conflicts, describe

_PLUGIN_SHUFFLE = re.compile(r"com\.nvidia\.spark\.rapids\.spark(\d+)\.")


def infer_stack(
    options: Options, submission: Submission, hardware: Hardware, job: str | None, on_gpu: bool
) -> tuple[Stack, list[Finding]]:
    """Options win over the config's own jars and paths. What neither says is taken to be right."""
    name, table = options.stack or "current", versions()
    text = " ".join([options.rapids_jar or "", *submission.conf.values()])
    scala, rapids = plugin_in(text) or (None, None)
    if rapids and not table.plugin(rapids):
        message = f"Plugin {rapids} is not in sparkfit's table, so its versions went unchecked."
        fix = "Hold them against the plugin's download page."
        notes = [Finding("version-unknown", "warning", message, fix)]
        newest = table.plugins[0]
        return describe(table, name, options.spark_version or newest.spark[-1], newest, []), notes
    notes = []
    if len(suffixes := set(re.findall(r"_(2\.1[23])[-:]\d", text))) > 1:
        message = f"The jars are for Scala {' and '.join(sorted(suffixes))}, which cannot be mixed."
        notes.append(_mismatch("error", message, "Use those that end as Spark's own jars do."))
    home = re.search(r"spark-(\d\.\d+\.\d+)", submission.environment.get("SPARK_HOME", ""))
    spark = options.spark_version or (home[1] if home and table.release(home[1]) else None)
    rapids = options.rapids_version or rapids
    nodes = usable_nodes(hardware) if on_gpu else []
    notes += check_jar_cuda(text, nodes)
    try:
        stack = choose_stack(
            table, name, job, nodes, spark=spark, rapids=rapids, scala=scala,
            installed=installed_spark(),
        )  # fmt: skip
    except SparkfitError as error:
        if not error.findings:
            raise
        notes += error.findings
        plugin = table.plugin(rapids or table.stacks[name].get("rapids", "")) or table.plugins[0]
        spark = spark or table.stacks[name].get("spark") or plugin.spark[-1]
        return describe(table, name, spark, plugin, nodes), notes

    stated = bool(spark or table.stacks[name])
    if rapids and not stated and installed_spark() not in (None, stack.spark):
        notes.append(
            _mismatch(
                "error" if hardware.is_here else "warning",
                f"Plugin {rapids} for Scala {scala or stack.scala} does not start on the Spark "
                f"that is installed here, {installed_spark()}.",
                f"Use Spark {stack.spark}, and say so with --spark-version.",
            )
        )
    shuffle = _PLUGIN_SHUFFLE.search(submission.conf.get("spark.shuffle.manager", ""))
    if shuffle and shuffle[1] != (digits := stack.spark.replace(".", "")):
        notes.append(
            _mismatch(
                "error" if stated else "warning",
                f"spark.shuffle.manager is the plugin's for spark{shuffle[1]}, which throws on "
                f"Spark {stack.spark}.",
                f"Set it to com.nvidia.spark.rapids.spark{digits}.RapidsShuffleManager.",
            )
        )
    java = re.search(r"(?:java|jdk)-?(1\.8|\d\d?)\b", submission.environment.get("JAVA_HOME", ""))
    if java:
        notes += _check_java(java_major(java[1]), stack.spark, "error" if stated else "warning")
    return stack, notes


def check_installed(plan: Plan, severity: Severity) -> Iterator[Finding]:
    """The Spark and Java here, against what the plan needs outside its image."""
    spark, stack = installed_spark(), plan.stack
    if spark is None:
        return
    job = plan.work.job
    plugin = versions().plugin(stack.rapids) if stack.rapids else None
    causes = list(conflicts(spark, plugin, job, []))
    release = versions().release(spark)
    if plugin and release and release.scala != stack.scala:
        causes.append(f"the plugin's jar is for Scala {stack.scala}, not {release.scala}")
    if causes:
        extra = " (the [nvidia] extra does)" if job == "nvidia" and not plugin else ""
        yield _mismatch(
            severity,
            f"Spark {spark} is installed here, and {'; '.join(causes)}.",
            f"Install pyspark=={stack.spark}{extra}, or run in the bundle's Docker image.",
        )


def check_installed_java(severity: Severity) -> Iterator[Finding]:
    try:
        runtime = find_runtime()
    except SparkfitError as error:
        yield from (Finding(f.id, severity, f.message, f.fix) for f in error.findings)
    else:
        yield from _check_java(runtime.java, runtime.spark, "warning")


def _check_java(java: int, spark: str, severity: Severity) -> Iterator[Finding]:
    release = versions().release(spark)
    if release and java not in release.java:
        supported = " or ".join(map(str, sorted(release.java)))
        message = f"Spark {spark} runs on Java {supported}, and this is Java {java}."
        yield _mismatch(severity, message, f"Point JAVA_HOME at a Java {release.java[0]}.")


def _mismatch(severity: Severity, message: str, fix: str) -> Finding:
    return Finding("version-mismatch", severity, message, fix)
