"""The ingest stage of both back ends, which validates the input.

Tasks parse and validate the input's pieces, compute the final dense features, and pass the rows in
chunks to the back end, which stores them in scratch. Consecutive pieces of a day are read together,
so small files still make whole chunks. They leave a receipt with their row counts. From the
receipts the driver numbers the rows, and a resumed run knows which pieces to skip.
A file that the back end can scan by itself gets one receipt, and no task here.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sparkfit.checksums import Checksums, checksum, crc32, read_span
from sparkfit.dataset.model import is_worth_compiling, split_rows, too_few_rows
from sparkfit.dataset.pieces import Piece, pieces
from sparkfit.dataset.reader import BLOCK_BYTES, can_compile, read
from sparkfit.dataset.rows import BadInput, BadRow, Rows, too_many_skipped, with_line_number
from sparkfit.dataset.source import Source, has_changed
from sparkfit.dataset.texts import Texts
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.job.dense import transform
from sparkfit.job.kernels import merge_keys
from sparkfit.job.model import (
    TALLIES,
    Backend,
    Chunk,
    Coded,
    Cut,
    Hashed,
    Job,
    Parsed,
    Receipt,
    Scan,
    Store,
    Table,
)
from sparkfit.job.storage import Damaged, load_json, save_json
from sparkfit.output import format_named
from sparkfit.output.layout import SKIPPED_ROWS
from sparkfit.output.writing import atomically
from sparkfit.units import ceil_div
from sparkfit.workloads.builtin.knobs import (
    VALUE_CELL,
    block_row,
    gzip_shares,
    packs,
)

if TYPE_CHECKING:
    from sparkfit.job.tasks import Tasks

_PIECE_SHARE = 0.945  # of a chunk's text: a little less, so that a piece usually makes one chunk
_BATCH_ROWS = 2**16  # measured: pyarrow reads no faster in larger batches
# The rough time to ingest a byte of Criteo's logs and of others, used only to balance tasks.
_BYTE_SECONDS = {True: 3e-9, False: 16e-9}


def ingest(
    job: Job,
    tasks: "Tasks",
    source: Source,
    backend: Backend,
    done: dict[str, Any] | None,
    lost: set[Path],
    *,
    stays: bool,
) -> tuple[dict[str, Any], Checksums]:
    """Ingest the pieces that are not in scratch, and return the cut, the receipts and the files.

    `done` is its result if the stage was finished once, and has `lost` some files since. Only
    input that `stays` can be scanned, as it is read again later.
    """
    cut = Cut(*done["cut"]) if done else _cut(job, source, tasks.slots)
    split_bytes = done["split_bytes"] if done else job.split_bytes
    piece_bytes = int(cut.chunk_rows * source.row_bytes * _PIECE_SHARE) + 1
    items = list(enumerate(pieces(source, piece_bytes, cut.gzip_shares)))
    first_piece = {piece.file.path: number for number, piece in reversed(items)}
    plain = {first_piece[file.path]: file for file in source.plain_files if file.rows_about}
    scanned = (
        backend.scan(Scan(plain, split_bytes)) if plain and stays and not job.skip_bad_rows else {}
    )
    to_read = [item for item in items if first_piece[item[1].file.path] not in scanned]
    text_bytes = sum(piece.text_bytes for _, piece in to_read)
    groups = _grouped(to_read, piece_bytes * max(1, text_bytes // (cut.packs * piece_bytes)))
    todo = [
        item for item in groups.items() if not _is_finished(job, item[0], lost if done else None)
    ]
    try:
        rate = _BYTE_SECONDS[job.schema.is_criteo]
        seconds = [sum(piece.text_bytes for piece in group) * rate for _, group in todo]
        compiles = is_worth_compiling(job.schema, text_bytes)
        reading = replace(job, chunk_rows=cut.chunk_rows, compiles=compiles)
        tasks.map(partial(_ingest_pieces, reading, backend.store), todo, seconds)
    except BadInput as error:
        raise UsageError(with_line_number(error.row).message) from None
    check_unchanged(source)

    made = scanned | {number: _receipt(job, number) for number in groups}
    receipts = [made.get(number) or _empty(job, piece) for number, piece in items]
    files = {job.scratch / name: crc for each in receipts for name, crc in each.files.items()}
    result = {
        "cut": list(cut),
        "split_bytes": split_bytes,
        "receipts": list(map(asdict, receipts)),
        "integers": [*source.integers],
        "scanned": {plain[number].path: number for number in scanned},
    }
    return result, files | _gather_skipped(job, receipts)


def check_unchanged(source: Source) -> None:
    if has_changed(source):
        raise UsageError(f"{source.path} changed while it was read. Retry when it stops changing.")


def _empty(job: Job, piece: Piece) -> Receipt:
    return Receipt(piece.file.day, [], {}, [0] * len(job.columns))


def _cut(job: Job, source: Source, slots: int) -> Cut:
    """Pieces that were cut otherwise are useless, so a resumed run keeps the first run's cut.

    Only an unfinished ingest that now has less memory starts over.
    """
    path = job.file("ingest", "cut.json")
    if path.exists() and (earlier := Cut(*load_json(path))).chunk_rows <= job.chunk_rows:
        return earlier
    for folder in (path.parent, job.scratch / TALLIES):
        shutil.rmtree(folder)
        folder.mkdir()
    save_json(path, cut := Cut(job.chunk_rows, gzip_shares(len(source.files), slots), packs(slots)))
    return cut


def _grouped(items: Sequence[tuple[int, Piece]], most_bytes: int) -> dict[int, list[Piece]]:
    """Gather consecutive pieces of a day, under the first one's number."""
    groups: dict[int, list[Piece]] = {}
    first = size = 0
    for number, piece in items:
        size += piece.text_bytes
        group = groups.get(first, [])
        follows = group and first + len(group) == number and group[0].file.day == piece.file.day
        if not follows or size > most_bytes:
            first, size = number, piece.text_bytes
        groups.setdefault(first, []).append(piece)
    return groups


