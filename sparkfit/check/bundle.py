"""A bundle as it would run now, with whatever the user edited."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparkfit.base.findings import Finding
from sparkfit.bundle.layout import DEFAULTS, DRIVER_JOB, LAYERS, SBATCH
from sparkfit.bundle.plan_file import load_plan
from sparkfit.bundle.store import changed_files
from sparkfit.check.edits import SCRIPTS, Edits
from sparkfit.check.setup import Setup
from sparkfit.configs.encoding import check_encoding, read_verbatim
from sparkfit.jobs.custom.job import SCRIPT
from sparkfit.jobs.nvidia.job import DROP_IN, DROP_IN_CONFIG
from sparkfit.planning.secrets import SECRETS_FILE, secrets_file
from sparkfit.platforms.kubernetes.pods import IN_MANIFESTS
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf


def read_bundle(path: Path) -> Setup:
    plan = load_plan(path)
    folder = path if path.is_dir() else path.parent
    setup, changed = Setup.of(plan), changed_files(folder)
    if changed is None:  # a plan.json on its own
        return setup
    needed = (n for n in changed if not n.startswith(("preproc/", SECRETS_FILE, ".gitignore")))
    if missing := [name for name in needed if not (folder / name).exists()]:
        message = f"{folder} lacks {', '.join(missing)}."
        finding = Finding.error("bundle-incomplete", message, "Run sparkfit generate again.")
        return replace(setup, findings=(finding,))
    changed = [name for name in changed if (folder / name).exists()]
    files = [folder / name for name in changed if name.endswith((".sh", ".conf", SBATCH))]
    if errors := [
        f for p in files for f in check_encoding(p, read_verbatim(p), p.suffix != ".conf")
    ]:
        return replace(setup, findings=tuple(errors))

    secrets = secrets_file(folder).absolute()
    copies = [Edits(plan, folder, folder / "config.sh", secrets)]
    if any(name.startswith("preproc/") for name in changed):
        copies.append(Edits(plan, folder / DROP_IN, folder / DROP_IN_CONFIG, secrets))
    applications = [each for edits in copies for each in edits.applied_to(setup.applications)]
    findings = [each for edits in copies for each in edits.findings]
    findings += (
        _unchecked(folder / name)
        for name in changed
        if not name.endswith((".conf", SBATCH))
        and all(folder / name != each.config for each in copies)
        if not (plan.paths.script and name == SCRIPT)  # which is the user's to edit
    )
    if plan.site.manager.runs_image and not plan.master and DRIVER_JOB not in changed:
        findings += _stale_manifests(plan, applications[0].conf)
    if not (folder / LAYERS).exists():
        message = (
            "An earlier sparkfit wrote this bundle. Its run.sh drops the site's "
            "spark-defaults.conf, and any user of the machine can run code on its cluster."
        )
        findings.append(Finding.warning("bundle-outdated", message, "Generate it again."))
    return replace(
        setup,
        applications=tuple(applications),
        settings_read=len({key for each in applications for key in each.spark_conf}),
        findings=tuple(findings),
        bundle=folder,
    )


def _unchecked(path: Path) -> Finding:
    is_read = path.name in SCRIPTS
    read = "Of that, only literal spark-submit options were" if is_read else "That file is not"
    fix = f"Put settings in {DEFAULTS}, where they can all be checked."
    return Finding.warning("script-edited", f"{path} was edited. {read} checked.", fix)


def _stale_manifests(plan: Plan, conf: Conf) -> Iterator[Finding]:
    edits = conf.values.items() ^ plan.spark_conf().items()
    if names := sorted({name for name, _ in edits if name.startswith(IN_MANIFESTS)}):
        message = f"{', '.join(names)} was edited, and {DRIVER_JOB} does not follow such edits."
        fix = "Generate again, and give it with --set."
        yield Finding.error("manifest-stale", message, fix, tuple(names))
