"""The one writer: finished rows and dictionaries into the output's files. Runs inside tasks."""

from itertools import pairwise

import numpy as np

from sparkfit.dataset.model import DENSE
from sparkfit.job.kernels import Array
from sparkfit.job.model import Encoded, Job, Load, Part
from sparkfit.job.storage import atomically, write_at
from sparkfit.output import layout as output


def write_part(job: Job, load: Load, part: Part) -> tuple[int, int]:
    """Returns the clicks, and the bytes other than 0 in binary files, for the verification."""
    rows, set_bytes = load(part), 0
    if job.output_format == "binary":
        for name, column in zip(
            output.BINARY_FILES, (rows.labels, rows.dense, *rows.ids), strict=True
        ):
            write_at(job.staging / part.split / name, [(part.offset * column[:1].nbytes, column)])
            set_bytes += int(np.count_nonzero(column.ravel().view(np.uint8)))
    else:
        _write_parquet(job, part, rows)
    return int(np.count_nonzero(rows.labels)), set_bytes


def write_dictionary(job: Job, column: int, ids: Array, hashes: Array) -> None:
    """Record some of a column's ids. Consecutive ones go in one write."""
    bounds = [*np.flatnonzero(np.diff(ids, prepend=-1) != 1).tolist(), len(ids)]
    write_at(
        job.staging / output.dictionary_file(column),
        (((int(ids[start]) - 1) * 4, hashes[start:stop]) for start, stop in pairwise(bounds)),
    )


def _write_parquet(job: Job, part: Part, rows: Encoded) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = [
        rows.labels.astype(np.int32),
        *(rows.dense[:, column] for column in range(DENSE)),
        *(ids.astype(np.int32, copy=False) for ids in rows.ids),
    ]
    # Named by the first row, so that the order of names is the order of rows.
    with atomically(job.staging / part.split / f"part-{part.offset:012}.parquet") as temporary:
        pq.write_table(pa.table(columns, names=output.COLUMNS), temporary)
