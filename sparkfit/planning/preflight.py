"""What would keep a plan from starting, though its settings fit the hardware.

Planning, the dry run and `run` all ask here.
"""

import os
from collections.abc import Iterator
from pathlib import PurePath

from sparkfit.cluster.runtime import has_plugin
from sparkfit.findings import Finding, Severity
from sparkfit.hardware.model import Hardware
from sparkfit.locations import check_places, is_url
from sparkfit.model.plan import Manager, Plan, Stack
from sparkfit.planning.kubernetes import check_kubernetes
from sparkfit.planning.pods import pod_paths
from sparkfit.planning.versions import versions
from sparkfit.planning.yarn import check_yarn
from sparkfit.spark.conf import DRIVER_CLASS_PATH, PLUGIN_JAR, Conf
from sparkfit.spark.versions import version


def check_combination(
    job: str, stack: Stack, manager: Manager | None, hardware: Hardware
) -> Iterator[Finding]:
    """What no settings can mend, so that it is refused before any are sought."""
    if job == "nvidia" and manager == "kubernetes":
        builtin = "--job builtin" + " --stack current" * (stack.name != "current")
        yield Finding(
            "cannot-run",
            "error",
            "NVIDIA's job cannot run on Kubernetes: the pods do not have its code.",
            f"Use {builtin}, which gives the same data set, or --manager standalone.",
        )
    elif stack.name == "nvidia-image":
        plugin = versions().stacks[stack.name]["rapids"]
        faults = {
            "it has no settings for YARN": manager == "yarn",
            f"its plugin is always {plugin}": stack.rapids not in (None, plugin),
            "it takes a Spark built for Hadoop 2.7, so 3.2 at most": version(stack.spark) >= (3, 3),
            "it is for x86_64 only": any(node.arch != "x86_64" for node in hardware.nodes),
        }
        if causes := [cause for cause, holds in faults.items() if holds]:
            message = f"NVIDIA's image cannot run this plan: {'; '.join(causes)}."
            yield Finding("cannot-run", "error", message, "Use --stack current.")


def check_plan(plan: Plan, conf: Conf, *, starting: bool = False) -> Iterator[Finding]:
    """`conf` is the plan's settings, with any edits.

    A file that is lacking may yet be fetched, so it is an error only for a job that is `starting`
    on this machine.
    """
    job, in_pod = plan.work.job, plan.manager == "kubernetes" and not plan.master
    paths = pod_paths(plan.paths, conf) if in_pod else plan.paths
    here = (starting or plan.hardware.is_here) and not in_pod
    yield from check_combination(job, plan.stack, plan.manager, plan.hardware)
    yield from check_places(
        paths.input, paths.output, paths.scratch, renamed=job == "builtin", here=here
    )
    if plan.manager == "kubernetes":
        yield from check_kubernetes(plan, conf)
    if plan.manager == "yarn":
        yield from check_yarn(plan, conf)
    if not (in_pod or plan.stack.name == "nvidia-image"):  # those images have all that is needed
        severity: Severity = "error" if starting else "warning"
        if plan.stack.rapids and not (here and has_plugin()):
            yield from _check_plugin_jar(plan, conf, here, severity)
        if job == "nvidia" and here:
            yield from _check_checkout(plan, severity)


def _check_plugin_jar(plan: Plan, conf: Conf, here: bool, severity: Severity) -> Iterator[Finding]:
    jar, wanted = plan.paths.rapids_jar, plan.stack.jars
    fetch = " and ".join(
        f"`mvn dependency:copy -Dartifact={each} -DoutputDirectory=.`" for each in wanted
    )
    if not (DRIVER_CLASS_PATH in conf or any(jar or PLUGIN_JAR in each for each in conf.jars)):
        one = len(wanted) == 1 and plan.manager != "kubernetes"  # whose executors have their own
        then = "name the jar with --rapids-jar" if one else "copy the result to Spark's jars folder"
        message = (
            f"Outside the bundle's image this plan needs {' and '.join(wanted)}, which Spark will "
            "not fetch by itself."
        )
        yield Finding("plugin-jar-missing", severity, message, f"Run {fetch}, and {then}.")
    elif jar and PLUGIN_JAR in jar and ("arm64" in PurePath(jar).name) != ("arm64" in wanted[0]):
        message = f"By its name, {jar} is not for {plan.hardware.nodes[0].arch}."
        yield Finding("plugin-jar-missing", severity, message, f"Get the right one with {fetch}.")
    elif here and jar and not is_url(jar) and not os.access(jar, os.R_OK):
        message = f"The plugin's jar, {jar}, cannot be read."
        fix = f"Correct --rapids-jar, or get it with {fetch}."
        yield Finding("plugin-jar-missing", severity, message, fix)


def _check_checkout(plan: Plan, severity: Severity) -> Iterator[Finding]:
    """Where none is named, the user may mean to run the drop-in, which is copied into one."""
    named = os.environ.get("DLRM_CHECKOUT") or plan.paths.dlrm_checkout
    checkout = named or "/workspace/dlrm"
    if not os.access(f"{checkout}/preproc/spark_data_utils.py", os.R_OK):
        yield Finding(
            "checkout-missing",
            severity if named else "warning",
            f"NVIDIA's job is not in {checkout}, so run.sh cannot start.",
            "Point --dlrm-checkout at PyTorch/Recommendation/DLRM of NVIDIA/DeepLearningExamples"
            + ("." if named else ", or copy the drop-in there."),
        )
