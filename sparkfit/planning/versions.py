"""The version tables, and what they are matched against."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import msgspec

from sparkfit.files import PROFILES, read_toml
from sparkfit.hardware.model import Hardware, Node
from sparkfit.sizing import gpu
from sparkfit.sizing.stack import Versions


@cache
def versions() -> Versions:
    return msgspec.convert(read_toml(PROFILES / "stacks.toml"), Versions)


def plugin_in(text: str) -> tuple[str, str] | None:
    """The Scala and plugin versions in a jar's file name or Maven coordinates."""
    match = re.search(r"rapids-4-spark_(\d\.\d+)[-:](\d+\.\d+\.\d+)", text)
    return (match[1], match[2]) if match else None


def usable_nodes(hardware: Hardware) -> Sequence[Node]:
    """Each node with only the GPUs that would get an executor."""
    return [
        replace(node, gpus=tuple(node.gpus[index] for index in gpu.usable(node)))
        for node in hardware.nodes
    ]
