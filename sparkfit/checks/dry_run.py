"""Will this config work there? The static checks, then the live one."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparkfit.bundle.manager_files import with_manager_files
from sparkfit.checks.drift import moved_to
from sparkfit.checks.setup import Setup
from sparkfit.checks.sources.bundle import read_bundle
from sparkfit.checks.sources.versions import check_installed, check_installed_java
from sparkfit.checks.static import check_settings, check_static, disk_needs
from sparkfit.cluster.address import check_master, is_local, manager_of
from sparkfit.cluster.code import task_imports
from sparkfit.cluster.process import Deadline
from sparkfit.errors import UsageError
from sparkfit.findings import Finding, Report
from sparkfit.hardware.detect import detect
from sparkfit.hardware.model import Hardware
from sparkfit.locations import is_url, local_path
from sparkfit.model.plan import Plan
from sparkfit.planning.free_space import begun
from sparkfit.planning.preflight import check_plan
from sparkfit.spark import conf as key
from sparkfit.spark import grants as scheduling

# The planner's warnings that no static check repeats.
_STILL_TRUE = ("cannot-train", "table-over-int32", "disk-small", "gpu-assumed", "idle-gpus")


def dry_run(
    plan: Plan | str | os.PathLike[str],
    *,
    static: bool = False,
    master: str | None = None,
    timeout: float = 60,
) -> Report:
    """Check a plan or, given its path, a bundle with the user's edits. `.ok` is the verdict."""
    deadline = Deadline.within(timeout)
    setup = Setup.of(plan) if isinstance(plan, Plan) else read_bundle(Path(plan))
    return check(setup, deadline, static=static, master=master)


def check(
    setup: Setup,
    deadline: Deadline,
    *,
    static: bool,
    master: str | None,
    hardware: Hardware | None = None,
) -> Report:
    """`hardware` stands in for a plan's own."""
    if master:
        check_master(master)
    plan = setup.plan
    if plan and (hardware or plan.hardware.is_here):
        setup = moved_to(setup, plan, hardware or detect())
    here = setup.applications[0].site.hardware.is_here
    master = master or (_own_master(plan) if plan else None)
    elsewhere = bool(master and not is_local(master))

    obstacles = _obstacles(setup, plan, master if elsewhere else None) if plan else []
    if any(each.id == "paths-conflict" for each in obstacles):
        return Report.of([*setup.findings, *obstacles])  # the other checks use those paths
    if plan is None and here and elsewhere:
        # Nobody described that cluster, and this machine says nothing about it.
        findings = [
            *setup.findings,
            *(f for a in setup.applications for f in check_settings(a)),
        ]
    else:
        findings = check_static(setup)
    if plan:
        findings += obstacles
        findings += (each for each in plan.findings if each.id in _STILL_TRUE)
        if here or elsewhere:  # else it runs in the image, or on that other machine
            findings += check_installed(plan, "warning" if static else "error")
    if here and static:
        findings += check_installed_java("warning")
    if not static and (elsewhere or Report.of(findings).ok):
        findings += probe(setup, master, deadline)
    return Report.of(findings)


def _obstacles(setup: Setup, plan: Plan, master: str | None) -> list[Finding]:
    """What would stop the job before its first task. `master` is a cluster to submit it to."""
    first = setup.applications[0]
    now = replace(
        plan, paths=setup.paths, hardware=first.site.hardware, master=master or plan.master
    )
    starting = bool(master) or (now.hardware.is_here and now.manager != "kubernetes")
    findings = list(check_plan(now, first.conf, starting=starting))
    output = local_path(now.paths.output) if now.paths.output else None
    if starting and output and Report.of(findings).ok:
        findings += _check_output(output, now.work.job)
    return findings


def _check_output(folder: Path, job: str) -> Iterator[Finding]:
    """Neither job writes into a folder that holds somebody else's files."""
    from sparkfit.output.destination import LocalFolder, examine

    if not (job == "nvidia" and (folder / ".sparkfit-run").is_dir()):  # stages-nvidia.sh's mark
        try:
            examine(LocalFolder(folder))
        except UsageError as error:
            yield Finding("output-occupied", "error", str(error))


def _own_master(plan: Plan) -> str | None:
    """Without Hadoop's settings there is no YARN to ask."""
    configured = os.environ.get("HADOOP_CONF_DIR") or os.environ.get("YARN_CONF_DIR")
    unreachable = plan.manager == "local" or (plan.manager == "yarn" and not configured)
    return None if unreachable else plan.master


def probe(setup: Setup, master: str | None, deadline: Deadline) -> Iterator[Finding]:
    """Stages share their executors, so the first stands for all."""
    from sparkfit.checks.live.check import check_live

    application = setup.applications[0]
    site, work, conf = application.site, application.work, application.spark_conf
    offers = tuple(offer for offer in application.offers if offer.cores)
    placed = sum(scheduling.place(application.conf, site, application.offers))
    executors = scheduling.asked(application.conf, site)
    if site.manager == "local":
        cores = scheduling.executor_cores(application.conf, site, application.offers[0])
        master, executors = master or f"local[{cores}]", None
    elif site.contained and not master:  # a standalone master stands in
        cores = application.conf.count(key.CORES, 1)
        conf |= {key.CORES: str(cores), key.CORES_MAX: str(cores * placed)}
    conf.pop("spark.master", None)

    paths = setup.paths
    output = local_path(paths.output) if paths.output else None
    if work and output and not paths.scratch:
        paths = replace(paths, scratch=str(output.parent))
    scratch, written = (0, 0) if is_url(paths.input) else disk_needs(application)
    with tempfile.TemporaryDirectory(prefix="sparkfit-") as folder:
        if setup.plan and master and manager_of(master) == site.manager:
            conf = with_manager_files(conf, setup.plan, Path(folder), setup.bundle)
        yield from check_live(
            conf,
            master=master,
            offers=offers,
            executors=executors,
            rehearsal=not site.hardware.is_here or (site.contained and not master),
            paths=paths,
            scratch_bytes=max(0, scratch - begun(setup.paths)),
            output_bytes=written,
            imports=task_imports(work) if work else (),
            shared=work is not None,
            deadline=deadline,
        )
