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
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from sparkfit.base.errors import UsageError
from sparkfit.base.units import ceil_div
from sparkfit.preprocess.dense import transform
from sparkfit.preprocess.input.dataset import is_worth_compiling
from sparkfit.preprocess.input.named.kept_types import joined, kinds
from sparkfit.preprocess.input.pieces import Piece, pieces
from sparkfit.preprocess.input.places import place_of
from sparkfit.preprocess.input.reader import BLOCK_BYTES, OnBad, can_compile, read
from sparkfit.preprocess.input.rows import BadInput, BadRow, Rows, with_line_number
from sparkfit.preprocess.input.source import Source, has_changed
from sparkfit.preprocess.kernels import as_long, merge_keys
from sparkfit.preprocess.knobs import VALUE_CELL, block_row, gzip_shares, packs
from sparkfit.preprocess.model import (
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
)
from sparkfit.preprocess.output import format_named
from sparkfit.preprocess.output.layout import SKIPPED_ROWS, FileRows
from sparkfit.preprocess.output.writing import atomically
from sparkfit.preprocess.packs import Damaged, load_json, save_json
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.texts import Texts
from sparkfit.storage.checksums import Checksums, checksum, crc32, read_span

_PIECE_SHARE = 0.945  # of a chunk's text: a little less, so that a piece usually makes one chunk
_BATCH_ROWS = 2**16  # measured: pyarrow reads no faster in larger batches
# The rough time to ingest a byte of Criteo's logs and of others, used only to balance tasks.
_BYTE_SECONDS = {True: 3e-9, False: 16e-9}


@dataclass(frozen=True)
class Ingested:
    """The stage's result, which is all that later stages know of the input."""

    cut: Cut
    split_bytes: int
    receipts: list[Receipt]
    scanned: dict[str, int]  # the first piece of each file that Spark reads by itself
    files: list[FileRows]
    is_one_file: bool
    presplit: int
    integers: tuple[bool, ...]
    respelt: tuple[str, ...]


def ingest(
    job: Job,
    runner: Runner,
    source: Source,
    backend: Backend,
    done: Ingested | None,
    lost: set[Path],
    origin: Path | None,
) -> tuple[Ingested, Checksums]:
    """Ingest the pieces that are not in scratch.

    `done` is its result if the stage was finished once, and has `lost` some files since. Input
    that was copied from an `origin` is not scanned, as the copy is gone when it is read again.
    """
    cut = done.cut if done else _cut(job, source, runner.slots)
    split_bytes = done.split_bytes if done else job.split_bytes
    piece_bytes = int(cut.chunk_rows * source.row_bytes * _PIECE_SHARE) + 1
    items = list(enumerate(pieces(source, piece_bytes, cut.gzip_shares)))
    first_piece = {piece.file.path: number for number, piece in reversed(items)}
    plain = {first_piece[file.path]: file for file in source.plain_files if file.rows_about}
    can_scan = plain and not (origin or job.skip_bad_rows)
    scanned = backend.scan(Scan(plain, split_bytes)) if can_scan else {}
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
        runner.map(partial(_ingest_pieces, reading, backend.store), todo, seconds)
    except BadInput as error:
        raise UsageError(with_line_number(error.row).message) from None
    check_unchanged(source)

    made = scanned | {number: _receipt(job, number) for number in groups}
    receipts = [made.get(number) or _empty(job, piece) for number, piece in items]
    files = {job.scratch / name: crc for each in receipts for name, crc in each.files.items()}
    root = Path(source.path)
    result = Ingested(
        cut,
        split_bytes,
        receipts,
        {plain[number].path: number for number in scanned},
        _read_files([piece for _, piece in items], receipts, root, origin or root),
        root.is_file(),
        source.presplit,
        source.integers,
        source.respelt,
    )
    return result, files | _gather_skipped(job, receipts)


def _read_files(
    every: Sequence[Piece], receipts: Sequence[Receipt], root: Path, origin: Path
) -> list[FileRows]:
    sums = {piece.file.path: (0, 0) for piece in every}
    for first, receipt in enumerate(receipts):
        for number, (rows, mark) in enumerate(receipt.pieces, first):
            before = sums[path := every[number].file.path]
            sums[path] = before[0] + rows, before[1] + mark
    return [
        FileRows(*place_of(origin / Path(path).relative_to(root)), f"{rows}:{mark % 2**64:x}", rows)
        for path, (rows, mark) in sums.items()
    ]


def check_unchanged(source: Source) -> None:
    if has_changed(source):
        raise UsageError(f"{source.path} changed while it was read. Retry when it stops changing.")


def _empty(job: Job, piece: Piece) -> Receipt:
    kinds: list[list[str]] = [[] for _ in job.schema.keep]
    return Receipt(piece.file.day, [], {}, [0] * len(job.columns), kinds=kinds)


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


def day_rows(receipts: Sequence[Receipt]) -> list[int]:
    rows = dict.fromkeys((receipt.day for receipt in receipts), 0)
    for receipt in receipts:
        rows[receipt.day] += sum(receipt.chunk_rows)
    return list(rows.values()) or [0]


def chunks_of(receipts: Sequence[Receipt]) -> tuple[Chunk, ...]:
    """Number the rows."""
    chunks, first_row = [], 0
    for piece, receipt in enumerate(receipts):
        for number, rows in enumerate(receipt.chunk_rows):
            chunks.append(Chunk(piece, number, first_row, rows))
            first_row += rows
    return tuple(chunks)


def _parsed(job: Job, blocks: Sequence[Rows]) -> Parsed:
    """Join blocks whose `dense` is by row. Columns are joined one at a time, to save memory."""

    def column(at: int) -> Hashed | Coded:
        if not job.schema.is_criteo:
            return _coded(blocks, at)
        hashes = np.concatenate([block.hashes[at] for block in blocks])
        return Hashed(hashes, np.concatenate([block.present[at] for block in blocks]))

    labels = np.concatenate([block.labels for block in blocks])
    dense = np.concatenate([block.dense for block in blocks])
    kept = [joined(name, [b.kept[n] for b in blocks]) for n, name in enumerate(job.schema.keep)]
    return Parsed(labels, dense, map(column, job.columns), kept)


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
        blocks = chain.from_iterable(_marked(job, piece, on_bad, receipt) for piece in group)
        files = store(job, number, _chunks(job, blocks, receipt))
    receipt.files = {str(path.relative_to(job.scratch)): crc for path, crc in files.items()}
    save_json(job.file("ingest", f"{number}.json"), asdict(receipt))


def _marked(job: Job, piece: Piece, on_bad: OnBad, receipt: Receipt) -> Iterator[Rows]:
    """Yield a piece's blocks, and then enter its rows and their mark in the receipt."""
    rows = mark = 0
    size = _block_bytes(job, piece)
    for block in read(piece, size, on_bad, job.dense_dtype, compiled=job.compiles):
        rows, mark = rows + len(block), as_long(mark + block.mark())
        yield block
    receipt.pieces.append([rows, mark])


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
    receipt.kinds = [sorted({*a, *kinds(b)}) for a, b in zip(receipt.kinds, rows.kept, strict=True)]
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
