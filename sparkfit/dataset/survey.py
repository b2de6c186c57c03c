"""One bounded, repeatable look at the input: row counts, a sample of rows, and damage."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sparkfit.dataset.model import CATEGORICAL, DENSE, ROW_BYTES
from sparkfit.dataset.reader import BLOCK_BYTES, Piece, read
from sparkfit.dataset.rows import MISSING, BadRow
from sparkfit.dataset.source import InputFile, Source
from sparkfit.units import KIB, MIB, ceil_div

_LEAST_ROWS, _MOST_ROWS = 200_000, 1_000_000  # between them, a hundredth of the input
_WINDOW_ROWS = 2000
_ROW_GROUPS = 48  # opening one costs a page of every column
_GZIP_HEAD_BYTES = 192 * KIB
_GZIP_PROOF_BYTES = 256 * MIB  # how much is inflated in all to settle a doubt: a few seconds


@dataclass(frozen=True)
class Size:
    rows: int
    text_bytes: int
    doubtful: bool = False  # a gzip file whose trailer does not match its length


class Survey:
    """What reading about `sample_rows` rows, spread over all files, showed."""

    def __init__(self, source: Source, sample_rows: int | None) -> None:
        self.rows = self.clicks = self.bad_rows = 0
        self.first_bad: BadRow | None = None
        self.missing = np.zeros(DENSE + CATEGORICAL, np.int64)
        self._hashes: list[list[NDArray[np.uint32]]] = [[] for _ in range(CATEGORICAL)]
        self._proof_bytes = _GZIP_PROOF_BYTES

        guesses = [_guess(file) for file in source.files]
        total = max(1, sum(guess.rows for guess in guesses))
        wanted = sample_rows or min(max(total // 100, _LEAST_ROWS), _MOST_ROWS)
        self.complete = total <= 1.25 * wanted  # the slack covers the error of the guesses
        if self.complete:
            self.sizes = list(map(self._all, source.files, guesses))
        else:
            self._row_groups([f for f in source.files if f.encoding == "parquet"], wanted / total)
            self.sizes = [
                self._some(file, guess, wanted / total)
                for file, guess in zip(source.files, guesses, strict=True)
            ]

    def counts(self) -> list[NDArray[np.intp]]:
        """For each categorical column, how often each of its values was seen."""
        return [np.unique(np.concatenate(parts), return_counts=True)[1] for parts in self._hashes]

    def _note_bad(self, row: BadRow) -> None:
        self.bad_rows += 1
        self.first_bad = self.first_bad or row

    def _take(self, piece: Piece, about: int, most: int | None = None) -> int:
        taken = 0
        block_bytes = min(max(about * ROW_BYTES, 4 * KIB), BLOCK_BYTES)
        for block in read(piece, block_bytes, self._note_bad):
            block = block[: None if most is None else most - taken]
            taken += len(block)
            self.clicks += int(block.labels.sum())
            self.missing[:DENSE] += (block.dense == MISSING).sum(1)
            for column, parts in enumerate(self._hashes):
                parts.append(block.hashes[column][block.present[column]])
                self.missing[DENSE + column] += len(block) - len(parts[-1])
            if taken == most:
                break
        self.rows += taken
        return taken

    def _all(self, file: InputFile, guess: Size) -> Size:
        stop = len(file.layout.row_groups) if file.encoding == "parquet" else file.size
        return Size(self._take(Piece(file, 0, stop), guess.rows), guess.text_bytes)

    def _some(self, file: InputFile, guess: Size, share: float) -> Size:
        wanted = max(1, round(guess.rows * share))
        if file.encoding == "text":
            # The first and the last window touch the file's ends, where it is most often damaged.
            windows = max(2, wanted // _WINDOW_ROWS)
            width = max(1, int(file.size * share / windows))
            starts = [(file.size - width) * n // (windows - 1) for n in range(windows)]
            seen = sum(self._take(Piece(file, at, at + width), _WINDOW_ROWS * 2) for at in starts)
            if seen > _WINDOW_ROWS:  # in fewer, the cut ends of the windows weigh too much
                return Size(seen * file.size // (width * windows), file.size)
        elif file.encoding == "gzip":
            whole = Piece(file, 0, file.size)
            self._take(whole, wanted, wanted)
            if guess.doubtful and file.size <= self._proof_bytes:
                self._proof_bytes -= file.size
                rows = sum(map(len, read(whole, BLOCK_BYTES, lambda row: None)))
                return Size(rows, guess.text_bytes)
        return guess

    def _row_groups(self, files: Sequence[InputFile], share: float) -> None:
        groups = [(f, n, rows) for f in files for n, rows in enumerate(f.layout.row_groups) if rows]
        picked = groups[:: ceil_div(len(groups), _ROW_GROUPS) or 1]
        if picked:
            share *= sum(group[2] for group in groups) / sum(group[2] for group in picked)
        for file, group, rows in picked:
            wanted = max(1, round(rows * share))
            self._take(Piece(file, group, group + 1), wanted, wanted)


def _guess(file: InputFile) -> Size:
    """From the Parquet footer, or from the file's first lines."""
    if file.encoding == "parquet":
        rows = sum(file.layout.row_groups)
        return Size(rows, rows * ROW_BYTES)
    with Path(file.path).open("rb") as raw:
        head = raw.read(_GZIP_HEAD_BYTES)
        raw.seek(-4, 2)
        trailer = int.from_bytes(raw.read(4), "little")
    text_bytes, doubtful = file.size, False
    if file.encoding == "gzip":
        stored, (head, members) = len(head), _inflate(head)
        text_bytes = len(head) * file.size // stored
        # The trailer has the true size modulo 2^32, unless the file is cut or has several members.
        stated = trailer + max(0, round((text_bytes - trailer) / 2**32)) * 2**32
        if abs(stated - text_bytes) <= 0.08 * text_bytes:
            text_bytes = stated
        else:
            doubtful = members == 1
    return Size(max(1, head.count(b"\n") * text_bytes // len(head)), text_bytes, doubtful)


def _inflate(stored: bytes) -> tuple[bytes, int]:
    """The text at the start of a gzip file, and over how many members it lies."""
    parts = []
    while stored:
        member = zlib.decompressobj(wbits=31)
        try:
            parts.append(member.decompress(stored))
        except zlib.error:
            break  # the reader names the damage
        stored = member.unused_data
    return b"".join(parts) or b"\n", len(parts)
