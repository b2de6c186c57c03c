"""detect, profiles and generate."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sparkfit.base.units import human
from sparkfit.bundle.plan_file import plan_json
from sparkfit.bundle.render import DEFAULT_BUNDLE
from sparkfit.bundle.store import write_bundle
from sparkfit.cli import show
from sparkfit.cli.command import Json, command, print_findings, print_json, table
from sparkfit.jobs.click_logs import describe
from sparkfit.planning.options import Options
from sparkfit.planning.planner import plan_for
from sparkfit.platforms.registry import PLATFORMS


@command
def detect(
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it as a profile.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print this machine's cores, RAM, disk and GPUs."""
    from sparkfit.hardware.detect import detect
    from sparkfit.hardware.profiles import save_profile

    hardware = detect()
    node = hardware.nodes[0]
    if save:
        save_profile(hardware, save)
        print(
            f"Saved. Plan for it anywhere with --profile {shlex.quote(str(save))}", file=sys.stderr
        )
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
def profiles(as_json: Json = False) -> None:
    """List the machines, GPUs and data sets that ship."""
    from sparkfit.hardware.profiles import gpu_names, load_hardware, machine_names, parse_gpus
    from sparkfit.preprocess.input.profiles import dataset_names, load_dataset

    machines = {name: load_hardware(name).nodes[0] for name in machine_names()}
    gpus = {name: parse_gpus(name)[0] for name in gpu_names()}
    datasets = {name: load_dataset(name) for name in dataset_names()}
    if as_json:
        document = {
            "machines": {name: asdict(each) for name, each in machines.items()},
            "gpus": {name: asdict(each) for name, each in gpus.items()},
            "datasets": {name: asdict(each) for name, each in datasets.items()},
        }
        print_json(document, ())
        return
    print("Machines (--profile)")
    table((f"  {name}", show.node(each)) for name, each in machines.items())
    print("\nGPUs (--gpus)")
    table(
        (f"  {name}", human(each.memory_bytes), f"compute capability {each.compute_capability}")
        for name, each in gpus.items()
    )
    print("\nData sets (--dataset)")
    table((f"  {name}", describe(each)) for name, each in datasets.items())


@command
def generate(
    options: Options,
    bundle: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = DEFAULT_BUNDLE,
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
    show.plan(plan)
    if explain:
        show.explain(plan)
    print_findings(plan.findings)
    folder = shlex.quote(str(bundle))
    if plan.findings:
        print()
    steps = PLATFORMS[plan.platform].how_to_start(plan, folder)
    print(f"Wrote {folder}. Next: sparkfit dry-run {folder}, then {steps}")
