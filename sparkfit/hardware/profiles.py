"""Hardware described in TOML: the machines and GPUs that ship, and the user's own."""

import json
import math
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, get_args, get_type_hints

from sparkfit.errors import UsageError, unknown
from sparkfit.files import PROFILES, read_toml, reject_unknown_keys
from sparkfit.hardware import values
from sparkfit.hardware.model import Gpu, Hardware, Node
from sparkfit.units import parse_size, spark_size

FORMAT = 1
_SHAPE_KEYS = ("cores", "memory", "gpus", "driver_version", "arch", "disk")
_GPU_KEYS = ("name", "count", "memory", "compute_capability", "mode", "unified", "mig", "uuid")
_Table = Mapping[str, Any]


def machine_names() -> tuple[str, ...]:
    return tuple(_catalogue("machines"))


def gpu_names() -> tuple[str, ...]:
    return tuple(_catalogue("gpus"))


def load_hardware(name_or_file: str | Path) -> Hardware:
    """A machine that ships, by its name in any case, or the profile in a file."""
    text = str(name_or_file)
    if isinstance(name_or_file, str) and (name := _find("machines", text)):
        return _hardware(_catalogue("machines")[name], name, name)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)
    like_a_path = isinstance(name_or_file, Path) or path.name != text or path.suffix == ".toml"
    if like_a_path or os.path.isfile(path):  # noqa: PTH113 (Path's raises for a long name)
        return _hardware(read_toml(path), re.sub(r"[^\w .-]", "_", path.stem)[:50], str(path))
    raise unknown("machine profile", text, machine_names())


def parse_gpus(text: str) -> tuple[Gpu, ...]:
    """The GPUs in `2xT4`, `T4` or `1xT4,1xL4`. `0` is none."""
    if text.strip().lower() in ("0", "none"):
        return ()
    gpus: tuple[Gpu, ...] = ()
    for part in map(str.strip, re.split(r"[,+]", text)):
        match = re.fullmatch(r"(?:([0-9]{1,9})\s*[xX*\u00d7 ]\s*)?([A-Za-z].*)", part)
        if not match:
            raise UsageError(
                f"Cannot read {text!r} as GPUs. Give a count and a model, as in 2xT4 or "
                "1xT4,1xL4, or 0 for none."
            )
        if not (name := _find("gpus", match[2])):
            error = unknown("GPU", match[2], gpu_names())
            raise UsageError(f"{error} Any other GPU can be described in a --profile file.")
        gpus += _gpus_of_one_model({"name": name, "count": match[1] or 1}, f"GPUs {part!r}")
        values.count(len(gpus), "The number of GPUs", values.MAX_GPUS, least=0)
    return gpus


def save_profile(hardware: Hardware, path: str | Path) -> None:
    """Write what lasts of `hardware`, atomically. Only another profile is ever replaced."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp") if target.name else target
    try:
        if target.exists() and not _replaceable(target):
            raise UsageError(
                f"{path} exists and is not a hardware profile that this sparkfit can read. "
                "Choose another name, or remove it."
            )
        with draft.open("w", encoding="utf-8") as file:
            file.write(_to_toml(hardware))
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


@cache
def _catalogue(kind: str) -> dict[str, _Table]:
    return dict(read_toml(PROFILES / f"{kind}.toml")[kind])


def _find(kind: str, name: str) -> str | None:
    """The catalogue's spelling of `name`, whatever its case, separators and brand."""

    def plain(text: str) -> str:
        return re.sub(r"^(nvidia|tesla)\b|[\s_.-]", "", text.strip().lower())

    wanted = plain(name)
    return next((known for known in _catalogue(kind) if plain(known) == wanted), None)


def _hardware(table: _Table, default_name: str, where: str) -> Hardware:
    version = values.count(table.get("format", FORMAT), f"{where}: format", 10**6)
    if version > FORMAT:
        raise UsageError(f"{where} has format {version}, newer than {FORMAT}. Upgrade sparkfit.")
    reject_unknown_keys(table, ("format", "name", "nodes", "rates", *_SHAPE_KEYS), where)
    shared = {key: table[key] for key in _SHAPE_KEYS if key in table}
    listed = table.get("nodes", 1)
    if isinstance(listed, list) and all(isinstance(each, dict) for each in listed):
        nodes = [_node(shared | each, f"{where}, node {n}") for n, each in enumerate(listed, 1)]
    else:
        count = values.count(listed, f"{where}: nodes", values.MAX_NODES)
        nodes = [_node(shared | {"count": count}, where)]
    values.count(sum(node.count for node in nodes), f"{where}: nodes", values.MAX_NODES)
    name = values.name(table.get("name", default_name), f"{where}: name")
    return Hardware(name, tuple(nodes), rates=_rates(table.get("rates", {}), where))


