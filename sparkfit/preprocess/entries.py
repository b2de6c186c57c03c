"""Writes the dictionaries' entries from many tasks, and reads them back."""

from itertools import pairwise

import numpy as np

from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import Array, cut_range
from sparkfit.preprocess.output.raw import as_bytes
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.records import Entries, Job, Ranks
from sparkfit.storage.files import write_at

_BLOCK_KEYS = 2**18  # At up to 8 bytes each, 2 MiB of a dictionary is read back at once.


def entry_sum(ids: Array, keys: Array) -> int:
    """A checksum of dictionary entries. Those of any parts add up to the whole's, modulo 2^64."""
    return int(ids.astype(np.uint64) @ keys.astype(np.uint64))


def write_keys(job: Job, ranks: Ranks, column: int, ranked: Array, keys: Array) -> int:
    """Record the keys whose ranks give a new id or make them pending. Returns their `entry_sum`."""
    files, size, total = job.dictionary(column), ranks.sizes[column], 0
    for path, after, last, base in (
        (files.paths[0], job.earlier.sizes[column], size, 0),
        (files.pending_path, size, ranks.last(column), size),
    ):
        chosen = (ranked > after) & (ranked <= last)
        if len(numbers := ranked[chosen] - base):
            some, width = keys[chosen], keys.itemsize
            runs = (((int(numbers[a]) - 1) * width, some[a:b]) for a, b in _runs(numbers))
            write_at(path, ((offset, as_bytes(run)) for offset, run in runs))
            total += entry_sum(numbers, some)
    return total


def write_texts(job: Job, column: int, ids: Array, texts: Texts, ends: Array) -> None:
    """Record these ids' values. `ends` has the offset at which each ends in the file of text."""
    (_, ends_path, text_path), runs = job.dictionary(column).paths, _runs(ids)
    write_at(ends_path, (((int(ids[a]) - 1) * 8, as_bytes(ends[a:b])) for a, b in runs))
    pieces = ((ends[b - 1], texts.data[texts.offsets[a] : texts.offsets[b]]) for a, b in runs)
    write_at(text_path, ((int(end) - len(text), as_bytes(text)) for end, text in pieces))


def _runs(numbers: Array) -> list[tuple[int, int]]:
    """Where each run of consecutive numbers starts and stops. Each is one write."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    return list(pairwise([*starts, len(numbers)]))


def sum_entries(job: Job, part: Entries) -> int:
    """Read entries back, and return the `entry_sum` of the new ones.

    Raises Damaged if an earlier one has changed, or if a value is not the one that its key is of.
    """
    files, total = job.dictionary(part.column), 0
    known = 0 if part.is_pending else job.earlier.sizes[part.column]
    paths = [files.pending_path] if part.is_pending else files.paths
    try:
        paths = files.open(part.is_pending)
        sizes = [path.stat().st_size for path in paths]
        step = _BLOCK_KEYS * (sizes[0] + 1) // (sum(sizes) + 1) + 1
        for places in cut_range(part.places, step):
            keys = files.keys(places, part.is_pending)
            old = len(range(places.start, min(known, places.stop)))
            earlier = job.dictionary(part.column, job.earlier.folder)
            if old and not np.array_equal(earlier.keys(places[:old]), keys[:old]):
                raise Damaged(str(paths[0]))
            if len(paths) > 1 and not np.array_equal(files.texts(places).keys(), keys):
                raise Damaged(str(paths[-1]))
            total += entry_sum(np.arange(places.start + old, places.stop) + 1, keys[old:])
    except (FileNotFoundError, ValueError):
        raise Damaged(str(paths[0])) from None
    return total
