"""The ingest stage on the driver: it cuts the input, and makes a table of the receipts."""

import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.preprocess.backend import Backend
from sparkfit.preprocess.counted import counting
from sparkfit.preprocess.input.dataset import short_last_day, split_rows, too_few_rows
from sparkfit.preprocess.input.named.kept_types import common_type
from sparkfit.preprocess.input.pieces import pieces
from sparkfit.preprocess.input.places import place_of
from sparkfit.preprocess.input.source import Source, check_unchanged
from sparkfit.preprocess.journal import SKIPPED
from sparkfit.preprocess.knobs import gzip_shares, packs
from sparkfit.preprocess.output.layout import SKIPPED_ROWS, FileRows
from sparkfit.preprocess.packs import Damaged
from sparkfit.preprocess.records import Chunk, Cut, Job, Receipt, Table
from sparkfit.preprocess.workspace import digest
from sparkfit.storage.checksums import Checksums, read_span

_PIECE_SHARE = 0.945  # With a little less than a chunk's text, a piece usually makes one chunk.


@dataclass(frozen=True)
class Ingested:
    """The stage's result, which is all that later stages know of the input."""

    cut: Cut
    receipts: list[Receipt]
    files: list[FileRows]
    is_one_file: bool
    presplit: int
    integers: tuple[bool, ...]
    respelt: tuple[str, ...]

    def table(
        self, job: Job, earlier: tuple[FileRows, ...]
    ) -> tuple[Table, tuple[FileRows, ...], list[Finding]]:
        """Number the rows, divide them into splits, and find those not counted `earlier`."""
        chunks, day_rows = list[Chunk](), Counter[int]()
        for receipt in self.receipts:
            first_row = day_rows.total()
            day_rows[receipt.day] += sum(receipt.chunk_rows)
            for number, rows in enumerate(receipt.chunk_rows):
                chunks.append(Chunk(receipt.piece, number, first_row, rows))
                first_row += rows
        days = list(day_rows.values()) or [0], job.holdout, self.presplit
        UsageError.raise_for(too_few_rows(*days))
        splits = split_rows(*days)
        if job.schema.is_criteo:  # NVIDIA counts the held-out day too.
            deciding, notes = day_rows.total(), []
        else:  # An id is one that training sees.
            deciding, notes = splits["train"], short_last_day(*days)
        counts = deciding if job.adds_ids else 0
        fresh, counted, repeated = counting(self.files, counts, earlier, self.is_one_file)
        kept = tuple(
            common_type(name, (kind for each in self.receipts for kind in each.kinds[column]))
            for column, name in enumerate(job.schema.keep)
        )
        scanned = {each.piece: each.scanned for each in self.receipts if each.scanned}
        table = Table(tuple(chunks), splits, scanned, self.cut, kept, deciding, fresh)
        return table, counted, notes + repeated


def take_in(backend: Backend, source: Source) -> tuple[Ingested, Checksums]:
    job, journal, root = backend.job, backend.job.journal, Path(source.path)
    cut = _cut(job, source, backend.runner.slots)
    receipts = sorted(backend.ingest(source, cut), key=lambda receipt: receipt.piece)
    check_unchanged(source)
    files = _file_rows(source, cut, receipts)
    result = Ingested(
        cut, receipts, files, root.is_file(), source.presplit, source.integers, source.respelt
    )
    # Later stages build on the chunks, so a repair must make the very same ones.
    seen = digest((files, sorted(journal.files("ingest").values())))
    if journal.is_done("ingest-seen") and journal.result("ingest-seen") != seen:
        journal.discard()
        raise Damaged("the input, which read differently the second time")
    journal.finish("ingest-seen", seen, {})
    if not (skipped := [job.file(SKIPPED, each.piece) for each in receipts if each.skipped]):
        return result, {}
    journal.check_inputs("ingest", backend.runner.checksums)
    with (target := journal.staging / SKIPPED_ROWS).open("wb") as gathered:
        for path in skipped:
            with path.open("rb") as file:
                shutil.copyfileobj(file, gathered)
    return result, {target: read_span(target).crc}


def _cut(job: Job, source: Source, slots: int) -> Cut:
    """Pieces that were cut otherwise are useless, so a resumed run keeps the first run's cut.

    Only a job that has not counted yet, and now has less memory, starts over.
    """
    if job.journal.is_done("ingest-cut"):
        cut = Cut(*job.journal.result("ingest-cut"))
        fits = cut.chunk_rows <= job.chunk_rows and cut.split_bytes <= job.split_bytes
        if fits or job.journal.is_done("count"):
            return cut
    job.journal.forget(
        "ingest-[0-9]*", "ingest-scan", "ingest-seen", "count", "rank", "encode*", "write*"
    )
    job.journal.tidy()
    piece_bytes = int(job.chunk_rows * source.row_bytes * _PIECE_SHARE) + 1
    shares = gzip_shares(len(source.files), slots)
    cut = Cut(job.chunk_rows, job.split_bytes, piece_bytes, shares, packs(slots))
    job.journal.finish("ingest-cut", cut, {})
    return cut


def _file_rows(source: Source, cut: Cut, receipts: list[Receipt]) -> list[FileRows]:
    """Add up each file's rows and marks. A copy of a file has the place of the original."""
    paths = [piece.file.path for piece in pieces(source, cut.piece_bytes, cut.gzip_shares)]
    rows, marks = dict.fromkeys(paths, 0), dict.fromkeys(paths, 0)
    for receipt in receipts:
        for number, (count, mark) in enumerate(receipt.marks, receipt.piece):
            rows[paths[number]] += count
            marks[paths[number]] += mark
    origin = source.origin or Path(source.path)
    places = {path: place_of(origin / Path(path).relative_to(source.path)) for path in rows}
    return [FileRows(*places[p], f"{rows[p]}:{marks[p] % 2**64:x}", rows[p]) for p in rows]
