"""The ingest stage, which validates the input for both back ends.

Tasks parse and validate the input's pieces, compute the dense features, and pass the rows in chunks
to the back end, which stores them in scratch. Consecutive pieces of a day are read together, so
small files still make whole chunks. Each task leaves a receipt with its row counts, from which the
driver numbers the rows.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sparkfit.base.errors import UsageError
from sparkfit.preprocess.backend import Backend
from sparkfit.preprocess.ingested import Ingested
from sparkfit.preprocess.input.days import place_of
from sparkfit.preprocess.input.named.kept import joined, kinds
from sparkfit.preprocess.input.reader import OnBad, Piece, pieces, read, reader_of
from sparkfit.preprocess.input.rows import BadInput, BadRow, Rows, with_line_number
from sparkfit.preprocess.input.source import Source, check_unchanged
from sparkfit.preprocess.journal import SKIPPED
from sparkfit.preprocess.kernels import as_long
from sparkfit.preprocess.knobs import VALUE_CELL, gzip_shares, packs
from sparkfit.preprocess.output.layout import SKIPPED_ROWS, FileRows
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.records import Cut, Job, Parsed, Receipt
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.workspace import digest
from sparkfit.storage.checksums import Checksums
from sparkfit.storage.files import copy, writing
from sparkfit.storage.places import name_in, place

_TASKS = "ingest-[0-9]*"
_PIECE_SHARE = 0.945  # With a little less than a chunk's text, a piece usually makes one chunk.


@dataclass(frozen=True)
class Ingest:
    job: Job
    cut: Cut
    # It saves the chunks of the piece with that number.
    store: Callable[[Job, int, Iterator[Parsed]], Checksums]
    raw_dense: bool = False  # The chunks keep the dense values as they were read.

    def run(self, runner: Runner, pieces: Mapping[int, Piece]) -> list[Receipt]:
        """Ingest those of these numbered pieces that are not in scratch."""
        job, cut = self.job, self.cut
        text_bytes = sum(piece.text_bytes for piece in pieces.values())
        task_pieces = max(1, text_bytes // (cut.packs * cut.piece_bytes))
        groups = _grouped(pieces, task_pieces * cut.piece_bytes)
        done = job.journal.results(_TASKS)
        todo = [item for item in groups.items() if f"ingest-{item[0]}" not in done]
        rate = reader_of(job.schema).BYTE_SECONDS
        seconds = [sum(piece.text_bytes for piece in group) * rate for _, group in todo]
        try:
            runner.map(self._task, todo, seconds)
        except BadInput as error:
            raise UsageError(with_line_number(error.row).message) from None
        done = job.journal.results(_TASKS)
        if lost := [number for number in groups if f"ingest-{number}" not in done]:
            raise Damaged(f"the marker of ingest-{lost[0]}")
        return [Receipt(**done[f"ingest-{number}"]) for number in groups]

    def _task(self, item: tuple[int, Sequence[Piece]]) -> None:
        (number, group), job = item, self.job
        no_kinds = [list[str]() for _ in job.schema.keep]
        receipt = Receipt(number, group[0].file.day, [0] * len(job.columns), no_kinds)
        with writing(job.file(SKIPPED, number)) if job.skip_bad_rows else nullcontext() as skipped:

            def set_aside(row: BadRow) -> None:
                assert skipped
                found = {"file": row.file, row.unit: row.position, "cause": row.cause}
                skipped.write(f"{json.dumps(found | {'text': row.text})}\n".encode())
                receipt.skipped += 1

            on_bad = set_aside if job.skip_bad_rows else None
            blocks = chain.from_iterable(self._read(p, on_bad, receipt) for p in group)
            files = self.store(job, number, self._chunks(blocks, receipt))
        if skipped and receipt.skipped:
            files[skipped.span.path] = skipped.crc
        job.journal.finish(f"ingest-{number}", receipt, files)

    def _read(self, piece: Piece, on_bad: OnBad, receipt: Receipt) -> Iterator[Rows]:
        """Yield a piece's blocks, and then enter its rows and their mark in the receipt."""
        rows = mark = 0
        size = reader_of(self.job.schema).block_bytes(piece.file, self.cut.chunk_rows)
        for block in read(piece, size, on_bad, self.job.format.DENSE_DTYPE):
            rows, mark = rows + len(block), as_long(mark + block.mark())
            yield block
        receipt.marks.append((rows, mark))

    def _chunks(self, blocks: Iterator[Rows], receipt: Receipt) -> Iterator[Parsed]:
        """A chunk of long values ends early, so that the plan sets its memory and not the data."""
        held, rows, most = list[Rows](), 0, self.cut.chunk_rows
        for rest in blocks:
            while rest:
                held.append(self._finished(rest[: most - rows], receipt))
                rest, rows = rest[most - rows :], rows + len(held[-1])
                text_bytes = sum(each.nbytes for block in held for each in block.values)
                if rows == most or text_bytes > most * len(self.job.columns) * VALUE_CELL:
                    yield self._parsed(held, receipt)
                    held, rows = [], 0
        if held:
            yield self._parsed(held, receipt)

    def _finished(self, rows: Rows, receipt: Receipt) -> Rows:
        """Give the rows their dense values as they are stored, by row, and count them in."""
        features, vanished = rows.features(self.job.schema, self.job.format)
        receipt.vanished += vanished
        if self.job.schema.dense_transform == "log3":
            receipt.undefined += int(np.count_nonzero((rows.dense <= -3) & ~rows.missing_dense()))
        receipt.clicks += int(np.count_nonzero(rows.labels))
        for column, present in enumerate(rows.present):
            receipt.present[column] += int(np.count_nonzero(present))
        for column, values in enumerate(rows.kept):
            receipt.kinds[column] = sorted({*receipt.kinds[column], *kinds(values)})
        dense = rows.dense.T if self.raw_dense else np.ascontiguousarray(features.T)
        return replace(rows, dense=dense)

    def _parsed(self, blocks: Sequence[Rows], receipt: Receipt) -> Parsed:
        """Join finished blocks. Columns are joined one at a time, to save memory."""
        receipt.chunk_rows.append(sum(map(len, blocks)))
        labels = np.concatenate([block.labels for block in blocks])
        dense = np.concatenate([block.dense for block in blocks])
        columns = (blocks[0].column(blocks, at) for at in self.job.columns)
        names = enumerate(self.job.schema.keep)
        kept = [joined(name, [block.kept[at] for block in blocks]) for at, name in names]
        return Parsed(labels, dense, columns, kept)


