"""Checking the values in one piece of a finished data set. This runs inside tasks."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from sparkfit.base.findings import Finding
from sparkfit.base.units import ceil_div
from sparkfit.preprocess.output.layout import CRC_BLOCK, Array, Check, Feature, unreadable, windows
from sparkfit.preprocess.output.raw import as_bytes, block_crcs
from sparkfit.storage.checksums import Span, read_span
from sparkfit.storage.files import write_at
from sparkfit.storage.places import Place, fetched

_BLOCKS_AT_ONCE = 64


class Fault(NamedTuple):
    """The first wrong value of a feature, and how many there are."""

    split: str
    feature: Feature
    row: int
    value: str
    total: int


class Checked(NamedTuple):
    faults: list[Fault | Finding]
    filled: set[Feature]  # those with a value other than 0
    span: Span | None  # None if the file could not be read


def run_check(check: Check, table: tuple[Place, int] | None = None) -> Checked:
    """`table` is where to record the CRCs of the file's blocks, and the place of its first."""
    faults: list[Fault | Finding] = []
    filled, span, crcs, given = set[Feature](), None, [], check.file.path
    blocks = range(check.offsets.start // CRC_BLOCK, ceil_div(check.offsets.stop, CRC_BLOCK))
    try:
        # A disk too is read only once, as the bytes stay in the page cache.
        path = fetched(given, blocks.start * CRC_BLOCK, blocks.stop * CRC_BLOCK)
        check = check._replace(file=check.file._replace(path=path))
        with path.open("rb") as file:
            file.seek(blocks.start * CRC_BLOCK)
            for window in windows(len(blocks) if table else 0, _BLOCKS_AT_ONCE):
                crcs += block_crcs(memoryview(file.read(len(blocks[window]) * CRC_BLOCK)))
        span = read_span(path, check.offsets.start, len(check.offsets))._replace(path=given)
        for row, features, values in check.read(check):
            faults = merge([*faults, *_faults(check.file.split, row, features, values)])
            if filled.isdisjoint(features):  # One dense column of a block is enough.
                filled.update(compress(features, map(np.any, values.T)))
    except (OSError, ValueError) as error:  # Arrow's errors are of these two kinds
        faults.append(unreadable(given, error))
    if table and span:
        write_at(table[0], [(4 * (table[1] + blocks.start), as_bytes(np.array(crcs, "<u4")))])
    return Checked(faults, filled, span)


def check_and_record(table: Place, item: tuple[Check, int]) -> Checked:
    return run_check(item[0], (table, item[1]))


def _faults(split: str, row: int, features: tuple[Feature, ...], block: Array) -> Iterator[Fault]:
    # One pass over all the dense columns is far cheaper than a strided pass over each.
    if features[0].channel != "numerical" or len(_wrong(features[0], block.ravel())):
        for feature, values in zip(features, block.T, strict=True):
            if len(wrong := _wrong(feature, values)):
                yield Fault(split, feature, row + int(wrong[0]), str(values[wrong[0]]), len(wrong))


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
            fault = min(known, fault, key=lambda f: f.row)._replace(total=known.total + fault.total)
        merged[key] = fault
    return list(merged.values())
