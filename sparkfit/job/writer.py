"""Putting finished rows and dictionaries into the output's files. This runs inside tasks."""

from itertools import pairwise

import numpy as np

from sparkfit.checksums import Span
from sparkfit.job.kernels import Array
from sparkfit.job.model import Job, Part, ReadPart
from sparkfit.output import format_named
from sparkfit.output.layout import dictionary_file
from sparkfit.output.writing import write_at


def write_part(job: Job, read: ReadPart, part: Part) -> tuple[int, list[Span]]:
    """Write one part, and return its clicks and its checksums for the verification."""
    rows, folder = read(part), job.staging / part.split
    spans = format_named(job.output_format).write_part(folder, part.offset, rows)
    return int(np.count_nonzero(rows.labels)), spans


def entry_sum(ids: Array, hashes: Array) -> int:
    """A checksum of dictionary entries. Those of any parts add up to the whole's, modulo 2^64."""
    return int(ids.astype(np.uint64) @ hashes.astype(np.uint64))


def write_dictionary(job: Job, column: int, ids: Array, hashes: Array) -> int:
    """Record some of a column's ids, consecutive ones in one write. Returns their `entry_sum`."""
    bounds = [*np.flatnonzero(np.diff(ids, prepend=-1) != 1).tolist(), len(ids)]
    write_at(
        job.staging / dictionary_file(column),
        (((int(ids[start]) - 1) * 4, hashes[start:stop]) for start, stop in pairwise(bounds)),
    )
    return entry_sum(ids, hashes)
