"""A bundle as it would run now, with whatever the user edited."""

from dataclasses import replace
from pathlib import Path

from sparkfit.base.findings import Finding
from sparkfit.bundle.plan_file import is_outdated, load_plan
from sparkfit.bundle.store import changed_files
from sparkfit.check.edits import Edits
from sparkfit.check.setup import Setup
from sparkfit.configs.encoding import check_encoding, read_verbatim
from sparkfit.jobs.custom.job import SCRIPT
from sparkfit.jobs.nvidia import drop_in
from sparkfit.launch.bundle import DEFAULTS, SECRETS_FILE, secrets_file


def read_bundle(path: Path) -> Setup:
    plan = load_plan(path)
    folder = path if path.is_dir() else path.parent
    setup, changed = Setup.of(plan), changed_files(folder)
    if changed is None:  # It is a plan.json on its own.
        return setup
    needed = (name for name in changed if name not in (SECRETS_FILE, ".gitignore"))
    if missing := [name for name in needed if not (folder / name).exists()]:
        message = f"{folder} lacks {', '.join(missing)}."
        finding = Finding.error("bundle-incomplete", message, "Run sparkfit generate again.")
        return replace(setup, findings=(finding,))
    # An edit through a link shows under both names. The one nearest the top is kept.
    by_depth = sorted(changed, key=lambda name: -name.count("/"))
    changed = sorted(
        {(folder / n).resolve(): n for n in by_depth if (folder / n).exists()}.values()
    )
    files = [folder / name for name in changed if name.endswith((".sh", ".conf", ".sbatch"))]
    if errors := [
        f for p in files for f in check_encoding(p, read_verbatim(p), p.suffix != ".conf")
    ]:
        return replace(setup, findings=tuple(errors))

    secrets = secrets_file(folder).absolute()
    copies = [Edits(plan, folder, folder / "config.sh", secrets)]
    if any(name.startswith(drop_in.FOLDER) for name in changed):
        copies.append(Edits(plan, folder / drop_in.LAUNCHER, folder / drop_in.CONFIG, secrets))
    applications = [each for edits in copies for each in edits.applied_to(setup.applications)]
    findings = [each for edits in copies for each in edits.findings]
    for name in changed:
        is_read = name.endswith((".conf", "config.sh", ".sbatch"))
        if not (is_read or (plan.paths.script and name == SCRIPT)):
            message = f"{folder / name} was edited. That file is not checked."
            fix = f"Put settings in {DEFAULTS}, where they can all be checked."
            findings.append(Finding.warning("script-edited", message, fix))
    if is_outdated(folder):
        message = "An earlier sparkfit wrote this bundle, and it keeps that release's launcher."
        fix = "Generate it again, and see CHANGELOG.md for what has been mended."
        findings.append(Finding.warning("bundle-outdated", message, fix))
    return replace(
        setup,
        applications=tuple(applications),
        settings_read=len({key for each in applications for key in each.spark_conf}),
        findings=tuple(findings),
        bundle=folder,
        edited=frozenset(changed),
    )
