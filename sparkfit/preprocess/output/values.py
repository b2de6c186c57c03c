"""Checking the values in one piece of a finished data set. This runs inside tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from sparkfit.base.findings import Finding
from sparkfit.preprocess.output.layout import Array, Block, Check, Feature, unreadable
from sparkfit.preprocess.output.raw import record_blocks
from sparkfit.storage.checksums import Span, read_span


@dataclass(frozen=True)
class Fault:
    """The first wrong value of a feature, and how many there are."""

    split: str
    feature: Feature
    row: int
    value: str
    count: int


@dataclass(frozen=True)
class Checked:
    faults: list[Fault | Finding]
    filled: set[Feature]  # those with a value other than 0
    span: Span | None  # None if the file could not be read


def run_check(check: Check) -> Checked:
    faults: list[Fault | Finding] = []
    filled, span = set[Feature](), None
    try:
        # This leaves the bytes in the page cache, so the disk is read only once.
        span = read_span(check.file.path, check.offsets.start, len(check.offsets))
        for block in check.read(check):
            faults = merge([*faults, *_faults(check.file.split, block)])
            if filled.isdisjoint(block.features):  # One dense column of a block is enough.
                filled.update(compress(block.features, map(np.any, block.values.T)))
    except (OSError, ValueError) as error:  # Arrow's errors are of these two kinds
        faults.append(unreadable(check.file.path, error))
    return Checked(faults, filled, span)


def check_and_record(table: Path, item: tuple[Check, int]) -> Checked:
    """Run a check, and record its blocks' CRCs while they are in the page cache."""
    check, first = item
    if (checked := run_check(check)).span:
        record_blocks(table, first, check.file.path, check.offsets)
    return checked


def _faults(split: str, block: Block) -> Iterator[Fault]:
    # One pass over all the dense columns is far cheaper than a strided pass over each.
    first = block.features[0]
    if first.channel == "numerical" and not len(_wrong(first, block.values.ravel())):
        return
    for feature, values in zip(block.features, block.values.T, strict=True):
        if len(wrong := _wrong(feature, values)):
            at = int(wrong[0])
            yield Fault(split, feature, block.row + at, str(values[at]), len(wrong))


def _wrong(feature: Feature, values: Array) -> Array:
    """The positions of the values that training cannot take."""
    if feature.channel == "numerical":
        if values.dtype == np.float16:  # numpy has no fast test for half floats
            return np.flatnonzero(values.view(np.uint16) & 0x7FFF >= 0x7C00)
        return np.flatnonzero(~np.isfinite(values))
    end = feature.cardinality if feature.channel == "categorical" else 2
    if values.min(initial=0) >= 0 and values.max(initial=0) < end:
        return np.empty(0, np.intp)
    return np.flatnonzero(~((values >= 0) & (values < end)))


def merge(faults: Iterable[Fault | Finding]) -> list[Fault | Finding]:
    """Keep one fault for each feature of a split: the earliest, with the count of them all."""
    merged: dict[object, Fault | Finding] = {}
    for fault in faults:
        key = (fault.split, fault.feature) if isinstance(fault, Fault) else fault
        known = merged.get(key)
        if isinstance(known, Fault) and isinstance(fault, Fault):
            fault = replace(min(known, fault, key=lambda f: f.row), count=known.count + fault.count)
        merged[key] = fault
    return list(merged.values())
