"""A bundle as it would run now, with whatever the user edited."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparkfit.bundle.layout import DEFAULTS, DRIVER_JOB, stage_file
from sparkfit.bundle.store import changed_files
from sparkfit.bundle.variables import variables
from sparkfit.checks.setup import Application, Setup
from sparkfit.checks.sources.encoding import check_encoding, read_verbatim
from sparkfit.checks.sources.scripts import parse_conf
from sparkfit.checks.sources.spark_submit import FLAG_KEYS
from sparkfit.findings import Finding
from sparkfit.model.plan import Plan
from sparkfit.model.plan_file import load_plan
from sparkfit.planning.pods import IN_MANIFESTS
from sparkfit.shell.interpreter import trace
from sparkfit.spark import Conf
from sparkfit.spark.keys import WORKER_GPUS
from sparkfit.workloads.nvidia.workload import DROP_IN, DROP_IN_CONFIG

_SCRIPTS = ("run.sh", "spark.sh", "stages.sh", "start-worker.sh")
_LITERAL_OPTION = re.compile(r"""(--[a-z-]+)[ =]["']?([^\s"'$\\)]+)(?=["'\s)])""")


def read_bundle(path: Path) -> Setup:
    plan = load_plan(path)
    folder = path if path.is_dir() else path.parent
    setup, changed = Setup.of(plan), changed_files(folder)
    if changed is None:  # a plan.json on its own
        return setup
    if missing := [n for n in changed if not (n.startswith("preproc/") or (folder / n).exists())]:
        message = f"{folder} lacks {', '.join(missing)}."
        finding = Finding.error("bundle-incomplete", message, "Run sparkfit generate again.")
        return replace(setup, findings=(finding,))
    files = [folder / n for n in changed if n.endswith((".sh", ".conf")) and (folder / n).exists()]
    if errors := [f for p in files for f in check_encoding(p, read_verbatim(p), p.suffix == ".sh")]:
        return replace(setup, findings=tuple(errors))

    copies = [(folder, folder / "config.sh")]
    if any(name.startswith("preproc/") and (folder / name).exists() for name in changed):
        copies.append((folder / DROP_IN, folder / DROP_IN_CONFIG))
    findings = [
        Finding.warning(
            "script-edited",
            f"{folder / name} was edited. Of that, only literal spark-submit options were read.",
            f"Put settings in {DEFAULTS}, where they can all be checked.",
        )
        for name in changed
        if Path(name).name in _SCRIPTS
    ]
    applications = [
        edited
        for scripts, config in copies
        for edited in _edited(setup, plan, scripts, config, findings)
    ]
    if plan.site.manager.runs_image and not plan.master and DRIVER_JOB not in changed:
        findings += _stale_manifests(plan, applications[0].conf)
    if not (folder / "name-user.sh").exists():
        message = (
            "An earlier sparkfit wrote this bundle. Its image does not start, and on a cluster its "
            "executors need msgspec too."
        )
        findings.append(Finding.warning("bundle-outdated", message, "Generate it again."))
    return replace(setup, applications=tuple(applications), findings=tuple(findings), bundle=folder)


def _stale_manifests(plan: Plan, conf: Conf) -> Iterator[Finding]:
    edits = conf.values.items() ^ plan.spark_conf().items()
    if names := sorted({name for name, _ in edits if name.startswith(IN_MANIFESTS)}):
        message = f"{', '.join(names)} was edited, and {DRIVER_JOB} does not follow such edits."
        fix = "Generate again, and give it with --set."
        yield Finding.error("manifest-stale", message, fix, tuple(names))


def _edited(
    setup: Setup, plan: Plan, folder: Path, config: Path, findings: list[Finding]
) -> Iterator[Application]:
    """Each stage's settings as run.sh layers them: defaults, stage file, config.sh, scripts."""

    def conf_file(name: str) -> dict[str, str]:
        path = folder / name
        return parse_conf(path, read_verbatim(path), findings) if path.exists() else {}

    defaults, overrides = conf_file(DEFAULTS), _overrides(plan, config, findings)
    for name in ("run.sh", "spark.sh", "stages.sh"):
        overrides |= _literal_options(read_verbatim(folder / name))
    if len(plan.offers) == 1:
        overrides |= {k: v for k, v in conf_file("worker.conf").items() if k == WORKER_GPUS}
    for application in setup.applications:
        flags = {k: v for k, v in application.conf.values.items() if k.startswith("--")}
        conf = defaults | conf_file(stage_file(application.stage)) | overrides | flags
        yield replace(application, conf=Conf(conf))


def _overrides(plan: Plan, config: Path, findings: list[Finding]) -> dict[str, str]:
    found = trace(config, {config: read_verbatim(config)}).variables
    overrides = {}
    for variable in variables(plan):
        value = found.get(variable.name)
        if value is None:
            message = f"{config} no longer sets {variable.name}."
            fix = f"Add: export {variable.name}={variable.value}"
            findings.append(Finding.error("bundle-incomplete", message, fix))
        elif not isinstance(value, str):
            message = f"{config}: {variable.name} could not be resolved, and went unchecked."
            findings.append(Finding.warning("unresolved", message, "Write it as a number."))
        elif plan.site.manager.in_driver and variable.name == "TOTAL_CORES":
            overrides["spark.master"] = f"local[{value}]"
        elif variable.setting and value != str(variable.value):
            overrides[variable.setting] = value + variable.unit
    return overrides


def _literal_options(script: str) -> dict[str, str]:
    conf: dict[str, str] = {}
    for option, value in _LITERAL_OPTION.findall(re.sub(r"(?m)^\s*#.*", "", script)):
        if option == "--conf" and "=" in value:
            conf.update([value.split("=", 1)])
        elif option in FLAG_KEYS and option != "--deploy-mode":
            conf[FLAG_KEYS[option]] = value
    return conf
