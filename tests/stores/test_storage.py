"""Each cloud's store behaves as a folder on a disk does, which is the oracle."""

import io
import random
import time
from pathlib import Path

import pytest

from sparkfit.base.errors import SparkfitError
from sparkfit.preprocess.input.source import stamp
from sparkfit.storage import locks, streams
from sparkfit.storage.files import copy, folder_bytes, remove, remove_tree, save, write_at, writing
from sparkfit.storage.pieces import for_many_writers
from sparkfit.storage.places import files_in, listed, name_in, place
from support import until

NAMES = [
    "a b",
    "NoSuchBucket AccessDenied",
    "a+b",
    "50%25",
    "x?y#z",
    "é/名",
    "day=1/part.gz",
    "deep/er/.hidden",
    "deep/one",
]


@pytest.mark.parametrize("size", [0, 1, streams.UPLOAD_PART, 2 * streams.UPLOAD_PART + 1])
def test_a_file_of_any_size_is_written_and_read_whole(lake, size):
    data, path = random.Random(size).randbytes(size), place(lake / "file.gz")
    with writing(path) as file:
        for part in (data[:7], data[7:]):
            file.write(part)
    assert lake.get("file.gz") == data == path.read_bytes()
    assert lake.tops() == {"file.gz"}


def test_a_file_is_read_with_any_seeks(lake):
    rng = random.Random(0)
    lake.put("file", data := rng.randbytes(3_000_000))
    plain = io.BytesIO(data)
    with place(lake / "file").open("rb", 1_000_000) as file:
        for _ in range(60):
            if rng.random() < 0.4:
                offset = rng.randrange(len(data) + 100)
                assert file.seek(offset) == plain.seek(offset)
            size = int(10 ** rng.uniform(0, 6))
            assert file.read(size) == plain.read(size)


def test_a_file_that_was_replaced_since_it_was_sized_is_not_called_only_missing(lake):
    lake.put("file", b"longer")
    with pytest.raises(FileNotFoundError, match="or has been replaced"):
        place(lake / "file").sized(3).read_bytes()


def test_a_file_that_was_written_again_is_read_anew(lake):
    for data in (b"first", b"other", b"longer"):
        lake.put("file", data)
        assert place(lake / "file").read_bytes() == data


@pytest.mark.parametrize("size", [10, 2 * streams.UPLOAD_PART])
def test_a_write_that_fails_leaves_nothing(lake, size):
    with pytest.raises(KeyboardInterrupt), writing(place(lake / "half")) as file:
        file.write(bytes(size))
        raise KeyboardInterrupt
    assert lake.tops() <= {""}  # pyarrow marks the folder of what it deletes.


def test_names_and_patterns_are_as_on_a_disk(lake):
    folders = Path("folder").absolute(), place(lake / "folder")
    for folder in folders:
        for name in NAMES:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            save(folder / name, name.encode())
    lake.put("folder-beside/other", b"other")
    assert lake.names("folder") == set(NAMES)
    for pattern in ("*", "**/*", "**/[!.]*", "deep/*", "*/*", "none/*"):
        on_disk, stored = (
            {name_in(folder, path): path.read_bytes() for path in files_in(folder, pattern)}
            for folder in folders
        )
        assert stored == on_disk
    for name in ("deep", "dee", "deep/one", "deep/none"):
        paths = (folder / name for folder in (*folders, listed(folders[1])))
        assert len({(path.exists(), path.is_file(), path.is_dir()) for path in paths}) == 1
    assert folder_bytes(folders[1]) == folder_bytes(folders[0])
    with pytest.raises(FileNotFoundError):
        (folders[1] / "AccessDenied").read_bytes()


def test_a_file_has_one_time_whether_it_is_listed_or_asked_for(lake):
    lake.put("file", b"data")
    assert stamp(place(lake / "file")) == stamp(listed(place(lake / "")) / "file")


def test_only_what_is_named_is_deleted(lake):
    for name in ("out/a", "out/b/c", "out-2/a", "out.txt", "one", "one more"):
        lake.put(name, b"x")
    remove_tree(place(lake / "out"))
    remove([place(lake / "one"), place(lake / "none")])
    assert lake.names() == {"out-2/a", "out.txt", "one more"}


@pytest.mark.parametrize("seed", range(3))
def test_a_file_that_tasks_write_at_offsets_has_their_bytes(lake, seed):
    rng = random.Random(seed)
    data = memoryview(rng.randbytes(5000))
    cuts = [0, *sorted(rng.sample(range(1, len(data)), 30)), len(data)]
    tasks = [[] for _ in range(8)]
    for number, start in enumerate(cuts[:-1]):
        task = tasks[number // 4] if seed == 0 else rng.choice(tasks)
        task.append((start, data[start : cuts[number + 1]]))
    path = for_many_writers(place(lake / "staging")) / "file"
    for task in (*tasks, tasks[3]):  # A task may run twice.
        write_at(path, task)
    for start, stop in (sorted(rng.sample(range(5100), 2)) for _ in range(5)):
        assert path.read(start, stop) == data[start:stop]
    copy([path], place(lake / "whole"))
    assert lake.get("whole") == data


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.3)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)


def test_a_lease_keeps_others_out_until_it_is_given_back(lake, quick_leases):
    folder = place(lake / "lock")
    with locks.locked(folder, print) as lock:
        with pytest.raises(SparkfitError, match="Another run"), locks.locked(folder, print):
            pass
        lock.check()
    with locks.locked(folder, print):
        assert len(lake.names("lock")) == 1
    assert not lake.names()


def test_a_lapsed_lease_is_taken_over(lake, quick_leases):
    began = time.monotonic()
    lake.put("lock/killed", b"")
    with locks.locked(place(lake / "lock"), (told := []).append):
        assert [each.id for each in told] == ["lease-held"]
        assert time.monotonic() - began > 1
        assert "killed" not in lake.names("lock")


def test_a_holder_learns_that_its_lease_was_taken_over(lake, quick_leases):
    def is_lost():
        remove_tree(folder)  # as whoever takes it over does
        try:
            lock.check()
        except SparkfitError as error:
            return error

    with locks.locked(folder := place(lake / "lock"), print) as lock:
        assert "Another run" in str(until(is_lost, 20, 0.2))