def _grouped(pieces: Mapping[int, Piece], most_bytes: int) -> dict[int, list[Piece]]:
    """Gather consecutive pieces of a day, under the first one's number."""
    groups: dict[int, list[Piece]] = {}
    first = size = 0
    for number, piece in pieces.items():
        size += piece.text_bytes
        group = groups.get(first, [])
        follows = group and first + len(group) == number and group[0].file.day == piece.file.day
        if not follows or size > most_bytes:
            first, size = number, piece.text_bytes
        groups.setdefault(first, []).append(piece)
    return groups


def take_in(backend: Backend, source: Source) -> tuple[Ingested, Checksums]:
    job, journal, alone = backend.job, backend.job.journal, source.files[0].path == source.path
    cut = _cut(job, source, backend.runner.slots)
    numbered = dict(enumerate(pieces(source, cut.piece_bytes, cut.gzip_shares)))
    try:
        receipts = sorted(backend.ingest(source, cut, numbered), key=lambda each: each.piece)
    except UsageError:
        check_unchanged(source)  # A file that was replaced meanwhile would be blamed for its rows.
        raise
    check_unchanged(source)
    files = _file_rows(source, [piece.file.path for piece in numbered.values()], receipts)
    result = Ingested(cut, receipts, files, alone, source.presplit, source.integers, source.respelt)
    # Later stages build on the chunks, so a repair must make the very same ones.
    seen = digest((files, sorted(journal.files("ingest").values())))
    if journal.is_done("ingest-seen") and journal.result("ingest-seen") != seen:
        journal.discard()
        raise Damaged("the input, which read differently the second time")
    journal.finish("ingest-seen", seen, {})
    if not (skipped := [job.file(SKIPPED, each.piece) for each in receipts if each.skipped]):
        return result, {}
    journal.check_inputs("ingest", backend.runner.checksums)
    gathered = copy(skipped, journal.staging / SKIPPED_ROWS)
    return result, {gathered.path: gathered.crc}


def _cut(job: Job, source: Source, slots: int) -> Cut:
    """Pieces that were cut otherwise are useless, so a resumed run keeps the first run's cut.

    Only a job that has not counted yet, and now has less memory, starts over.
    """
    if job.journal.is_done("ingest-cut"):
        cut = Cut(*job.journal.result("ingest-cut"))
        fits = cut.chunk_rows <= job.chunk_rows and cut.split_bytes <= job.split_bytes
        if fits or job.journal.is_done("count"):
            return cut
    later = ("count", "rank", "encode*", "write*")
    job.journal.forget(_TASKS, "ingest-scan", "ingest-seen", *later)
    job.journal.tidy()
    piece_bytes = int(job.chunk_rows * source.row_bytes * _PIECE_SHARE) + 1
    shares = gzip_shares(len(source.files), slots)
    cut = Cut(job.chunk_rows, job.split_bytes, piece_bytes, shares, packs(slots))
    job.journal.finish("ingest-cut", cut, {})
    return cut


def _file_rows(source: Source, paths: list[str], receipts: list[Receipt]) -> list[FileRows]:
    """Add up the pieces' rows and marks by their paths. A copy has the place of its original."""
    rows, marks = dict.fromkeys(paths, 0), dict.fromkeys(paths, 0)
    for receipt in receipts:
        for number, (count, mark) in enumerate(receipt.marks, receipt.piece):
            rows[paths[number]] += count
            marks[paths[number]] += mark
    root = place(source.path)
    places = {p: place_of((source.origin or root) / name_in(root, place(p))) for p in rows}
    return [FileRows(*places[p], f"{rows[p]}:{marks[p] % 2**64:x}", rows[p]) for p in rows]
