"""Writes the dictionaries' entries from many tasks, and reads them back."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.output.layout import DICTIONARIES, Array, cut_range
from sparkfit.preprocess.output.raw import as_bytes
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.records import Entries, Job, Ranks, cut_entries
from sparkfit.preprocess.runners.base import BYTE_SECONDS, Runner
from sparkfit.storage.checksums import Checksums, Span, join
from sparkfit.storage.files import copy, save, write_at
from sparkfit.storage.places import Place, each_near

_BLOCK_KEYS = 2**18  # At up to 8 bytes each, 2 MiB of a dictionary is read back at once.
_TASK_ENTRIES = 2**22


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


def write_texts(job: Job, ranks: Ranks, column: int, ids: Array, texts: Texts, ends: Array) -> None:
    """Record these new values, if their ranks give an id. Each ends at its offset in `ends`.

    Those that get none come after the others in the file of text too, so they leave no gap.
    """
    _, ends_path, text_path = job.dictionary(column).paths
    cut = ((a, min(b, a + ranks.sizes[column] + 1 - int(ids[a]))) for a, b in _runs(ids))
    runs = [(a, b) for a, b in cut if a < b]
    write_at(ends_path, (((int(ids[a]) - 1) * 8, as_bytes(ends[a:b])) for a, b in runs))
    pieces = ((ends[b - 1], texts.data[texts.offsets[a] : texts.offsets[b]]) for a, b in runs)
    write_at(text_path, ((int(end) - len(text), as_bytes(text)) for end, text in pieces))


def _runs(numbers: Array) -> list[tuple[int, int]]:
    """Where each run of consecutive numbers starts and stops. Each is one write."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    return list(pairwise([*starts, len(numbers)]))


def copy_earlier(job: Job, runner: Runner) -> list[Span]:
    """Begin each file of the dictionaries with what the earlier output has of it, if anything."""
    (job.journal.staging / DICTIONARIES).mkdir(exist_ok=True)
    items, seconds, (folder, sizes, text_bytes, _) = [], [], job.earlier
    if not folder:
        paths = [path for column in job.columns for path in job.dictionary(column).paths]
        return list(each_near(job.journal.staging, lambda path: save(path, b""), paths))
    for column in job.columns:
        paths = job.dictionary(column).paths
        size = sizes[column] * job.schema.keys.entry_bytes + text_bytes[column]
        for path in paths:
            items.append((folder / DICTIONARIES / path.name, path))
            seconds.append(size / len(paths) * BYTE_SECONDS)
    return runner.map_reads(_copy, items, seconds)


def _copy(item: tuple[Place, Place]) -> Span:
    source, target = item
    return copy([source], target)


def check_dictionaries(
    job: Job, runner: Runner, ranks: Ranks, copied: Sequence[Span], written: int
) -> Checksums:
    """Check them against what was copied and the `entry_sum` of the rest. Returns their CRCs.

    Tasks write their entries too scattered to give the CRCs themselves.
    """
    parts = []
    for part in cut_entries(ranks.sizes, ranks.pending, _TASK_ENTRIES):
        known = 0 if part.is_pending else job.earlier.sizes[part.column]
        if places := range(max(known, part.places.start), part.places.stop):
            parts.append(part._replace(places=places))
    paths = {span.path for span in copied}
    paths |= {job.dictionary(part.column).pending_path for part in parts if part.is_pending}
    # The CRCs come first, so that any later change is seen in the end.
    spans = runner.spans(paths, cuts := {span.path: span.size for span in copied})
    starts = join(span for span in spans if span.start < cuts.get(span.path, 0))
    whole = join(spans)

    def seconds(part: Entries) -> float:
        last = whole.get(job.dictionary(part.column).paths[-1])  # It has any text.
        length = last.size / max(1, ranks.sizes[part.column]) if last else 0
        return len(part.places) * (job.schema.keys.check_seconds + length * BYTE_SECONDS)

    sums = runner.map_reads(partial(_sum_entries, job), parts, list(map(seconds, parts)))
    is_kept = all(starts.get(span.path) == span for span in copied if span.size)
    if (sum(sums) - written) % 2**64 or len(whole) < len(paths) or not is_kept:
        raise Damaged(str(job.journal.staging / DICTIONARIES))
    return {path: span.crc for path, span in whole.items()}


def _sum_entries(job: Job, part: Entries) -> int:
    """Read entries back, and return their `entry_sum`.

    Raises Damaged if a value is not the one that its key is of.
    """
    files, total = job.dictionary(part.column), 0
    paths = [files.pending_path] if part.is_pending else files.paths
    try:
        paths = files.open(part.is_pending)
        sizes = [path.stat().st_size for path in paths]
        step = _BLOCK_KEYS * (sizes[0] + 1) // (sum(sizes) + 1) + 1
        for places in cut_range(part.places, step):
            keys = files.keys(places, part.is_pending)
            if len(paths) > 1 and not np.array_equal(files.texts(places).keys(), keys):
                raise Damaged(str(paths[-1]))
            total += entry_sum(np.arange(places.start, places.stop) + 1, keys)
    except (FileNotFoundError, ValueError):
        raise Damaged(str(paths[0])) from None
    return total
