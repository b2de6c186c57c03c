"""The counts of a chunk's values in only some of its rows: the deciding ones, or the fresh ones.

Most chunks are wholly in such a selection, or wholly out of it. The others are counted again.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import product, takewhile
from operator import attrgetter

import numpy as np

from sparkfit.preprocess.output.layout import Array
from sparkfit.preprocess.packs import load_arrays, save_arrays, task_pack
from sparkfit.preprocess.records import Chunk, Job, Table


def _rows_of(chunk: Chunk, rows: Sequence[range]) -> list[range]:
    """These rows of the input, as far as they are in the chunk, and numbered within it."""
    after = rows[bisect_right(rows, chunk.first_row, key=attrgetter("stop")) :]
    within = takewhile(lambda each: each.start < chunk.first_row + chunk.rows, after)
    first = chunk.first_row
    return [range(max(r.start - first, 0), min(r.stop - first, chunk.rows)) for r in within]


def _selections(table: Table) -> dict[str, Sequence[range]]:
    return {"deciding": [range(table.deciding)], "fresh": table.fresh}


def partial_chunks(table: Table) -> list[tuple[Chunk, str]]:
    """The chunks whose tallies do not serve a selection of rows, each with its name."""
    return [
        (chunk, name)
        for chunk, (name, rows) in product(table.chunks, _selections(table).items())
        if _rows_of(chunk, rows) not in ([], [range(chunk.rows)])
    ]


def tally_part(job: Job, table: Table, item: tuple[Chunk, str]) -> None:
    """Count a chunk's values again, in only the rows of a selection."""
    chunk, name = item
    arrays, counts = load_arrays(job.chunk_file(chunk.piece, chunk.number)), {}
    rows = _rows_of(chunk, _selections(table)[name])
    for column in job.columns:
        codes = arrays[f"codes{column}"]
        chosen = np.concatenate([codes[each.start : each.stop] for each in rows])
        tally = np.bincount(chosen, minlength=int(codes.max()) + 1)
        counts[str(column)] = tally[1:].astype(np.uint32)
    save_arrays(job.file("count", f"{name}-{chunk.first_row}"), counts)


def selected(
    job: Job,
    table: Table,
    name: str,
    chunk: Chunk,
    column: int,
    span: tuple[int, int],
    whole: Array,
) -> Array:
    """The counts in a selection of rows, for a span of a chunk's tally whose own are `whole`."""
    if not (rows := _rows_of(chunk, _selections(table)[name])):
        return np.zeros_like(whole)
    if rows == [range(chunk.rows)]:
        return whole
    return (
        task_pack(job.file("count", f"{name}-{chunk.first_row}"))[0].read(str(column), *span).copy()
    )
