"""What a plan takes of the RAM, the VRAM and the disks, each part beside the setting behind it."""

import sys
from collections.abc import Mapping
from itertools import accumulate, pairwise

import typer

from sparkfit.base.units import human, plural
from sparkfit.planning.free_space import volumes_of
from sparkfit.sizing.footprint import TRANSIENT
from sparkfit.sizing.plan import Plan, Stage
from sparkfit.sizing.volumes import Volume
from sparkfit.spark import Conf, gpu, keys
from sparkfit.storage.locations import is_url

_BAR_WIDTH = 40
_COLOURS = ("blue", "cyan", "green", "yellow", "magenta", "bright_blue", "bright_cyan", "white")
_LABELS = {"overhead": "JVM overhead", "pinned": "pinned pool", TRANSIENT: "GPU spill"}

Parts = list[tuple[str, int, str]]  # a name, its bytes, and what decides them


def show(plan: Plan) -> None:
    stage = max(plan.stages, key=lambda each: sum(each.ram.values()))
    parts = _ram(plan, stage)
    if (step := plan.last_step) and step.ram_bytes > sum(stage.ram.values()):
        parts = [(step.name, step.ram_bytes, f"{step.variable} {step.processes}")]
    first = " on the first node" if len(plan.offers) > 1 else ""
    _meter("RAM", parts, plan.hardware.nodes[0].memory_bytes, first)
    stage = max(plan.stages, key=lambda each: sum(each.vram.values()))
    if stage.vram:
        pool = gpu.pool(Conf(stage.conf), gpu.smallest(gpu.used(plan.site)), plan.stack).bytes
        _meter("VRAM", _vram(plan, stage), pool, " in each GPU's pool (derived, not measured)")
    for volume in volumes_of(plan):
        parts = [(role, size, _share(volume, role)) for role, size in volume.at_peak.items()]
        _meter("Disk", parts, volume.free, _disk_remark(plan, volume), fewest=2)


def _disk_remark(plan: Plan, volume: Volume) -> str:
    is_shared = plan.job.shares_folders
    text = f"{'' if volume.free is None else ' free'} for {' and '.join(volume.sizes)}"
    if not plan.job.is_modelled:
        text += " (assumed)"
    if plan.site.manager.runs_image:
        text += f", on the pods' {'volume claim' if is_shared else 'own disks'}"
        text += ", which --disk does not describe"
    else:
        if len(plan.offers) > 1:
            text += ", shared" if is_shared and not volume.is_local else f" on {volume.name}"
        if volume.free is None:
            text += "; the room is not known"
        if volume.short:
            text += f": {human(volume.short)} short"
    if not is_shared:
        return f"{text}; input and output are not counted"
    if is_url(plan.paths.input) and "scratch" in volume.sizes and not volume.is_local:
        return f"{text}; the input's copy is counted"
    return f"{text}; the input is not counted"


def _share(volume: Volume, role: str) -> str:
    if volume.at_peak[role] == volume.sizes[role]:
        return f"in --{role}"
    return f"in --{role}, down from its own peak of {human(volume.sizes[role])}"


def _setting(conf: Mapping[str, str], name: str) -> str:
    return f"{name} {conf[name]}" if name in conf else ""


def _ram(plan: Plan, stage: Stage) -> Parts:
    conf, ram, manager = stage.conf, stage.ram, plan.site.manager
    heap, driver = _setting(conf, manager.heap), _setting(conf, keys.DRIVER_HEAP)
    executors = max(1, round(ram.get("heap", 0) / Conf(conf).size(manager.heap)))
    each = f"{executors} x " if executors > 1 else ""
    tasks = stage.slots // stage.executors * executors
    if ram.get("heap", 0) < Conf(conf).size(manager.heap):
        heap = f"the part that is used of {heap}"
    workers = plural(tasks, "worker")
    if rows := _setting(conf, plan.job.rows_setting):
        workers += f", each holding {rows}"
    overhead = _setting(conf, keys.OVERHEAD)
    buffers = human(max(0, ram.get(TRANSIENT, 0) - executors * Conf(conf).size(keys.SPILL)))
    why = {
        "driver": "its Python" if manager.in_driver else f"{driver}, its JVM and Python",
        "daemons": "the master and a worker" if manager.has_workers else "the application master",
        "heap": each + heap,
        "overhead": f"within {each}{overhead}" if overhead else "outside the heap",
        "Python": workers,
        "pinned": each + _setting(conf, keys.PINNED),
        TRANSIENT: f"{each}{_setting(conf, keys.SPILL)} + buffers {buffers}",
        "GPU pool": _setting(conf, gpu.ALLOC),
    }
    return [(_LABELS.get(part, part), size, why[part]) for part, size in ram.items()]


def _vram(plan: Plan, stage: Stage) -> Parts:
    tasks = _setting(stage.conf, keys.GPU_TASKS)
    why = {
        "broadcast tables": f"those that fit {_setting(stage.conf, plan.job.broadcast_setting)}",
        "hash tables": f"one for each of {tasks}",
    }
    batches = f"{_setting(stage.conf, keys.BATCH_BYTES)}, 4 for each GPU task"
    return [(name, size, why.get(name, batches)) for name, size in stage.vram.items()]


def _meter(label: str, parts: Parts, capacity: int | None, remark: str, fewest: int = 1) -> None:
    """A total, and its parts if there are at least `fewest`. A terminal also gets them as a bar."""
    parts = [part for part in parts if part[1]]
    ends = list(accumulate((size for _, size, _ in parts), initial=0))
    total, of = ends[-1], "" if capacity is None else f" of {human(capacity)}"
    print(f"{label:6}{human(total)}{of}{remark}")
    marks = [""] * len(parts)
    if sys.stdout.isatty() and capacity is not None:
        colours = ["red"] * len(parts) if total > capacity else _COLOURS
        edges = [round(_BAR_WIDTH * end / max(total, capacity, 1)) for end in ends]
        spans = zip(colours, pairwise(edges), strict=False)
        bar = "".join(typer.style("█" * (end - start), fg=colour) for colour, (start, end) in spans)
        typer.echo(f"{'':6}{bar}{typer.style('░' * (_BAR_WIDTH - edges[-1]), dim=True)}")
        marks = [typer.style("█ ", fg=colour) for colour in colours]
    if len(parts) >= fewest:
        for mark, (name, size, why) in zip(marks, parts, strict=False):
            typer.echo(f"{'':6}{mark}{name:16} {human(size):>9}  {why}")
