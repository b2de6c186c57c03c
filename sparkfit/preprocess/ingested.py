"""The table of the ingested rows: their numbers, their splits, and which of them count.

A day that is given twice counts once. A file is known by its day and by a mark of its rows, which
stays the same when the file is moved, converted or respelt. An output lists how many of each
file's first rows were counted.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, listed
from sparkfit.preprocess.input.dataset import short_last_day, split_rows, too_few_rows
from sparkfit.preprocess.input.named.kept import common_type
from sparkfit.preprocess.input.rows import too_many_skipped
from sparkfit.preprocess.output.layout import SKIPPED_ROWS, FileRows
from sparkfit.preprocess.records import Chunk, Cut, Job, Receipt, Table

MOST_FILES = 100_000  # assumed: so many take a few MiB of the manifest

_Key = tuple[str, str]  # a day and a mark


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
        fresh, counted, repeated = _counting(self.files, counts, earlier, self.is_one_file)
        kinds = zip(*(each.kinds for each in self.receipts), strict=True)
        kept = tuple(map(common_type, job.schema.keep, map(chain.from_iterable, kinds)))
        scanned = {each.piece: each.scanned for each in self.receipts if each.scanned}
        table = Table(tuple(chunks), splits, scanned, self.cut, kept, deciding, fresh)
        return table, counted, _row_notes(self.receipts) + notes + repeated


def _row_notes(receipts: Sequence[Receipt]) -> list[Finding]:
    """Warnings of the rows that were set aside, and of the values that were replaced."""
    notes = []
    if skipped := sum(receipt.skipped for receipt in receipts):
        share = skipped / (skipped + sum(sum(receipt.chunk_rows) for receipt in receipts))
        message = f"Bad rows set aside: {skipped:,}, or {100 * share:.3g}% of the input."
        fix = f"They are in {SKIPPED_ROWS}, each with its place and cause."
        notes += [Finding.warning("rows-skipped", message, fix), *too_many_skipped(share)]
    if undefined := sum(receipt.undefined for receipt in receipts):
        message = f"Dense values of -3 or less, which have no ln(x+3), became 0: {undefined:,}."
        notes.append(Finding.warning("dense-undefined", message))
    if vanished := sum(receipt.vanished for receipt in receipts):
        message = f"Dense values too near 0 for the output's type became 0: {vanished:,}."
        fix = "Scale those columns up. --format parquet and torchrec keep more, in float32."
        notes.append(Finding.warning("dense-vanished", message, fix))
    return notes


class _Unmatched:
    """The earlier rows to which no file of this input has been matched yet."""

    def __init__(self, earlier: Sequence[FileRows]) -> None:
        self.files: dict[_Key, FileRows] = {}
        for file in earlier:
            twin = self.files.get(key := (file.day, file.mark))
            self.files[key] = file._replace(rows=file.rows + (twin.rows if twin else 0))
        self._folders = defaultdict[str, dict[tuple[str, ...], list[_Key]]](dict)
        self._by_mark = defaultdict[str, list[_Key]](list)
        for key, file in self.files.items():
            self._by_mark[file.mark].append(key)
            self._folders[file.day].setdefault(file.folders, []).append(key)

    def _take(self, key: _Key, most: int) -> int:
        """Match up to so many of one earlier file's rows, and return how many."""
        file = self.files[key]
        self.files[key] = file._replace(rows=max(0, file.rows - most))
        return min(file.rows, most)

    def take_same(self, file: FileRows) -> int:
        """Match a file to an earlier one with its rows, unless the two are of different days."""
        for day, mark in self._by_mark[file.mark]:
            if (day == file.day or not (day and file.day)) and self.files[day, mark].rows:
                return self._take((day, mark), file.rows)
        return 0

    def take_replaced(self, file: FileRows, is_alone: bool) -> int:
        """Match a new file to the rows of those that are gone from its date's folder.

        Hours may have been compacted into their day, or the reverse. A file that is given alone
        shows nothing of its neighbours, so it replaces only a file of its own name, unless that
        name is the date.
        """
        is_alone = is_alone and file.name != file.day
        taken, above = 0, set(file.folders)
        for folders, keys in self._folders[file.day].items():
            if is_alone and folders == file.folders:
                keys = [key for key in keys if self.files[key].name == file.name]
            elif is_alone or not (above <= set(folders) or above >= set(folders)):
                continue
            while keys and taken < file.rows:
                taken += self._take(keys[-1], file.rows - taken)
                if not self.files[keys[-1]].rows:
                    keys.pop()
        return taken


def _counting(
    files: Sequence[FileRows], deciding: int, earlier: Sequence[FileRows], is_alone: bool
) -> tuple[tuple[range, ...], tuple[FileRows, ...], list[Finding]]:
    """Of the first `deciding` rows of these files, find those that were not counted before.

    Also returns all that is counted once they are added, with this input's files last.
    """
    left, rewritten = _Unmatched(earlier), set()
    before = list(map(left.take_same, files))
    for number, file in enumerate(files):
        # A name such as day_0 may be used again for other rows, but a date is not.
        if file.day[:1].isdigit() and not before[number]:
            before[number] = left.take_replaced(file, is_alone)
            if before[number]:
                rewritten.add(file.day)

    fresh, record, first, repeated = list[range](), list(left.files.values()), 0, 0
    for file, old in zip(files, before, strict=True):
        used = min(max(deciding - first, 0), file.rows)
        if old < used:
            follows = fresh and fresh[-1].stop == first + old
            fresh.append(range(fresh.pop().start if follows else first + old, first + used))
        record.append(file._replace(rows=max(old, used)))
        first, repeated = first + file.rows, repeated + min(old, used)
    record = [file for file in record if file.rows]
    notes = _count_notes(repeated, sorted(rewritten), len(record[:-MOST_FILES]))
    return tuple(fresh), tuple(record[-MOST_FILES:]), list(notes)


def _count_notes(repeated: int, rewritten: list[str], dropped: int) -> Iterator[Finding]:
    if repeated and rewritten:
        cause = "this input lacks files that an earlier run counted, and has new ones"
        message = f"For {listed(rewritten)}, {cause}."
        message += f" It is taken to replace those, so {repeated:,} of its rows do not count."
        fix = "If it only adds late rows, give each day's folder with its earlier files too."
        yield Finding.warning("days-repeated", message, fix)
    elif repeated:
        message = f"An earlier run counted {repeated:,} of these rows, so they do not count again."
        yield Finding.info("days-repeated", message)
    if dropped:
        lost = f"The {dropped:,} that were given longest ago are forgotten, and would count again."
        yield Finding.info("counts-dropped", f"An output remembers {MOST_FILES:,} files. {lost}")
