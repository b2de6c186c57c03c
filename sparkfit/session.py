"""`Plan.session`: the planned Spark, in this process."""

import atexit
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from pyspark import SparkContext
from pyspark.sql import SparkSession

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Finding
from sparkfit.base.redaction import shown
from sparkfit.bundle.render import launcher_for, refuse_elsewhere
from sparkfit.check.dry_run import check_before_run
from sparkfit.launch import layers
from sparkfit.launch.launcher import Launcher
from sparkfit.launch.runtime import Runtime, find_runtime
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys
from sparkfit.storage.access import environment

_PLAN = "_sparkfit_plan"  # A context that was started here has this attribute.
# spark-submit also fetches the jars and the Python files.
_AT_LAUNCH = re.compile(rf"{keys.AT_LAUNCH}|spark\.(jars.*|submit\.pyFiles)")


def start_session(plan: Plan) -> SparkSession:
    if context := SparkContext._active_spark_context:
        return _adopt(plan, context)
    refuse_elsewhere(plan)
    runtime = find_runtime()
    SparkfitError.raise_for(check_before_run(plan, None).findings)
    with ExitStack() as stack:
        session = _start(plan, runtime, stack)
        tidy = stack.pop_all()
    context, stop = session.sparkContext, session.sparkContext.stop

    def stop_and_tidy() -> None:
        atexit.unregister(stop_and_tidy)
        with tidy:
            stop()

    vars(context).update({"stop": stop_and_tidy, _PLAN: plan})
    atexit.register(stop_and_tidy)
    return session


def _start(plan: Plan, runtime: Runtime, stack: ExitStack) -> SparkSession:
    """`stack` gets the daemons, which must last as long as the session."""
    # The folders serve the JVM, which PySpark keeps for later sessions until Python ends.
    atexit.register((folders := ExitStack()).close)
    spark = launcher_for(folders, runtime, plan)
    spark.spill_as_planned()
    planned = plan.spark_conf()
    at_launch = {key: value for key, value in planned.items() if _AT_LAUNCH.fullmatch(key)}
    # PySpark takes the environment of its JVM and its workers from this process alone.
    with environment(spark.driver_environment()):
        _launch_jvm(spark, at_launch, plan)
        spark.stack = stack
        spark.start()
        ours = (planned | spark.beneath | spark.secret).keys() - at_launch.keys()
        conf: dict[str, Any] = {k: v for k, v in spark.settings([planned]).items() if k in ours}
        if plan.paths.scratch and not plan.site.manager.has_containers:
            conf["spark.local.dir"] = str(spark.work)  # The JVM may have been running already.
        return SparkSession.builder.master(spark.master).config(map=conf).getOrCreate()


def _launch_jvm(spark: Launcher, conf: Mapping[str, str], plan: Plan) -> None:
    """It gets only what it needs at its start, as these become every later session's defaults."""
    is_running = SparkContext._gateway or "PYSPARK_GATEWAY_PORT" in os.environ
    properties = spark.properties(spark.settings([conf]))
    theirs = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
    arguments = f"--properties-file {shlex.quote(str(properties))} {theirs}"
    with environment({"PYSPARK_SUBMIT_ARGS": arguments}):
        SparkContext._ensure_initialized()
    assert SparkContext._jvm
    # A JVM that was started just now differs only where PYSPARK_SUBMIT_ARGS overrides the plan.
    needed = conf.keys() - plan.fallbacks.keys() - plan.secrets.keys()
    compared = {k: conf[k] for k in conf if k in needed and (is_running or k == keys.DRIVER_HEAP)}
    refuse_differences(
        "This process already has a JVM",
        {key: SparkContext._jvm.System.getProperty(key) for key in compared},
        compared,
        "PySpark starts only one, so call plan.session() first in a new Python, or give these "
        "settings to the spark-submit that starts this one.",
    )


def _adopt(plan: Plan, context: SparkContext) -> SparkSession:
    """Give a running session the plan's SQL settings, if it already has all the others."""
    session, planned = SparkSession.builder.getOrCreate(), plan.spark_conf()
    in_force = layers.layered(layers.site_defaults(), [planned], plan.fallbacks)
    conf = {key: in_force[key] for key in planned}
    changeable = {k: v for k, v in conf.items() if session.conf.isModifiable(k)}
    if getattr(context, _PLAN, None) != plan:
        master = str(context.master).replace("[*]", f"[{context.defaultParallelism}]")
        fixed = {keys.MASTER: plan.master or "a standalone master"} | conf
        refuse_differences(
            "A session is already running",
            dict(context.getConf().getAll()) | {keys.MASTER: master},
            {key: value for key, value in fixed.items() if key not in changeable},
            "Those cannot change while it runs. Call plan.session() before anything else starts "
            "Spark, which in a notebook takes a restart of the kernel.",
        )
    for key, value in changeable.items():
        session.conf.set(key, value)
    return session


def refuse_differences(
    subject: str, has: Mapping[str, str | None], planned: Mapping[str, str], fix: str
) -> None:
    def differs(key: str) -> bool:
        if key == keys.DRIVER_HEAP:  # A larger heap holds all that was planned.
            return (Conf({}) | has).size(key) < Conf(planned).size(key)
        if key.endswith("JavaOptions"):  # Spark adds options of its own.
            return planned[key] not in (has.get(key) or "")
        return has.get(key) != planned[key]

    if different := [key for key in planned if differs(key)]:
        named = (
            f"{k} is {shown(k, has.get(k) or 'not set')}, and planned as {shown(k, planned[k])}"
            for k in different
        )
        message = f"{subject}, which cannot take the plan's settings: {'; '.join(named)}."
        raise SparkfitError.of([Finding.error("session-running", message, fix, tuple(different))])
