"""Decides what a dry run is about, from the paths and the options that it was given."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.bundle.plan_file import PLAN_FILE
from sparkfit.check.bundle import read_bundle
from sparkfit.check.configs import read_files
from sparkfit.check.setup import Setup
from sparkfit.planning.options import Options
from sparkfit.planning.planner import plan_for
from sparkfit.platforms.registry import PLATFORMS


def read_setup(paths: Sequence[Path], options: Options, static: bool, timeout: float) -> Setup:
    """Read a bundle, or somebody's own configs. Without any path, make a fresh plan."""
    if not paths:
        if static and (options.master or "").startswith("spark:"):  # Asking it takes a JVM.
            options = replace(options, master=None, manager="standalone")
        return Setup.of(plan_for(options, timeout))
    if not any(map(_is_bundle, paths)):
        return read_files(paths, options)
    if len(paths) > 1:
        raise UsageError("Give one bundle, or any number of other configs.")
    setup = read_bundle(paths[0].parent if _is_entry(paths[0]) else paths[0])
    if options.changes_plan:
        raise UsageError(
            f"A bundle is checked as it is, so {options.changes_plan} cannot apply. "
            "Leave it out, or generate the bundle again with it."
        )
    assert setup.plan
    named = replace(options, master=None).platform
    if named and named.name != setup.plan.platform:
        raise UsageError(
            f"That bundle is not for {named.name}. Generate it again with these options."
        )
    if options.describes_hardware:
        setup = replace(setup, hardware=options.hardware(setup.plan.hardware))
    given = {name: path for name, path in vars(options.paths).items() if path}
    return replace(setup, paths=replace(setup.paths, **given))


def _is_bundle(path: Path) -> bool:
    return _is_entry(path) or path.is_dir() or path.name == PLAN_FILE


def _is_entry(path: Path) -> bool:
    """Whether it is the script with which a bundle is started."""
    is_named = any(path.name == each.entry for each in PLATFORMS.values())
    return is_named and path.with_name(PLAN_FILE).exists()
