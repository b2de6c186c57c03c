"""Whether the Spark and the Java that are installed here can run a job outside its image."""

from collections.abc import Iterator
from dataclasses import replace

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Finding, Severity
from sparkfit.launch.runtime import find_runtime, installed_spark
from sparkfit.sizing.plan import Plan
from sparkfit.spark.versions import check_java, conflicts, mismatch, versions


def check_installed_spark(plan: Plan, severity: Severity) -> Iterator[Finding]:
    spark, stack, job = installed_spark(), plan.stack, plan.job.spark_conflict
    plugin = versions().plugin(stack.rapids)
    if spark and (causes := "; ".join(conflicts(spark, plugin, job, [], stack.scala))):
        fix = f"Run pip install pyspark=={stack.spark}, or use the bundle's Docker image."
        yield mismatch(severity, f"Spark {spark} is installed here, and {causes}.", fix)


def check_installed_java() -> Iterator[Finding]:
    """These are only warnings, because the job may be meant to run in its image."""
    try:
        runtime = find_runtime()
    except SparkfitError as error:
        yield from (replace(each, severity="warning") for each in error.findings)
    else:
        yield from check_java(runtime.java, runtime.spark, "warning")
