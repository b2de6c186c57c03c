"""detect, profiles and generate."""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer

from sparkfit.base.errors import UsageError
from sparkfit.base.units import human
from sparkfit.bundle.plan_file import plan_json
from sparkfit.bundle.render import DEFAULT_BUNDLE
from sparkfit.bundle.store import write_bundle
from sparkfit.cli import show
from sparkfit.cli.command import Json, command, print_findings, print_json, table, takes
from sparkfit.hardware import profiles as hardware_profiles
from sparkfit.hardware.catalogue import CLOUDS, GIGABIT, cloud, instance_type
from sparkfit.hardware.detect import detect as detect_hardware
from sparkfit.jobs.click_logs import describe
from sparkfit.planning.options import Options
from sparkfit.planning.planner import plan_for
from sparkfit.platforms.registry import PLATFORMS
from sparkfit.preprocess.input.profiles import dataset_names, load_dataset


@command
def detect(
    save: Annotated[Path | None, takes("FILE", "Write it as a profile.")] = None,
    as_json: Json = False,
) -> None:
    """Print this machine's cores, RAM, disk and GPUs."""
    hardware = detect_hardware()
    node = hardware.nodes[0]
    if save:
        hardware_profiles.save_profile(hardware, save)
        flag = f"--profile {shlex.quote(str(save))}"
        print(f"Saved. Plan for it anywhere with {flag}", file=sys.stderr)
    if as_json:
        print_json({"name": hardware.name} | asdict(node), hardware.notes)
        return
    ram = f"{human(node.memory_bytes)}, {human(node.available_bytes or 0)} available"
    rows = [
        ("Cores", f"{node.cores} (bound by: {node.cores_bound_by})"),
        ("RAM", f"{ram} (bound by: {node.memory_bound_by})"),
        ("Disk", f"{human(node.disk_bytes or 0)} free here"),
    ]
    for index, gpu in enumerate(node.gpus):
        vram = f"{human(gpu.memory_bytes)}, {human(gpu.free_bytes or 0)} free"
        kind = (", unified memory" if gpu.unified else "") + (", MIG" if gpu.mig else "")
        details = f"compute capability {gpu.compute_capability}, {gpu.mode} mode{kind}"
        rows.append((f"GPU {index}", f"{gpu.name}: {vram}, {details}"))
    rows.append(("Driver", str(node.driver_version)) if node.gpus else ("GPUs", "none"))
    table(rows)
    print_findings(hardware.notes)


@command
def profiles(
    pattern: Annotated[
        str | None, typer.Argument(help="Only such names, as in 'm6id.*' or '*'.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the machines, GPUs and data sets that ship."""

    def chosen(names: Iterable[str]) -> list[str]:
        return [name for name in names if fnmatch(name.lower(), (pattern or "*").lower())]

    names = chosen(hardware_profiles.machine_names())
    if not (pattern or as_json):  # The clouds' types would fill dozens of screens.
        names = [name for name in names if not instance_type(name)]
    machines = {name: hardware_profiles.load_hardware(name).nodes[0] for name in names}
    gpus = {n: hardware_profiles.parse_gpus(n)[0] for n in chosen(hardware_profiles.gpu_names())}
    datasets = {name: load_dataset(name) for name in chosen(dataset_names())}
    if as_json:
        print_json({"machines": machines, "gpus": gpus, "datasets": datasets}, ())
        return
    if not (machines or gpus or datasets):
        raise UsageError(f"No name matches {pattern!r}. Give a pattern, as in 'm6id.*'.")
    described = [(name, show.node(each), *_on_sale(name)) for name, each in machines.items()]
    sections: dict[str, list[tuple[str, ...]]] = {
        "Machines (--profile)": described,
        "GPUs (--gpus)": [
            (name, human(each.memory_bytes), f"compute capability {each.compute_capability}")
            for name, each in gpus.items()
        ],
        "Data sets (--dataset)": [(name, describe(each)) for name, each in datasets.items()],
    }
    for title in filter(sections.get, sections):
        print(title)
        table((f"  {name}", *cells) for name, *cells in sections[title])
        print()
    if not pattern:
        print("For the clouds' instance types, give a pattern: sparkfit profiles 'm6id.*'")
    elif any(map(instance_type, machines)):
        print("A star marks a figure that is assumed.")
        for each in map(cloud, CLOUDS):
            print(f"The prices of {each.title} are {each.terms}.")


def _on_sale(name: str) -> tuple[str, ...]:
    """An instance type's disks, network and price."""
    if not (kind := instance_type(name)):
        return "", "", ""
    star = {key: "*" * (key in kind.assumed) for key in ("disk_speed", "network")}
    speed = f"{human(kind.disk_speed)}/s{star['disk_speed']}"
    disks = f"{human(kind.disk_bytes)} at {speed}" if kind.disk_bytes else "no disk"
    price = f"${kind.price:.4g}/h" if kind.price else "no price"
    return disks, f"{kind.network_speed / GIGABIT:.3g} Gbit/s{star['network']}", price


@command
def generate(
    options: Options,
    bundle: Annotated[Path, takes("DIR", "Where to write.")] = DEFAULT_BUNDLE,
    explain: Annotated[bool, typer.Option("--explain", help="Show all the arithmetic.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edited files.")] = False,
    as_json: Json = False,
) -> None:
    """Derive settings that fit, and write scripts that use them."""
    plan = plan_for(options)
    write_bundle(plan, bundle, force=force)
    if as_json:
        print(plan_json(plan), end="")
        return
    show.summary(plan)
    if explain:
        show.explain(plan)
    findings = list(plan.findings)
    if plan.paths.script:  # A module that is left out would show only once the job has started.
        from sparkfit.check.imports import check_imports
        from sparkfit.check.setup import Setup

        found = check_imports(Setup.of(plan), plan, is_probed=True)
        findings += [replace(f, severity="warning") for f in found if f.id == "module-not-shipped"]
    print_findings(findings)
    folder = shlex.quote(str(bundle))
    if findings:
        print()
    steps = PLATFORMS[plan.platform].how_to_start(plan, folder)
    print(f"Wrote {folder}. Next: sparkfit dry-run {folder}, then {steps}")
