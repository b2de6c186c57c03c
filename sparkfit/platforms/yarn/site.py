"""Reads from yarn-site.xml how much memory and how many cores a YARN container may have."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_text
from sparkfit.base.units import MIB

CONF_VARIABLES = ("HADOOP_CONF_DIR", "YARN_CONF_DIR")  # spark-submit reads them in this order.
_GPU = "yarn.io/gpu"


@dataclass(frozen=True)
class YarnLimits:
    """What a NodeManager offers and the scheduler allows. The defaults are Hadoop's own."""

    node_memory_bytes: int | None = 8192 * MIB  # This is None if the NodeManager detects it.
    node_vcores: int | None = 8
    min_memory_bytes: int = 1024 * MIB  # YARN rounds each request up to a multiple of this.
    max_memory_bytes: int = 8192 * MIB
    min_vcores: int = 1
    max_vcores: int = 4
    schedules_gpus: bool = False  # This is true if yarn.io/gpu is among the resource types.


def find_yarn_site() -> Path | None:
    """Return the yarn-site.xml that spark-submit would read."""
    folders = filter(None, map(os.environ.get, CONF_VARIABLES))
    return next(filter(os.path.exists, (Path(each, "yarn-site.xml") for each in folders)), None)


def yarn_hardware(path: str | Path) -> YarnLimits:
    """Read the limits in a yarn-site.xml, and in any resource-types.xml beside it."""
    path = Path(path)
    site = _properties(path)
    if (types := path.with_name("resource-types.xml")).is_file():
        site |= _properties(types)

    def number(*keys: str) -> int | None:
        """Return the value of the first of `keys` that is set. Hadoop writes "unset" as -1."""
        for key in keys:
            value = _expand(site.get(key, "-1"), site)
            if not re.fullmatch(r"-1|\+?[0-9]{1,12}", value):
                raise UsageError(f"{path}: {key} is {value!r}. Give a whole number, with no unit.")
            if value != "-1":
                return int(value)
        return None

    def bound(end: str, resource: str, default: int, unit: int = 1) -> int:
        key = f"yarn.scheduler.{end}-allocation-{resource.removeprefix('memory-')}"
        value = number(f"yarn.resource-types.{resource}.{end}-allocation", key)
        return default if value is None else value * unit

    def offered(resource: str, default: int | None, unit: int = 1) -> int | None:
        if (value := number(f"yarn.nodemanager.resource.{resource}")) is not None:
            return value * unit
        sizes_itself = site.get("yarn.nodemanager.resource.detect-hardware-capabilities", "")
        return None if sizes_itself.lower() == "true" else default

    default = YarnLimits()
    limits = YarnLimits(
        node_memory_bytes=offered("memory-mb", default.node_memory_bytes, MIB),
        node_vcores=offered("cpu-vcores", default.node_vcores),
        min_memory_bytes=bound("minimum", "memory-mb", default.min_memory_bytes, MIB),
        max_memory_bytes=bound("maximum", "memory-mb", default.max_memory_bytes, MIB),
        min_vcores=bound("minimum", "vcores", default.min_vcores),
        max_vcores=bound("maximum", "vcores", default.max_vcores),
        schedules_gpus=_GPU in re.split(r"[,\s]+", site.get("yarn.resource-types", "")),
    )
    if limits.min_memory_bytes > limits.max_memory_bytes or limits.min_vcores > limits.max_vcores:
        raise UsageError(
            f"{path}: a yarn.scheduler.minimum-allocation is above its maximum, which YARN "
            "refuses too. Raise the maximum."
        )
    return limits


def _properties(path: Path) -> dict[str, str]:
    text = read_text(path).lstrip()
    if "<!ENTITY" in text:
        raise UsageError(f"{path} declares XML entities. Give a copy from `xmllint --noent`.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UsageError(f"{path} is not valid XML: {error}. Correct it there.") from None
    if root.tag != "configuration":
        raise UsageError(f"{path} has no <configuration>. Give the path of yarn-site.xml.")
    if root.find(".//{http://www.w3.org/2001/XInclude}include") is not None:
        raise UsageError(f"{path} includes other files. Give a copy from `xmllint --xinclude`.")
    properties: dict[str, str] = {}
    final = set()
    for element in root.iter("property"):
        fields = element.attrib | {child.tag: (child.text or "").strip() for child in element}
        if (name := fields.get("name")) and fields.get("value") and name not in final:
            properties[name] = fields["value"]
            if fields.get("final") == "true":
                final.add(name)
    return properties


def _expand(value: str, site: dict[str, str]) -> str:
    """Follow a value that is written as ${another.key}, for up to 20 steps as Hadoop does."""
    for _ in range(20):
        if match := re.fullmatch(r"\$\{(.+)\}", value):
            value = site.get(match[1], value)
    return value
