"""Whether a config will work where it is to run: the static checks, and then the live one."""

from dataclasses import replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.finding_kinds import has_trait
from sparkfit.base.findings import Finding, Report, Severity
from sparkfit.check import surroundings
from sparkfit.check.live.check import check_live
from sparkfit.check.setup import Setup
from sparkfit.check.static import check_input, check_static
from sparkfit.hardware.detect import detect
from sparkfit.launch.address import is_local
from sparkfit.launch.process import Deadline
from sparkfit.planning.options import Options
from sparkfit.planning.preflight import preflight
from sparkfit.platforms.platform import Submission
from sparkfit.platforms.registry import PLATFORMS, check_master
from sparkfit.sizing.plan import Plan


def check(setup: Setup, options: Options, deadline: Deadline, *, static: bool) -> Report:
    """The dry run. A master among the options takes the place of a plan's own."""
    plan, master = setup.plan, options.master and check_master(options.master)
    if plan and (setup.hardware or plan.hardware.is_here):
        setup = surroundings.moved_to(setup, plan, setup.hardware or detect())
    if plan and not master and PLATFORMS[plan.platform].can_reach():
        master = _cluster(plan.master)
    first, cluster = setup.applications[0], _cluster(master)

    findings = list(setup.findings)
    if plan:
        findings += _preflight(setup, plan, cluster, "warning" if static else "error")
        findings += (each for each in plan.findings if has_trait(each, "stays-true"))
        findings += surroundings.check_site(first, plan)
    if any(has_trait(each, "stops-checks") for each in findings):
        return Report.of(findings)
    findings += check_static(setup)
    if plan:
        confs = {each.stage: each.conf for each in setup.applications}
        submission = Submission(plan, confs, setup.read, setup.edited, options)
        findings += PLATFORMS[plan.platform].check_submission(submission, deadline.left)
        if script := plan.paths.script:
            findings += surroundings.check_script(Path(script), setup.bundle, first.conf)
    if first.described:
        findings += check_input(setup, options)
    if not setup.settings_read and Report.of(findings).ok:
        raise _nothing_to_check(setup)
    if first.site.hardware.is_here and static:
        findings += surroundings.check_installed_java()
    if not static and (cluster or (first.described and Report.of(findings).ok)):
        findings += check_live(setup, master, deadline)
    return Report.of(findings)


def check_before_run(plan: Plan, deadline: Deadline | None) -> Report:
    """The dry run before Spark is started from here.

    Given a deadline, it probes a cluster that sparkfit does not start.
    """
    setup, cluster = Setup.of(plan), _cluster(plan.master)
    if not cluster:
        setup = surroundings.moved_to(setup, plan, detect())
    report = Report.of([*setup.findings, *_preflight(setup, plan, cluster, "error")])
    if not report.ok:
        return report
    if cluster and deadline:
        return Report.of(check_live(setup, cluster, deadline))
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


def _preflight(setup: Setup, plan: Plan, cluster: str | None, installed: Severity) -> list[Finding]:
    """The pre-flight, for the paths, hardware and settings as they are now."""
    first = setup.applications[0]
    hardware = first.site.hardware
    now = replace(plan, paths=setup.paths, hardware=hardware, master=cluster or plan.master)
    from_here = bool(cluster) or PLATFORMS[plan.platform].takes_environment()
    starting = from_here or (hardware.is_here and not first.site.manager.runs_image)
    findings = list(preflight(now, first.conf, starting=starting))
    if hardware.is_here or from_here:  # Otherwise the driver runs on that other machine.
        findings += surroundings.check_installed_spark(plan, installed)
    return findings
