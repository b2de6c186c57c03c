"""The ingest stage of both back ends, which is the only one that reads the input.

Tasks parse and validate the input's pieces, compute the final dense features, and pass the rows in
chunks to the back end, which stores them in scratch. A finished piece leaves a receipt with its row
counts. From the receipts the driver numbers the rows, and a resumed run knows which pieces to skip.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sparkfit.dataset.model import CATEGORICAL, ROW_BYTES, Dataset
from sparkfit.dataset.reader import BLOCK_BYTES, GZIP_RATIO, Piece, pieces, read
from sparkfit.dataset.rows import MISSING, BadInput, BadRow, with_line_number
from sparkfit.dataset.source import Source, discover
from sparkfit.errors import UsageError
from sparkfit.job.kernels import Array, dense_features
from sparkfit.job.model import Chunk, Job, Parsed, Table
from sparkfit.job.storage import load_json, save_json
from sparkfit.output.layout import SKIPPED_ROWS
from sparkfit.output.writing import atomically
from sparkfit.workloads.builtin.knobs import gzip_shares

if TYPE_CHECKING:
    from sparkfit.job.tasks import Tasks

Store = Callable[[Job, int, int, Parsed], None]  # see `model.Backend.store`

_PIECE_BYTES_PER_ROW = 240  # a little under ROW_BYTES, so that a piece usually makes one chunk
_BYTE_SECONDS = 8e-9  # the rough time to ingest a byte, used only to balance tasks


@dataclass
class Receipt:
    """The counts from one finished piece of the input."""

    day: int
    chunk_rows: list[int]
    clicks: int = 0
    skipped: int = 0  # bad rows that were set aside
    undefined: int = 0  # dense values of -3 or less, for which ln(x+3) is undefined


def ingest(job: Job, tasks: "Tasks", source: Source, store: Store) -> list[dict[str, Any]]:
    """Ingest the pieces that no earlier run finished, and return every piece's receipt."""
    shares = gzip_shares(len(source.files), tasks.slots)
    # These two numbers decide where the input is cut. Pieces that were cut otherwise are useless.
    cut = job.file("ingest", f"cut-{job.chunk_rows}-{shares}")
    if not cut.exists():
        shutil.rmtree(cut.parent)
        cut.mkdir(parents=True)
    items = list(enumerate(pieces(source, job.chunk_rows * _PIECE_BYTES_PER_ROW, shares)))
    todo = [item for item in items if not job.file("ingest", f"{item[0]}.json").exists()]
    try:
        seconds = [_text_bytes(piece) * _BYTE_SECONDS for _, piece in todo]
        tasks.map(partial(_ingest_piece, job, store), todo, seconds)
    except BadInput as error:
        raise UsageError(with_line_number(error.row).message) from None
    if discover(source.path).files != source.files:
        raise UsageError(f"{source.path} changed while it was read. Retry when it stops changing.")

    receipts = [load_json(job.file("ingest", f"{number}.json")) for number, _ in items]
    if any(receipt["skipped"] for receipt in receipts):
        with (job.staging / SKIPPED_ROWS).open("wb") as gathered:
            for number, _ in items:
                with job.file("ingest", f"{number}.skipped").open("rb") as file:
                    shutil.copyfileobj(file, gathered)
    return receipts


def table_of(receipts: Sequence[Receipt]) -> Table:
    """Number the rows and divide them into splits."""
    chunks, first_row = [], 0
    day_rows = dict.fromkeys((receipt.day for receipt in receipts), 0)
    for piece, receipt in enumerate(receipts):
        for number, rows in enumerate(receipt.chunk_rows):
            chunks.append(Chunk(piece, number, first_row, rows))
            day_rows[receipt.day] += rows
            first_row += rows
    split_rows = Dataset("", tuple(day_rows.values()), 0, {}).split_rows
    if not all(split_rows.values()):
        shares = ", ".join(f"{split} {rows:,}" for split, rows in split_rows.items())
        raise UsageError(
            f"The input has too few valid rows: a split would be empty ({shares})."
            " Give at least 8 rows in one file, or two days with at least 2 in the last."
        )
    return Table(tuple(chunks), split_rows)


def _text_bytes(piece: Piece) -> int:
    if piece.file.encoding == "parquet":
        return sum(piece.file.layout.row_groups[piece.start : piece.stop]) * ROW_BYTES
    return (piece.stop - piece.start) * (GZIP_RATIO if piece.file.encoding == "gzip" else 1)


def _ingest_piece(job: Job, store: Store, item: tuple[int, Piece]) -> None:
    number, piece = item
    receipt = Receipt(piece.file.day, [])
    blocks: list[tuple[Array, Array, Array, Array]] = []  # those that are not stored yet

    def store_chunk() -> None:
        labels, dense, hashes, present = zip(*blocks, strict=True)
        # Categorical columns are joined lazily, one at a time, so the chunk is never held twice.
        columns = (
            (np.concatenate([h[c] for h in hashes]), np.concatenate([p[c] for p in present]))
            for c in range(CATEGORICAL)
        )
        parsed = Parsed(np.concatenate(labels), np.concatenate(dense), columns)
        store(job, number, len(receipt.chunk_rows), parsed)
        receipt.chunk_rows.append(len(parsed.labels))
        blocks.clear()

    with atomically(job.file("ingest", f"{number}.skipped")) as name, name.open("w") as skipped:

        def set_aside(row: BadRow) -> None:
            entry = {"file": row.file, row.unit: row.position, "cause": row.cause, "text": row.text}
            skipped.write(json.dumps(entry) + "\n")
            receipt.skipped += 1

        for rows in read(piece, BLOCK_BYTES, set_aside if job.skip_bad_rows else None):
            receipt.clicks += int(np.count_nonzero(rows.labels))
            receipt.undefined += int(np.count_nonzero((rows.dense <= -3) & (rows.dense != MISSING)))
            dense = np.ascontiguousarray(dense_features(rows.dense, job.dense_dtype).T)
            blocks.append((rows.labels, dense, rows.hashes, rows.present))
            if sum(len(block[0]) for block in blocks) >= job.chunk_rows:
                store_chunk()
        if blocks:
            store_chunk()
    save_json(job.file("ingest", f"{number}.json"), asdict(receipt))