def _receipt(job: Job, piece: int) -> Receipt:
    receipt = Receipt(**load_json(job.file("ingest", f"{piece}.json")))
    skipped = job.file("ingest", f"{piece}.skipped")
    if receipt.skipped and checksum(skipped) != receipt.skipped_crc:
        raise Damaged(str(skipped))
    return receipt


def _is_finished(job: Job, piece: int, lost: set[Path] | None) -> bool:
    """Before the stage has ended once, nothing was freed, and so any absent file is lost."""
    with suppress(Damaged):
        paths = [job.scratch / name for name in _receipt(job, piece).files]
        return all(map(Path.exists, paths)) if lost is None else lost.isdisjoint(paths)
    return False


def _gather_skipped(job: Job, receipts: Sequence[Receipt]) -> Checksums:
    paths = [job.file("ingest", f"{n}.skipped") for n, each in enumerate(receipts) if each.skipped]
    if not paths:
        return {}
    with (target := job.staging / SKIPPED_ROWS).open("wb") as gathered:
        for path in paths:
            with path.open("rb") as file:
                shutil.copyfileobj(file, gathered)
    return {target: read_span(target).crc}


def row_notes(receipts: Sequence[Receipt]) -> list[Finding]:
    """Warnings of the rows that were set aside, and of the values that were replaced."""
    notes = []
    if skipped := sum(receipt.skipped for receipt in receipts):
        share = skipped / (skipped + sum(sum(receipt.chunk_rows) for receipt in receipts))
        message = f"Bad rows set aside: {skipped:,}, or {100 * share:.3g}% of the input."
        fix = f"They are in {SKIPPED_ROWS}, each with its place and cause."
        notes += [Finding.warning("rows-skipped", message, fix), *too_many_skipped(share)]
    if undefined := sum(receipt.undefined for receipt in receipts):
        message = (
            f"Dense values of -3 or less, where ln(x+3) is undefined, became 0: {undefined:,}."
        )
        notes.append(Finding.warning("dense-undefined", message))
    if vanished := sum(receipt.vanished for receipt in receipts):
        message = f"Dense values too near 0 for the output's type became 0: {vanished:,}."
        fix = "Scale those columns up. --format parquet and torchrec keep more, in float32."
        notes.append(Finding.warning("dense-vanished", message, fix))
    return notes


def table_of(receipts: Sequence[Receipt], holdout: int, scan: Scan, cut: Cut) -> Table:
    """Number the rows and divide them into splits."""
    chunks, first_row = [], 0
    day_rows = dict.fromkeys((receipt.day for receipt in receipts), 0)
    for piece, receipt in enumerate(receipts):
        for number, rows in enumerate(receipt.chunk_rows):
            chunks.append(Chunk(piece, number, first_row, rows))
            day_rows[receipt.day] += rows
            first_row += rows
    days = list(day_rows.values()) or [0]
    UsageError.raise_for(too_few_rows(days, holdout))
    return Table(tuple(chunks), split_rows(days, holdout), scan, cut)


