"""What a dry run is about: a fresh plan, somebody's own configs, or a bundle with its edits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.bundle.plan_file import PLAN_FILE, is_outdated, load_plan
from sparkfit.bundle.store import changed_files
from sparkfit.check.configs import read_files
from sparkfit.check.edits import Edits
from sparkfit.check.setup import Setup
from sparkfit.configs.encoding import check_encoding, read_verbatim
from sparkfit.jobs.custom.job import SCRIPT
from sparkfit.jobs.nvidia import drop_in
from sparkfit.launch.bundle import DEFAULTS, SECRETS_FILE, secrets_file
from sparkfit.planning.options import Options
from sparkfit.planning.planner import plan_for
from sparkfit.platforms.registry import PLATFORMS


def read_setup(paths: Sequence[Path], options: Options, static: bool, timeout: float) -> Setup:
    """Read a bundle, or somebody's own configs. Without any path, make a fresh plan."""
    if not paths:
        if static and (options.master or "").startswith("spark:"):  # Asking it takes a JVM.
            options = replace(options, master=None, manager="standalone")
        return Setup.of(plan_for(options, timeout))
    folders = [path.parent if _is_entry(path) else path for path in paths]
    if not any(path.is_dir() or path.name == PLAN_FILE for path in folders):
        return read_files(paths, options)
    if len(paths) > 1:
        raise UsageError("Give one bundle, or any number of other configs.")
    setup = read_bundle(folders[0])
    if options.changes_plan:
        raise UsageError(
            f"A bundle is checked as it is, so {options.changes_plan} cannot apply. "
            "Leave it out, or generate the bundle again with it."
        )
    assert setup.plan
    named = replace(options, master=None).platform
    if named and named.name != setup.plan.platform:
        fix = "Generate it again with these options."
        raise UsageError(f"That bundle is not for {named.name}. {fix}")
    if options.describes_hardware:
        setup = replace(setup, hardware=options.hardware(setup.plan.hardware))
    given = {name: path for name, path in vars(options.paths).items() if path}
    return replace(setup, paths=replace(setup.paths, **given))


def _is_entry(path: Path) -> bool:
    """Whether it is the script with which a bundle is started."""
    is_named = any(path.name == each.entry for each in PLATFORMS.values())
    return is_named and path.with_name(PLAN_FILE).exists()


def read_bundle(path: Path) -> Setup:
    """The bundle as it would run now, with whatever the user edited."""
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
    present = (name for name in changed if (folder / name).exists())
    by_depth = sorted(present, key=lambda name: -name.count("/"))
    changed = sorted({(folder / name).resolve(): name for name in by_depth}.values())
    files = [folder / name for name in changed if name.endswith((".sh", ".conf", ".sbatch"))]
    faults = (check_encoding(each, read_verbatim(each), each.suffix != ".conf") for each in files)
    if errors := tuple(chain.from_iterable(faults)):
        return replace(setup, findings=errors)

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