def _node(table: _Table, where: str) -> Node:
    reject_unknown_keys(table, ("count", *_SHAPE_KEYS), where)
    _require(table, {"cores": "16", "memory": '"64G"'}, where)
    arch, driver, disk = table.get("arch", "x86_64"), table.get("driver_version"), table.get("disk")
    values.choice(arch, f"{where}: arch", ("x86_64", "aarch64", "ppc64le"))
    return Node(
        cores=values.count(table["cores"], f"{where}: cores", values.MAX_CORES),
        memory_bytes=values.memory(table["memory"], f"{where}: memory"),
        gpus=_gpus(table.get("gpus", []), f"{where}: gpus"),
        count=values.count(table.get("count", 1), f"{where}: count", values.MAX_NODES),
        driver_version=(
            None if driver is None else values.driver_version(driver, f"{where}: driver_version")
        ),
        arch=arch,
        disk_bytes=None if disk is None else parse_size(str(disk), f"{where}: disk"),
    )


def _gpus(value: object, where: str) -> tuple[Gpu, ...]:
    gpus: tuple[Gpu, ...] = ()
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict):
            gpus += _gpus_of_one_model(entry, where)
        else:
            try:
                gpus += parse_gpus(str(entry))
            except UsageError as error:
                raise UsageError(f"{where}: {error}") from None
        values.count(len(gpus), f"{where}: their number", values.MAX_GPUS, least=0)
    return gpus


def _gpus_of_one_model(table: _Table, where: str) -> tuple[Gpu, ...]:
    reject_unknown_keys(table, _GPU_KEYS, where)
    _require(table, {"name": '"T4"'}, where)
    name = values.name(table["name"], f"{where}: name")
    if listed := _find("gpus", name):
        table = {**_catalogue("gpus")[listed], **table}
    _require(table, {"memory": '"24G"'}, where)
    capability = table.get("compute_capability")
    if capability is not None and not re.fullmatch(r"[1-9][0-9]?(\.[0-9])?", str(capability)):
        raise UsageError(f"{where}: compute_capability is {capability!r}. Write it as in 8.6.")
    for key in ("unified", "mig"):
        values.choice(table.get(key, False), f"{where}: {key}", (True, False))
    mode = table.get("mode", "default")
    values.choice(mode, f"{where}: mode", get_args(get_type_hints(Gpu)["mode"]))
    gpu = Gpu(
        name=name,
        memory_bytes=values.memory(table["memory"], f"{where}: memory"),
        compute_capability=None if capability is None else float(capability),
        mode=mode,
        unified=table.get("unified", False),
        uuid=values.name(table["uuid"], f"{where}: uuid") if "uuid" in table else None,
        mig=table.get("mig", False),
    )
    return (gpu,) * values.count(table.get("count", 1), f"{where}: count", values.MAX_GPUS, least=0)


def _rates(table: object, where: str) -> dict[str, float]:
    if not isinstance(table, dict) or not all(
        type(rate) in (int, float) and 0 <= rate < math.inf for rate in table.values()
    ):
        raise UsageError(f"{where}: rates must be a table of numbers. Run `sparkfit calibrate`.")
    return {key: float(rate) for key, rate in table.items()}


def _require(table: _Table, examples: Mapping[str, str], where: str) -> None:
    for key, example in examples.items():
        if key not in table:
            raise UsageError(f"{where}: {key} is missing. Add it, as in {key} = {example}.")


def _replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        return path.stat().st_size == 0 or bool(load_hardware(path))
    except UsageError:
        return False


def _to_toml(hardware: Hardware) -> str:
    blocks = [_block("", {"format": FORMAT, "name": hardware.name})]
    cluster = len(hardware.nodes) > 1
    for node in hardware.nodes:
        disk = None if hardware.is_here else node.disk_bytes  # here, it is what is free just now
        shape = {
            "count" if cluster else "nodes": node.count,
            "cores": node.cores,
            "memory": spark_size(node.memory_bytes).upper(),
            "disk": None if disk is None else spark_size(disk).upper(),
            "arch": node.arch,
            "driver_version": node.driver_version,
        }
        blocks.append(_block("[[nodes]]" if cluster else "", shape))
        for table, alike in groupby(map(_gpu_table, node.gpus)):
            header = "[[nodes.gpus]]" if cluster else "[[gpus]]"
            blocks.append(_block(header, table | {"count": len(list(alike))}))
    if hardware.rates:
        blocks.append(_block("[rates]", {_literal(k): v for k, v in hardware.rates.items()}))
    return "\n".join(blocks)


def _gpu_table(gpu: Gpu) -> dict[str, object]:
    return {
        "name": gpu.name,
        "memory": spark_size(gpu.memory_bytes).upper(),
        "compute_capability": gpu.compute_capability,
        "mode": None if gpu.mode == "default" else gpu.mode,
        "unified": gpu.unified or None,
        "mig": gpu.mig or None,
        "uuid": gpu.uuid if gpu.mig else None,  # only a MIG instance is addressed by it
    }


def _block(header: str, table: _Table) -> str:
    lines = [f"{key} = {_literal(value)}" for key, value in table.items() if value is not None]
    return "".join(f"{line}\n" for line in (header, *lines) if line)


def _literal(value: object) -> str:
    """JSON's strings, numbers and booleans are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
