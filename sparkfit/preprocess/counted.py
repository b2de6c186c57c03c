"""Which input rows an earlier run has counted, so that a day that is given twice counts once.

A file is known by its day and by a mark of its rows, which stays the same when the file is moved,
converted or respelt. An output lists how many of each file's first rows were counted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sparkfit.base.findings import Finding, listed
from sparkfit.preprocess.output.layout import FileRows

MOST_FILES = 100_000  # assumed: so many take a few MiB of the manifest

_Key = tuple[str, str]  # a day and a mark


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
        shows nothing of its neighbours, so it replaces only a file of its own name.
        """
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


def counting(
    files: Sequence[FileRows], deciding: int, earlier: Sequence[FileRows], is_alone: bool
) -> tuple[tuple[range, ...], tuple[FileRows, ...], list[Finding]]:
    """Of the first `deciding` rows of these files, find those that were not counted before.

    Also returns all that is counted once they are added, with this input's files last.
    """
    left = _Unmatched(earlier)
    before = list(map(left.take_same, files))
    rewritten = set()
    for number, file in enumerate(files):
        if file.is_dated and not before[number]:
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
    notes = _notes(repeated, sorted(rewritten), record[:-MOST_FILES])
    return tuple(fresh), tuple(record[-MOST_FILES:]), list(notes)


def _notes(
    repeated: int, rewritten: Sequence[str], dropped: Sequence[FileRows]
) -> Iterator[Finding]:
    if repeated and rewritten:
        message = (
            f"For {listed(rewritten)}, this input lacks files that an earlier run counted, and has"
            f" new ones. It is taken to replace those, so {repeated:,} of its rows do not count."
        )
        fix = "If it only adds late rows, give each day's folder with its earlier files too."
        yield Finding.warning("days-repeated", message, fix)
    elif repeated:
        message = f"An earlier run counted {repeated:,} of these rows, so they do not count again."
        yield Finding.info("days-repeated", message)
    if dropped:
        message = (
            f"An output remembers {MOST_FILES:,} counted files. The {len(dropped):,} that were"
            " given longest ago are forgotten, and would count again."
        )
        yield Finding.info("counts-dropped", message)
