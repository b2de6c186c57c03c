"""Whether a config will work where it is to run: the static checks, and then the live one."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, Report, Severity
from sparkfit.bundle.submit_files import with_manager_files
from sparkfit.check.drift import moved_to
from sparkfit.check.script import check_script
from sparkfit.check.setup import Setup
from sparkfit.check.site_defaults import check_site
from sparkfit.check.static import check_dictionaries, check_input, check_static, disk_needs
from sparkfit.hardware.detect import detect
from sparkfit.jobs.registry import workload_of
from sparkfit.launch.address import check_master, is_local
from sparkfit.launch.process import Deadline
from sparkfit.launch.settings import own_python
from sparkfit.planning.free_space import held_by_earlier_run
from sparkfit.planning.installed import check_installed_java, check_installed_spark
from sparkfit.planning.preflight import preflight
from sparkfit.platforms.slurm.check import check_sbatch, has_slurm
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf
from sparkfit.spark.managers import SLURM
from sparkfit.storage.locations import local_path

# The planner's warnings that no static check repeats.
_STILL_TRUE = ("cannot-train", "table-over-int32", "disk-small", "gpu-assumed", "idle-gpus")


def check(setup: Setup, deadline: Deadline, *, static: bool, master: str | None) -> Report:
    """The dry run. `master` takes the place of a plan's own."""
    if master:
        check_master(master)
    plan = setup.plan
    if plan and (setup.hardware or plan.hardware.is_here):
        setup = moved_to(setup, plan, setup.hardware or detect())
    master = master or (_own_master(plan) if plan else None)
    here, cluster = setup.applications[0].site.hardware.is_here, _cluster(master)

    findings = list(setup.findings)
    if plan:
        findings += _preflight(setup, plan, cluster, "warning" if static else "error")
        findings += (each for each in plan.findings if each.id in _STILL_TRUE)
        findings += check_site(setup.applications[0], plan)
    if any(each.id in ("file-encoding", "paths-conflict") for each in findings):
        return Report.of(findings)  # the other checks would use those files or paths
    findings += check_static(setup)
    if plan and plan.site.manager is SLURM:
        findings += check_sbatch(setup, plan, deadline.left)
    if plan and plan.paths.script:
        findings += check_script(Path(plan.paths.script), setup.bundle, setup.applications[0].conf)
    if described := setup.applications[0].described:
        findings += [*check_input(setup), *check_dictionaries(setup)]
    if not setup.settings_read and Report.of(findings).ok:
        raise _nothing_to_check(setup)
    if here and static:
        findings += check_installed_java()
    if not static and (cluster or (described and Report.of(findings).ok)):
        findings += _probe(setup, master, deadline)
    return Report.of(findings)


def check_before_run(plan: Plan, deadline: Deadline | None) -> Report:
    """The dry run before Spark is started from here.

    Given a deadline, it probes a cluster that sparkfit does not start.
    """
    setup, cluster = Setup.of(plan), _cluster(plan.master)
    if not cluster:
        setup = moved_to(setup, plan, detect())
    report = Report.of([*setup.findings, *_preflight(setup, plan, cluster, "error")])
    if not report.ok:
        return report
    if cluster and deadline:
        return Report.of(_probe(setup, cluster, deadline))
    return Report.of(check_static(setup))


def _nothing_to_check(setup: Setup) -> UsageError:
    hints = "".join(f" {each.message} {each.fix}" for each in setup.findings[:1])
    return UsageError(
        f"Nothing to check in {setup.applications[0].place.partition(':')[0]}: no Spark setting "
        f"could be read.{hints} Give the file that holds the settings: a conf file, a script that "
        "calls spark-submit, a PySpark program or a cluster's definition."
    )


def _cluster(master: str | None) -> str | None:
    return None if master is None or is_local(master) else master


def _own_master(plan: Plan) -> str | None:
    """The plan's cluster, if it has one and this machine is set up to reach it."""
    variables = plan.site.manager.conf_variables
    return _cluster(plan.master) if not variables or any(map(os.environ.get, variables)) else None


def _preflight(setup: Setup, plan: Plan, cluster: str | None, installed: Severity) -> list[Finding]:
    """The pre-flight, for the paths, hardware and settings as they are now."""
    first = setup.applications[0]
    hardware = first.site.hardware
    now = replace(plan, paths=setup.paths, hardware=hardware, master=cluster or plan.master)
    # sbatch passes this machine's environment on, unless the job is to run in an image.
    submits = first.site.manager is SLURM and has_slurm() and not os.getenv("SPARKFIT_IMAGE")
    from_here = bool(cluster) or submits
    starting = from_here or (hardware.is_here and not first.site.manager.runs_image)
    findings = list(preflight(now, first.conf, starting=starting))
    if hardware.is_here or from_here:  # otherwise the driver runs on that other machine
        findings += check_installed_spark(plan, installed)
    return findings


def _probe(setup: Setup, master: str | None, deadline: Deadline) -> list[Finding]:
    """Make the live check with the first stage's settings. All stages have the same executors."""
    from sparkfit.check.live.check import check_live
    from sparkfit.check.live.reports import Needs

    application, paths = setup.applications[0], setup.paths
    work, conf = application.work, application.spark_conf
    output = local_path(paths.output) if paths.output else None
    if work and output and not paths.scratch:
        paths = replace(paths, scratch=str(output.parent))
    imports = workload_of(work).task_imports(work) if work else ()
    speedups = workload_of(work).task_speedups(work) if work else {}
    held, shared = held_by_earlier_run(setup.paths), bool(work and not work.own)
    needs = Needs(paths, disk_needs(setup), held, imports, speedups, shared)
    if setup.plan and shared:
        conf = own_python(master) | conf
    with tempfile.TemporaryDirectory(prefix="sparkfit-") as folder:
        if setup.plan and master and master.startswith(application.site.manager.master_prefix):
            conf = with_manager_files(conf, setup.plan, Path(folder), setup.bundle)
        return check_live(replace(application, conf=Conf(conf)), master, needs, deadline)
