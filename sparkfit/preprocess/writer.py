"""Putting finished rows and dictionaries into the output's files. This runs inside tasks."""

from itertools import pairwise

import numpy as np

from sparkfit.base.units import MIB
from sparkfit.preprocess.kernels import Array
from sparkfit.preprocess.model import Job, Part, ReadPart, Written
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import Shape, windows
from sparkfit.preprocess.output.writing import write_at
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.texts import Texts
from sparkfit.storage.checksums import Span

_BLOCK_BYTES = 2 * MIB  # of a dictionary's files, to read back at once


def write_part(job: Job, shape: Shape, read: ReadPart, part: Part) -> tuple[Written, list[Span]]:
    rows, output = read(part), format_named(job.output_format)
    spans = output.write_part(job.staging, shape, part.split, part.offset, rows)
    clicks, *with_ids = (int(np.count_nonzero(column)) for column in (rows.labels, *rows.ids))
    return Written(clicks, with_ids), spans


def entry_sum(ids: Array, keys: Array) -> int:
    """A checksum of dictionary entries. Those of any parts add up to the whole's, modulo 2^64."""
    return int(ids.astype(np.uint64) @ keys.astype(np.uint64))


def write_dictionary(
    job: Job, column: int, ids: Array, keys: Array, spelt: tuple[Texts, Array] | None
) -> int:
    """Record some of a column's ids, consecutive ones in one write. Returns their `entry_sum`.

    `spelt` has their values, and the offset at which each of those ends in the file of text.
    """
    files, runs = job.dictionary(column), _runs(ids)
    write_at(files.keys_path, (((int(ids[a]) - 1) * keys.itemsize, keys[a:b]) for a, b in runs))
    if spelt:
        texts, ends = spelt
        write_at(files.ends_path, (((int(ids[a]) - 1) * 8, ends[a:b]) for a, b in runs))
        pieces = ((ends[b - 1], texts.data[texts.offsets[a] : texts.offsets[b]]) for a, b in runs)
        write_at(files.text_path, ((int(end) - len(text), text) for end, text in pieces))
    return entry_sum(ids, keys)


def write_pending(job: Job, ranks: Ranks, column: int, ranked: Array, keys: Array) -> int:
    """Record those of these keys whose ranks make them pending. Returns their `entry_sum`."""
    is_pending = (ranked > ranks.sizes[column]) & (ranked <= ranks.last(column))
    places, keys = ranked[is_pending] - ranks.sizes[column] - 1, keys[is_pending]
    if len(keys):
        pieces = ((int(places[a]) * keys.itemsize, keys[a:b]) for a, b in _runs(places))
        write_at(job.dictionary(column).pending_path, pieces)
    return entry_sum(places + 1, keys)


def _runs(numbers: Array) -> list[tuple[int, int]]:
    """Where each run of consecutive numbers starts and stops."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    return list(pairwise([*starts, len(numbers)]))


def sum_pending(job: Job, item: tuple[int, slice]) -> int:
    """Read a run of a column's pending keys back, and return their `entry_sum`."""
    column, run = item
    files, total = job.dictionary(column), 0
    for window in windows(run.stop - run.start, _BLOCK_BYTES // 8):
        start, stop = run.start + window.start, run.start + window.stop
        try:
            total += entry_sum(np.arange(start, stop) + 1, files.pending(slice(start, stop)))
        except (FileNotFoundError, ValueError):
            raise Damaged(str(files.pending_path)) from None
    return total


def sum_entries(job: Job, item: tuple[int, slice]) -> int:
    """Read a run of a column's entries back, and return the `entry_sum` of the new ones.

    Raises Damaged if an earlier one has changed, or if a value is not the one that its key is of.
    """
    column, run = item
    files, known, total = job.dictionary(column), job.earlier.sizes[column], 0
    sizes = [path.stat().st_size if path.exists() else 0 for path in files.paths]
    step = _BLOCK_BYTES // 8 * (sizes[0] + 1) // (sum(sizes) + 1) + 1  # a key has at most 8 bytes
    for window in windows(run.stop - run.start, step):
        entries = slice(run.start + window.start, run.start + window.stop)
        old = min(max(known, entries.start), entries.stop) - entries.start
        try:
            keys = files.keys(entries)
            is_sound = job.schema.is_criteo or np.array_equal(files.texts(entries).keys(), keys)
        except (FileNotFoundError, ValueError):
            raise Damaged(str(files.keys_path)) from None
        if old:
            earlier = job.dictionary(column, job.earlier.folder)
            is_sound &= np.array_equal(
                earlier.keys(slice(entries.start, entries.start + old)), keys[:old]
            )
        if not is_sound:
            raise Damaged(str(files.paths[-1]))
        total += entry_sum(np.arange(entries.start + old, entries.stop) + 1, keys[old:])
    return total
