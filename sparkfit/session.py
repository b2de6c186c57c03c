"""`Plan.session`: the planned Spark, in this process."""

import atexit
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.redaction import shown
from sparkfit.bundle.submit_files import with_manager_files
from sparkfit.check.dry_run import check_before_run
from sparkfit.launch.daemons import local_cluster
from sparkfit.launch.runtime import find_runtime
from sparkfit.launch.settings import (
    authentication,
    driver_environment,
    gpu_environment,
    over_the_site,
    plugin_files_in,
    site_local_dirs,
    spill_link,
    spilling_in,
    with_user_name,
    write_job_properties,
)
from sparkfit.platforms.slurm.platform import refuse_slurm
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys

_PLAN = "_sparkfit_plan"  # the attribute of a context that was started here
# The launcher also fetches the jars and the Python files.
_AT_LAUNCH = re.compile(rf"{keys.AT_LAUNCH}|spark\.(jars.*|submit\.pyFiles)")


def start_session(plan: Plan) -> SparkSession:
    refuse_slurm(plan)
    if context := SparkContext._active_spark_context:
        return _adopt(plan, context)
    if plan.needs_a_cluster:
        raise UsageError(
            "sparkfit starts Spark only on this machine. Name the cluster, as in "
            'sparkfit.plan(master="spark://HOST:7077", ...).'
        )
    find_runtime()
    SparkfitError.raise_for(check_before_run(plan, None).findings)
    with ExitStack() as stack:
        session = _start(plan, stack)
        tidy = stack.pop_all()
    context, stop = session.sparkContext, session.sparkContext.stop

    def stop_and_tidy() -> None:
        atexit.unregister(stop_and_tidy)
        with tidy:
            stop()

    vars(context).update({"stop": stop_and_tidy, _PLAN: plan})
    atexit.register(stop_and_tidy)
    return session


def _start(plan: Plan, stack: ExitStack) -> SparkSession:
    """`stack` gets the folders and the daemons, which must last as long as the session."""
    # These two serve the JVM, which PySpark keeps for later sessions until Python ends.
    private = _until_exit(None)
    spill = spill_link(private, _until_exit(plan.paths.scratch))
    env = plugin_files_in(spill) | gpu_environment(plan) if plan.stack.rapids else {}
    if plan.paths.scratch:
        env |= spilling_in(spill)
    elif local_dirs := site_local_dirs():
        env["SPARK_LOCAL_DIRS"] = local_dirs
    planned = with_manager_files(plan.spark_conf(), plan, private)
    at_launch = {key: value for key, value in planned.items() if _AT_LAUNCH.fullmatch(key)}
    conf = {k: v for k, v in _in_force(planned, plan).items() if k not in at_launch}

    with _environment(with_user_name(os.environ | driver_environment(plan.master) | env, private)):
        _launch_jvm(at_launch, plan, private)
        master = plan.master
        if master is None:
            started, secret = stack.enter_context(local_cluster(plan.offers, spill, env=env))
            master, conf = started.url, conf | secret
        if plan.paths.scratch and not plan.site.manager.has_containers:
            conf["spark.local.dir"] = str(spill)  # for a JVM that was already running
        builder = SparkSession.builder.master(master)
        return builder.config(map={**authentication(), **conf}).getOrCreate()


def _in_force(planned: Mapping[str, str], plan: Plan) -> dict[str, str]:
    """The planned keys, with the values that they have beside the site's settings."""
    return {k: v for k, v in over_the_site(planned, plan.fallbacks).items() if k in planned}


def _launch_jvm(conf: Mapping[str, str], plan: Plan, folder: Path) -> None:
    """It gets only what its launcher needs, as these become the defaults of every later session."""
    is_running = SparkContext._gateway or "PYSPARK_GATEWAY_PORT" in os.environ
    properties = write_job_properties(folder / "spark.conf", conf, plan.fallbacks)
    theirs = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
    arguments = f"--properties-file {shlex.quote(str(properties))} {theirs}"
    with _environment({"PYSPARK_SUBMIT_ARGS": arguments}):
        SparkContext._ensure_initialized()
    assert SparkContext._jvm
    # A JVM that was started just now differs only where PYSPARK_SUBMIT_ARGS overrides the plan.
    needed = conf.keys() - plan.fallbacks.keys() - plan.secrets.keys()
    compared = {
        key: conf[key] for key in conf if key in needed and (is_running or key == keys.DRIVER_HEAP)
    }
    refuse_differences(
        "This process already has a JVM",
        {key: SparkContext._jvm.System.getProperty(key) for key in compared},
        compared,
        "PySpark starts only one, so call plan.session() first in a new Python, or give these "
        "settings to the spark-submit that starts this one.",
    )


def _until_exit(parent: str | None) -> Path:
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(prefix="sparkfit-", dir=parent, ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return Path(folder.name)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """PySpark takes the environment of its JVM and its workers from this process alone."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _adopt(plan: Plan, context: SparkContext) -> SparkSession:
    """Give a running session the plan's SQL settings, if it already has all the others."""
    session, conf = SparkSession.builder.getOrCreate(), _in_force(plan.spark_conf(), plan)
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