def _parsed(job: Job, blocks: Sequence[Rows]) -> Parsed:
    """Join blocks whose `dense` is by row. Columns are joined one at a time, to save memory."""

    def column(at: int) -> Hashed | Coded:
        if not job.schema.is_criteo:
            return _coded(blocks, at)
        hashes = np.concatenate([block.hashes[at] for block in blocks])
        return Hashed(hashes, np.concatenate([block.present[at] for block in blocks]))

    labels = np.concatenate([block.labels for block in blocks])
    return Parsed(labels, np.concatenate([b.dense for b in blocks]), map(column, job.columns))


def _coded(blocks: Sequence[Rows], at: int) -> Coded:
    """Merge the blocks' values. A block whose values repeat lists each of them only once."""
    values = [block.values[at] for block in blocks]
    starts = np.cumsum([1, *(len(each.keys) for each in values)])
    pairs = zip(blocks, starts, strict=False)
    places = np.concatenate([(b.hashes[at] + start) * b.present[at] for b, start in pairs])
    counts = np.bincount(places, minlength=starts[-1])[1:]
    used = np.flatnonzero(counts)  # a value may have been only in rows that were set aside
    tally = merge_keys(np.concatenate([each.keys for each in values])[used], counts[used])
    codes = np.zeros(starts[-1], np.min_scalar_type(len(tally.keys)))
    codes[1:][used] = tally.spread(np.arange(1, len(tally.keys) + 1, dtype=codes.dtype))
    texts = Texts.joined([each.texts for each in values]).take(used[tally.sources])
    return Coded(tally.keys, tally.totals, codes.take(places), texts)


def _ingest_pieces(job: Job, store: Store, item: tuple[int, Sequence[Piece]]) -> None:
    number, group = item
    job = replace(job, compiles=job.compiles and can_compile())
    receipt = _empty(job, group[0])
    with atomically(job.file("ingest", f"{number}.skipped")) as name, name.open("wb") as skipped:

        def set_aside(row: BadRow) -> None:
            entry = {"file": row.file, row.unit: row.position, "cause": row.cause, "text": row.text}
            skipped.write(line := json.dumps(entry).encode() + b"\n")
            receipt.skipped += 1
            receipt.skipped_crc = crc32(line, receipt.skipped_crc)

        on_bad = set_aside if job.skip_bad_rows else None
        blocks = chain.from_iterable(
            read(piece, _block_bytes(job, piece), on_bad, job.dense_dtype, compiled=job.compiles)
            for piece in group
        )
        files = store(job, number, _chunks(job, blocks, receipt))
    receipt.files = {str(path.relative_to(job.scratch)): crc for path, crc in files.items()}
    save_json(job.file("ingest", f"{number}.json"), asdict(receipt))


def _chunks(job: Job, blocks: Iterator[Rows], receipt: Receipt) -> Iterator[Parsed]:
    """Gather the blocks into chunks, and add what they hold to the receipt."""
    held: list[Rows] = []
    room = job.chunk_rows
    for rest in blocks:
        while rest:
            held.append(_finished(job, rest[:room], receipt))
            rest, room = rest[room:], room - len(held[-1])
            if not room or _has_long_values(job, held):
                receipt.chunk_rows.append(job.chunk_rows - room)
                yield _parsed(job, held)
                held, room = [], job.chunk_rows
    if held:
        receipt.chunk_rows.append(job.chunk_rows - room)
        yield _parsed(job, held)


def _finished(job: Job, rows: Rows, receipt: Receipt) -> Rows:
    """Give the rows their dense values as they are stored, by row, and count them in."""
    dense = transform(rows, job.schema, format_named(job.output_format))
    receipt.clicks += int(np.count_nonzero(rows.labels))
    receipt.undefined += dense.undefined
    receipt.vanished += dense.vanished
    for column, present in enumerate(rows.present):
        receipt.present[column] += int(np.count_nonzero(present))
    return replace(rows, dense=rows.dense.T if job.raw_dense else dense.values)


def _block_bytes(job: Job, piece: Piece) -> int:
    """The text to parse at once. In a larger block more values repeat, and are hashed once."""
    if job.schema.is_criteo and piece.file.encoding == "parquet":
        return min(ceil_div(job.chunk_rows, 4), _BATCH_ROWS) * piece.file.layout.row_bytes
    if job.schema.is_criteo:
        return BLOCK_BYTES
    quarter = piece.file.layout.row_bytes // 4 + 1  # a block is held beside the chunk
    return job.chunk_rows * min(quarter, block_row(len(job.schema.names)))


def _has_long_values(job: Job, blocks: Sequence[Rows]) -> bool:
    """A chunk of long values ends early, so that the plan sets its memory and the data does not."""
    held = sum(each.nbytes for block in blocks for each in block.values)
    return held > job.chunk_rows * len(job.columns) * VALUE_CELL
